"""`receive`, `publish` and the forms of `sleep`, and what the sender of a received event is told."""

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine.history.fold import record
from cell_engine.rules import receiving
from cell_engine.turn import Turn, load
from cell_model import records as r
from cell_rune import RECEIVE
from support import eventually, kinds

PAYMENT = """
publish("awaiting payment");
receive {
    {op: "paid", payment} => payment,
    after 1000 => "too late",
}
"""
PAID = {"op": "paid", "payment": "p-7"}
# The first event collects those that match, until it is told to stop. Any other is noted when its turn comes.
COLLECTOR = """
initial [];
if event != "collect" { return push(~mem, event) }
let taken = [];
while true {
    receive {
        "stop" => break,
        {n} if n % 2 == 0 => { rebind taken = push(taken, n) }
    }
}
push(~mem, taken)
"""


def test_a_receive_waits_for_its_event_and_its_sender_is_told(node):
    order = node.create(PAYMENT.replace("1000", "3_600_000"))
    waiting = order.submit("begin", nonce="begin")
    assert (waiting.status, waiting.progress, order.inspect().status) == ("receiving", "awaiting payment", "receiving")
    assert [row.cell for row in node.list(status="receiving")] == [order.id]
    paid = order.submit(PAID, nonce="webhook")
    assert (paid.status, paid.duplicate, paid.state, paid.queued) == ("received", False, "p-7", 0)
    again = order.submit(PAID, nonce="webhook")
    assert (again.status, again.duplicate, again.event) == ("received", True, paid.event)
    assert order.submit("begin", nonce="begin").state == "p-7"
    assert order.verify().ok


def test_events_that_no_arm_takes_keep_their_place(node):
    collector = node.create(COLLECTOR)
    events = [{"n": 2}, "a", {"n": 3}, {"n": 4}, {"n": "the guard faults"}, {"n": 6}, {"n": 8}, "stop", {"n": 10}]
    collector.submit_many(["collect", *events], queue_only=True)
    view = collector.run()
    assert (view.state, view.queued) == ([[2, 4, 6, 8], "a", {"n": 3}, {"n": "the guard faults"}, {"n": 10}], 0)
    assert collector.verify().ok


