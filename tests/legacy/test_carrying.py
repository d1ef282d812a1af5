"""Cells of the original in every situation, and what their users can do once they have moved."""

import contextlib

import pytest

import cell
from cell.legacy import migrate
from legacy.original import P
from legacy.writer import OldCell, OldStore
from support import kinds

TWO_ACTS = "let a = link(event)\nmem + a * host(a)"
EMITS = "{ emit(1); emit(2); event }"


@pytest.fixture
def old():
    return OldStore()


@pytest.fixture
def move(old, tmp_path):
    """Migrate the old store, and give one cell's handle. The new store must verify before and after the test."""
    with contextlib.ExitStack() as stack:
        nodes, store = [], tmp_path / "new"

        def move(old_cell):
            move.report = migrate(old.save(tmp_path / "cell.redb"), store)
            nodes.append(stack.enter_context(cell.open(store)))
            assert nodes[0].verify().ok
            return nodes[0].cell(old_cell.id)

        yield move
        assert nodes[0].verify().ok


def test_old_nonces_still_bind_their_events(old, move):
    context = "ab" * 32
    counter = OldCell(old, "mem + event", 1).submit(2, context).commit("$reserve").complete(3)
    handle = move(counter)
    assert handle.submit(P - 1).state == 2
    again = handle.submit(2, nonce=counter.nonce, context=context)
    assert (again.duplicate, again.event, again.state) == (True, counter.event, 3)
    with pytest.raises(cell.Error) as refusal:
        handle.submit(2, nonce=counter.nonce)
    assert refusal.value.code == "conflict"


def test_a_long_history_of_large_states(old, move):
    log, state = OldCell(old, "[event mem]"), 0
    for number in range(127):
        log.submit(number).commit("$reserve").complete(state := [number, state])
    log.submit(1).fault("cell: the noun is too deep")
    handle = move(log)
    assert handle.inspect(at=7).state == [1, [0, 0]]
    assert handle.submit(9).state == [9, state]


def test_an_unknown_outcome_stays_unknown_and_earlier_answers_are_used(old, move):
    tool = OldCell(old, TWO_ACTS, 1, ["link", "host"]).submit(2).act("link", 2).take().settle(3).act("host", 3).take()
    handle = move(tool)
    assert handle.run().status == "unknown-outcome"
    assert handle.outcome(tool.operation, tool.attempt, 4).state == 13
    assert kinds(handle).count("operation") == 2


def test_a_stored_failure_faults_with_its_reason(old, move):
    handle = move(OldCell(old, TWO_ACTS, 1, ["link"]).submit(2).act("link", 2).take().settle("no route"))
    with pytest.raises(cell.Error, match="no route"):
        handle.run()


def test_a_denied_operation_is_still_open_and_can_now_be_granted(old, move):
    tool = OldCell(old, "host(event)").submit(1).act("host", 1).commit("$denied").fault("cancelled by local authority")
    handle = move(tool.submit(2).act("host", 2).commit("$denied"))
    handle.grant("host")
    assert handle.outcome(tool.operation, handle.take(tool.operation).attempt, 8).state == 8
    assert kinds(handle).count("denial") == 1


@pytest.mark.parametrize("stage", ["pending", "taken", "answered"])
def test_an_interrupted_emit_is_recorded_once(old, move, stage):
    talker = OldCell(old, EMITS, acts=["emit"]).submit(7).act("emit", 1).take().settle(0).act("emit", 2)
    if stage != "pending":
        talker.take()
    handle = move(talker.settle(0) if stage == "answered" else talker)
    view = handle.outcome(talker.operation, talker.attempt, 0) if stage == "taken" else handle.run()
    assert (view.state, handle.inspect().emitted) == (7, [1, 2])


def test_an_emit_without_its_grant_is_denied(old, move):
    with pytest.raises(cell.Error) as refusal:
        move(OldCell(old, EMITS).submit(7).act("emit", 1)).run()
    assert refusal.value.code == "denied"


def test_a_cell_that_was_half_created_waits_to_be_resumed(old, move):
    handle = move(OldCell(old, "event", active=False))
    assert handle.inspect().lifecycle == "paused"
    handle.resume()
    assert handle.submit(4).state == 4


def test_a_cell_that_was_half_retired_is_retired(old, move):
    view = move(OldCell(old, "host(event)").submit(1).act("host", 1).commit("retiring")).inspect()
    assert (view.lifecycle, view.status) == ("retired", "idle")


@pytest.mark.parametrize(
    ("tell", "reason"),
    [
        (lambda old: OldCell(old, "hash(event)").submit(1).complete(3), "`hash`"),
        (lambda old: OldCell(old, "event").submit(1).complete(3), "another result"),
        (lambda old: OldCell(old, "event").submit(3).complete(3).submit(1).fault("cell: no"), "no fault"),
        (lambda old: OldCell(old, "host(2)").submit(1).act("host", 1).take().settle(3).complete(3), "operation"),
    ],
)
def test_a_cell_that_cannot_go_on_arrives_whole_and_waits_for_an_upgrade(old, move, tell, reason):
    stranded = tell(old).submit(5)
    handle = move(stranded)
    view = handle.inspect()
    assert (view.lifecycle, view.state, move.report["stranded"]) == ("paused", 3, [stranded.id])
    assert reason in view.reason
    with pytest.raises(cell.Error, match="upgrade"):
        handle.resume()
    handle.upgrade("~mem * event")
    assert handle.resume().state == 15


@pytest.mark.parametrize("settled_first", [True, False])
def test_a_stranded_attempt_is_settled_and_never_offered_again(old, move, settled_first):
    tool = OldCell(old, "host(hash(event))", 1, ["host"]).submit(2).act("host", 99).take()
    handle = move(tool)
    if settled_first:
        handle.outcome(tool.operation, tool.attempt, 7)
    handle.upgrade("~mem + event")
    handle.resume()
    view = handle.outcome(tool.operation, tool.attempt, 7)
    assert (view.status, view.state) == ("idle", 1)
    assert "after migration" in view.fault
    assert [kinds(handle).count(kind) for kind in ("operation", "attempt", "outcome")] == [1, 1, 1]
    assert handle.submit(2).state == 3
