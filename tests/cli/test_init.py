"""`cell init` writes a project that works, and harms nothing that is there."""

import json
import shlex
import sys

import pytest

from support import CELL, Shell


@pytest.mark.parametrize("options", [[], ["--rune"]], ids=["python", "rune"])
def test_the_commands_that_init_suggests_pass_its_tests_and_finish_an_order(sh, options):
    enter, *commands = map(shlex.split, Shell(sh.directory, None)("init", "my shop", *options)["commands"])
    assert enter == ["cd", "my shop"]
    sh.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    printed = []
    for program, *arguments in commands:
        done = sh.complete(
            [{"cell": CELL, "python": sys.executable}[program], *arguments], cwd=sh.directory / "my shop"
        )
        assert done.returncode == 0, done.stdout + done.stderr
        printed.append(done.stdout)
    assert "2 passed" in printed[0]
    order = json.loads(printed[-1])
    assert (order["ending"], order["state"]["parcel"]) == ("done", "box-7")


def test_init_overwrites_nothing_and_writes_no_half_of_a_project(sh):
    sh.write("test_orders.py", "mine")
    assert "already has test_orders.py" in sh.refused("conflict", "init")["error"]
    assert "is a file" in sh.refused("invalid", "init", "test_orders.py")["error"]
    assert [path.read_text() for path in sh.directory.iterdir()] == ["mine"]
    shown = sh.on_terminal("init", "--rune")
    assert "order.rune" in shown and "cell work adapters.py" in shown and "cd " not in shown
