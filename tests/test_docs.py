"""The docs are true: their programs run, their links lead somewhere, and the tests that they name exist."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import tomllib
from contextlib import suppress

import click
import pytest

import cell
import scripted
from cell.server.assembly import assemble
from cell_agent.packs import read_pack
from cell_cli.main import cli
from legacy.writer import OldCell, OldStore
from support import CELL, COUNTER, EXAMPLES, ROOT

FOLDERS = ("", "docs", "docs/guides", "docs/reference", "specs")
PAGES = sorted(path for folder in FOLDERS for path in (ROOT / folder).glob("*.md"))

# What a reader would leave running is ended, or sent to the background; and what they would install is there.
PRELUDE = """
export BROWSER=true
pip() { grep -q "^$(echo "$2" | tr -d '.[]') = " "$PROJECT"; }
cell() {
    case "$1" in
    work) command cell "$@" --until-idle ;;
    serve) command cell "$@" --port "$PORT" & curl -sf --retry 9 --retry-connrefused "127.0.0.1:$PORT/health" ;;
    *) command cell "$@" ;;
    esac
}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def programs_on(page):
    """A block of Python that imports nothing goes on from the block before it."""
    programs = []
    for block in blocks(page, "python"):
        if re.search(r"^(import|from) ", block, re.MULTILINE):
            programs.append(block)
        else:
            programs[-1] += block
    return programs


def save_named_blocks(sh, page):
    """A reader saves a block that begins with a file's name, as a comment, under that name."""
    for block in blocks(page, "python") + blocks(page, "rune"):
        if named := re.match(r"(?:#|//) (\w+\.(?:py|rune))\n", block):
            sh.write(named[1], block)


def pages_with(language, but=()):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language) and page.stem not in but], ids=lambda page: page.stem
    )


def a_store_in_use(sh):
    """What the pages take for granted."""
    sh.write("wallet.rune", (EXAMPLES / "wallet.rune").read_text())
    sh.write("totals.rune", "({total: ~mem.total + event})")
    sh.write("adapters.py", 'import cell\nnotify = cell.adapter("notify")(lambda effect: None)')
    with cell.open(sh.directory / "bbg") as node:
        node.create((EXAMPLES / "wallet.rune").read_text(), name="wallet").submit(
            {"op": "deposit", "who": "a", "amount": 1}
        )
        node.create(COUNTER, name="counter")
        notifier = node.create("host::notify(event)", allow=["notify"])
        notifier.take(notifier.submit(1).operation)
        node.export(sh.directory / "backup.bundle")


@pages_with("python")
def test_the_python_on_a_page_runs(sh, page):
    (sh.directory / "examples").symlink_to(EXAMPLES)
    save_named_blocks(sh, page)
    for program in programs_on(page):
        calls = "".join(f"{test}()\n" for test in re.findall(r"^def (test_\w+)", program, re.MULTILINE))
        done = sh.complete([sys.executable, "-c", program + calls])
        assert done.returncode == 0, done.stderr


@pages_with("sh", but=["performance"])  # test_benchmarks.py runs those, at a smaller scale
def test_the_commands_on_a_page_run_and_print_what_it_says(sh, page, request):
    script = "".join(blocks(page, "sh"))
    for program in ("curl", "jq"):
        if re.search(rf"\b({program}|serve)\b", script) and not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    (sh.directory / "examples").symlink_to(EXAMPLES)
    save_named_blocks(sh, page)
    if page.stem in ("deployment", "history", "incidents", "repair", "tools"):
        a_store_in_use(sh)
    if page.stem == "migrating":
        OldCell(old := OldStore(), "mem + event").submit(2).commit("$reserve").complete(2)
        old.save(sh.directory / "cell.redb")
    if "postgresql://" in script:
        script = re.sub(r"postgresql://[^']*", request.getfixturevalue("database"), script)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    with scripted.Model() as model:
        model.script = ["An answer."]
        script = script.replace(":11434", f":{model.server_port}").replace(":3000", f":{port}")
        script = re.sub(
            r"^(cell [^&\n]*?) +# prints (?!the key)(.*)$", r"\1 2>&1 | grep -F '\2'", script, flags=re.MULTILINE
        )
        given = {
            "PATH": f"{os.path.dirname(CELL)}:{os.environ['PATH']}",
            "PORT": port,
            "PROJECT": str(ROOT / "pyproject.toml"),
        }
        with (log := sh.directory / "log").open("w") as file:
            line = ["bash", "-exo", "pipefail", "-c", PRELUDE + script]
            child = sh.spawn(line, env=sh.environment | given, stdout=file, stderr=file, start_new_session=True)
        try:
            assert child.wait() == 0, log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def test_the_settings_and_data_on_the_pages_are_accepted(tmp_path):
    assert [json.loads(block) for page in PAGES for block in blocks(page, "json")]
    tables = [block for page in PAGES for block in blocks(page, "toml")]
    for table in tables:
        (tmp_path / "agent.toml").write_text(f'name = "shown"\n{table}')
        assert "project" in tomllib.loads(table) or read_pack(tmp_path).name == "shown"
    assert len(tables) >= 3


def test_every_command_and_option_that_a_page_names_exists():
    named = {found for page in PAGES for found in re.findall(r"`cell ([a-z][^`]*)`", page.read_text())}
    for line in named - {"bundle, format 2", "store, format 2", "receipt 1", "chunk boundaries"}:
        command, words = cli, re.split(r"[ |\\]+", line)
        while isinstance(command, click.Group) and words and words[0].isascii() and words[0][0].islower():
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", line)) <= known | {"--help"}, line
    assert len(named) > 50


def test_every_route_that_a_page_names_exists():
    routes = {(route.method, route.path.removeprefix("/api/v1")) for route in assemble("store").routes}
    named = {found for page in PAGES for found in re.findall(r"`(GET|POST|DELETE) (/[^`? ]*)", page.read_text())}
    assert named - routes == {("POST", "/commands/{name}"), ("POST", "/sign-in")} and len(named) > 30


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading


def test_each_guarantee_names_a_test_that_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs" / "guarantees.md").read_text())
    assert named and all(f"def {test}(" in (ROOT / "tests" / file).read_text() for file, test in named)
