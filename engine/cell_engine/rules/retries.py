"""When an operation is tried again without a person asking, and for how long."""

from typing import NamedTuple

from cell_engine import checks
from cell_engine.history.fold import record
from cell_engine.operations import AttemptState, OperationState
from cell_engine.turn import Turn
from cell_model import records as r

LONGEST_BACKOFF_MS = 60_000
DAY_MS = 86_400_000
LONGEST_PAUSE_MS = 366 * DAY_MS
# With no bound on the attempts, a pause of nothing would fill the store. So later pauses last at least a second.
QUICK_ATTEMPTS, LATER_PAUSE_MS = 100, 1000


class Rate(NamedTuple):
    starts: int
    period_ms: int


class RetryPolicy(NamedTuple):
    """How a worker treats one act."""

    attempts: int | None  # The most that it makes unasked. With None, it goes on for a day.
    first_backoff_ms: int
    idempotent: bool = False
    settle_after_ms: int | None = None  # If its adapter has a lookup, how long after a loss that is first asked.
    concurrency: int | None = None
    rate: Rate | None = None

    @property
    def is_limited(self) -> bool:
        return self.concurrency is not None or self.rate is not None


def check_policy(policy: RetryPolicy) -> None:
    """Refuse a policy that has come from another process with a number out of range."""
    for count in (policy.attempts, policy.concurrency, *(policy.rate or ())):
        if count is not None:
            checks.count(count, "a count in an adapter's options", 1)
    checks.count(policy.first_backoff_ms, "a back-off")
    checks.count(policy.settle_after_ms or 0, "`settle_after`")


def backoff(policy: RetryPolicy, operation: OperationState, number: int) -> int:
    """The pause after the try with this number. It doubles each time, and is then shortened by up to a half.

    That jitter comes from the operation's id, which is random, so operations that failed together drift apart.
    """
    ceiling = min(policy.first_backoff_ms << min(number - 1, 32), LONGEST_BACKOFF_MS)
    return ceiling - ceiling * operation.id[number % len(operation.id)] // 512


def pause_after(
    policy: RetryPolicy, operation: OperationState, number: int, now: int, asked_ms: int | None = None
) -> int | None:
    """The milliseconds between the attempt with this number and the next, or None if it is the last."""
    pause = backoff(policy, operation, number) if asked_ms is None else min(asked_ms, LONGEST_PAUSE_MS)
    if policy.attempts is not None:
        return pause if number < policy.attempts else None
    if operation.attempts and now >= operation.attempts[0].at + DAY_MS:
        return None
    return pause if number < QUICK_ATTEMPTS else max(pause, LATER_PAUSE_MS)


def try_later(
    turn: Turn, operation: OperationState, attempt: AttemptState, policy: RetryPolicy, reason: str, after_ms: int | None
) -> None:
    """An adapter says that its attempt did not happen, and that a later one may work."""
    if attempt != operation.unsettled:
        return  # The report was sent twice, or somebody has settled or retried the attempt meanwhile.
    checks.text(reason, "a reason", checks.REASON_BYTES)
    checks.count(after_ms or 0, "`after`")
    if len(operation.attempts) == 1 or not operation.attempts[-2].was_repeated_in_doubt:
        return defer(turn, operation, attempt, policy, reason, after_ms)
    # An earlier attempt may have happened, so the outcome is still unknown, and must never end as a definite failure.
    if attempt.doubt != reason:
        pause = None if attempt.backoff is None else pause_after(policy, operation, operation.tried, turn.now, after_ms)
        record(turn, r.Doubt(operation.id, attempt.id, reason, final=False, after=pause))


def defer(
    turn: Turn, operation: OperationState, attempt: AttemptState, policy: RetryPolicy, reason: str, after_ms: int | None
) -> None:
    """Nothing has happened so far. Have the operation offered again, or fail it if its attempts are spent."""
    pause = pause_after(policy, operation, operation.tried, turn.now, after_ms)
    if pause is None:
        record(turn, r.Failure(operation.id, attempt.id, reason))
    else:
        record(turn, r.Deferral(operation.id, attempt.id, reason, turn.now + pause))
