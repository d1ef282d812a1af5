"""Nothing that went wrong drops out of sight."""

import pytest

import cell
import cell.testing
from cell.stores.memory import MemoryStore

works = cell.adapter("works")(lambda effect: "done")


@cell.adapter("declines")
def declines(effect):
    raise cell.Failed("declined")


@pytest.fixture
def stepped():
    node = cell.testing.Node(adapters=[works, declines])
    yield node
    assert node.verify().ok


def kinds(node, **filters):
    return [row.kind for row in node.faults(**filters)]


# The source, and what it lists in an actor and in a workflow.
ENDINGS = [
    ("event.tpyo", ["bug"], ["bug"]),
    ("host::works(1).tpyo", ["bug"], ["bug"]),
    ("host::ungranted(1)", ["bug"], ["bug"]),
    ("for i in range(1000000) { } 0", ["bug"], ["bug"]),
    ('fail("no")', [], []),
    ('fail("error: it only reads like a bug")', [], []),
    ("try { event.tpyo } catch why { fail(why) }", [], []),
    ('host::works(1); fail("no")', ["half-done"], ["half-done"]),
    ("host::declines(1)", ["bug"], []),
    ("try { host::declines(1) } catch why { fail(why) }", [], []),
    ("host::works(1); host::declines(1)", ["bug"], ["half-done"]),
    ("host::works(1); undo { host::works(2) } host::declines(1)", [], []),
    ('host::works(1); undo { host::declines(2) } fail("no")', ["half-done"], ["half-done"]),
    ('send("nobody", 1); 0', ["undelivered"], ["undelivered"]),
]


@pytest.mark.parametrize(("source", "in_actor", "in_workflow"), ENDINGS)
def test_what_each_ending_lists(stepped, source, in_actor, in_workflow):
    terms = {"allow": ["works", "declines", "send"], "steps": 5000}
    stepped.deploy(source, name="actor", **terms)
    stepped.deploy(f"workflow; {source}", name="flow", **terms)
    stepped.cell("actor/1").submit({}, queue_only=True)
    flow = stepped.start("flow", "1", {})
    stepped.cell("actor/1").resume()
    assert (kinds(stepped, program="actor"), kinds(stepped, program="flow")) == (in_actor, in_workflow)
    view = flow.inspect()
    assert (view.status == "stuck") == (view.ending is None) == (in_workflow == ["bug"])


def test_a_refusal_is_listed_only_if_its_sender_cannot_be_told(stepped):
    stepped.create('fail("closed")', name="shop")
    stepped.create('try { call("shop", 1) } catch why { why }', allow=["call"]).submit(1)
    assert kinds(stepped) == []
    stepped.create('send("shop", 1); 0', allow=["send"]).submit(1)
    assert [(row.name, row.kind, row.reason) for row in stepped.faults()] == [("shop", "undelivered", "closed")]


@pytest.mark.soak
def test_an_entry_outlasts_a_thousand_events_a_backup_and_the_cell_s_retirement(node, tmp_path):
    counter = node.create("~mem + event", name="counter")
    with pytest.raises(cell.Faulted) as refusal:
        counter.submit("one")
    counter.submit_many([1] * 1000)
    counter.retire()
    (row,) = node.faults()
    assert (row.cell, row.name, row.event, row.kind) == (counter.id, "counter", refusal.value.view.event, "bug")
    assert (row.line, row.index, row.half_done) == (1, 1, False)
    assert [listed.fault for listed in node.list(faulted=True)] == [row.reason]

    node.export(tmp_path / "bundle")
    with cell.open(tmp_path / "copy") as copy:
        copy.import_(tmp_path / "bundle")
        assert copy.faults() == [row] and copy.verify().ok
    counter.purge()
    assert node.faults() == [] and node.verify().ok


def test_dismissing_one_event_or_all(stepped):
    source = 'if event == 0 { send("nobody", 1); 0 } else if event == 3 { fail("no") } else { host::works(1).tpyo }'
    actor = stepped.create(source, allow=["works", "send"])
    with pytest.raises(cell.Faulted):
        actor.submit_many([0, 1, 2, 3])
    by_kind = sorted(stepped.faults(), key=lambda row: (row.kind, row.index))
    first, second, bounce = by_kind
    before = actor.inspect()
    assert before.half_done == [first.index, second.index] and before.undelivered == bounce.reason

    actor.dismiss(first.event[:7])
    actor.dismiss(bounce.event)
    assert stepped.faults() == [second]
    assert (actor.inspect().half_done, actor.inspect().undelivered) == ([second.index], None)
    assert actor.inspect(before.head.index).half_done == before.half_done
    with pytest.raises(cell.NotFound):
        actor.dismiss(first.event)
    with pytest.raises(cell.Invalid):
        actor.dismiss("not an id")

    actor.retire()
    actor.dismiss()
    assert stepped.faults() == stepped.list(faulted=True) == []


def test_a_stuck_workflow_keeps_its_events_and_undoes_only_when_cancelled():
    released = []
    node = cell.testing.Node(adapters=[works, cell.adapter("release")(lambda effect: released.append(1))])
    node.deploy("workflow; host::works(1); undo { host::release(1) } event.tpyo", name="o", allow=["works", "release"])
    order = node.start("o", "1", {})
    assert order.submit("late").status == "queued"
    order.dismiss()
    assert node.faults() == node.list(faulted=True) == released == []
    assert [(row.name, row.next) for row in node.list(status="stuck")] == [("o/1", f"cell redrive {order.id}")]
    order.cancel()
    assert (order.inspect().ending, released, kinds(node)) == ("cancelled", [1], ["unread"])
    with pytest.raises(cell.Conflict, match="cell dismiss"):
        order.redrive()
    assert node.verify().ok


class CountingStore(MemoryStore):
    rows_read = 0

    def get(self, key):
        self.rows_read += 1
        return super().get(key)

    def scan(self, start, stop, limit):
        found = super().scan(start, stop, limit)
        self.rows_read += len(found)
        return found


def test_pages_come_oldest_first_and_cost_the_same_among_many_cells():
    node = cell.testing.Node(store=(store := CountingStore()))
    for name in ("good", "bad"):
        node.deploy("workflow; 1 / event", name=name)
    for key in range(5):
        node.advance(1)
        node.start("bad", key, 0)

    def read_pages():
        store.rows_read, pages = 0, [node.faults(limit=2)]
        while pages[-1].next:
            pages.append(node.faults(after=pages[-1].next, limit=2))
        return [[row.name for row in page] for page in pages], store.rows_read

    among_few = read_pages()
    assert among_few[0] == [["bad/0", "bad/1"], ["bad/2", "bad/3"], ["bad/4"]]
    for key in range(300):
        node.start("good", key, 1)
    assert read_pages() == among_few and node.faults(program="good") == []
    assert [row.name for row in node.faults(where='~key == "3"', kind="bug")] == ["bad/3"]
    with pytest.raises(cell.NotFound):
        node.faults(program="tpyo")
