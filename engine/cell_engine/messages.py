"""Messages between cells.

No commit spans two cells. A message sits in its sender's outbox; the target admits it under a nonce that
is the message's id; then the sender records the delivery. A crash between the two repeats only the
admission, which the nonce makes harmless.
"""

from collections.abc import Iterator

from cell_engine import keys
from cell_engine.admission import admit
from cell_engine.history.fold import nonce_row, record
from cell_engine.lookup import find_cell
from cell_engine.port import Reader, past, rows
from cell_engine.state import Cell, Message, OperationState
from cell_engine.turn import Turn, load
from cell_model import freeze, unpack
from cell_model import records as r
from cell_model.errors import Conflict, Invalid, Lifecycle, Limit, NotFound


def outbox(turn: Turn, due_by: int | None = None) -> Iterator[Message]:
    """In the order in which they must be admitted."""
    stop = None if due_by is None else keys.number(due_by + 1)
    for _, row in rows(turn.reader, turn.cell.prefix + keys.OUTBOX, stop=stop):
        yield Message._make(unpack(row, turn.cell.chunks))


def next_due(turn: Turn) -> int | None:
    """The cell's earliest timer."""
    prefix = turn.cell.prefix + keys.OUTBOX
    first = [] if turn.cell.held else turn.reader.scan(prefix, past(prefix), 1)
    dues = [operation.due for operation in turn.cell.open.values() if operation.due is not None]
    return min([*dues, *(keys.split_message(key)[0] for key, _ in first)], default=None)


def target_of(reader: Reader, sender: Cell, target: str) -> bytes | None:
    try:
        return find_cell(reader, sender.space[:-1].decode(), target)
    except (NotFound, Invalid, Limit):
        return None


def is_wanted(sender: Cell, message: Message) -> bool:
    """A call that was cancelled before it left is dropped."""
    return message.kind != "call" or message.id in sender.open


def receive(turn: Turn, sender: Cell, message: Message) -> str | None:
    """Take a message in. Gives the reason if it never can be; raises `Limit` if the inbox is full for now."""
    cell = turn.cell
    if message.kind in ("reply", "refusal"):
        if message.id in cell.open:
            value = freeze(message.value, cell.chunks)
            record(turn, (r.Outcome if message.kind == "reply" else r.Failure)(message.id, None, value))
        return None
    event = r.Event(sender.hex, message.id.hex(), freeze(message.value, cell.chunks), None, message.kind == "call")
    fresh = nonce_row(turn, keys.nonce(cell.space, event.origin, event.nonce)) is None
    if event.call and fresh and any(waiter.id == sender.id for waiter in call_chain(turn.reader, cell)):
        return f"error: calling {message.target} would close a cycle of calls, in which each waits for the next"
    try:
        admit(turn, event, from_cell=True)
    except Lifecycle:
        return f"refused: the cell {message.target} is retired"
    except Conflict as error:
        return f"error: {error}"
    return None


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
        if bound and bound[2] is not None:  # answered: the reply is on its way
            return
        cell = load(address, reader)


def open_call(cell: Cell) -> OperationState | None:
    operation = next(iter(cell.open.values()), None)
    return operation if operation and operation.record.act == "call" and not cell.needs_approval(operation) else None


def missing(message: Message) -> str:
    return f"error: there is no cell {message.target!r}"


def conclude(turn: Turn, message: Message, failure: str | None) -> None:
    """Record in the sender what became of a message."""
    cell = turn.cell
    if turn.get(keys.message(cell.address, message.due, message.number)) is None:
        return  # another node got there first
    own_timer = cell.lifecycle == "retired" and target_of(turn.reader, cell, message.target) == cell.address
    if failure is not None and message.kind == "send" and not own_timer:
        record(turn, r.Bounce(message.id, message.due, message.number, failure))
        return
    record(turn, r.Delivery(message.id, message.due, message.number))
    if failure is not None and message.kind == "call" and message.id in cell.open:
        record(turn, r.Failure(message.id, None, failure))
