"""Operations and attempts: who may start an effect, and how its result comes to be known.

The rule that everything here serves: an attempt is recorded before its effect starts, and an attempt
without a result is never followed by another unless a person, or an idempotent adapter, asked for that.
"""

from typing import NamedTuple

from cell_engine import checks
from cell_engine.history.fold import record
from cell_engine.leases import Lease, is_running
from cell_engine.lifecycle import require_active, require_unretired, unknown_outcome
from cell_engine.state import STOCK_ACTS, AttemptState, OperationState
from cell_engine.turn import Turn
from cell_model import Noun, freeze, limits
from cell_model import records as r
from cell_model.errors import Conflict, Denied, Invalid

LONGEST_BACKOFF_MS = 60_000
TIMED_OUT = "timeout: the operation was not taken in time"


class Taker(NamedTuple):
    """A worker that asks for work."""

    lease: Lease
    acts: dict[str, tuple[int, int]]  # for each: the most attempts that it makes unasked, and its first back-off
    room: int  # how many operations it can start now


def take(turn: Turn, operation: OperationState, taker: str) -> OperationState | None:
    """Take an operation by hand. Gives None if it turned out to be denied or timed out, which is recorded."""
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
    if act in STOCK_ACTS:
        raise Invalid(f"the runtime serves `{act}` itself, so it cannot be taken; `cell work` does that")
    return _start(turn, operation, checks.label(taker, "a taker"), None)


def claim(turn: Turn, taker: Taker) -> list[OperationState]:
    """Take what a worker can run, and give back again what this same request took before its reply was lost."""
    cell = turn.cell
    policy = taker.acts.get(cell.waiting_on or "")
    if policy is None or cell.lifecycle != "active":
        return []
    most_attempts, first_backoff = policy
    wanted: list[OperationState] = []
    for operation in cell.open.values():
        if len(wanted) >= taker.room:
            break
        repeated = operation.unsettled is not None and operation.attempts[-1].request == turn.request
        if repeated or may_claim(turn, operation, most_attempts):
            wanted.append(operation)
    taken = []
    for operation in wanted:
        made = len(operation.attempts) + 1
        backoff = min(first_backoff << min(made - 1, 32), LONGEST_BACKOFF_MS) if made < most_attempts else None
        if operation.unsettled:
            taken.append(operation)
        elif operation.id in cell.open and (started := _start(turn, operation, taker.lease.worker, backoff)):
            taken.append(started)
    if taken:
        turn.writes.update(taker.lease.row(turn.now))
    return taken


def may_claim(turn: Turn, operation: OperationState, most_attempts: int) -> bool:
    """What was retried because its adapter was idempotent goes only to an adapter that still is."""
    automatic = bool(operation.attempts) and operation.attempts[-1].retried == "automatic"
    return turn.cell.is_offered(operation) and not (automatic and most_attempts == 1)


def _start(turn: Turn, operation: OperationState, taker: str, backoff: int | None) -> OperationState | None:
    if _is_denied(turn, operation) or _expire(turn, operation):
        return None
    record(turn, r.Attempt(operation.id, len(operation.attempts) + 1, taker, turn.request, backoff))
    return turn.cell.open[operation.id]


def _is_denied(turn: Turn, operation: OperationState) -> bool:
    if operation.record.act in turn.cell.grants:
        return False
    record(turn, r.Denial(operation.record.event, operation.record.act, operation.id))
    return True


def _expire(turn: Turn, operation: OperationState) -> bool:
    deadline = operation.record.deadline
    if operation.attempts or deadline is None or deadline > turn.now:
        return False
    slept = operation.record.act == "sleep"
    record(turn, r.Outcome(operation.id, None, None) if slept else r.Failure(operation.id, None, TIMED_OUT))
    return True


def outcome(turn: Turn, operation: OperationState, attempt: AttemptState, value: Noun) -> None:
    frozen = freeze(value, turn.cell.chunks, limits.VALUE_BYTES, "the outcome")
    _settle(turn, attempt, r.Outcome(operation.id, attempt.id, frozen))


def fail(turn: Turn, operation: OperationState, attempt: AttemptState, reason: str) -> None:
    _settle(turn, attempt, r.Failure(operation.id, attempt.id, checks.text(reason, "a reason", checks.REASON_BYTES)))


def _settle(turn: Turn, attempt: AttemptState, result: r.Outcome | r.Failure) -> None:
    if attempt.result is None:
        record(turn, result)
    elif attempt.result != r.record_id(turn.cell.id, result):
        raise _settled(turn, attempt, "a different result")


def _settled(turn: Turn, attempt: AttemptState, what: str) -> Conflict:
    return Conflict(
        f"attempt {attempt.id.hex()} already has {what}, and history does not change. "
        f"`cell show {turn.cell.hex} {(attempt.result or b'').hex()}` shows it"
    )


def retry(turn: Turn, operation: OperationState, attempt: AttemptState) -> None:
    if attempt.retried:
        return
    if attempt.result is not None:
        raise _settled(turn, attempt, "a result")
    record(turn, r.Retry(operation.id, attempt.id, False))


def doubt(turn: Turn, operation: OperationState, attempt: AttemptState, reason: str) -> None:
    """A worker has given up on an attempt without learning what happened."""
    if attempt == operation.unsettled and attempt.doubt is None:
        record(turn, r.Doubt(operation.id, attempt.id, checks.text(reason, "a reason", checks.REASON_BYTES), False))


def approve(turn: Turn, operation: OperationState, by: str) -> bool:
    """Gives False if the operation turned out to be denied or timed out, which is recorded."""
    if operation.approved:
        return True
    _require_asked(turn, operation, "approve")
    checks.label(by, "an approver")
    if _is_denied(turn, operation) or (operation.record.act != "sleep" and _expire(turn, operation)):
        return False
    record(turn, r.Approval(operation.id, by))
    if operation.record.act in ("emit", "send"):  # the machine does these itself once it may go on
        record(turn, r.Outcome(operation.id, None, None))
    return True


def deny(turn: Turn, operation: OperationState, reason: str | None) -> None:
    text = "refused: " + ("denied by an operator" if reason is None else checks.text(reason, "a reason", 4096))
    if operation.answer is None or tuple(operation.answer) != (False, text):
        _require_asked(turn, operation, "deny")
        record(turn, r.Failure(operation.id, None, text))


def _require_asked(turn: Turn, operation: OperationState, command: str) -> None:
    require_unretired(turn.cell, command)
    if attempt := operation.unsettled:
        raise unknown_outcome(turn.cell, operation.id, attempt.id, command)
    if operation.closed or not turn.cell.needs_approval(operation):
        why = "is over" if operation.closed else "was approved" if operation.approved else "needs no approval"
        raise Conflict(f"operation {operation.id.hex()} {why}, so there is nothing to {command}")


def fire_due(turn: Turn) -> bool:
    """Serve the cell's timers that are due. Gives whether one must be looked at again soon."""
    watching = False
    for operation in [
        operation for operation in turn.cell.open.values() if operation.due is not None and operation.due <= turn.now
    ]:
        attempt = operation.unsettled
        if attempt is None:
            _expire(turn, operation)
        elif attempt.doubt is not None:
            record(turn, r.Retry(operation.id, attempt.id, True))
        elif is_running(turn, attempt):
            watching = True
        else:
            record(turn, r.Doubt(operation.id, attempt.id, "its worker's lease lapsed", False))
    return watching
