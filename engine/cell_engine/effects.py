"""Operations and attempts: who may start an effect, and how its result comes to be known.

The rule that everything here serves: an attempt is recorded before its effect starts, and an attempt
without a result is never followed by another unless a person, or an idempotent adapter, asked for that.
"""

from typing import NamedTuple

from cell_engine import checks
from cell_engine.fold import record
from cell_engine.leases import Lease, is_running
from cell_engine.lifecycle import require_active, require_unretired, unknown_outcome
from cell_engine.state import STOCK_ACTS, Errand, Taken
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


def take(turn: Turn, errand: Errand, taker: str) -> Errand | None:
    """Take an operation by hand. Gives None if it turned out to be denied or timed out, which is recorded."""
    cell, act = turn.cell, errand.operation.act
    if errand.unsettled and errand.unsettled.request == turn.request:
        return errand
    require_active(cell, "take")
    if attempt := errand.unsettled:
        raise unknown_outcome(cell, errand.id, attempt.id, "take")
    if errand.closed:
        raise Conflict(f"operation {errand.id.hex()} is over: it was settled, denied or cancelled")
    if cell.needs_approval(errand):
        raise Denied(f"the operation waits for approval: `cell approve {cell.hex} {errand.id.hex()}`")
    if act in STOCK_ACTS:
        raise Invalid(f"the runtime serves `{act}` itself, so it cannot be taken; `cell work` does that")
    return _start(turn, errand, checks.label(taker, "a taker"), None)


def claim(turn: Turn, taker: Taker) -> list[Errand]:
    """Take what a worker can run, and give back again what this same request took before its reply was lost."""
    cell = turn.cell
    policy = taker.acts.get(cell.waiting_on or "")
    if policy is None or cell.lifecycle != "active":
        return []
    most_attempts, first_backoff = policy
    wanted: list[Errand] = []
    for errand in cell.open.values():
        if len(wanted) >= taker.room:
            break
        repeated = errand.unsettled is not None and errand.attempts[-1].request == turn.request
        if repeated or may_claim(turn, errand, most_attempts):
            wanted.append(errand)
    taken = []
    for errand in wanted:
        made = len(errand.attempts) + 1
        backoff = min(first_backoff << min(made - 1, 32), LONGEST_BACKOFF_MS) if made < most_attempts else None
        if errand.unsettled:
            taken.append(errand)
        elif errand.id in cell.open and (started := _start(turn, errand, taker.lease.worker, backoff)):
            taken.append(started)
    if taken:
        turn.writes.update(taker.lease.row(turn.now))
    return taken


def may_claim(turn: Turn, errand: Errand, most_attempts: int) -> bool:
    """What was retried because its adapter was idempotent goes only to an adapter that still is."""
    automatic = bool(errand.attempts) and errand.attempts[-1].retried == "automatic"
    return turn.cell.is_offered(errand) and not (automatic and most_attempts == 1)


def _start(turn: Turn, errand: Errand, taker: str, backoff: int | None) -> Errand | None:
    if _is_denied(turn, errand) or _expire(turn, errand):
        return None
    record(turn, r.Attempt(errand.id, len(errand.attempts) + 1, taker, turn.request, backoff))
    return turn.cell.open[errand.id]


def _is_denied(turn: Turn, errand: Errand) -> bool:
    operation = errand.operation
    if operation.act in turn.cell.grants:
        return False
    record(turn, r.Denial(operation.event, operation.act, errand.id))
    return True


def _expire(turn: Turn, errand: Errand) -> bool:
    deadline = errand.operation.deadline
    if errand.attempts or deadline is None or deadline > turn.now:
        return False
    slept = errand.operation.act == "sleep"
    record(turn, r.Outcome(errand.id, None, None) if slept else r.Failure(errand.id, None, TIMED_OUT))
    return True


def outcome(turn: Turn, errand: Errand, attempt: Taken, value: Noun) -> None:
    frozen = freeze(value, turn.cell.chunks, limits.VALUE_BYTES, "the outcome")
    _settle(turn, attempt, r.Outcome(errand.id, attempt.id, frozen))


def fail(turn: Turn, errand: Errand, attempt: Taken, reason: str) -> None:
    _settle(turn, attempt, r.Failure(errand.id, attempt.id, checks.text(reason, "a reason", checks.REASON_BYTES)))


def _settle(turn: Turn, attempt: Taken, result: r.Outcome | r.Failure) -> None:
    if attempt.result is None:
        record(turn, result)
    elif attempt.result != r.record_id(turn.cell.id, result):
        raise _settled(turn, attempt, "a different result")


def _settled(turn: Turn, attempt: Taken, what: str) -> Conflict:
    return Conflict(
        f"attempt {attempt.id.hex()} already has {what}, and history does not change. "
        f"`cell show {turn.cell.hex} {(attempt.result or b'').hex()}` shows it"
    )


def retry(turn: Turn, errand: Errand, attempt: Taken) -> None:
    if attempt.retried:
        return
    if attempt.result is not None:
        raise _settled(turn, attempt, "a result")
    record(turn, r.Retry(errand.id, attempt.id, False))


def doubt(turn: Turn, errand: Errand, attempt: Taken, reason: str) -> None:
    """A worker has given up on an attempt without learning what happened."""
    if attempt == errand.unsettled and attempt.doubt is None:
        record(turn, r.Doubt(errand.id, attempt.id, checks.text(reason, "a reason", checks.REASON_BYTES), False))


def approve(turn: Turn, errand: Errand, by: str) -> bool:
    """Gives False if the operation turned out to be denied or timed out, which is recorded."""
    if errand.approved:
        return True
    _require_asked(turn, errand, "approve")
    checks.label(by, "an approver")
    if _is_denied(turn, errand) or (errand.operation.act != "sleep" and _expire(turn, errand)):
        return False
    record(turn, r.Approval(errand.id, by))
    if errand.operation.act in ("emit", "send"):  # the machine does these itself once it may go on
        record(turn, r.Outcome(errand.id, None, None))
    return True


def deny(turn: Turn, errand: Errand, reason: str | None) -> None:
    text = "refused: " + ("denied by an operator" if reason is None else checks.text(reason, "a reason", 4096))
    if errand.answer is None or tuple(errand.answer) != (False, text):
        _require_asked(turn, errand, "deny")
        record(turn, r.Failure(errand.id, None, text))


def _require_asked(turn: Turn, errand: Errand, command: str) -> None:
    require_unretired(turn.cell, command)
    if attempt := errand.unsettled:
        raise unknown_outcome(turn.cell, errand.id, attempt.id, command)
    if errand.closed or not turn.cell.needs_approval(errand):
        why = "is over" if errand.closed else "was approved" if errand.approved else "needs no approval"
        raise Conflict(f"operation {errand.id.hex()} {why}, so there is nothing to {command}")


def ring(turn: Turn) -> bool:
    """Serve the cell's alarms that are due. Gives whether one must be looked at again soon."""
    watching = False
    for errand in [errand for errand in turn.cell.open.values() if errand.due is not None and errand.due <= turn.now]:
        attempt = errand.unsettled
        if attempt is None:
            _expire(turn, errand)
        elif attempt.doubt is not None:
            record(turn, r.Retry(errand.id, attempt.id, True))
        elif is_running(turn, attempt):
            watching = True
        else:
            record(turn, r.Doubt(errand.id, attempt.id, "its worker's lease lapsed", False))
    return watching
