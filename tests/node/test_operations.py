"""Operations settled by hand, approvals, and the stock acts, on a clock that the test moves."""

from contextlib import closing, suppress

import pytest

import cell
from cell.stores.embedded.store import EmbeddedStore
from cell.stores.postgres import PostgresStore
from support import COUNTER, TOOL, eventually, kinds

CAUGHT = "try { %s } catch reason { reason }"


@pytest.fixture
def node(store, tmp_path):
    with closing(PostgresStore(store, True) if "://" in store else EmbeddedStore(str(tmp_path), True)) as opened:
        yield cell.testing.Node(store=opened)


def test_no_two_stores_give_an_operation_the_same_id():
    ids = {cell.testing.Node().create(TOOL, allow=["host"], nonce="n").submit(1, nonce="n").operation for _ in "ab"}
    assert len(ids) == 2


def test_a_late_result_settles_unless_a_newer_attempt_was_taken(node):
    tool = node.create(TOOL, allow=["host"])
    first = tool.take(tool.submit(0).operation)
    assert tool.retry(first.operation, first.attempt).status == "awaiting-executor"
    assert tool.outcome(first.operation, first.attempt, 1).state == 1

    first = tool.take(tool.submit(0).operation)
    tool.retry(first.operation, first.attempt)
    second = tool.take(first.operation)
    assert tool.outcome(first.operation, first.attempt, 10).attempt == second.attempt
    assert tool.outcome(first.operation, second.attempt, 100).state == 101
    assert kinds(tool).count("outcome") == 3
    with pytest.raises(cell.Conflict):
        tool.retry(first.operation, second.attempt)


def test_a_result_is_recorded_even_after_the_cell_has_retired(node):
    tool = node.create(TOOL, allow=["host"])
    taken = tool.take(tool.submit(0).operation)
    tool.retry(taken.operation, taken.attempt)
    tool.retire()
    assert tool.outcome(taken.operation, taken.attempt, 5).state == 0
    assert kinds(tool)[-1] == "outcome"


def test_all_opens_every_operation_and_answers_in_order(node):
    fan = node.create("host::get.all(event)", allow=["get"])
    taken = [fan.take(wait.operation) for wait in fan.submit([1, 1, 2]).pending]
    assert [view.arguments for view in taken] == [1, 1, 2]
    fan.outcome(taken[2].operation, taken[2].attempt, "c")
    fan.fail(taken[1].operation, taken[1].attempt, "b")
    assert fan.outcome(taken[0].operation, taken[0].attempt, "a").state == [{"ok": "a"}, {"error": "b"}, {"ok": "c"}]


def test_a_denial_at_take_faults_once_the_attempts_under_way_are_settled(node):
    fan = node.create(CAUGHT % "host::get.all([1, 2, 3])", allow=["get"])
    first, second, _ = fan.submit(0).pending
    taken = fan.take(first.operation)
    fan.revoke("get")
    with pytest.raises(cell.Denied):
        fan.take(second.operation)
    assert [wait.status for wait in fan.inspect().pending] == ["unknown-outcome"]
    done = fan.outcome(taken.operation, taken.attempt, 1)
    assert (done.status, done.state, done.fault.startswith("denied")) == ("idle", 0, True)


def test_approval_comes_before_take_and_a_denial_can_be_caught(node):
    careful = node.create(CAUGHT % "host(event)", ask=["host"])
    waiting = careful.submit(1)
    assert waiting.status == "awaiting-approval"
    with pytest.raises(cell.Denied):
        careful.take(waiting.operation)
    assert careful.deny(waiting.operation, "too dear").state == "refused: too dear"
    waiting = careful.submit(2)
    assert careful.approve(waiting.operation).status == "awaiting-executor"
    with pytest.raises(cell.Conflict):
        careful.deny(waiting.operation)


def test_the_stock_acts_can_need_approval_too(node):
    target = node.create("reply(event); ~mem + event", name="target")
    source = 'emit(1); sleep(5); send("target", 2); call("target", 3)'
    careful = node.create(source, ask=["emit", "sleep", "send", "call"])
    careful.submit(0)
    for act in ("emit", "sleep", "send", "call"):
        node.advance(100)
        view = careful.inspect()
        assert (view.status, view.act, target.inspect().state) == ("awaiting-approval", act, 0)
        careful.approve(view.operation)
    assert (careful.inspect().state, careful.inspect().emitted, target.inspect().state) == (3, [1], 5)


