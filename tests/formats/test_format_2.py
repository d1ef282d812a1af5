"""What format 2 stored, which every later version must open and continue. Never make these fixtures again.

`store-2`, `postgres-2` (gzipped SQL) and `bundle-2` hold the same, and `heads-2.json` has their ids and heads.

| Cell | Is |
|---|---|
| order/paid, order/cancelled | Waiting at a `receive`, with an `undo` registered. The first has a stray event |
| parent/1, order/child | A parent, and the child that it waits for |
| reminder/1 | Waiting at a `receive` whose deadline has passed |
| buggy/1 | Stuck on a bug after an effect, and listed |
| counter/ann | An actor that has yet to take a version with a migration |
| schedule:yearly | A schedule that has missed its occurrences |
| checkout/waiting, checkout/failed | Python workflows of shop_2.py. The second was redriven, and failed again |
| Account/ann | A Python actor |

The key of the purged reminder/purged is spent. `store-2` has rows both in its tables and in its journal.
`agent-2` has a memory with a shared note and one that a user owns.
"""

import gzip
import json
import shutil
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

import cell
from cell_agent import Memory
from formats import shop_2 as shop
from support import assert_counts_agree, eventually, histories, read_feed

HERE = Path(__file__).parent
HEADS = json.loads((HERE / "heads-2.json").read_text())


@pytest.fixture(params=["store", "postgres", "bundle"])
def old(request, tmp_path, monkeypatch):
    """An open node, and the heads that its cells had."""
    monkeypatch.setattr(shop, "done", [])
    monkeypatch.setattr(shop, "closed", set())
    place = tmp_path / "store"
    if request.param == "store":
        shutil.copytree(HERE / "store-2", place)
    elif request.param == "postgres":
        with psycopg.connect(place := request.getfixturevalue("database")) as connection:
            connection.execute(gzip.decompress((HERE / "postgres-2").read_bytes()))
    else:
        with cell.open(place) as node:
            node.import_(HERE / "bundle-2")
            node.resume(status="imported")
    with cell.open(place, adapters=[shop.host], app=shop.app) as node:
        yield node, HEADS.get(request.param, HEADS["store"])


def assert_has_heads(node, heads):
    """Timers are overdue, so a cell may have gone on since."""
    for name, head in heads.items():
        handle = node.cell(name)
        assert (handle.id, handle.inspect(at=head["index"]).head.commit) == (head["cell"], head["commit"])
    assert node.verify().ok


def kept_in_feed(node):
    return [commit for commit in read_feed(node)[0] if not commit.get("purged")]


def test_it_opens_whole_and_each_cell_goes_on_to_its_end(old):
    node, heads = old
    assert_has_heads(node, heads)
    assert {(row.name, row.kind) for row in node.faults()} == {("buggy/1", "bug"), ("checkout/failed", "half-done")}
    assert node.check(shop.app).ok

    paid, cancelled = node.cell("order/paid"), node.cell("order/cancelled")
    assert (paid.inspect().status, paid.inspect().progress) == ("receiving", "awaiting payment")
    assert paid.submit("a stray event", nonce="stray").duplicate and node.start("order", "paid", 0).started.duplicate
    for order in (paid, node.cell("order/child")):
        order.submit({"op": "paid", "payment": "p-7"})
    assert paid.result(30) == node.cell("parent/1").result(30) == ["p-7", "ship", 36, "1970-01-01T01:00:00+01:00"]
    cancelled.cancel()
    with pytest.raises(cell.Lifecycle):
        cancelled.result(30)
    assert node.cell("reminder/1").result(30) == "silent"
    with pytest.raises(cell.Conflict, match="purged"):
        node.start("reminder", "purged", 0)
    node.deploy('workflow; host("begin"); "mended"', "buggy")
    assert node.cell("buggy/1").redrive().state == "mended"
    assert node.cell("counter/ann").submit(1).state == {"total": 6}

    (schedule,) = eventually(lambda: [row for row in node.schedules() if row.fired])
    assert (schedule.name, schedule.zone) == ("yearly", "Europe/Berlin")
    eventually(lambda: any(row.name == "tally/years" for row in node.list()))
    node.remove_schedule("yearly")

    node.cell("checkout/waiting").submit(shop.InStock("south"))
    assert node.workflow(shop.checkout, "waiting").result(30) == ["paid 9.50", "from south"]
    node.cell("checkout/failed").redrive()
    assert node.workflow(shop.checkout, "failed").result(30) == ["paid 9.50", "from north"]
    assert node.actor(shop.Account, "ann").deposit(Decimal(1)) == Decimal("6.10")
    with pytest.raises(cell.Invalid, match="amount"):
        node.start("checkout", "bad", {})

    assert sorted(shop.done) == ["release", "ship", "ship", "ship", "ship"]
    assert [(row.name, row.kind) for row in node.faults()] == [("order/paid", "unread")]
    assert node.verify(app=shop.app).python.replayed == 3
    assert_counts_agree(node)
    eventually(lambda: len(kept_in_feed(node)) == sum(map(len, histories(node).values())))


def test_a_memory_keeps_its_notes_and_their_owners(tmp_path):
    with cell.open(shutil.copytree(HERE / "agent-2", tmp_path / "store")) as node:
        assert_has_heads(node, HEADS["agent"])
        memory = Memory(node)

        def found(**owner):
            return {row.content for row in memory.search("heron", **owner)}

        assert found(user_id="bob") == {"The heron is everybody's."}
        assert found(user_id="ann") == {"The heron is everybody's.", "The heron is Ann's secret."}
        memory.add_notes([{"content": "The heron has flown.", "user_id": "ann"}])
        assert (len(found(user_id="ann")), len(found(user_id="bob")), node.verify().ok) == (3, 1, True)
