"""The part of the fold that follows an operation through its attempts to its result. Only `fold` calls it."""

from cell_engine import keys
from cell_engine.history.fold_faults import HALF_DONE, list_fault
from cell_engine.history.fold_outbox import close_operation
from cell_engine.operations import LEASE_CHECK_MS, AttemptState, InquiryState, OperationState, Settlement
from cell_engine.turn import Turn
from cell_model import pack, unpack
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_model.records import Particle, record_id

ATTEMPTS_IN_ROW = 8  # An operation's row is rewritten at every change, so it must stay short through a day of retries.


def update_operation(turn: Turn, old: OperationState | None, new: OperationState) -> None:
    """Store an operation's new state, and move its timer."""
    cell = turn.cell
    rounds = cell.current.rounds if cell.current else None
    if rounds and new.id in rounds.abandoned and not new.unsettled:
        rounds.abandoned.remove(new.id)
        new = new._replace(closed=True)  # Nothing waits for it, so it is not tried again.
    row = turn.writes[cell.prefix + keys.OPERATIONS + new.id] = pack(new)
    if old is not None and new.id not in cell.batch:
        return  # Its invocation has gone on without it, so it is closed and has no timer.
    was_due = cell.operations.due.get(new.id)
    cell.keep(new, len(row))
    due = cell.operations.due.get(new.id)
    if was_due is not None and was_due != due:
        turn.writes[keys.timer(was_due, cell.address, new.id)] = None
    # A time that has come is set again though it is the same, since the scheduler gives each timer out only once.
    if due is not None and (due != was_due or due <= turn.now):
        turn.set_timer(due, new.id)
    if new.closed and old and not old.closed:
        close_operation(turn, new)
        if rounds and new.answer:
            rounds.answered.append(new.id)
        elif rounds:
            rounds.forget(cell.batch.pop(new.id).record.number)
            if new.needs_idempotent_adapter:  # Only the retry would have told what became of its last attempt.
                reason = f"the event gave up on `{new.record.act}` before its retry, and its effect may have happened"
                list_fault(turn, HALF_DONE, new.record.event, reason)


def recorded_operation(turn: Turn, id: Particle) -> OperationState:
    operation = turn.operation(id)
    if operation is None:
        raise Corrupt(f"a record speaks of operation {id.hex()}, which does not exist")
    return operation


def archived_attempts(turn: Turn, operation: OperationState) -> bytes:
    """What the keys of the operation's archived attempts begin with."""
    return turn.cell.prefix + keys.ATTEMPTS + operation.id


def attempt_of(turn: Turn, operation: OperationState, id: Particle) -> AttemptState | None:
    for attempt in reversed(operation.attempts):
        if attempt.id == id:
            return attempt
    row = turn.get(archived_attempts(turn, operation) + id)
    return None if row is None else AttemptState.from_row(unpack(row, turn.cell.chunks))


def _find_attempt(turn: Turn, operation: OperationState, id: Particle) -> AttemptState:
    if attempt := attempt_of(turn, operation, id):
        return attempt
    raise Corrupt(f"a record speaks of attempt {id.hex()}, which does not exist")


def _attempts_with(turn: Turn, operation: OperationState, changed: AttemptState) -> tuple[AttemptState, ...]:
    """The attempts for the operation's row. If the changed one is archived, its own row is written."""
    if len(operation.attempts) == 1:
        return (changed,)
    if operation.archived and all(attempt.id != changed.id for attempt in operation.attempts):
        turn.writes[archived_attempts(turn, operation) + changed.id] = pack(changed)
    return tuple([changed if attempt.id == changed.id else attempt for attempt in operation.attempts])


def _update_attempt(turn: Turn, operation: OperationState, changed: AttemptState, frees: bool = False) -> None:
    """With `frees`, the attempt no longer holds the operation up."""
    # A denied invocation waits only for the attempts that are under way, so it makes no new one.
    current = turn.cell.current if frees and not turn.cell.goes_in_rounds else None
    is_last = current is not None and current.denied is not None
    # Nor does a cancelled one, once it is certain that the effect has not happened.
    if current and current.cancel and current.cancelled_batch == current.batch and changed.deferral is not None:
        is_last = True
    attempts = _attempts_with(turn, operation, changed)
    update_operation(turn, operation, operation._replace(attempts=attempts, closed=operation.closed or is_last))


