"""Messages between cells.

No commit spans two cells. A message sits in its sender's outbox; the target admits it under a nonce that
is the message's id; then the sender records the delivery. A crash between the two repeats only the
admission, which the nonce makes harmless.
"""

from collections.abc import Iterator

from cell_engine import keys
from cell_engine.history.fold import record
from cell_engine.inbox import nonce_row
from cell_engine.lookup import find_recipient
from cell_engine.operations import OperationState
from cell_engine.outbox import (
    CANCEL,
    ONE_WAY,
    REFUSAL,
    REPLY,
    REQUEST,
    START_ALONE,
    START_CHILD,
    TICK,
    Message,
    OutboxStart,
)
from cell_engine.port import Reader, past, rows_between
from cell_engine.programs.births import make_actor
from cell_engine.rules import children, ticking
from cell_engine.rules.admission import admit
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_model import freeze, limits, unpack
from cell_model import records as r
from cell_model.errors import Conflict, Invalid, Lifecycle, Limit, NotFound

STARTS = (START_CHILD, START_ALONE)
AWAITED = (REQUEST, START_CHILD)  # An operation of the sender waits for the answer to these.
ENDLESS_CHAIN = (
    f"limit: {limits.HOPS:,} messages have each caused the next, with no outside cause and no pause, which is the "
    "limit. If the chain is meant to go on, put a pause in it, such as `{after: 1}` on a `send`"
)
WIDE_CHAIN = (
    f"limit: one event has led to {limits.CHAIN_MESSAGES:,} messages that caused each other, with no outside cause and "
    "no pause, which is the limit. If they are meant to go on, put a pause in them, such as `{after: 1}` on a `send`"
)


def outbox(turn: Turn, due_by: int | None = None) -> Iterator[Message]:
    """The cell's undelivered messages, or those that are due, in the order in which they must be admitted."""
    for start, stop in _outbox_ranges(turn.cell, due_by):
        for _, row in rows_between(turn.reader, start, stop):
            yield Message(*unpack(row, turn.cell.chunks))


def _outbox_ranges(cell: Cell, due_by: int | None = None) -> list[tuple[bytes, bytes]]:
    """The ranges of keys that can hold a message. They leave out the rows that deliveries have deleted."""
    if not cell.messages_sent:
        return []
    immediate = keys.message(cell.address, 0, cell.outbox_start.immediate)
    stop = past(cell.prefix + keys.OUTBOX) if due_by is None else keys.message(cell.address, due_by + 1, 0)
    if cell.outbox_start.delayed == OutboxStart().delayed:  # Nothing was deleted between the two, so one scan does.
        return [(immediate, stop)]
    delayed = keys.message(cell.address, *cell.outbox_start.delayed)
    return [(immediate, keys.message(cell.address, 1, 0)), (delayed, stop)]


def next_due(turn: Turn) -> int | None:
    """The time of the cell's earliest timer, whether that is an operation's or a message's."""
    cell = turn.cell
    times = [cell.operations.next_due()]
    for start, stop in [] if cell.held else _outbox_ranges(cell):
        times += [keys.split_message(key)[0] for key, _ in turn.reader.scan(start, stop, 1)]
    return min((time for time in times if time is not None), default=None)


def target_of(reader: Reader, sender: Cell, target: str) -> bytes | None:
    """The address of the cell that a message names, within its sender's tenant."""
    try:
        return find_recipient(reader, keys.tenant_of(sender.address), target)
    except (NotFound, Invalid, Limit):
        return None


def is_wanted(sender: Cell, message: Message) -> bool:
    """A call that was cancelled before it left is dropped. A child is not, since its cancel follows it."""
    return message.kind != REQUEST or message.id in sender.open


def receive(turn: Turn, sender: Cell, message: Message, is_chain_spent: bool = False) -> str | None:
    """Admit a message to its target, and return None, or else the reason why it never can be admitted.

    This raises `Limit` if the inbox is full for now.
    """
    cell = turn.cell
    if message.kind in (REPLY, REFUSAL):
        _receive_answer(turn, message)
        return None
    if message.kind == CANCEL:
        children.cancel(turn, sender)
        return None
    if message.kind == TICK:
        ticking.tick(turn, message.due)
        return None
    if message.hops > limits.HOPS:
        return ENDLESS_CHAIN
    if is_chain_spent and nonce_row(turn, keys.nonce(cell.space, sender.hex, message.id.hex())) is None:
        return WIDE_CHAIN  # One that was admitted before a crash is not reported as lost.
    value = freeze(message.value, cell.chunks)
    turn.trace = message.trace
    event = r.Event(
        sender.hex, message.id.hex(), value, None, message.kind in AWAITED, None, message.hops, message.chain
    )
    if message.kind in STARTS:
        return _receive_start(turn, sender, message, event)
    if cell.index < 0:
        try:
            make_actor(turn, message.target)
        except NotFound:
            return missing(message)
    fresh = nonce_row(turn, keys.nonce(cell.space, event.origin, event.nonce)) is None
    if event.call and fresh and _waits_for(turn, sender):
        return _cycle(message)
    try:
        admit(turn, event, from_cell=True)
    except Lifecycle:
        return f"refused: the cell {message.target} is retired"
    except Conflict as error:
        return f"error: {error}"
    return None


