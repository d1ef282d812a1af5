"""What each record means: the only code that changes a cell's head and its index rows.

Transitions check and decide; by the time a record gets here it is a fact. Nothing here runs rune,
so a history can be read, indexed and imported whatever the interpreter has become.
"""

from collections.abc import Callable
from typing import Any

from cell_engine import keys
from cell_engine.state import PAUSING, AttemptState, Code, Ending, Invocation, Message, OperationState
from cell_engine.turn import Turn
from cell_model import Noun, pack, unpack
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_model.records import Particle, Record, record_id

CANCELLED = "cancelled"
HALF_DONE_KEPT = 100


def record(turn: Turn, fact: Record) -> None:
    turn.records.append(fact)
    _FOLDS[type(fact)](turn, fact)


# The cell itself


def _birth(turn: Turn, birth: r.Birth) -> None:
    cell = turn.cell
    cell.name, cell.state, cell.grants, cell.steps = birth.name, birth.state, dict(birth.grants), birth.steps
    cell.code = Code(birth.source, birth.program, birth.file)
    _use_code(turn, birth.source, birth.program)
    if birth.name is not None:
        turn.writes[keys.name(cell.space, birth.name)] = cell.id


def _upgrade(turn: Turn, upgrade: r.Upgrade) -> None:
    turn.cell.code = Code(upgrade.source, upgrade.program, upgrade.file)
    turn.cell.state, turn.cell.stranded = upgrade.state, False
    _use_code(turn, upgrade.source, upgrade.program, upgrade.migration_source, upgrade.migration_program)


def _use_code(turn: Turn, *particles: Particle | None) -> None:
    cell = turn.cell
    for particle in filter(None, particles):
        turn.writes[cell.prefix + keys.OWN_CODE + particle] = b""
        turn.writes[keys.CODE_USERS + cell.space + particle + cell.id] = b""


def _grant(turn: Turn, grant: r.Grant) -> None:
    grants = {**turn.cell.grants, grant.act: grant.mode}
    turn.cell.grants = {act: mode for act, mode in sorted(grants.items()) if mode}


def _lifecycle(turn: Turn, change: r.Lifecycle) -> None:
    cell = turn.cell
    cell.pausing = change.lifecycle == PAUSING
    if cell.pausing:
        return
    if change.held != cell.held:
        for due, tag in map(keys.split_message, turn.outbox_keys()):
            if change.held:
                turn.writes[keys.timer(due, cell.address, tag)] = None
            else:
                turn.set_timer(due, tag)
    cell.lifecycle, cell.reason, cell.held = change.lifecycle, change.reason, change.held
    cell.stranded = cell.stranded or change.stranded


# Events and invocations


def _event(turn: Turn, event: r.Event) -> None:
    cell = turn.cell
    index = cell.index + 1
    turn.writes[keys.nonce(cell.space, event.origin, event.nonce)] = pack((cell.id, index, None))
    if cell.current is None:
        cell.current = Invocation(event, record_id(cell.id, event), index)
    else:
        turn.writes[cell.prefix + keys.INBOX + keys.number(cell.admitted)] = keys.number(index)
    cell.admitted += 1


def event_at(turn: Turn, index: int) -> r.Event:
    """The event that a commit admitted: it is always that commit's first record."""
    event = turn.commit_at(index).records[0]
    if type(event) is not r.Event:
        raise Corrupt(f"an index of cell {turn.cell.hex} points at commit {index}, which admits no event")
    return event


def _running(turn: Turn, event: Particle) -> Invocation:
    """The invocation that a record speaks of. Its first record starts it, on the code of that moment."""
    current = turn.cell.current
    if current is None or current.id != event:
        raise Corrupt(f"a record speaks of event {event.hex()}, which is not the one being run")
    if current.code is None:
        current.code = turn.cell.code
    return current


def _reservation(turn: Turn, reservation: r.Reservation) -> None:
    _running(turn, reservation.event).reservations += 1


def _emit(turn: Turn, emit: r.Emit) -> None:
    current, index = _running(turn, emit.event), turn.cell.index + 1
    current.counted += 1
    current.emits = [current.emits[0] if current.emits else index, index]