def test_a_time_out_fails_only_what_was_never_taken(node):
    timed = node.create(CAUGHT % "host(event, {timeout: 1000})", allow=["host"])
    timed.submit(1)
    node.advance(999)
    assert timed.inspect().status == "awaiting-executor"
    node.advance(1)
    assert timed.inspect().state.startswith("timeout:")
    timed.take(timed.submit(2).operation)
    node.advance(days=1)
    assert timed.inspect().status == "unknown-outcome"


def test_an_overdue_operation_cannot_be_taken(node):
    timed = node.create(CAUGHT % "host(event, {timeout: 1000})", allow=["host"])
    operation = timed.submit(1).operation
    node.now += 1000  # as if no worker had been running
    with pytest.raises(cell.Conflict):
        timed.take(operation)
    assert "attempt" not in kinds(timed)


def test_sleep_ends_at_its_time_and_never_blocks_cancel(node):
    sleeper = node.create("let start = ~now; sleep(event); ~now - start", allow=["sleep"])
    assert sleeper.submit(86_400_000).status == "sleeping"
    node.advance(days=3)
    assert sleeper.inspect().state == 86_400_000
    sleeper.submit(5)
    sleeper.cancel()
    node.advance(10)
    assert kinds(sleeper).count("outcome") == 1


def test_sends_arrive_in_order_and_only_if_the_invocation_completes(node):
    log = node.create("push(~mem, [~origin, event])", initial=[], name="log")
    sender = node.create('for n in event { send("log", n); 1 / n; } 0', allow=["send"])
    with pytest.raises(cell.Faulted):
        sender.submit([1, 0])
    log.pause()
    sender.submit([3, 3, 2])
    eventually(lambda: log.inspect().queued == 3)
    assert log.resume().state == [[sender.id, n] for n in (3, 3, 2)]


def test_a_full_inbox_delays_a_message(node, monkeypatch):
    monkeypatch.setattr("cell_model.limits.INBOX_EVENTS", 2)
    log = node.create("push(~mem, event)", initial=[], name="log")
    log.pause()
    node.create('for n in range(5) { send("log", n); } 0', allow=["send"]).submit(0)
    assert log.inspect().queued == 2
    log.resume()
    node.advance(seconds=1)
    assert log.inspect().state == [0, 1, 2, 3, 4]


def test_a_message_that_cannot_arrive_is_listed_until_dismissed(node):
    node.create(COUNTER, name="gone").retire()
    sender = node.create("if event != null { send(event, 1); } 0", allow=["send"])
    for target in ("nobody", "gone"):
        sender.submit(target)
        sender.submit(None)
        listed = eventually(lambda: node.list(faulted=True))  # a server delivers in the background
        assert [target in row.fault for row in listed] == [True]
        sender.dismiss()
        assert node.list(faulted=True) == []
    assert kinds(sender).count("failure") == 2


def test_call_gives_the_reply_or_the_fault(node):
    node.create('if event < 0 { fail("negative") } reply(event * 2); ~mem', name="doubler")
    caller = node.create(CAUGHT % "call(event[0], event[1])", allow=["call"])
    assert caller.submit(["doubler", 21]).state == 42
    assert caller.submit(["doubler", -1]).state == "negative"
    assert caller.submit(["nobody", 1]).state.startswith("error:")


def test_a_cycle_of_calls_fails(node):
    chain = "if len(event) > 0 { reply(%s); } 0" % (CAUGHT % "call(event[0], slice(event, 1, len(event)))")
    a, _ = (node.create(chain, allow=["call"], name=name) for name in ("one", "two"))
    assert "cycle" in a.submit(["one"]).reply
    assert "cycle" in a.submit(["two", "one"]).reply
    assert a.submit(["two"]).reply is None


