"""The part of the fold that puts messages into the outbox: calls, answers, and the starts and cancels of children.

All the operations of a `child.all` are recorded at once. With a window, they are started in order, one for each that
has been answered, so the program is not run again until all are done.
"""

from cell_engine import keys
from cell_engine.acts import CHILD, CHILD_TIMED_OUT
from cell_engine.head import Invocation
from cell_engine.history.fold_faults import UNDELIVERED, list_fault
from cell_engine.operations import OperationState
from cell_engine.outbox import CANCEL, REFUSAL, REPLY, REQUEST, START_CHILD, Message, MessageKind, OutboxStart
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import Noun, pack, unpack
from cell_model import records as r

CHAIN_NAME_DIGITS = 12


def add_to_outbox(turn: Turn, kind: MessageKind, id: r.Particle, target: str, value: Noun, due: int = 0) -> None:
    cell, current, number = turn.cell, turn.cell.current, turn.cell.messages_sent
    hops = current.hops + 1 if current and not due else 0
    chain = _chain_of(cell, current) if current and not due else None
    trace = current.trace if current and not due else None  # A job that repeats must not be one trace for ever.
    message = Message(kind, id, target, value, due, number, current.id if current else None, hops, trace, chain)
    turn.writes[keys.message(cell.address, due, number)] = pack(message)
    if due and (due, number) < cell.outbox_start.delayed:  # The clock has stepped back.
        cell.outbox_start = cell.outbox_start._replace(delayed=(due, number))
    cell.messages_sent += 1
    cell.delayed_messages += bool(due)
    if not cell.held:
        turn.set_timer(due, keys.number(number))


def _chain_of(cell: Cell, current: Invocation) -> str | None:
    """A new chain is named after the commit that sends its first messages."""
    return current.chain if current.hops else f"{cell.hex[:CHAIN_NAME_DIGITS]}:{cell.index + 1}"


def open_operation(turn: Turn, operation: OperationState) -> None:
    """Follow up on a new operation of an act that the runtime serves."""
    cell, asked = turn.cell, operation.record
    if asked.window is None:
        place_request(turn, operation)
        return
    assert cell.current
    if len(cell.batch) == 1:
        cell.current.window_next, cell.current.window_room = asked.number, asked.window
    fill_window(turn)


def place_request(turn: Turn, operation: OperationState) -> None:
    """Send a call or the start of a child, unless it must still wait for approval or for its turn."""
    if operation.act.calls_target and _has_left(turn.cell, operation):
        kind = START_CHILD if operation.act.starts_target else REQUEST
        add_to_outbox(turn, kind, operation.id, operation.record.target or "", operation.record.arguments)


def _has_left(cell: Cell, operation: OperationState) -> bool:
    return not (cell.needs_approval(operation) or cell.waits_for_window(operation))


def fill_window(turn: Turn) -> None:
    """Start the next children that there is room for. A cell that is paused, or has lost the grant, starts none."""
    cell, current = turn.cell, turn.cell.current
    if not cell.windowed or cell.lifecycle != "active" or not cell.is_granted(CHILD):
        return
    while current and current.window_room and current.window_next in cell.windowed:
        operation = cell.batch[cell.windowed[current.window_next]]
        current.window_next += 1
        if not operation.closed:
            current.window_room -= 1
            cell.keep(operation)  # It is listed from now on.
            place_request(turn, operation)


def close_operation(turn: Turn, operation: OperationState) -> None:
    """Follow up on an operation that the invocation has just stopped waiting for."""
    cell, current, asked = turn.cell, turn.cell.current, operation.record
    assert current
    has_paused = asked.deadline is not None and operation.at < asked.deadline <= turn.now
    if operation.attempts or operation.approved or has_paused:
        current.hops = 0
    if not operation.act.starts_target or cell.waits_for_window(operation):
        return
    answer = operation.answer
    if (answer is None or (not answer.ok and answer.value == CHILD_TIMED_OUT)) and _has_left(cell, operation):
        add_to_outbox(turn, CANCEL, operation.id, asked.target or "", None)
    if answer and asked.window is not None:
        current.window_room += 1
        fill_window(turn)


def fold_join(turn: Turn, join: r.Join) -> None:
    turn.cell.joins = [*turn.cell.joins, join]
    if turn.cell.ending:
        answer_joins(turn)


def answer_joins(turn: Turn) -> None:
    """Tell those who wait for a workflow how it has ended."""
    cell = turn.cell
    for join in cell.joins:
        answer_parent(turn, join.operation, join.origin)
    cell.joins = []


def answer_parent(turn: Turn, operation: r.Particle, parent: str) -> None:
    cell = turn.cell
    assert cell.last
    if cell.last.code is None:
        add_to_outbox(turn, REPLY, operation, parent, cell.state)
    else:
        reason = f"refused: the workflow {cell.name} was cancelled" if cell.last.fault is None else cell.last.fault
        add_to_outbox(turn, REFUSAL, operation, parent, reason)


def fold_delivery(turn: Turn, delivery: r.Delivery | r.Bounce) -> None:
    cell, tag = turn.cell, keys.number(delivery.number)
    key = keys.message(cell.address, delivery.due, delivery.number)
    if type(delivery) is r.Bounce:
        row = turn.get(key)  # It is gone already if a past moment is being folded.
        event = Message(*unpack(row, cell.chunks)).event if row else None
        list_fault(turn, UNDELIVERED, event or delivery.message, delivery.reason)
    turn.writes[key] = None
    turn.writes[keys.timer(delivery.due, cell.address, tag)] = None
    cell.delayed_messages -= bool(delivery.due)
    if delivery.oldest and delivery.due:
        cell.outbox_start = OutboxStart(cell.outbox_start.immediate, (delivery.due, delivery.number + 1))
    elif delivery.oldest:
        cell.outbox_start = OutboxStart(delivery.number + 1, cell.outbox_start.delayed)
