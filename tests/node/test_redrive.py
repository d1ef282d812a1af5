"""A listed event runs again on fixed code, and whatever already happened is not done again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import cell
import cell.testing

HOUR = 3_600_000
ACTS = ["ship", "bill", "emit", "send", "sleep", "call"]


class Shop:
    """A node whose adapters note what they do. `bill` fails while the bank is closed."""

    def __init__(self):
        self.done, self.is_bank_open = [], True
        self.adapters = [cell.adapter(act)(self._perform) for act in ("ship", "bill")]
        self.node = cell.testing.Node(adapters=self.adapters)

    def _perform(self, effect):
        if effect.act == "bill" and not self.is_bank_open:
            raise cell.Failed("the bank is closed")
        self.done.append([effect.act, effect.arguments])
        return len(self.done)

    def faulted(self, source):
        """A cell that stands alone, whose one event faults."""
        actor = self.node.create(source, allow=ACTS)
        with suppress(cell.Faulted):
            actor.submit(7, nonce=actor.id)
        return actor

    def deploy(self, source):
        self.node.deploy(f"workflow; {source}", name="order", allow=ACTS)


@pytest.fixture
def shop():
    made = Shop()
    yield made
    assert made.node.verify().ok


def records(handle, kind):
    return [record for commit in handle.history().history for record in commit.records if record.kind == kind]


def test_a_paid_order_whose_webhook_faulted_is_not_forgotten(shop):
    source = """
        initial {status: "new"};
        match event {
            {op: "open"} => { send(~self, {op: "expire"}, {after: 3600000}); {status: "open"} },
            {op: "paid"} => { let parcel = host::ship(event.payment); reply(parcel); {status: event.FIELD} },
            {op: "expire"} => if ~mem.status == "open" { {status: "cancelled"} } else { ~mem },
            _ => fail("unknown"),
        }"""
    node, webhook = shop.node, {"op": "paid", "payment": "p-7"}
    node.deploy(source.replace("FIELD", "tpyo"), name="order", allow=["ship", "send"])
    order = node.cell("order/1042")
    order.submit({"op": "open"})
    with pytest.raises(cell.Faulted):
        order.submit(webhook, nonce="hook-1")

    node.deploy(source.replace("FIELD", "op"), name="order")
    with pytest.raises(cell.Faulted):  # A retry alone runs nothing.
        order.submit(webhook, nonce="hook-1")
    node.advance(hours=2)
    assert order.inspect().state == {"status": "cancelled"}
    (fault,) = node.faults()
    assert (fault.name, fault.kind, fault.half_done) == ("order/1042", "bug", True)
    assert [row.name for row in node.list(faulted=True)] == ["order/1042"]

    assert order.redrive().redriven == [fault.event]
    retry = order.submit(webhook, nonce="hook-1")
    assert (retry.duplicate, retry.state, retry.reply, retry.event) == (True, {"status": "paid"}, 1, fault.event)
    assert shop.done == [["ship", "p-7"]] and node.faults() == node.list(faulted=True) == []
    assert order.redrive().redriven == []


def test_two_redrives_repeat_no_effect_emit_or_time(shop):
    first = "let began = ~now; emit(1); sleep(1000); let parcel = host::ship([event, ~now - began]); emit(2);"
    actor, began = shop.faulted(f"{first} parcel.tpyo"), shop.node.now
    shop.node.advance(days=1)
    actor.upgrade(f"{first} emit(3); host::bill(parcel).tpyo")
    with pytest.raises(cell.Faulted):
        actor.redrive()
    assert len(shop.node.faults()) == 1
    actor.upgrade(f"{first} emit(3); [began, parcel, host::bill(parcel)]")
    assert actor.redrive().state == [began, 1, 2]
    assert shop.done == [["ship", [7, 1000]], ["bill", 1]]
    assert [emit.value for emit in records(actor, "emit")] == actor.submit(7, nonce=actor.id).emitted == [1, 2, 3]
    assert actor.upgrade(f"{first} emit(3); [began, parcel, host::bill(parcel)]", dry_run=True).events == 3


@pytest.mark.parametrize(
    ("fix", "shown", "is_loosely_the_same"),
    [
        ("emit(1); host::ship(8)", r"asked for ship\(7\), the code now asks for ship\(8\)", True),
        ("emit(1); 0", r"ship\(7\), the code now does not ask for it", False),
        ("emit(1); host::bill(1); host::ship(7)", r"the code now asks for bill\(1\)", False),
        ("emit(2); host::ship(7)", r"asked for emit\(1\), the code now asks for emit\(2\)", True),
    ],
)
def test_a_fix_that_would_skip_or_change_an_effect_is_refused(shop, fix, shown, is_loosely_the_same):
    actor = shop.faulted("emit(1); host::ship(event).tpyo")
    head = actor.upgrade(fix).head
    with pytest.raises(cell.Conflict, match=shown):
        actor.redrive()
    assert actor.inspect().head == head and len(shop.node.faults()) == 1
    with suppress(cell.Conflict):
        actor.redrive(loose=True)
    assert (shop.node.faults() == []) == is_loosely_the_same
    assert shop.done == [["ship", 7]] and len(records(actor, "emit")) == 1


def test_a_redrive_on_code_that_is_still_broken_changes_nothing(shop):
    actor = shop.faulted("host::ship(event).tpyo")
    before = shop.node.faults(), actor.inspect().head
    with pytest.raises(cell.Faulted, match="nothing has changed"):
        actor.redrive()
    assert (shop.node.faults(), actor.inspect().head) == before


def test_only_the_final_uncaught_failure_is_asked_for_afresh(shop):
    shop.is_bank_open = False
    actor = shop.faulted("let first = try { host::bill(1) } catch why { why }; [first, host::ship(1), host::bill(2)]")
    shop.is_bank_open = True
    caught, *outcomes = actor.redrive().state
    assert "the bank is closed" in caught and outcomes == [1, 2] and shop.done == [["ship", 1], ["bill", 2]]
    assert len({operation.number for operation in records(actor, "operation")}) == 4


def test_an_outcome_that_came_too_late_counts_as_having_happened():
    node = cell.testing.Node()
    actor = node.create("host::ship(event)", allow=["ship"])
    slow = actor.take(actor.submit(1).operation)
    actor.retry(slow.operation, slow.attempt)
    actor.fail(slow.operation, actor.take(slow.operation).attempt, "no")
    with suppress(cell.Faulted):
        actor.run()
    actor.outcome(slow.operation, slow.attempt, "parcel")
    assert actor.redrive().state == "parcel" and node.faults() == [] and node.verify().ok


def test_of_many_operations_only_those_that_were_not_settled_are_asked_for_again():
    node = cell.testing.Node()
    actor = node.create("let parcels = host::ship.all([1, 2]); parcels.tpyo", allow=["ship"])
    first, second = actor.submit(0).pending
    actor.outcome(first.operation, actor.take(first.operation).attempt, "a")
    actor.revoke("ship")
    with pytest.raises(cell.Denied):
        actor.take(second.operation)
    with pytest.raises(cell.Denied):
        actor.redrive()
    actor.grant("ship")
    (again,) = actor.redrive().pending
    actor.outcome(again.operation, actor.take(again.operation).attempt, "b")
    actor.upgrade("host::ship.all([1, 2])")
    assert again.arguments == 2 and actor.redrive().state == [{"ok": "a"}, {"ok": "b"}] and node.verify().ok


def test_the_events_of_a_busy_actor_wait_their_turn_in_order(shop):
    source = "initial []; let parcel = host::ship(event); FIX; push(~mem, event)"
    actor = shop.node.create(source.replace("FIX", "parcel.tpyo"), allow=ACTS)
    with pytest.raises(cell.Faulted):
        actor.submit_many([1, 2, 3])
    actor.upgrade(source.replace("FIX", "receive { -1 => null, after 3600000 => null }"))
    actor.submit(4)
    assert len(actor.redrive().redriven) == 3 and shop.node.faults() == []
    shop.node.advance(hours=5)
    assert actor.inspect().state == [4, 1, 2, 3] and len(shop.done) == 4


def test_a_call_is_not_made_again_while_the_called_cell_has_it_listed(shop):
    depot = shop.node.create("host::ship(event).tpyo", name="depot", allow=ACTS)
    caller = shop.faulted('call("depot", event)')
    with pytest.raises(cell.Conflict, match="listed as a fault of depot"):
        caller.redrive()
    depot.upgrade("reply(host::ship(event)); 0")
    depot.redrive()
    assert caller.redrive().state == 1 and shop.done == [["ship", 7]] and shop.node.faults() == []


def test_a_stuck_workflow_goes_on_with_the_events_that_it_received_and_sends_nothing_twice(shop):
    log = shop.node.create("~mem + 1", name="log")
    start = 'send("log", 1); let paid = receive { {op: "OP"} => 1 }; let parcel = host::ship(paid);'
    shop.deploy(start.replace("OP", "paid") + "parcel.tpyo")
    order = shop.node.start("order", "1", {})
    order.submit({"op": "paid"})
    order.submit({"op": "delivered"})
    assert (order.inspect().status, order.inspect().ending) == ("stuck", None)

    shop.deploy(start.replace("OP", "settled") + "parcel")
    with pytest.raises(cell.Conflict, match=r'asked for receive\({"op":"paid"}\), the code now asks for a `receive`'):
        order.redrive()
    shop.deploy(start.replace("OP", "paid") + 'receive { {op: "delivered"} => parcel }')
    assert (order.redrive().version, order.result(), log.inspect().state) == (3, 1, 1)
    assert shop.node.faults() == []


@pytest.mark.parametrize(("wait", "hours"), [("sleep(3600000)", 1), ("sleep_until(event + 30 * 3600000)", 6)])
def test_a_new_wait_is_measured_from_the_redrive(shop, wait, hours):
    shop.deploy("host::ship(1).tpyo")
    order = shop.node.start("order", "1", shop.node.now)
    shop.node.advance(hours=24)
    shop.deploy(f"host::ship(1); {wait}")
    assert order.redrive().pending[0].deadline == shop.node.now + hours * HOUR


def test_a_workflow_that_failed_half_done_is_reopened(shop):
    shop.is_bank_open = False
    shop.deploy("host::ship(1); host::bill(1)")
    order = shop.node.start("order", "1", {})
    assert order.inspect().ending == "failed"
    shop.is_bank_open = True
    assert order.redrive().ending == "done" and order.result() == 2 and shop.node.faults() == []


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_an_undo_that_failed_is_tried_again(shop, ending):
    shop.is_bank_open = False
    shop.deploy('host::ship(1); undo { host::bill(-1) } receive { _ => fail("no") }')
    order = shop.node.start("order", "1", {})
    order.submit(1) if ending == "failed" else order.cancel()
    shop.is_bank_open = True
    with suppress(cell.Faulted):
        order.redrive()
    assert (order.inspect().ending, shop.done, shop.node.faults()) == (ending, [["ship", 1], ["bill", -1]], [])


@pytest.mark.parametrize(
    ("old", "new", "hours"),
    [
        ("sleep(10 * hour)", "sleep(10 * hour)", 10),
        ("sleep(10 * hour)", "sleep(6 * hour)", 6),
        ("receive { 1 => 1, after 10 * hour => 0 }", "receive { 2 => 2, after 10 * hour => 0 }", 10),
    ],
)
def test_a_waiting_invocation_moves_to_new_code_and_its_time_runs_on(shop, old, new, hours):
    shop.deploy(f'let hour = 3600000; host::ship(1); {old}; "old"')
    order, began = shop.node.start("order", "1", {}), shop.node.now
    shop.node.advance(hours=4)
    shop.deploy(f'let hour = 3600000; host::ship(1); {new}; "new"')
    assert order.redrive().redriven == []
    assert order.redrive(live=True).pending[0].deadline == began + hours * HOUR
    assert order.redrive(live=True).redriven == []
    shop.node.advance(hours=6)
    assert order.result() == "new" and len(shop.done) == 1


def test_an_effect_that_is_under_way_stays_the_same_operation():
    node = cell.testing.Node()
    actor = node.create("host::ship(event)", allow=["ship"])
    taken = actor.take(actor.submit(1).operation)
    actor.upgrade("host::ship(event + 1)")
    with pytest.raises(cell.Conflict):
        actor.redrive(live=True)
    actor.upgrade("[host::ship(event)].tpyo")
    assert actor.redrive(live=True).attempt == taken.attempt
    actor.outcome(taken.operation, taken.attempt, "parcel")
    actor.upgrade("[host::ship(event)]")
    assert actor.redrive().state == ["parcel"] and node.verify().ok


def test_a_migration_that_faulted_is_listed_until_it_has_been_taken(shop):
    shop.node.deploy("~mem + event", name="sum")
    total = shop.node.cell("sum/1")
    total.submit(1)
    shop.node.deploy("[~mem[0] + event]", name="sum", migrate="~mem.tpyo")
    waiting = total.submit(2)
    assert [(row.kind, row.event) for row in shop.node.faults()] == [("bug", waiting.event)]
    with pytest.raises(cell.Faulted):
        total.redrive()
    shop.node.deploy("[~mem[0] + event]", name="sum", migrate="[~mem]")
    assert total.redrive().state == [3] and shop.node.faults() == []


def test_of_redrives_that_race_one_runs_the_event(store, tmp_path):
    shop = Shop()
    with cell.open(store, adapters=shop.adapters) as node, cell.open(store, adapters=shop.adapters) as other:
        shop.node = node
        actor = shop.faulted("host::ship(event).tpyo")
        actor.upgrade("host::ship(event); host::bill(event); ~mem + 1")
        with ThreadPoolExecutor(8) as pool:
            views = list(pool.map(lambda each: each.cell(actor.id).redrive(wait=30), [node, other] * 4))
        assert sum(len(view.redriven) for view in views) == 1
        assert actor.inspect().state == 1 and shop.done == [["ship", 7], ["bill", 7]]
        node.export(tmp_path / "bundle")
        assert node.verify().ok
    with cell.open(tmp_path / "copy") as copy:
        copy.import_(tmp_path / "bundle")
        assert copy.cell(actor.id).submit(7, nonce=actor.id).state == 1 and copy.verify().ok
