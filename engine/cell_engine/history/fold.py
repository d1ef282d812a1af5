"""What each record means: the only code that changes a cell's head and its index rows.

Transitions check and decide; by the time a record gets here it is a fact. Nothing here runs rune,
so a history can be read, indexed and imported whatever the interpreter has become.
"""

from collections.abc import Callable
from typing import Any

from cell_engine import inbox, keys
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.head import REQUESTED, Ending, Fate, Invocation, NonceUse, Place, Span
from cell_engine.history.fold_attempts import (
    fold_attempt,
    fold_deferral,
    fold_doubt,
    fold_inquiry,
    fold_result,
    fold_retry,
    recorded_operation,
    update_operation,
)
from cell_engine.history.fold_faults import (
    DIFFERENCE,
    ERROR,
    UNREAD,
    cause_of,
    fold_dismissal,
    list_ending,
    list_fault,
)
from cell_engine.history.fold_outbox import (
    add_to_outbox,
    answer_joins,
    answer_parent,
    fold_delivery,
    fold_join,
    open_operation,
    place_request,
)
from cell_engine.history.fold_schedules import fold_occurrence, fold_schedule, fold_unschedule
from cell_engine.history.fold_terms import fold_birth, fold_grant, fold_lifecycle, fold_migration_fault, fold_upgrade
from cell_engine.history.fold_waits import fold_cancel_request, fold_look, fold_reception, fold_undone
from cell_engine.inbox import event_at
from cell_engine.operations import OperationState
from cell_engine.outbox import ONE_WAY, REFUSAL, REPLY, START_ALONE
from cell_engine.rounds.fold import fold_resumption, fold_round
from cell_engine.turn import Turn
from cell_model import Noun, pack
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_model.records import Particle, Record, record_id

CANCELLED = "cancelled"
UNREAD_REASON = "the workflow ended without receiving the event"


def record(turn: Turn, fact: Record) -> None:
    """Add a record to the commit that the turn is making, and apply it to the cell."""
    turn.records.append(fact)
    _FOLDS[type(fact)](turn, fact)


# Events and invocations


def _event(turn: Turn, event: r.Event) -> None:
    cell = turn.cell
    index = cell.index + 1
    turn.writes[keys.nonce(cell.space, event.origin, event.nonce)] = pack((cell.id, index, None))
    if cell.current is None:
        cell.current = Invocation(event, record_id(cell.id, event), index)
    else:
        inbox.add(turn)
    cell.admitted += 1


def _trace(turn: Turn, trace: r.Trace) -> None:
    """An event that has to queue finds its trace when it comes to the front."""
    if (current := turn.cell.current) and current.id == trace.event:
        current.trace = trace.parent


def _invocation_at(turn: Turn, index: int) -> Invocation:
    """The invocation of the event that a commit admitted, for the first time or again."""
    cell, (first, *others) = turn.cell, turn.commit_at(index).records
    event = first if type(first) is r.Event else event_at(turn, index)
    invocation = Invocation(event, record_id(cell.id, event), index)
    invocation.trace = next((fact.parent for fact in others[:1] if type(fact) is r.Trace), None)
    if type(first) is r.Redrive:
        invocation.redrive, invocation.emits = index, Span(redrive=index)
        invocation.counted, invocation.acted = first.counted, first.acted
        if cell.is_workflow:  # It has only the one invocation, which is known by the commit of its start.
            invocation.admitted = first.admitted
    return invocation


def _redrive(turn: Turn, redrive: r.Redrive) -> None:
    """An invocation that has not ended is replaced where it stands. Any other event is admitted again."""
    cell, old, again = turn.cell, turn.cell.current, _invocation_at(turn, turn.cell.index + 1)
    if again.id != redrive.event or again.redrive is None:
        raise Corrupt(f"a redrive of event {redrive.event.hex()} does not lead to that event")
    if old and old.id == again.id:
        again.admitted, again.batch, again.cancel = old.admitted, old.batch, old.cancel
        again.window_next, again.window_room = old.window_next, old.window_room
        cell.current = again
        return
    turn.writes[keys.nonce(cell.space, again.event.origin, again.event.nonce)] = pack((cell.id, again.admitted, None))
    if old:
        inbox.add(turn)
    else:
        cell.current = again
    cell.admitted += 1
    if cell.ending:
        cell.ending, cell.lifecycle = None, "active"