def _checkpoint(turn: Turn, checkpoint: r.Checkpoint) -> None:
    cell, current = turn.cell, _running(turn, checkpoint.event)
    _, current.steps, current.line, current.column, current.many, current.frames = checkpoint
    current.reservations, current.batch = 0, cell.index + 1
    cell.batch, cell.open = {}, {}


def _denial(turn: Turn, denial: r.Denial) -> None:
    _running(turn, denial.event).denied = denial.act
    for operation in list(turn.cell.open.values()):
        if not operation.unsettled:
            _update(turn, operation, operation._replace(closed=True))


def _result(turn: Turn, result: r.Result) -> None:
    turn.cell.state = result.state
    _finish(turn, _running(turn, result.event), None, None, None, result.reply)


def _fault(turn: Turn, fault: r.Fault) -> None:
    current = _running(turn, fault.event)
    code = current.code or turn.cell.code
    where = None if fault.line is None else [code.source, code.file, fault.line, fault.column]
    if current.acted:
        turn.cell.half_done = [*turn.cell.half_done, turn.cell.index + 1][-HALF_DONE_KEPT:]
    _finish(turn, current, fault.code, fault.reason, where, None)


def _cancel(turn: Turn, cancel: r.Cancel) -> None:
    _finish(turn, _running(turn, cancel.event), CANCELLED, None, None, None)


def _finish(
    turn: Turn, current: Invocation, code: str | None, fault: str | None, where: list[Any] | None, reply: Noun
) -> None:
    cell, event = turn.cell, current.event
    index = cell.index + 1
    if cell.batch:
        for operation in list(cell.open.values()):
            _update(turn, operation, operation._replace(closed=True))
        cell.batch = {}
    turn.writes[keys.nonce(cell.space, event.origin, event.nonce)] = pack((cell.id, current.admitted, index))
    if event.call and code is None:
        _post(turn, "reply", bytes.fromhex(event.nonce), event.origin, reply, 0)
    elif event.call:
        reason = "refused: the called cell cancelled the event" if fault is None else fault
        _post(turn, "refusal", bytes.fromhex(event.nonce), event.origin, reason, 0)
    cell.last = Ending(current.id, index, code, fault, where, reply, current.emits)
    cell.finished += 1
    cell.current = None
    if cell.pausing:
        cell.lifecycle, cell.pausing = "paused", False
    if cell.finished < cell.admitted:
        admitted = int.from_bytes(turn.need(cell.prefix + keys.INBOX + keys.number(cell.finished), "an inbox row"))
        event = event_at(turn, admitted)
        cell.current = Invocation(event, record_id(cell.id, event), admitted)


# Operations


def _update(turn: Turn, old: OperationState | None, new: OperationState) -> None:
    cell = turn.cell
    turn.writes[cell.prefix + keys.OPERATIONS + new.id] = pack(new)
    if old is None or new.id in cell.batch:
        cell.keep(new)
    was_due, due = old.due if old else None, new.due
    if was_due != due:
        if was_due is not None:
            turn.writes[keys.timer(was_due, cell.address, new.id)] = None
        if due is not None:
            turn.set_timer(due, new.id)


def _find_operation(turn: Turn, id: Particle) -> OperationState:
    operation = turn.operation(id)
    if operation is None:
        raise Corrupt(f"a record speaks of operation {id.hex()}, which does not exist")
    return operation


def _amend(operation: OperationState, attempt: Particle, **fields: Any) -> OperationState:
    attempts = tuple(taken._replace(**fields) if taken.id == attempt else taken for taken in operation.attempts)
    return operation._replace(attempts=attempts)


def _operation(turn: Turn, fact: r.Operation) -> None:
    _running(turn, fact.event).counted += 1
    operation = OperationState(record_id(turn.cell.id, fact), fact, turn.now)
    _update(turn, None, operation)
    if not fact.ask:
        _place_call(turn, operation)


def _approval(turn: Turn, approval: r.Approval) -> None:
    operation = _find_operation(turn, approval.operation)
    _update(turn, operation, operation._replace(approved=True))
    _place_call(turn, operation)


def _attempt(turn: Turn, attempt: r.Attempt) -> None:
    operation = _find_operation(turn, attempt.operation)
    taken = AttemptState(record_id(turn.cell.id, attempt), attempt.taker, attempt.request, attempt.backoff, turn.now)
    _update(
        turn,
        operation,
        OperationState(operation.id, operation.record, operation.at, (*operation.attempts, taken), *operation[4:]),
    )


