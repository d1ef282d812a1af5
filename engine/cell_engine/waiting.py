"""Whether it is worth waiting for a cell, and what a caller is told once it has waited."""

from collections.abc import Mapping

from cell_engine import inbox, keys, views
from cell_engine.head import Ending
from cell_engine.history import reading
from cell_engine.history.chain import stored_commits
from cell_engine.inbox import nonce_row
from cell_engine.operations import AttemptState, OperationState
from cell_engine.replies import Follow
from cell_engine.rules.effects import may_claim
from cell_engine.rules.leases import is_overrunning, is_running
from cell_engine.rules.messages import call_chain, open_call
from cell_engine.rules.retries import RetryPolicy
from cell_engine.rules.throttles import Throttle, pools_of
from cell_engine.turn import Turn
from cell_model.errors import NotFound
from cell_model.records import Fault

Acts = Mapping[str, RetryPolicy]

# Retries may go on for a day. Past the caller's horizon, only the first few are waited for, if their pauses are short.
EARLY_TRIES, SHORT_PAUSE_MS = 5, 5000


def will_move(turn: Turn, acts: Acts, horizon: int) -> bool:
    """Whether adapters for `acts` will move the cell on, counting sleeps that end by the time `horizon`."""
    chain = list(call_chain(turn.reader, turn.cell))
    if any(cell.lifecycle == "paused" or cell.held_back or cell.stuck for cell in chain):
        return False
    last = Turn(chain[-1], turn.reader, turn.now)
    if last.cell.is_round_due:
        return last.cell.waiting_on in acts
    if open_call(last.cell) or not last.cell.open:
        return True  # A call or its answer is on its way.
    # Operations are taken in order, so the newest is the likeliest to be still to come.
    return any(_will_settle(last, operation, acts, horizon) for operation in reversed(last.cell.open.values()))


def _will_settle(turn: Turn, operation: OperationState, acts: Acts, horizon: int) -> bool:
    act = operation.record.act
    if operation.act.reads_inbox and turn.cell.has_unseen_events(operation):
        return True
    if operation.act.is_timer or operation.act.reads_inbox:
        return operation.due is not None and operation.due <= horizon
    if act not in acts:
        return False
    if attempt := operation.unsettled or operation.deferred:
        if operation.unsettled and is_running(turn, attempt):
            return True
        return _goes_on_soon(turn, operation, attempt, acts[act], horizon)
    return may_claim(turn, operation, acts[act]) and not _is_rate_spent(turn, act, acts[act])


def _is_rate_spent(turn: Turn, act: str, policy: RetryPolicy) -> bool:
    """Whether the act's rate allows no attempt for longer than is worth waiting."""
    if policy.rate is None:
        return False
    rooms = (Throttle(turn.reader, pool, act, turn.now).room(policy) for pool in pools_of(turn))
    return any(room.opens_at is not None and room.opens_at > turn.now + SHORT_PAUSE_MS for room in rooms)


def _goes_on_soon(
    turn: Turn, operation: OperationState, attempt: AttemptState, policy: RetryPolicy, horizon: int
) -> bool:
    """Whether a retry or a lookup follows the attempt soon enough to be waited for."""
    pause, tries = attempt.backoff, operation.tried
    if attempt.deferral is None:
        if inquiry := attempt.inquiry:
            if policy.settle_after_ms is None or inquiry.stage == "lingering":
                return False
            if inquiry.stage in ("wanted", "asked"):
                return True
            pause, tries = inquiry.settle_after, tries + inquiry.asked
        if pause is None or is_overrunning(turn, attempt):
            return False
    due = turn.now + (pause or 0) if attempt.retry_at is None else operation.due or 0
    is_early = tries < ((policy.idempotent and policy.attempts) or EARLY_TRIES)
    return due <= horizon or (is_early and due <= turn.now + SHORT_PAUSE_MS)


def has_work(turn: Turn, acts: Acts) -> bool:
    """Whether these adapters can take an operation now, or after an automatic retry that is to come."""
    if turn.cell.is_round_due:
        return turn.cell.waiting_on in acts
    if turn.cell.lifecycle != "active" or turn.cell.stuck:
        return False
    for operation in reversed(turn.cell.open.values()):
        attempt = operation.unsettled
        if _will_settle(turn, operation, acts, horizon=-1) and not (attempt and is_running(turn, attempt)):
            return True
    return False


def is_answered(turn: Turn, follow: Follow) -> bool:
    """Whether a caller has nothing more to wait for. An event that a `receive` has taken is done with."""
    cell = turn.cell
    if cell.is_done_with(follow.until):
        return True
    if not cell.taken or cell.current is None:
        return False
    if follow.origin is not None and follow.nonce is not None:
        bound = nonce_row(turn, keys.nonce(cell.space, follow.origin, follow.nonce))
        return bound is not None and bound.finished is not None
    first = follow.since
    return first is not None and cell.current.admitted < first and not inbox.holds_any(turn, first, follow.until)


def followed_view(turn: Turn, follow: Follow) -> views.View:
    """The view of the one event that a caller follows, or else the cell's, refused for the first fault since."""
    cell = turn.cell
    if follow.origin is None or follow.nonce is None:
        ending = _first_stored_fault(turn, follow.until) or next(iter(turn.faults), None)
        return views.view(turn).with_refusal(views.refusal(turn, ending) if ending else None)
    key = keys.nonce(cell.space, follow.origin, follow.nonce)
    if (bound := nonce_row(turn, key)) is None or bound.cell != cell.id:
        raise NotFound(f"cell {cell.hex} has no event with the nonce {follow.nonce!r}")
    return views.event_view(turn, key, follow.nonce, follow.duplicate)


def _first_stored_fault(turn: Turn, after: int) -> Ending | None:
    """Any process may have run the events, so only history knows of all their faults."""
    for commit in stored_commits(turn.reader, turn.cell, after + 1):
        if commit.number <= turn.cell.index and any(type(fact) is Fault for fact in commit.records):
            return reading.at(turn, commit.number).cell.last
    return None