def _running(turn: Turn, event: Particle) -> Invocation:
    """The invocation that a record speaks of. Its first record starts it, on the code of that moment."""
    current = turn.cell.current
    if current is None or current.id != event:
        raise Corrupt(f"a record speaks of event {event.hex()}, which is not the one being run")
    if current.code is None:
        current.code, current.started = turn.cell.code, turn.cell.index + 1
    return current


def _reservation(turn: Turn, reservation: r.Reservation) -> None:
    _running(turn, reservation.event).reservations += 1


def _emit(turn: Turn, emit: r.Emit) -> None:
    current, index = _running(turn, emit.event), turn.cell.index + 1
    current.counted += 1
    emits = current.emits or Span()
    current.emits = Span(emits.first or index, index, emits.redrive)


def _progress(turn: Turn, progress: r.Progress) -> None:
    _running(turn, progress.event)
    turn.cell.progress = progress.value


def _observation(turn: Turn, observation: r.Observation) -> None:
    _running(turn, observation.event)


def _reception(turn: Turn, reception: r.Reception) -> None:
    _settle_unrun(turn, *fold_reception(turn, reception), "received")


def _settle_unrun(turn: Turn, event: r.Event, admitted: int, fate: Fate) -> None:
    """Answer the sender of an event that leaves the inbox without an invocation of its own."""
    cell = turn.cell
    spent = NonceUse(cell.id, admitted, cell.index + 1, fate)
    turn.writes[keys.nonce(cell.space, event.origin, event.nonce)] = pack(spent)
    if event.call and fate == "received":
        add_to_outbox(turn, REPLY, bytes.fromhex(event.nonce), event.origin, None, 0)
    elif event.call:
        add_to_outbox(turn, REFUSAL, bytes.fromhex(event.nonce), event.origin, f"refused: {UNREAD_REASON}", 0)


def _checkpoint(turn: Turn, checkpoint: r.Checkpoint) -> None:
    cell, current = turn.cell, _running(turn, checkpoint.event)
    current.steps, current.frames, current.many = checkpoint.steps, checkpoint.frames, checkpoint.many
    current.line, current.column = checkpoint.line, checkpoint.column
    current.reservations, current.redrive = 0, None
    if checkpoint.keeps_batch:
        return
    current.batch = cell.index + 1
    if cell.batch:
        _end_batch(turn)


def _end_batch(turn: Turn) -> None:
    cell = turn.cell
    if cell.open:
        for operation in list(cell.open.values()):
            update_operation(turn, operation, operation._replace(closed=True))
    cell.end_batch()


def _denial(turn: Turn, denial: r.Denial) -> None:
    current = _running(turn, denial.event)
    current.denied = denial.act
    if current.rounds:
        return  # Python code keeps its operations, so that it can go on once the act is granted again.
    for operation in list(turn.cell.open.values()):
        if not operation.unsettled:
            update_operation(turn, operation, operation._replace(closed=True))


def _result(turn: Turn, result: r.Result) -> None:
    turn.cell.state = result.state
    _finish(turn, _running(turn, result.event), reply=result.reply)


def _fault(turn: Turn, fault: r.Fault) -> None:
    current = _running(turn, fault.event)
    code = current.code or turn.cell.code
    where = None if fault.line is None else Place(code.source, fault.file or code.file, fault.line, fault.column or 0)
    cell, cause = turn.cell, cause_of(turn.cell, fault)
    has_undone = current.compensated or current.undo_failures is not None
    if cause == DIFFERENCE or (cell.is_workflow and cause == ERROR and not has_undone):
        # A bug does not end a workflow. A cancel can still resume it from its checkpoint, to undo what it did.
        current.stuck, current.reservations = True, 0
        if current.rounds:
            current.rounds.differs = cause == DIFFERENCE
        cell.last = Ending(current.id, cell.index + 1, fault.code, fault.reason, where, None, current.emits)
        list_ending(turn, current, cell.last, cause)
    else:
        _finish(turn, current, code=fault.code, fault=fault.reason, where=where, cause=cause)


def _cancel(turn: Turn, cancel: r.Cancel) -> None:
    _finish(turn, _running(turn, cancel.event), code=CANCELLED)


