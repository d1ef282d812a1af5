"""Bad input gets a coded error, and the store is as it was."""

import subprocess

import pytest

from cell_cli.main import MODULES
from support import CELL, COUNTER, Shell


def test_bad_source_names_its_place_and_makes_no_store(sh):
    refusal = sh.refused("syntax", "create", sh.write("bad.rune", "let x = 1;\nx + nope\n"))
    assert "bad.rune:2:5" in refusal["error"] and "x + nope" in refusal["error"]
    sh.refused("not-found", "create", "absent.rune")
    sh.refused("invalid", "create", sh.write("good.rune", COUNTER), "--name", "ab" * 32)
    sh.refused("invalid", "create", sh.write("wide.rune", COUNTER.encode("utf-16")))
    sh.refused("limit", "create", sh.write("big.rune", "1" + " " * 2**20))
    assert not (sh.directory / "store").exists()


def test_bad_events_change_nothing(sh):
    counter = sh.create(COUNTER)
    for text in ("{", "hello", "NaN", "-Infinity", '{"a": 1, "a": 2}', '"\\ud800"', ""):
        sh.refused("invalid", "submit", counter, text)
    sh.refused("limit", "submit", counter, "[" * 201 + "]" * 201)
    sh.refused("limit", "submit", counter, "@" + sh.write("big.json", '"' + "x" * 2**24 + '"'))
    sh.refused("limit", "submit", counter, 1, "--nonce", "n" * 257)
    assert "line 3" in sh.refused("invalid", "submit", counter, "--lines", "-", stdin="1\n2\n{\n")["error"]
    sh.refused("not-found", "submit", "nobody", 1)
    sh.refused("not-found", "submit", counter[:5], 1)
    sh.refused("not-found", "take", counter, "abcdef")
    sh.refused("limit", "history", counter, "--limit", 4097)
    assert sh("submit", counter, -5)["head"]["index"] == 1


def test_an_endless_loop_meets_the_step_limit_and_the_cell_goes_on(sh):
    looping = sh.create("while event { } 1")
    assert "10,000,000 steps" in sh.refused("limit", "submit", looping, "true")["error"]
    assert sh("submit", looping, "false")["state"] == 1


def test_only_a_store_is_opened_as_one(sh):
    sh.refused("not-found", "list")
    assert not any(sh.directory.iterdir())
    sh.write("program.rune", COUNTER)
    Shell(sh.directory, "program.rune").refused("invalid", "create", "program.rune")
    Shell(sh.directory, ".").refused("invalid", "create", "program.rune")
    assert [path.read_text() for path in sh.directory.iterdir()] == [COUNTER]


def test_a_store_is_private_and_names_its_format(sh):
    sh.create(COUNTER)
    assert (sh.directory / "store").stat().st_mode & 0o077 == 0
    sh.write("store/FORMAT", "cell store, format 99\n")
    assert "upgrade cell" in sh.refused("storage", "list")["error"]


def test_the_store_comes_from_the_option_then_the_environment_then_the_default(sh):
    bare = Shell(sh.directory, None)
    bare.create(COUNTER, "--name", "default")
    bare.environment["CELL_STORE"] = "chosen"
    bare.create(COUNTER, "--name", "chosen")
    assert [row["name"] for row in bare("list")["cells"]] == ["chosen"]
    assert "state" not in bare("inspect", "default", "--store", "bbg", "--no-state")


@pytest.mark.parametrize("line", [["submit"], ["sumbit"], ["submit", "x"], ["submit", "x", "1", "--nonec", "n"]])
def test_wrong_usage_exits_2(sh, line):
    assert sh.run(*line).returncode == 2


def test_every_command_has_help_with_an_example(sh):
    listing = sh.run("--help").stdout
    for name in MODULES:
        assert name in listing
        assert f"cell {name}" in sh.run(name, "--help").stdout.partition("Example:")[2]


def test_a_terminal_gets_a_layout_in_which_text_stays_text(sh):
    echo = sh.create('if event == 0 { fail("\\u001b]0;owned\\u0007") } event', "--name", "echo")
    shown = sh.on_terminal("submit", echo, '"\\u001b[2J\\u009b\\u202e"') + sh.on_terminal("submit", echo, 0)
    shown += "".join(sh.on_terminal(*line) for line in (["history", echo], ["inspect", echo], ["list"]))
    assert "status" in shown and "error (faulted)" in shown and '{"cell"' not in shown
    assert not any(control in shown for control in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e"))
    assert "100%" in sh.on_terminal("submit", echo, "--lines", sh.write("many.jsonl", "1\n" * 600))


def test_the_shell_completes_commands_and_options(sh):
    def complete(line):
        asking = {"_CELL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.run([CELL], env=sh.environment | asking, capture_output=True, text=True).stdout.split()

    assert complete("cell sub") == ["plain,submit"]
    assert complete("cell submit total --qu") == ["plain,--queue-only"]
