"""Settling an unknown outcome by asking the other system, through the adapter's lookup.

An answer of "absent" lets the effect be tried again, so it counts only if the attempt can no longer happen: no live
worker may still be at it, and `settle_after` has passed since it was lost.
"""

from cell_engine.history.fold import record
from cell_engine.operations import AttemptState, OperationState
from cell_engine.rules import retries
from cell_engine.rules.leases import LAPSED, LEASE_MS, is_overrunning, is_taker_alive
from cell_engine.rules.retries import RetryPolicy
from cell_engine.turn import Turn
from cell_model import records as r

ANSWER_MS = 2 * LEASE_MS  # A lookup that has not answered after this long is asked again, as its worker may be dead.
QUICK_LOOKUPS, LATER_PAUSE_MS = 1440, 3_600_000  # After about a day without an answer, it is asked once an hour.
ABSENT = "the lookup found that the effect had not happened"


def fire(turn: Turn, operation: OperationState, attempt: AttemptState) -> bool:
    """The timer of an attempt in doubt is due. Return whether the attempt may still be running."""
    assert attempt.inquiry
    if attempt.inquiry.stage == "lingering":
        if is_taker_alive(turn, attempt) or is_overrunning(turn, attempt):
            return True
        record(turn, r.Doubt(operation.id, attempt.id, LAPSED, final=False))
    elif not _came_back(turn, operation, attempt):
        record(turn, r.Inquiry(operation.id, attempt.id, attempt.inquiry.asked + 1))
    return False


def _came_back(turn: Turn, operation: OperationState, attempt: AttemptState) -> bool:
    """A worker whose lease lapsed may only have been held up. If it is back, record that, and return True."""
    if attempt.doubt != LAPSED or not is_taker_alive(turn, attempt):
        return False
    record(turn, r.Doubt(operation.id, attempt.id, LAPSED, final=False, running=True))
    return True


def claim(turn: Turn, worker: str) -> OperationState | None:
    """Give a worker the first operation that waits for a lookup."""
    while operation := next(iter(turn.cell.operations.to_look_up.values()), None):
        if asked := ask(turn, operation, worker):
            return asked
    return None


def ask(turn: Turn, operation: OperationState, worker: str) -> OperationState | None:
    """Return None if the attempt's own worker turns out to be back, which is recorded."""
    attempt = operation.attempts[-1]
    if not attempt.inquiry or _came_back(turn, operation, attempt):
        return None
    record(turn, r.Lookup(operation.id, attempt.id, attempt.inquiry.asked + 1, worker, turn.now + ANSWER_MS))
    return turn.cell.open[operation.id]


def is_awaited(operation: OperationState, attempt: AttemptState) -> bool:
    """Whether a lookup's answer about this attempt still counts. A slow one may come after another's, or a person's."""
    inquiry = attempt.inquiry
    return attempt == operation.unsettled and inquiry is not None and inquiry.stage in ("wanted", "asked")


def absent(turn: Turn, operation: OperationState, attempt: AttemptState, policy: RetryPolicy) -> None:
    if is_awaited(operation, attempt) and not _came_back(turn, operation, attempt):
        retries.defer(turn, operation, attempt, policy, ABSENT, after_ms=0)


def unanswered(turn: Turn, operation: OperationState, attempt: AttemptState, policy: RetryPolicy) -> None:
    if attempt.inquiry and is_awaited(operation, attempt):
        asked = attempt.inquiry.asked
        doubling = policy._replace(first_backoff_ms=max(policy.first_backoff_ms, 1))
        pause = retries.backoff(doubling, operation, asked) if asked < QUICK_LOOKUPS else LATER_PAUSE_MS
        record(turn, r.Doubt(operation.id, attempt.id, attempt.doubt or "", final=False, after=pause))
