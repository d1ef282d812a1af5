"""Operations and attempts: who may start an effect, and how its result comes to be known.

The rule that everything here serves: an attempt is recorded before its effect starts, and an attempt
without a result is never followed by another unless a person, or an idempotent adapter, asked for that.
"""

from typing import NamedTuple

from cell_engine import checks
from cell_engine.history.fold import record
from cell_engine.operations import AttemptState, OperationState, Settlement
from cell_engine.rules import inquiries, receiving, retries
from cell_engine.rules.leases import LAPSED, Lease, is_overrunning, is_running
from cell_engine.rules.lifecycle import require_active, require_unretired, unknown_outcome
from cell_engine.rules.retries import RetryPolicy as RetryPolicy
from cell_engine.rules.throttles import OWNERS_POOL, Throttle
from cell_engine.turn import Turn
from cell_engine.values import freeze_given
from cell_model import Noun, limits
from cell_model import records as r
from cell_model.errors import Conflict, Denied, Invalid

BY_HAND = RetryPolicy(attempts=1, first_backoff_ms=0)


class Taker(NamedTuple):
    """A worker that asks for work."""

    lease: Lease
    acts: dict[str, RetryPolicy]
    room: int  # This is 1 if it can start an operation now, and otherwise 0.
    invited: bool = False  # The queue of work has offered it this cell. Only then may it take a limited act.
    pool: str = OWNERS_POOL  # Whose limits it counts against.
    in_background: bool = False  # Its caller will not carry out what it takes, and so needs an answer at once.


def take(turn: Turn, operation: OperationState, taker: str) -> OperationState | None:
    """Take an operation by hand. Return None if it turned out to be denied or timed out, which is recorded."""
    cell, act = turn.cell, operation.record.act
    if operation.unsettled and operation.unsettled.request == turn.request:
        return operation
    require_active(cell, "take")
    if attempt := operation.unsettled:
        raise unknown_outcome(cell, operation.id, attempt.id, "take")
    if operation.closed:
        raise Conflict(f"operation {operation.id.hex()} is over: it was settled, denied or cancelled")
    if cell.needs_approval(operation):
        raise Denied(f"the operation waits for approval: `cell approve {cell.hex} {operation.id.hex()}`")
    if operation.act.served_by_runtime:
        raise Invalid(f"the runtime serves `{act}` itself, so it cannot be taken; `cell work` does that")
    return _start(turn, operation, checks.label(taker, "a taker"), BY_HAND)


def claim(turn: Turn, taker: Taker) -> OperationState | None:
    """Take an operation for a worker. A request that is sent again, after a lost reply, gets what it took before."""
    if not taker.room:
        return None
    taken = _claim_in_rounds(turn, taker) if turn.cell.goes_in_rounds else _claim_of_batch(turn, taker)
    if taken:
        turn.writes.update(taker.lease.row(turn.now))
    return taken


def _claim_of_batch(turn: Turn, taker: Taker) -> OperationState | None:
    """The open operations of rune code are all of one act."""
    cell, operations = turn.cell, turn.cell.operations
    policy = taker.acts.get(cell.waiting_on or "")
    if policy is None or cell.lifecycle != "active":
        return None
    if taken := operations.taken_by(turn.request):
        return taken
    wants_lookup = operations.to_look_up and policy.settle_after_ms is not None
    if wants_lookup and (asked := inquiries.claim(turn, taker.lease.worker)):
        return asked
    if (operation := operations.first_offer(policy.idempotent)) is None:
        return None
    if policy.is_limited:
        return _start_limited(turn, operation, taker, policy)
    return _start(turn, operation, taker.lease.worker, policy)


def _claim_in_rounds(turn: Turn, taker: Taker) -> OperationState | None:
    """Python code's operations may be of many acts, so they are offered one at a time."""
    cell = turn.cell
    taken = cell.operations.taken_by(turn.request)
    while not taken and (operation := cell.next_offer) and (policy := taker.acts.get(operation.record.act)):
        if operation.unsettled and policy.settle_after_ms is not None:
            taken = inquiries.ask(turn, operation, taker.lease.worker)
        elif not may_claim(turn, operation, policy):
            return None
        elif policy.is_limited:
            return _start_limited(turn, operation, taker, policy)
        else:
            taken = _start(turn, operation, taker.lease.worker, policy)
    return taken


def may_claim(turn: Turn, operation: OperationState, policy: RetryPolicy) -> bool:
    """An operation that was retried because its adapter was idempotent goes only to an adapter that still is."""
    return turn.cell.is_offered(operation) and (policy.idempotent or not operation.needs_idempotent_adapter)


def _start_limited(turn: Turn, operation: OperationState, taker: Taker, policy: RetryPolicy) -> OperationState | None:
    """A cell that has just run joins the queue like any other, so that cells take turns.

    That also keeps the act's row, which others may change at any time, out of a commit that holds a long run.
    """
    if not taker.invited or turn.writes:
        return None
    throttle = Throttle(turn.reader, taker.pool, operation.record.act, turn.now)
    if not throttle.room(policy).places:
        turn.throttled = True
        return None
    if started := _start(turn, operation, taker.lease.worker, policy):
        throttle.start(started.attempts[-1].id.hex(), policy)
        throttle.write_in(turn)
    return started


def _start(turn: Turn, operation: OperationState, taker: str, policy: RetryPolicy) -> OperationState | None:
    if _deny_if_revoked(turn, operation) or (operation.record.deadline is not None and _expire_if_due(turn, operation)):
        return None
    number = operation.tried + 1
    backoff = retries.pause_after(policy, operation, number, turn.now) if policy.idempotent else None
    settle_after = policy.settle_after_ms if backoff is None else None  # A retry is quicker, where it is safe.
    record(turn, r.Attempt(operation.id, number, taker, turn.request, backoff, None, settle_after))
    return turn.cell.open[operation.id]