def _doubt(turn: Turn, doubt: r.Doubt) -> None:
    operation = _find_operation(turn, doubt.operation)
    backoff = None if doubt.final else operation.attempts[-1].backoff
    retry_at = None if backoff is None else turn.now + backoff
    _update(turn, operation, _amend(operation, doubt.attempt, doubt=doubt.reason, backoff=backoff, retry_at=retry_at))


def _retry(turn: Turn, retry: r.Retry) -> None:
    operation = _find_operation(turn, retry.operation)
    retried = _amend(operation, retry.attempt, retried="automatic" if retry.automatic else "asked")
    denied = turn.cell.current is not None and turn.cell.current.denied is not None
    _update(turn, operation, retried._replace(closed=operation.closed or denied))


def _settlement(turn: Turn, result: r.Outcome | r.Failure) -> None:
    old = new = _find_operation(turn, result.operation)
    if result.attempt is not None:
        id = record_id(turn.cell.id, result)
        attempts = tuple(
            [AttemptState(*taken[:-1], id) if taken.id == result.attempt else taken for taken in old.attempts]
        )
        new = OperationState(old.id, old.record, old.at, attempts, *old[4:])
    superseded = result.attempt is not None and old.attempts[-1].id != result.attempt
    if type(result) is r.Outcome and turn.cell.current and not old.closed:
        turn.cell.current.acted |= result.attempt is not None or old.record.act == "call"
    if not old.closed and not superseded:
        new = OperationState(*new[:5], True, (type(result) is r.Outcome, result[2]))
    _update(turn, old, new)


# Messages


def _post(turn: Turn, kind: str, id: Particle, target: str, value: Noun, due: int) -> None:
    cell = turn.cell
    tag = keys.number(cell.messages_sent)
    message = Message(kind, id, target, value, due, cell.messages_sent)
    turn.writes[keys.message(cell.address, due, cell.messages_sent)] = pack(message)
    cell.messages_sent += 1
    if not cell.held:
        turn.set_timer(due, tag)


def _place_call(turn: Turn, operation: OperationState) -> None:
    if operation.record.act == "call":
        _post(turn, "call", operation.id, operation.record.target or "", operation.record.arguments, 0)


def _send(turn: Turn, send: r.Send) -> None:
    _running(turn, send.event).counted += 1
    _post(turn, "send", record_id(turn.cell.id, send), send.target, send.value, send.due)


def _delivery(turn: Turn, delivery: r.Delivery | r.Bounce) -> None:
    cell, tag = turn.cell, keys.number(delivery.number)
    turn.writes[keys.message(cell.address, delivery.due, delivery.number)] = None
    turn.writes[keys.timer(delivery.due, cell.address, tag)] = None
    if type(delivery) is r.Bounce:
        cell.bounced = delivery.reason


def _dismissal(turn: Turn, _: r.Dismissal) -> None:
    turn.cell.bounced, turn.cell.half_done = None, []


def nonce_row(turn: Turn, key: bytes) -> tuple[Particle, int, int | None] | None:
    """The cell that a nonce is bound to, and the commits that admitted and finished its event."""
    row = turn.get(key)
    return None if row is None else tuple(unpack(row, turn.cell.chunks))


_FOLDS: dict[type, Callable[[Turn, Any], None]] = {
    r.Birth: _birth,
    r.Carried: lambda turn, carried: None,
    r.Upgrade: _upgrade,
    r.Grant: _grant,
    r.Lifecycle: _lifecycle,
    r.Event: _event,
    r.Reservation: _reservation,
    r.Emit: _emit,
    r.Checkpoint: _checkpoint,
    r.Denial: _denial,
    r.Result: _result,
    r.Fault: _fault,
    r.Cancel: _cancel,
    r.Operation: _operation,
    r.Approval: _approval,
    r.Attempt: _attempt,
    r.Doubt: _doubt,
    r.Retry: _retry,
    r.Outcome: _settlement,
    r.Failure: _settlement,
    r.Send: _send,
    r.Delivery: _delivery,
    r.Bounce: _delivery,
    r.Dismissal: _dismissal,
}
