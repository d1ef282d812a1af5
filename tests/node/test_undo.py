"""`undo` blocks, graceful `cancel`, and when a workflow's sends leave."""

import threading
from contextlib import suppress

import pytest

import cell
from cell.stores.memory import MemoryStore
from support import eventually

TWO_STEPS = 'host("a"); undo { host("undo a") } host("b"); undo { host("undo b") }'
FOR_EVER = 'receive { "never" => 0 }'


class Bench:
    """A node whose one adapter notes what it does. It refuses an argument that begins with "bad"."""

    def __init__(self):
        self.done, self.store = [], MemoryStore()
        self.node = cell.testing.Node(adapters=[cell.adapter("host")(self.carry_out)], store=self.store)
        self.log = self.node.create("push(~mem, event)", initial=[], name="log")

    def carry_out(self, effect):
        if str(effect.arguments).startswith("bad"):
            raise cell.Failed("it was refused")
        self.done.append(effect.arguments)
        return effect.arguments

    def actor(self, source, **grants):
        actor = self.node.create(source, **grants or {"allow": ["host", "send", "emit"]})
        with suppress(cell.Faulted, cell.Denied):
            actor.submit(0)
        return actor

    def workflow(self, source):
        self.node.deploy(f"workflow; {source}", "job", allow=["host", "send", "sleep"])
        return self.node.start("job", "1", 0)

    def faults(self, handle):
        return [(row.kind, row.reason) for row in self.node.faults() if row.cell == handle.id]


@pytest.fixture
def bench():
    yield (made := Bench())
    assert made.node.verify().ok


@pytest.mark.parametrize(("ending", "reason"), [('fail("no")', "no"), ('host("bad")', "it was refused")])
def test_a_failure_runs_the_blocks_newest_first_and_is_not_listed(bench, ending, reason):
    actor = bench.actor(f"{TWO_STEPS} {ending}")
    assert bench.done == ["a", "b", "undo b", "undo a"]
    assert (actor.inspect().fault, actor.inspect().state, bench.faults(actor)) == (reason, 0, [])


@pytest.mark.parametrize("ending", ["1", "event.typo", 'try { fail("no") } catch why { 1 }', "host::other(1)"])
def test_a_result_or_a_bug_runs_no_block(bench, ending):
    bench.actor(f"{TWO_STEPS} {ending}")
    assert bench.done == ["a", "b"]


@pytest.mark.parametrize("block", ['host("bad")', 'fail("it was refused")', 'host("x"); event.typo'])
def test_a_block_that_fails_does_not_stop_the_rest_and_is_listed(bench, block):
    actor = bench.actor(f'{TWO_STEPS} undo {{ {block} }} fail("no")')
    assert bench.done[-2:] == ["undo b", "undo a"]
    ((kind, reason),) = bench.faults(actor)
    assert kind == "half-done" and reason.startswith("no; then an `undo` block failed: line 1: ")


def test_a_block_keeps_the_values_that_were_in_scope_and_is_not_itself_undone(bench):
    bench.actor("""
        fn move(n) { host(n); undo { move(-n) } }
        let seen = [];
        let say = fn(x) { host(x) };
        for n in [1, 2] { rebind seen = push(seen, n); move(n); undo { say(seen) } }
        fail("no")
    """)
    assert bench.done == [1, 2, [1, 2], -2, [1], -1]


def test_a_thousand_blocks_cost_steps_in_proportion(bench):
    bench.node.create('for n in range(1000) { undo { host(n) } } host("a"); 1', allow=["host"], steps=100_000).submit(0)
    actor = bench.node.create(
        f"for n in range(1000) {{ undo {{ emit(n) }} }} {FOR_EVER}", allow=["emit"], steps=100_000
    )
    actor.submit(0)
    assert actor.cancel().emitted == list(reversed(range(1000)))


def test_cancel_undoes_and_no_catch_sees_it(bench):
    actor = bench.actor(f'{TWO_STEPS} try {{ {FOR_EVER} }} catch why {{ host("caught") }}')
    assert len(actor.cancel().cancelled) == 1
    assert (bench.done, actor.inspect().status, bench.faults(actor)) == (["a", "b", "undo b", "undo a"], "idle", [])


def test_force_skips_the_blocks_and_is_listed(bench):
    workflow = bench.workflow(f"{TWO_STEPS} {FOR_EVER}")
    assert workflow.cancel(force=True).ending == "cancelled"
    assert (bench.done, bench.faults(workflow)[0][0]) == (["a", "b"], "half-done")