def test_two_cells_that_call_each_other_unawares_do_not_hang(node):
    source = "if event != null { sleep(10); %s; } ~mem + 1" % (CAUGHT % "call(event, null)")
    one, two = (node.create(source, allow=["call", "sleep"], name=name) for name in ("one", "two"))
    one.submit("two")
    two.submit("one")
    node.advance(10)
    assert [one.inspect().status, two.inspect().status] == ["idle", "idle"]
    assert one.inspect().state + two.inspect().state == 3


def test_a_timer_survives_the_clock_stepping_back_as_it_fires(node):
    sleeper = node.create("sleep(1000); 1", allow=["sleep"])
    sleeper.submit(0)
    node.now += 1000
    assert node._holder.background.scheduler.has_work(b"")
    node.now -= 5
    node.advance(5)
    assert sleeper.inspect().state == 1


@pytest.mark.parametrize("act", ["emit(1)", 'send("target", 1)', 'call("target", 1)', "host(1)"])
def test_approval_does_not_stand_in_for_a_revoked_grant(node, act):
    target, name = node.create(COUNTER, name="target"), act.partition("(")[0]
    careful = node.create(f"{act}; 1", ask=[name])
    operation = careful.submit(0).operation
    careful.revoke(name)
    with pytest.raises(cell.Denied):
        careful.approve(operation)
    assert (careful.inspect().state, careful.inspect().emitted, target.inspect().state) == (0, [], 0)


def test_a_send_is_denied_if_its_grant_goes_before_the_result(node):
    target = node.create(COUNTER, name="target")
    sender = node.create('send("target", 1); sleep(5); 1', allow=["send", "sleep"])
    sender.submit(0)
    sender.revoke("send")
    node.advance(5)
    assert (sender.inspect().fault[:6], target.inspect().state, sender.verify().ok) == ("denied", 0, True)


def test_a_fault_stays_in_view_while_an_event_that_was_waiting_runs(node):
    tool = node.create('if host(event) < 0 { fail("negative") } 1', allow=["host"])
    taken = tool.take(tool.submit(1).operation)
    tool.submit(2)
    assert tool.outcome(taken.operation, taken.attempt, -1).fault == "negative"
    assert [row.status for row in node.list(faulted=True)] == ["awaiting-executor"]


def test_a_fault_after_an_effect_stays_listed_until_it_is_dismissed(node):
    tool = node.create(TOOL, allow=["host"])
    declined = tool.take(tool.submit(1).operation)
    tool.submit_many([2, 3])
    tool.fail(declined.operation, declined.attempt, "declined")
    for value in ("not a number", 5):
        with suppress(cell.Faulted):
            tool.run()
        taken = tool.take(tool.inspect().operation)
        tool.outcome(taken.operation, taken.attempt, value)
    view = tool.inspect()
    (index,) = view.half_done
    assert (view.state, view.fault) == (5, None) and "not a number" in tool.inspect(index).fault
    assert [row.fault.endswith(f"at commit {index}") for row in node.list(faulted=True)] == [True]
    tool.dismiss()
    assert node.list(faulted=True) == [] and node.verify().ok


def test_a_busy_cell_can_be_paused_between_events_and_migrated(node):
    tool = node.create(TOOL, allow=["host"])
    taken = tool.take(tool.submit(1).operation)
    tool.submit(2)
    change = {"source": "({total: ~mem.total + event})", "migrate": "({total: ~mem})"}
    assert tool.upgrade(**change, dry_run=True).blocked
    with pytest.raises(cell.Conflict, match="--after-current"):
        tool.upgrade(**change)
    assert tool.pause(after_current=True).lifecycle == "active"
    view = tool.outcome(taken.operation, taken.attempt, 10)
    assert (view.lifecycle, view.state, view.queued) == ("paused", 10, 1)
    tool.upgrade(**change)
    assert tool.resume().state == {"total": 12} and tool.verify().ok


def test_a_mistyped_act_does_not_pass_for_a_revoked_one(node):
    shop = node.create("host::pay(event)", allow=["pay"])
    with pytest.raises(cell.NotFound, match="did you mean `pay`"):
        shop.revoke("pya")
    assert shop.grant("host").unused == ["host"]
    assert [shop.revoke("pay").grants for _ in range(2)] == [{"host": "allow"}] * 2
