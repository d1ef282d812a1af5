"""`deploy --keep`: retired cells go by themselves, and leave little."""

from contextlib import suppress
from pathlib import Path

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine.port import rows_between
from support import eventually, read_feed

ECHO = "workflow; event"
PAID = "workflow; let parcel = host::ship(event); receive { {op: 'paid'} => parcel }".replace("'", '"')
MARKER = "Qx7-private-Zk3"


def names(node):
    return {row.name for row in node.list()}


def test_a_cell_goes_when_its_time_is_up_and_its_key_stays_spent():
    node = cell.testing.Node()
    node.deploy(ECHO, name="order", keep="30d")
    node.deploy(ECHO, name="kept")
    node.deploy("event", name="actor", keep="1d")
    first = node.start("order", "1", "a")
    node.start("kept", "1", "a")
    node.cell("actor/ann").submit(1)
    node.advance(days=10)
    node.start("order", "2", "b")
    node.cell("actor/ann").retire()
    node.advance(-1, days=1)
    assert "actor/ann" in names(node)
    node.advance(days=19)
    assert names(node) == {"order/1", "order/2", "kept/1"}
    node.advance(1)
    assert names(node) == {"order/2", "kept/1"}
    with pytest.raises(cell.Conflict, match="purged"):
        node.start("order", "1", "a")
    with pytest.raises(cell.NotFound, match="purged"):
        node.cell("actor/ann").submit(1)
    assert node.feed(program="order").commits[-1] == {"cell": first.id, "name": None, "purged": True}
    assert node.verify().ok


def test_the_latest_terms_apply_to_cells_that_ended_before_them():
    node = cell.testing.Node()
    node.deploy(ECHO, name="order", keep="1d")
    node.start("order", "1", 1)
    node.deploy(ECHO, name="order", keep="forever")
    node.advance(days=400)
    assert names(node) == {"order/1"}
    node.deploy(ECHO, name="order", keep="52w")
    assert names(node) == set()


def test_a_cell_under_faults_stays_until_it_is_dismissed():
    node = cell.testing.Node(adapters=[cell.adapter("ship")(lambda effect: 1)])
    node.deploy('workflow; host::ship(1); fail("no")', name="order", allow=["ship"], keep="1h")
    with suppress(cell.Faulted):
        node.execute("order", "1", 1)
    node.advance(days=9)
    assert [fault.name for fault in node.faults()] == ["order/1"]
    node.cell("order/1").dismiss()
    assert names(node) == set() and node.verify().ok


def test_a_cell_stays_until_its_messages_are_delivered():
    node = cell.testing.Node()
    log = node.create("event", name="log")
    node.deploy('workflow; send("log", event, {after: 7_200_000}); 0', name="order", allow=["send"], keep="1h")
    node.start("order", "1", "late")
    node.advance(minutes=119)
    assert "order/1" in names(node)
    node.advance(minutes=1)
    assert log.inspect().state == "late" and names(node) == {"log"}


def test_a_purged_workflow_leaves_under_200_bytes_and_many_share_a_scrub():
    class Scrubbed(MemoryStore):
        scrubs = 0

        def scrub(self, prefixes):
            self.scrubs += 1

    def size():
        return sum(len(key) + len(value) for key, value in rows_between(store, b"\0", b"\xff"))

    node = cell.testing.Node(store=(store := Scrubbed()), adapters=[cell.adapter("ship")(lambda effect: "parcel")])
    node.deploy(PAID, name="order", allow=["ship"], keep="1h")
    empty = size()
    for key in range(50):
        node.start("order", str(key), key).submit({"op": "paid"})
    node.advance(hours=1)
    assert names(node) == set() and store.scrubs == 1
    assert (size() - empty) / 50 < 110


def test_nodes_purge_beside_live_traffic_and_leave_no_marker(store):
    with cell.open(store) as node, cell.open(store) as other:
        node.deploy(ECHO, name="order", keep="1s")
        counter = other.create("~mem + event", name="counter")
        ids = [node.start("order", f"{MARKER}-{key}", MARKER).id for key in range(20)]
        eventually(lambda: counter.submit(1) and names(node) == {"counter"})
        assert sorted(commit.cell for commit in read_feed(other)[0] if commit.get("purged")) == sorted(ids)
        assert node.verify().ok
    if "://" not in store:
        assert not [path for path in Path(store).rglob("*") if path.is_file() and MARKER.encode() in path.read_bytes()]


def test_a_worker_that_runs_until_idle_purges_what_is_due(sh):
    sh("deploy", sh.write("order.rune", ECHO), "--keep", "1s")
    sh("start", "order/1", 1)
    sh.write("adapters.py", 'import cell\nship = cell.adapter("ship")(lambda effect: 1)')
    eventually(lambda: sh.run("work", "adapters.py", "--until-idle") and not sh("list")["cells"])