@pytest.mark.parametrize("bug", ["event.typo", "host::not_granted(1)"])
def test_a_stuck_workflow_undoes_only_when_it_is_cancelled(bench, bug):
    workflow = bench.workflow(f"{TWO_STEPS} {bug}")
    assert (workflow.inspect().status, bench.done) == ("stuck", ["a", "b"])
    workflow.cancel()
    assert (workflow.inspect().ending, bench.done) == ("cancelled", ["a", "b", "undo b", "undo a"])


def test_a_redrive_gets_the_received_event_and_the_blocks_again(bench):
    source = 'host("a"); undo { host("undo a") } let paid = receive { {paid} => paid }; STEP; fail("no")'
    workflow = bench.workflow(source.replace("STEP", "paid.typo"))
    assert workflow.submit({"paid": "p-7"}).status == "received"
    bench.node.deploy("workflow;" + source.replace("STEP", "host(paid)"), "job")
    with suppress(cell.Faulted):
        workflow.redrive()
    assert (workflow.inspect().ending, bench.done) == ("failed", ["a", "p-7", "undo a"])


def test_a_block_that_lacks_its_grant_goes_on_after_a_redrive(bench):
    source = f'host("a"); undo {{ host("undo a") }} undo {{ emit(1) }} undo {{ host("first") }} {FOR_EVER}'
    workflow = bench.workflow(source)
    workflow.cancel()
    assert (workflow.inspect().status, bench.done) == ("stuck", ["a", "first"])
    bench.node.deploy(f"workflow; {source}", "job", allow=["host", "emit"])
    workflow.redrive()
    assert (workflow.inspect().ending, bench.done) == ("cancelled", ["a", "first", "undo a"])


def test_a_second_cancel_leaves_the_blocks_alone_unless_it_is_forced(bench):
    workflow = bench.workflow(f'host("a"); undo {{ host("never") }} undo {{ sleep(9000) }} {FOR_EVER}')
    first = workflow.cancel()
    assert (first.status, workflow.inspect().cancelling) == ("sleeping", True)
    assert workflow.cancel().head == first.head
    assert (workflow.cancel(force=True).ending, bench.done) == ("cancelled", ["a"])


def test_cancel_registers_the_block_that_follows_an_outcome(bench):
    actor = bench.actor('let r = host::slow(1); undo { host(r) } emit(1); host("next")', allow=["slow", "host", "emit"])
    taken = actor.take(actor.inspect().operation)
    with pytest.raises(cell.UnknownOutcome):
        actor.cancel()
    actor.pause()
    actor.outcome(taken.operation, taken.attempt, "reserved")
    actor.cancel()
    assert (actor.resume().emitted, bench.done) == ([], ["reserved"])


def test_cancel_compensates_the_items_of_an_all_that_succeeded(bench):
    source = 'for each in host::slow.all([1, 2]) { if has(each, "ok") { undo { host(each.ok) } } } 1'
    actor = bench.actor(source, allow=["slow", "host"])
    taken = actor.take(actor.inspect().operation)
    actor.outcome(taken.operation, taken.attempt, "first")
    actor.cancel()
    assert (bench.done, actor.inspect().state) == (["first"], 0)


@pytest.mark.parametrize(
    ("last", "lines"),
    [
        ("host::ship(1)", [2]),
        ('host::ship(1); host("next"); undo { host("too late") }', [2]),
        ("host::ship.all([1, 2])", [2]),
        ('host::ship(1); undo { host("recall") }', []),
        ('host::ship("lost")', []),
    ],
)
def test_an_effect_that_a_cancel_came_too_late_for_is_listed_unless_it_is_undone(last, lines):
    done = []

    @cell.adapter("ship")
    def ship(effect):
        node.cell("job/1").cancel()
        if effect.arguments == "lost":
            raise cell.Failed("no van")

    node = cell.testing.Node(adapters=[ship, cell.adapter("host")(lambda effect: done.append(effect.arguments))])
    node.deploy(f'workflow; host("pay"); undo {{ host("refund") }}\n{last}', "job", allow=["host", "ship"])
    job = node.start("job", "1")
    assert (job.inspect().ending, done[-1], node.verify().ok) == ("cancelled", "refund", True)
    assert [(row.kind, row.line, row.next.split()[1]) for row in node.faults()] == [
        ("half-done", line, "dismiss") for line in lines
    ]


