"""A stored program keeps its meaning, even if its source no longer compiles. Never make this fixture again.

`programs-1` is a bundle of format 1, written by the first release. Its cells are named below, with their sources.
`catching` waits for `pay` inside its `try`, so the bundle also holds a checkpoint.
"""

from pathlib import Path

import pytest

import cell

REFUSED_NOW = {
    "nulled": 'initial {balance: 100}; match event { "get" => reply(~mem), "clear" => {}, _ => ({balance: event}) }',
    "braced": "let id = event; reply({id}); id",
    "hidden": 'let want = "paid"; match event { want => 1, _ => 2 }',
    "literal": 'let n = event; try { host::pay(n, {retries: 3}) } catch e { "order-${n}" }',
}
CATCHING = 'try { let r = host::pay(event); r.tpyo } catch e { "payment failed" }'


@pytest.fixture
def old(sh):
    sh("import", Path(__file__).with_name("programs-1"))
    sh("resume", "--imported")
    return sh


def pay(handle):
    view = handle.inspect()
    view = view if view.attempt else handle.take(view.operation)
    return handle.outcome(view.operation, view.attempt, {})


def assert_they_run_as_before(cells):
    assert cells["nulled"].submit("clear").state == {}
    assert cells["nulled"].submit("get").state is None
    assert cells["braced"].submit(8).reply == 8
    assert cells["hidden"].submit("late").state == 1
    assert cells["literal"].submit(2).state == "order-${n}"


def test_they_run_fork_and_travel_unchanged(old, tmp_path):
    assert old("verify")["cells"] == 5
    with cell.open(old.store) as node:
        for source in REFUSED_NOW.values():
            with pytest.raises(cell.Syntax):
                node.create(source)
        assert_they_run_as_before({name: node.cell(name) for name in REFUSED_NOW})
        forks = {name: node.cell(name).fork(name=f"{name} fork") for name in REFUSED_NOW}
        assert_they_run_as_before({name: node.cell(fork.cell) for name, fork in forks.items()})
        assert pay(node.cell("catching")).state == "payment failed"
    old("export", tmp_path / "again")
    old.store = tmp_path / "elsewhere"
    old("import", tmp_path / "again")
    with cell.open(old.store) as node:
        assert_they_run_as_before({name: node.cell(f"{name} fork") for name in REFUSED_NOW})
    assert old("verify")["cells"] == 9


def test_an_upgrade_to_the_same_source_brings_the_rule_for_try(old):
    with cell.open(old.store) as node:
        catching = node.cell("catching")
        assert node.create(CATCHING, name="catching", allow=["pay"], file="catching.rune").id == catching.id
        catching.upgrade(CATCHING, file="catching.rune")
        assert pay(catching).state == "payment failed"  # The invocation that was under way ends on its own code.
        catching.submit(3)
        assert "tpyo" in pay(catching).fault
    assert old("verify")["ok"]