def _deny_if_revoked(turn: Turn, operation: OperationState) -> bool:
    """Record a denial if the act's grant has gone since the operation was made, and return whether it has."""
    if turn.cell.is_granted(operation.record.act):
        return False
    record(turn, r.Denial(operation.record.event, operation.record.act, operation.id))
    return True


def _expire_if_due(turn: Turn, operation: OperationState) -> bool:
    """Settle an operation whose effect has not happened by its deadline, and return whether this was one."""
    if operation.deadline is None or operation.deadline > turn.now:
        return False
    if operation.attempts:
        reason = f"timeout: the operation did not succeed in time: {operation.attempts[-1].deferral}"
        record(turn, r.Failure(operation.id, None, reason))
    else:
        record(turn, operation.act.at_deadline(operation.id))
    return True


def outcome(turn: Turn, operation: OperationState, attempt: AttemptState, value: Noun) -> None:
    frozen = freeze_given(value, turn.cell.chunks, limits.VALUE_BYTES, "the outcome")
    _settle(turn, attempt, r.Outcome(operation.id, attempt.id, frozen))


def fail(turn: Turn, operation: OperationState, attempt: AttemptState, reason: str) -> None:
    _settle(turn, attempt, r.Failure(operation.id, attempt.id, checks.text(reason, "a reason", checks.REASON_BYTES)))


def _settle(turn: Turn, attempt: AttemptState, result: r.Outcome | r.Failure) -> None:
    if attempt.result is None:
        record(turn, result)
    elif attempt.result != r.record_id(turn.cell.id, result):
        raise _already_settled(turn, attempt, "a different result")


def _already_settled(turn: Turn, attempt: AttemptState, what: str) -> Conflict:
    return Conflict(
        f"attempt {attempt.id.hex()} already has {what}, and history does not change. "
        f"`cell show {turn.cell.hex} {(attempt.result or b'').hex()}` shows it"
    )


def retry(turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
    if attempt.retried:
        return
    if attempt.result is not None and attempt != operation.deferred:
        raise _already_settled(turn, attempt, "a result")
    record(turn, r.Retry(operation.id, attempt.id, automatic=False))


def doubt(turn: Turn, operation: OperationState, attempt: AttemptState, reason: str, overrunning: bool) -> None:
    """A worker has given up on an attempt without learning what happened."""
    inquiry = attempt.inquiry
    # The time to a lookup counts from when the adapter really ended, which only its worker can tell.
    is_news = inquiry and (attempt.doubt == LAPSED or (inquiry.stage == "lingering" and not overrunning))
    if attempt == operation.unsettled and (attempt.doubt is None or is_news):
        checks.text(reason, "a reason", checks.REASON_BYTES)
        record(turn, r.Doubt(operation.id, attempt.id, reason, final=False, running=overrunning and bool(inquiry)))


def approve(turn: Turn, operation: OperationState, by: str) -> bool:
    """Return False if the operation turned out to be denied or timed out, which is recorded."""
    if operation.approved:
        return True
    _require_awaiting_approval(turn, operation, "approve")
    checks.label(by, "an approver")
    if _deny_if_revoked(turn, operation) or (not operation.act.is_timer and _expire_if_due(turn, operation)):
        return False
    record(turn, r.Approval(operation.id, by))
    if operation.act.inline:
        record(turn, r.Outcome(operation.id, None, None))
    return True


def deny(turn: Turn, operation: OperationState, reason: str | None) -> None:
    text = "refused: " + ("denied by an operator" if reason is None else checks.text(reason, "a reason", 4096))
    if operation.answer != Settlement(False, text):
        _require_awaiting_approval(turn, operation, "deny")
        record(turn, r.Failure(operation.id, None, text))


def _require_awaiting_approval(turn: Turn, operation: OperationState, command: str) -> None:
    require_unretired(turn.cell, command)
    if attempt := operation.unsettled:
        raise unknown_outcome(turn.cell, operation.id, attempt.id, command)
    if operation.closed or not turn.cell.needs_approval(operation):
        why = "is over" if operation.closed else "was approved" if operation.approved else "needs no approval"
        raise Conflict(f"operation {operation.id.hex()} {why}, so there is nothing to {command}")


def fire_due(turn: Turn) -> bool:
    """Fire the timers of the cell's operations that are due: deadlines, back-offs and checks of a lease.

    Return whether an attempt is still running, so that its lease must be checked again soon.
    """
    watching = False
    for id in turn.cell.operations.due_by(turn.now):
        operation = turn.cell.open[id]
        attempt = operation.unsettled
        if operation.act.reads_inbox:
            receiving.settle(turn, operation)
            # The events that came in time are not all tried yet. Python code's next round sees to that by itself.
            watching = watching or (id in turn.cell.open and turn.cell.may_receive)
        elif attempt is None:
            if not _expire_if_due(turn, operation) and (deferred := operation.deferred):
                record(turn, r.Retry(operation.id, deferred.id, automatic=True))
        elif attempt.inquiry and attempt.doubt is not None:
            watching |= inquiries.fire(turn, operation, attempt)
        elif is_overrunning(turn, attempt):
            watching = True  # A retry must not run beside the attempt that it replaces.
        elif attempt.doubt is not None:
            record(turn, r.Retry(operation.id, attempt.id, automatic=True))
        elif is_running(turn, attempt):
            watching = True
        else:
            record(turn, r.Doubt(operation.id, attempt.id, LAPSED, final=False))
    return watching