def _receive_start(turn: Turn, sender: Cell, message: Message, event: r.Event) -> str | None:
    try:
        if children.start(turn, message.target, event):
            if _waits_for(turn, sender):
                return _cycle(message)
            children.join(turn, event)
    except (Conflict, Invalid, Limit, NotFound) as error:
        return f"error: {error}"
    return None


def _waits_for(turn: Turn, sender: Cell) -> bool:
    """Whether the cell waits, through a chain of calls, for the sender. The last link may be any of a `child.all`."""
    asked = sender.current.event if sender.current and sender.current.event.call else None  # The call that it serves.
    for waiter in call_chain(turn.reader, turn.cell):
        if waiter.id == sender.id:
            return True
        if waiter.receives:
            return False  # It can take an event while it waits.
        if asked and asked.origin == waiter.hex and bytes.fromhex(asked.nonce) in waiter.open:
            return True
    return False


def _cycle(message: Message) -> str:
    return f"error: calling {message.target} would close a cycle of calls, in which each waits for the next"


def _receive_answer(turn: Turn, message: Message) -> None:
    """A reply is recorded even if the call was cancelled meanwhile, since the other cell has done its part."""
    operation = turn.operation(message.id)
    if operation is None or (operation.answer and operation.answer.ok):
        return
    if message.kind == REPLY:
        record(turn, r.Outcome(message.id, None, freeze(message.value, turn.cell.chunks)))
    elif not operation.closed:
        record(turn, r.Failure(message.id, None, freeze(message.value, turn.cell.chunks)))


def call_chain(reader: Reader, first: Cell) -> Iterator[Cell]:
    """A cell, the cell whose reply it waits for, and so on."""
    cell, seen = first, set()
    while cell.id not in seen:
        seen.add(cell.id)
        yield cell
        call = open_call(cell)
        address = call and target_of(reader, cell, call.record.target or "")
        if not call or not address:
            return
        bound = nonce_row(Turn(cell, reader, 0), keys.nonce(cell.space, cell.hex, call.id.hex()))
        if bound and bound.finished is not None:
            return  # The call has been answered, and the reply is on its way.
        cell = load(address, reader)


def open_call(cell: Cell) -> OperationState | None:
    """The operation by which the cell waits for another cell's reply."""
    operation = next(iter(cell.open.values()), None)
    return operation if operation and operation.act.calls_target and not cell.needs_approval(operation) else None


def missing(message: Message) -> str:
    """The reason that is recorded for a message whose target does not exist."""
    return f"error: there is no cell {message.target!r}"


def conclude(turn: Turn, message: Message, failure: str | None) -> None:
    """Record in the sender what became of a message."""
    cell = turn.cell
    if turn.get(keys.message(cell.address, message.due, message.number)) is None:
        return  # Another node has recorded it already.
    oldest = _is_oldest(turn, message)
    # A retired cell's message to itself was only a timer, so nobody needs to be told that it was not delivered.
    may_be_timer = message.kind == ONE_WAY and cell.lifecycle == "retired"
    own_timer = may_be_timer and target_of(turn.reader, cell, message.target) == cell.address
    if failure is not None and message.kind in (ONE_WAY, START_ALONE) and not own_timer:
        record(turn, r.Bounce(message.id, message.due, message.number, failure, oldest))
        return
    record(turn, r.Delivery(message.id, message.due, message.number, oldest))
    if failure is not None and message.kind in AWAITED and message.id in cell.open:
        record(turn, r.Failure(message.id, None, failure))


def _is_oldest(turn: Turn, message: Message) -> bool:
    """Whether nothing is before this message in its part of the outbox. A full inbox can hold an earlier one back."""
    cell = turn.cell
    if message.due > turn.now:
        return False  # The clock has stepped back, so this very turn may have sent one that is due sooner.
    due, number = cell.outbox_start.delayed if message.due else (0, cell.outbox_start.immediate)
    start, key = keys.message(cell.address, due, number), keys.message(cell.address, message.due, message.number)
    return start == key or not turn.reader.scan(start, key, 1)
