"""The part of the fold that follows an operation through its attempts to its result. Only `fold` calls it."""

from cell_engine import keys
from cell_engine.history.fold_faults import HALF_DONE, list_fault
from cell_engine.operations import AttemptState, OperationState, Settlement
from cell_engine.turn import Turn
from cell_model import pack
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_model.records import Particle, record_id


def update_operation(turn: Turn, old: OperationState | None, new: OperationState) -> None:
    """Store an operation's new state, and move its timer."""
    cell = turn.cell
    row = turn.writes[cell.prefix + keys.OPERATIONS + new.id] = pack(new)
    if old is not None and new.id not in cell.batch:
        return  # Its invocation has gone on without it, so it is closed and has no timer.
    was_due = cell.operations.due.get(new.id)
    cell.keep(new, len(row))
    due = cell.operations.due.get(new.id)
    if was_due != due:
        if was_due is not None:
            turn.writes[keys.timer(was_due, cell.address, new.id)] = None
        if due is not None:
            turn.set_timer(due, new.id)


def recorded_operation(turn: Turn, id: Particle) -> OperationState:
    operation = turn.operation(id)
    if operation is None:
        raise Corrupt(f"a record speaks of operation {id.hex()}, which does not exist")
    return operation


def _find_attempt(operation: OperationState, id: Particle) -> AttemptState:
    for attempt in reversed(operation.attempts):
        if attempt.id == id:
            return attempt
    raise Corrupt(f"a record speaks of attempt {id.hex()}, which does not exist")


def _attempts_with(operation: OperationState, changed: AttemptState) -> tuple[AttemptState, ...]:
    if len(operation.attempts) == 1:
        return (changed,)
    return tuple([changed if attempt.id == changed.id else attempt for attempt in operation.attempts])


def fold_attempt(turn: Turn, fact: r.Attempt) -> None:
    operation = recorded_operation(turn, fact.operation)
    attempt = AttemptState(record_id(turn.cell.id, fact), fact.taker, fact.request, fact.backoff, turn.now)
    update_operation(turn, operation, operation.with_attempts((*operation.attempts, attempt)))


def fold_doubt(turn: Turn, doubt: r.Doubt) -> None:
    operation = recorded_operation(turn, doubt.operation)
    attempt = _find_attempt(operation, doubt.attempt)
    backoff = None if doubt.final else attempt.backoff
    retry_at = None if backoff is None else turn.now + backoff
    attempts = _attempts_with(operation, attempt._replace(doubt=doubt.reason, backoff=backoff, retry_at=retry_at))
    update_operation(turn, operation, operation.with_attempts(attempts))


def fold_retry(turn: Turn, retry: r.Retry) -> None:
    operation = recorded_operation(turn, retry.operation)
    attempt = _find_attempt(operation, retry.attempt)._replace(retried="automatic" if retry.automatic else "asked")
    # A denied invocation waits only for the attempts that are under way, so it makes no new one.
    denied = turn.cell.current is not None and turn.cell.current.denied is not None
    attempts = _attempts_with(operation, attempt)
    update_operation(turn, operation, operation._replace(attempts=attempts, closed=operation.closed or denied))


def fold_result(turn: Turn, result: r.Outcome | r.Failure) -> None:
    """A result is always kept with its attempt. It answers the operation unless a newer attempt has been made."""
    operation = recorded_operation(turn, result.operation)
    attempts, superseded = operation.attempts, False
    if result.attempt is not None:
        attempt = _find_attempt(operation, result.attempt)
        attempts = _attempts_with(operation, attempt.with_result(record_id(turn.cell.id, result)))
        superseded = attempt is not operation.attempts[-1]
    if isinstance(result, r.Outcome):
        settlement = Settlement(True, result.value)
        if result.attempt is not None or operation.act.calls_target:
            _note_effect(turn, operation)
    else:
        settlement = Settlement(False, result.reason)
    is_the_answer = operation.answer is None and not superseded
    update_operation(turn, operation, operation.with_attempts(attempts, settlement if is_the_answer else None))


def _note_effect(turn: Turn, operation: OperationState) -> None:
    """The operation's effect has happened, and its invocation may have ended without learning that."""
    current = turn.cell.current
    if current and operation.id in turn.cell.open:
        current.acted = True
    elif operation.answer is None or not operation.answer.ok:
        reason = f"the outcome of `{operation.record.act}` came after the event had stopped waiting for it"
        list_fault(turn, HALF_DONE, operation.record.event, reason)