@pytest.mark.parametrize(("force", "undone"), [(False, ["r"]), (True, [])])
def test_a_workflow_is_cancelled_once_its_running_effect_is_settled(store, force, undone):
    began, may_end, released = threading.Event(), threading.Event(), []

    @cell.adapter("reserve")
    def reserve(effect):
        began.set()
        may_end.wait(30)
        return "r"

    release = cell.adapter("release")(lambda effect: released.append(effect.arguments))
    with cell.open(store, adapters=[reserve, release]) as node:
        node.deploy(
            "workflow; let r = host::reserve(1); undo { host::release(r) } 1", "job", allow=["reserve", "release"]
        )
        job = node.start("job", "1", 0)
        assert began.wait(30)
        assert job.submit("a webhook", wait=100).status == "queued"
        view = job.cancel(force=force)
        assert (view.status, view.ending, len(view.cancelled)) == ("running", None, 1)
        may_end.set()
        assert (eventually(lambda: job.inspect().ending), released) == ("cancelled", undone)
        assert job.verify().ok


@pytest.mark.parametrize(
    ("trouble", "calls"),
    [
        (cell.Retry("busy"), ["book", "book", "give_up"]),
        (OSError("no answer"), ["book", "book", "book", "give_up", "give_up"]),
    ],
)
def test_a_cancelled_workflow_retries_only_an_effect_that_may_have_happened(trouble, calls):
    called = []

    @cell.adapter("book", idempotent=True)
    def book(effect):
        called.append("book")
        if len(called) == 2:
            node.cell("job/1").cancel()
            raise trouble

    give_up = cell.adapter("give_up")(lambda effect: called.append("give_up"))
    node = cell.testing.Node(adapters=[book, give_up])
    source = "workflow; for n in [1, 2, 3] { host::book(n); undo { host::give_up(n) } }"
    node.deploy(source, "job", allow=["book", "give_up"])
    job = node.start("job", "1")
    node.advance(minutes=5)
    assert (job.inspect().ending, called, job.verify().ok) == ("cancelled", calls, True)


def test_a_block_is_retried_though_its_workflow_is_cancelled(bench):
    refusals = [cell.Retry("busy")]

    @cell.adapter("host")
    def flaky(effect):
        if refusals:
            raise refusals.pop()
        bench.done.append(effect.arguments)

    bench.node = cell.testing.Node(adapters=[flaky], store=bench.store)
    workflow = bench.workflow(f'undo {{ host("undone") }} {FOR_EVER}')
    workflow.cancel()
    bench.node.advance(minutes=5)
    assert (workflow.inspect().ending, bench.done) == ("cancelled", ["undone"])


def test_a_workflow_answers_a_webhook_without_running_its_effect_in_the_caller(store):
    may_end = threading.Event()
    with cell.open(store, adapters=[cell.adapter("host")(lambda effect: may_end.wait(30))]) as node:
        node.deploy("workflow; host(receive { x => x })", "job", allow=["host"])
        job = node.start("job", "1", 0)
        assert (job.submit(1).status, job.submit_many([2, 3]).queued) == ("received", 2)
        may_end.set()
        assert job.result(30) is True


def test_an_event_that_a_workflow_never_received_is_listed_and_its_caller_is_told(bench):
    workflow = bench.workflow("receive { 1 => 1 }")
    caller = bench.node.create('try { call("job/1", 2) } catch why { why }', allow=["call"])
    caller.submit(0, wait=0)
    assert [workflow.submit(n, nonce=f"n{n}").status for n in (3, 1)] == ["queued", "received"]
    assert [workflow.submit(n, nonce=f"n{n}").status for n in (3, 1)] == ["unread", "received"]
    assert [kind for kind, _ in bench.faults(workflow)] == ["unread"] * 2
    assert caller.inspect().state == "refused: the workflow ended without receiving the event"


def test_an_actor_that_fails_sends_only_what_its_blocks_send(bench):
    bench.actor('send("log", "early"); host("a"); undo { send("log", "sorry") } send("log", "late"); fail("no")')
    assert bench.log.inspect().state == ["sorry"]


def test_a_workflow_sends_at_its_next_wait_and_what_a_block_compensates_for(bench):
    source = 'send("log", 1); sleep(9000); send("log", 2); undo { send("log", -2) } send("log", 3); fail("no")'
    workflow = bench.workflow(source)
    assert bench.log.inspect().state == [1]
    bench.node.advance(9000)
    assert (bench.log.inspect().state, workflow.inspect().ending) == ([1, 2, -2], "failed")