def fold_attempt(turn: Turn, fact: r.Attempt) -> None:
    operation = recorded_operation(turn, fact.operation)
    attempt = AttemptState(record_id(turn.cell.id, fact), fact.taker, fact.request, fact.backoff, turn.now)
    if fact.settle_after is not None:
        attempt = attempt._replace(inquiry=InquiryState(fact.settle_after))
    changed = operation.with_attempts((*operation.attempts, attempt))
    if len(changed.attempts) > ATTEMPTS_IN_ROW:
        first, second, *later = changed.attempts  # The first stays, since the day of retries is counted from it.
        turn.writes[archived_attempts(turn, operation) + second.id] = pack(second)
        changed = changed._replace(attempts=(first, *later), archived=operation.archived + 1)
    update_operation(turn, operation, changed)


def fold_doubt(turn: Turn, doubt: r.Doubt) -> None:
    operation = recorded_operation(turn, doubt.operation)
    attempt = _find_attempt(turn, operation, doubt.attempt)
    pause = backoff = None if doubt.final else attempt.backoff
    inquiry = None if doubt.final else attempt.inquiry
    if inquiry:
        pause = LEASE_CHECK_MS if doubt.running else inquiry.settle_after
        inquiry = inquiry._replace(stage="lingering" if doubt.running else "settling")
    retry_at = None if pause is None else turn.now + (pause if doubt.after is None else doubt.after)
    doubted = attempt._replace(doubt=doubt.reason, backoff=backoff, retry_at=retry_at, inquiry=inquiry)
    _update_attempt(turn, operation, doubted)


def fold_deferral(turn: Turn, deferral: r.Deferral) -> None:
    operation = recorded_operation(turn, deferral.operation)
    attempt = _find_attempt(turn, operation, deferral.attempt).with_result(record_id(turn.cell.id, deferral))
    _update_attempt(turn, operation, attempt._replace(deferral=deferral.reason, retry_at=deferral.until), frees=True)


def fold_inquiry(turn: Turn, fact: r.Inquiry | r.Lookup) -> None:
    operation = recorded_operation(turn, fact.operation)
    attempt = _find_attempt(turn, operation, fact.attempt)
    if attempt.inquiry is None:
        raise Corrupt(f"a record looks up attempt {attempt.id.hex()}, which has no lookup")
    if isinstance(fact, r.Lookup):
        inquiry, retry_at = attempt.inquiry._replace(stage="asked", asked=fact.number), fact.until
    else:
        inquiry, retry_at = attempt.inquiry._replace(stage="wanted"), turn.now
    _update_attempt(turn, operation, attempt._replace(inquiry=inquiry, retry_at=retry_at))


def fold_retry(turn: Turn, retry: r.Retry) -> None:
    operation = recorded_operation(turn, retry.operation)
    attempt = _find_attempt(turn, operation, retry.attempt)
    _update_attempt(turn, operation, attempt._replace(retried="automatic" if retry.automatic else "asked"), frees=True)


def fold_result(turn: Turn, result: r.Outcome | r.Failure) -> None:
    """A result is always kept with its attempt. It answers the operation unless a newer attempt has been made."""
    operation = recorded_operation(turn, result.operation)
    attempts, superseded = operation.attempts, False
    if result.attempt is not None:
        attempt = _find_attempt(turn, operation, result.attempt)
        attempts = _attempts_with(turn, operation, attempt.with_result(record_id(turn.cell.id, result)))
        superseded = attempt is not operation.attempts[-1]
    if isinstance(result, r.Outcome):
        settlement = Settlement(True, result.value)
        if result.attempt is not None or operation.act.calls_target:
            _note_effect(turn, operation)
    else:
        settlement = Settlement(False, result.reason)
    # A call that failed has a reply after all if its event is redriven in the called cell.
    # Python code is replayed against its operations' answers, so there the first one stands.
    is_late_reply = settlement.ok and operation.act.calls_target and not turn.cell.goes_in_rounds
    is_the_answer = is_late_reply or (operation.answer is None and not superseded)
    update_operation(turn, operation, operation.with_attempts(attempts, settlement if is_the_answer else None))


def _note_effect(turn: Turn, operation: OperationState) -> None:
    """The operation's effect has happened, and its invocation may have ended without learning that."""
    current = turn.cell.current
    if current and operation.id in turn.cell.open:
        current.acted = True
    elif operation.answer is None or not operation.answer.ok:
        reason = f"the outcome of `{operation.record.act}` came after the event had stopped waiting for it"
        list_fault(turn, HALF_DONE, operation.record.event, reason)
