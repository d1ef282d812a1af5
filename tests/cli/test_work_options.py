"""How `cell work` finds adapters, what it logs, and an adapter's options for `--exec`."""

import json

import pytest

import cell
from support import TOOL

ADAPTERS = """
import cell
from shop import prices
from . import prices as same

@cell.adapter("host")
def price(effect):
    return prices.LAMP + same.LAMP

ALL = [price]
"""


def shop(sh, is_package=True):
    (sh.directory / "shop").mkdir()
    if is_package:
        sh.write("shop/__init__.py", "")
    sh.write("shop/prices.py", "LAMP = 2")
    sh.write("shop/adapters.py", ADAPTERS)


@pytest.mark.parametrize(
    ("target", "is_package"),
    [("shop/adapters.py", True), ("shop/adapters.py", False), ("shop.adapters", True), ("shop.adapters:ALL", False)],
)
def test_adapters_are_found_by_file_module_or_attribute(sh, target, is_package):
    shop(sh, is_package)
    with cell.open(sh.store) as node:
        tool = node.create(TOOL, allow=["host"])
        tool.submit(0)
        sh("work", target, "--until-idle")
        assert tool.inspect().state == 4


def test_what_cannot_be_loaded_is_named(sh):
    shop(sh)
    sh.write("shop/broken.py", "\nimport not_installed")
    assert "no file or module shop.nothing" in sh.refused("not-found", "work", "shop.nothing")["error"]
    assert "no attribute `app`" in sh.refused("not-found", "work", "shop.adapters:app")["error"]
    assert "broken.py:2" in sh.refused("invalid", "work", "shop.broken")["error"]


def test_a_fault_after_a_timer_is_logged_with_its_cell_and_line(sh):
    sh("submit", sh.create("sleep(1);\nevent.missing.deeper", "--allow", "sleep", "--name", "napper"), "{}")
    done = sh.run("work", "--until-idle")
    assert "cell napper faulted at program.rune:2" in done.stderr and json.loads(done.stdout)["faults"] == 1


@pytest.mark.parametrize(
    ("command", "options", "state"),
    [
        ("echo busy >&2; echo 0.01; exit 75", ["--attempts", "host=2", "--act-rate", "host=9/second"], "busy"),
        ("exit 1", ["--lookup", "host=echo 5", "--act-concurrency", "host=1"], 5),
        ("test -e once && echo 6 || { touch once; exit 1; }", ["--lookup", "host=exit 10"], 6),
        ("exit 1", ["--lookup", "host=test ! -e once || echo 7; touch once"], 7),
    ],
)
def test_a_program_has_an_adapters_options(sh, command, options, state):
    with cell.open(sh.store) as node:
        tool = node.create("try { host(event) } catch reason { reason }", allow=["host"])
        tool.submit(0)
        sh("work", "--exec", f"host={command}", *options, "--settle-after", "host=0", "--until-idle")
        assert tool.inspect().state == state