def test_the_past_is_shown_as_it_was_and_travels_in_a_bundle(tmp_path):
    node = cell.testing.Node()
    collector, queued = node.create(COLLECTOR), {}
    for event in ["collect", *({"n": n * n // 3} for n in range(60)), "stop"]:
        collector.submit(event)
        queued[collector.inspect().head.index] = collector.inspect().queued
    assert {index: collector.inspect(at=index).queued for index in queued} == queued
    assert collector.upgrade(COLLECTOR, dry_run=True).different == 0
    assert collector.upgrade(COLLECTOR.replace("taken, n", "taken, -n"), dry_run=True).different == 1
    collector.export(tmp_path / "bundle")
    with cell.open(tmp_path / "copy") as copy:
        copy.import_(tmp_path / "bundle")
        assert copy.cell(collector.id).verify().ok


@pytest.mark.parametrize(("delay", "state"), [(999, "p-7"), (1001, "too late")])
def test_the_time_of_admission_decides_however_late_anyone_looks(delay, state):
    node = cell.testing.Node()
    order = node.create(f"if event != 0 {{ return ~mem }} {PAYMENT}")
    order.submit(0)
    order.pause()
    node.now += delay
    assert order.submit(PAID, queue_only=True).status == "queued"
    node.now += 60_000
    order.resume()
    assert order.inspect().state == state
    assert order.verify().ok


def test_after_zero_only_looks(sh):
    id = sh.create("receive { 1 => 1, after 0 => 2 }")
    assert sh("submit", id, "0")["state"] == 2


def test_a_paused_cell_queues_only_when_asked_to(node):
    counter = node.create("~mem + event")
    counter.pause()
    with pytest.raises(cell.Lifecycle):
        counter.submit(1)
    assert counter.submit(1, queue_only=True).status == "queued"
    assert counter.submit_many([2, 3], queue_only=True).queued == 3
    assert counter.resume().state == 6


def test_a_caller_who_waits_is_answered_when_a_receive_takes_its_event(node):
    worker = node.create("sleep(200); while true { receive { 1 => 1, 2 => break } } 0", allow=["sleep"])
    worker.submit_many([0, "this stays in the inbox"], wait=0)
    assert worker.submit(1, wait=1000).status == "received"
    assert worker.submit_many([1, 1], wait=1000).queued == 1
    assert worker.inspect().status == "receiving"


def test_a_call_is_answered_when_a_receive_takes_it_and_sends_leave_at_a_receive(node):
    node.create('[call("asker", "answer")]', allow=["call"], name="helper")
    asker = node.create(
        'send("helper", 0); receive { "answer" => 1 }; receive { 2 => 2 }', allow=["send"], name="asker"
    )
    asker.submit(0)
    eventually(lambda: node.cell("helper").inspect().state == [None])
    assert asker.submit(2).state == 2
    assert kinds(asker).count("send") == 1
    assert node.verify().ok


def test_a_guard_sees_the_time_at_which_its_wait_began():
    node = cell.testing.Node()
    waiter = node.create("if event != 0 { return ~mem } while true { receive { at if at <= ~now => return at } }")
    waiter.submit(0)
    waiter.submit(node.now + 5)
    node.advance(10)
    assert waiter.submit(node.now - 10).state == node.now - 10


def test_a_guard_that_acts_through_a_function_is_a_fault():
    waiter = cell.testing.Node().create("fn asks(x) { host(x) } receive { x if asks(x) => x }", allow=["host"])
    waiter.submit(0)
    assert waiter.submit(1).status == "received"
    assert "called a function that acts" in waiter.inspect().fault


def test_an_adapter_may_still_be_called_receive():
    node = cell.testing.Node(adapters=[cell.adapter("receive")(lambda effect: 5)])
    assert node.create("host::receive(1)", allow=["receive"]).submit(0).state == 5


def test_several_receives_with_data_for_patterns_each_take_their_own_event():
    """No rune program asks for this, so the operations are recorded by hand."""
    store = MemoryStore()
    waiter = cell.testing.Node(store=store).create('receive { "never" => 0 }')
    events = ["begin", 5, {"op": "b", "n": True}, {"op": "b", "n": 1}, {"op": "a", "more": 0}, {"op": "c"}]
    waiter.submit_many(events)
    turn = Turn(load(b"local\0" + bytes.fromhex(waiter.id), store), store, 0)
    event = turn.cell.current.id
    record(turn, r.Checkpoint(event, 0, 1, 1, True, None))
    for number, patterns in enumerate([[{"op": "c"}, {"op": "a"}], [{"op": "b", "n": 1}], [{"op": "z"}], [{}]]):
        record(turn, r.Operation(event, number, RECEIVE, patterns, None, None, False, "salt"))
    for operation in list(turn.cell.receives.values()):
        receiving.settle(turn, operation)
    answers = [operation.answer and operation.answer.value for operation in turn.cell.batch.values()]
    assert (answers, turn.cell.queued, turn.cell.must_search) == ([events[4], events[3], None, 5], 2, False)


class CountingStore(MemoryStore):
    reads = written = 0

    def get(self, key):
        self.reads += 1
        return super().get(key)

    def commit(self, change):
        self.written += sum(len(value or b"") for value in change.writes.values())
        super().commit(change)


@pytest.mark.parametrize(
    ("arm", "noise", "many"),
    [
        ("{n} => n", {"other": 1}, 10_000),
        ("{n} if n >= 0 => n", {"n": -1}, 1500),
        ("{n} if n == round => n", {"other": 1}, 1500),
    ],
)
@pytest.mark.soak
def test_unmatched_events_do_not_make_later_receives_dearer(arm, noise, many):
    def cost(unmatched):
        store = CountingStore()
        source = f"for round in range(1000) {{ receive {{ {arm} }} }} 0"
        waiter = cell.testing.Node(store=store).create(source, name="waiter")
        waiter.submit_many(["begin", *[noise] * unmatched, {"n": 0}])
        store.reads = store.written = 0
        for n in range(1, 21):  # Each comes by a new node, so nothing is remembered outside the store.
            waiter = cell.testing.Node(store=store).cell("waiter")
            assert (waiter.submit(noise).status, waiter.submit({"n": n}).status) == ("queued", "received")
        return store.reads, store.written

    (reads, written), (reads_among_many, written_among_many) = cost(0), cost(many)
    assert reads_among_many < 1.2 * reads and written_among_many < 1.2 * written


def test_taken_events_behind_one_that_stays_are_not_walked_again():
    store = CountingStore()
    waiter = cell.testing.Node(store=store).create("for i in range(1000) { receive { {n} if n == i => n } } 0")
    waiter.submit_many(["begin", {"n": -1}, *({"n": n} for n in range(500))])
    store.reads = 0
    assert waiter.submit({"n": 500}).status == "received"
    assert store.reads < 50


def test_a_sleep_is_rounded_up_and_a_time_already_past_goes_on_at_once(sh):
    node = cell.testing.Node()
    sleeper = node.create("let began = ~now; sleep(0.2); sleep_until(began + 10.5); ~now - began", allow=["sleep"])
    sleeper.submit(0, wait=0)
    node.advance(100)
    assert sleeper.inspect().state == 11
    id = sh.create("sleep(-5); sleep_until(0); sleep(0); 1", "--allow", "sleep")
    assert sh("submit", id, "0")["state"] == 1


def test_a_waiting_workflow_is_moved_to_code_with_another_arm():
    node = cell.testing.Node()
    node.deploy('workflow; [receive { "a" => 1 }, receive { "b" => 2 }]', "job")
    job = node.start("job", "1")
    assert [job.submit(event).status for event in ("c", "a")] == ["queued", "received"]
    node.deploy('workflow; [receive { "a" => 1 }, receive { "b" => 2, "c" => 3 }]', "job")
    job.redrive(live=True)
    assert (job.inspect().state, list(node.faults()), node.verify().ok) == ([1, 3], [], True)
