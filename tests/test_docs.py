"""The docs are true: their programs run, their links lead somewhere, and the tests that they name exist."""

import os
import re
import subprocess
import sys

import pytest

from support import CELL, EXAMPLES, ROOT

PAGES = sorted(path for folder in ("", "docs", "specs") for path in (ROOT / folder).glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/adapters.md", "docs/memory.md"])
def test_the_python_on_a_page_runs(sh, page):
    assert blocks(page, "python")
    for program in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", program], cwd=sh.directory, env=sh.environment, check=True)


def test_the_commands_in_the_readme_run(sh):
    (sh.directory / "examples").symlink_to(EXAMPLES)
    script = f'cell() {{ "{CELL}" "$@"; }}\n' + "".join(blocks("README.md", "sh"))
    done = subprocess.run(["sh", "-ec", script], cwd=sh.directory, env=sh.environment, check=True, capture_output=True)
    assert b'"state": 12' in done.stdout


def test_the_tutorial_runs_and_prints_what_it_says(sh):
    script = f'PATH="{os.path.dirname(CELL)}:$PATH"\n' + "".join(blocks("docs/tutorial.md", "sh"))
    expecting = re.sub(r"^(cell .*?) +# prints (.*)$", r"\1 2>&1 | grep -F '\2'", script, flags=re.MULTILINE)
    assert expecting.count("grep -F") >= 8
    done = subprocess.run(["sh", "-exc", expecting], cwd=sh.directory, env=sh.environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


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
