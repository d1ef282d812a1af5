"""A store and a bundle of format 1, which every later version must open and continue. Never make them again.

Both hold: `total`, a counter at 12; `large`, a map of 300 keys, in chunks; `suspended`, which waits in a loop inside a
closure for its second act; `timer`, with an overdue message to itself; `unknown`, with an attempt that has no result;
and a purged cell, whose nonce `spent` stays so. The store has rows both in its tables and in its journal.
"""

import shutil
from pathlib import Path

import pytest

import cell

HERE = Path(__file__).parent


@pytest.fixture(params=["store", "bundle"])
def old(request, sh):
    if request.param == "store":
        shutil.copytree(HERE / "store-1", sh.store)
    else:
        for id in sh("import", HERE / "bundle-1")["paused"]:
            sh("resume", id)
    return sh


def test_it_opens_whole_and_goes_on(old):
    assert old("verify")["cells"] == 5
    old("work", "--until-idle")
    with cell.open(old.store) as node:
        assert node.cell("total").submit(5, nonce="second").duplicate
        assert node.cell("total").submit(1).state == 13
        assert node.cell("large").submit("key-7").state == {f"key-{n}": n + (n == 7) for n in range(300)}
        assert node.cell("timer").inspect().state == "rang"
        with pytest.raises(cell.Conflict):
            node.cell("total").submit(1, nonce="spent")

        suspended, unknown = node.cell("suspended"), node.cell("unknown")
        view = suspended.inspect()
        view = view if view.attempt else suspended.take(view.operation)
        assert suspended.outcome(view.operation, view.attempt, 20).state == [110, 120]
        view = unknown.inspect()
        assert view.status == "unknown-outcome"
        assert unknown.outcome(view.operation, view.attempt, 9).state == 9
        assert node.verify().ok