def _finish(
    turn: Turn,
    current: Invocation,
    *,
    reply: Noun = None,
    code: str | None = None,
    fault: str | None = None,
    where: Place | None = None,
    cause: str | None = None,
) -> None:
    """End the current invocation, and bring the next event to the front. It succeeded unless there is a `code`."""
    cell, event = turn.cell, current.event
    index = cell.index + 1
    if cell.batch:
        _end_batch(turn)
    turn.writes[keys.nonce(cell.space, event.origin, event.nonce)] = pack((cell.id, current.admitted, index))
    cell.last = Ending(current.id, index, code, fault, where, reply, current.emits)
    if current.trace:
        turn.traced += ((current, code),)
    if event.call and cell.is_workflow:
        answer_parent(turn, bytes.fromhex(event.nonce), event.origin)
    elif event.call and code is None:
        add_to_outbox(turn, REPLY, bytes.fromhex(event.nonce), event.origin, reply, 0)
    elif event.call:
        reason = "refused: the called cell cancelled the event" if fault is None else fault
        add_to_outbox(turn, REFUSAL, bytes.fromhex(event.nonce), event.origin, reason, 0)
    if code is not None:
        list_ending(turn, current, cell.last, cause)
    cell.current = None
    if cell.pausing:
        cell.lifecycle, cell.pausing, cell.pause_cause = "paused", False, REQUESTED
    if cell.is_workflow:
        _end_workflow(turn, code)
    elif (admitted := inbox.move_on(turn)) is not None:
        cell.current = _invocation_at(turn, admitted)


def _end_workflow(turn: Turn, code: str | None) -> None:
    """A workflow is retired by the end of its one invocation. Events that are left in its inbox are listed."""
    cell = turn.cell
    cell.ending = "done" if code is None else "cancelled" if code == CANCELLED else "failed"
    cell.lifecycle, cell.retired_at, cell.bookmarks = "retired", turn.now, []
    answer_joins(turn)
    for admitted in inbox.drain(turn):
        event = event_at(turn, admitted)
        list_fault(turn, UNREAD, record_id(cell.id, event), UNREAD_REASON)
        _settle_unrun(turn, event, admitted, "unread")
    if not cell.held:
        cell.reason = cell.pause_cause = None


# Operations. What becomes of them once they are taken is in fold_attempts.py.


def _operation(turn: Turn, fact: r.Operation) -> None:
    current = _running(turn, fact.event)
    current.counted += 1
    if current.rounds:
        current.rounds.add(turn.cell.index + 1, fact.number)
    operation = OperationState(record_id(turn.cell.id, fact), fact, turn.now)
    update_operation(turn, None, operation)
    if fact.act in RUNTIME_ACTS:
        open_operation(turn, operation)


def _approval(turn: Turn, approval: r.Approval) -> None:
    operation = recorded_operation(turn, approval.operation)
    approved = operation._replace(approved=True)
    update_operation(turn, operation, approved)
    place_request(turn, approved)


# Messages


def _send(turn: Turn, send: r.Send) -> None:
    _running(turn, send.event).counted += 1
    kind = START_ALONE if send.starts else ONE_WAY
    add_to_outbox(turn, kind, record_id(turn.cell.id, send), send.target, send.value, send.due)


_FOLDS: dict[type, Callable[[Turn, Any], None]] = {
    r.Birth: fold_birth,
    r.Carried: lambda turn, carried: None,
    r.Upgrade: fold_upgrade,
    r.MigrationFault: fold_migration_fault,
    r.Grant: fold_grant,
    r.Lifecycle: fold_lifecycle,
    r.Event: _event,
    r.Trace: _trace,
    r.Reservation: _reservation,
    r.Emit: _emit,
    r.Checkpoint: _checkpoint,
    r.Round: lambda turn, fact: fold_round(turn, _running(turn, fact.event), fact),
    r.Resumption: lambda turn, fact: fold_resumption(_running(turn, fact.event), fact),
    r.Progress: _progress,
    r.Observation: _observation,
    r.Look: fold_look,
    r.Reception: _reception,
    r.CancelRequest: lambda turn, request: fold_cancel_request(turn, _running(turn, request.event), request),
    r.Undone: lambda turn, undone: fold_undone(turn, _running(turn, undone.event), undone),
    r.Denial: _denial,
    r.Result: _result,
    r.Fault: _fault,
    r.Cancel: _cancel,
    r.Operation: _operation,
    r.Approval: _approval,
    r.Attempt: fold_attempt,
    r.Doubt: fold_doubt,
    r.Deferral: fold_deferral,
    r.Inquiry: fold_inquiry,
    r.Lookup: fold_inquiry,
    r.Retry: fold_retry,
    r.Outcome: fold_result,
    r.Failure: fold_result,
    r.Send: _send,
    r.Join: fold_join,
    r.Schedule: fold_schedule,
    r.Occurrence: fold_occurrence,
    r.Unschedule: fold_unschedule,
    r.Delivery: fold_delivery,
    r.Bounce: fold_delivery,
    r.Dismissal: fold_dismissal,
    r.Redrive: _redrive,
}
