"""The timers that a cell's view shows: its sleeps, its deadlines and its delayed messages."""

from collections.abc import Iterator
from heapq import nsmallest
from operator import itemgetter
from typing import Literal

from cell_engine import keys
from cell_engine.answers import Row
from cell_engine.operations import OperationState
from cell_engine.outbox import TICK, Message
from cell_engine.port import past
from cell_engine.turn import Turn
from cell_model import unpack

MOST_SHOWN = 100

Kind = Literal["sleep", "deadline", "retry", "message", "schedule"]


class Timer(Row):
    """Something that is to happen at a time. `id` is that of the operation or of the send."""

    kind: Kind
    due: int
    id: str
    act: str
    target: str | None


def of_operation(operation: OperationState, due: int) -> Timer:
    kind: Kind = "retry"
    if due == operation.deadline:
        kind = "sleep" if operation.act.is_timer else "deadline"
    return Timer(kind=kind, due=due, id=operation.id.hex(), act=operation.record.act, target=operation.record.target)


def of_message(message: Message) -> Timer:
    if message.kind == TICK:
        return Timer(kind="schedule", due=message.due, id=message.id.hex(), act="send", target=None)
    return Timer(kind="message", due=message.due, id=message.id.hex(), act="send", target=message.target)


def has_overdue_message(turn: Turn) -> bool:
    cell = turn.cell
    return bool(cell.delayed_messages) and any(message.due <= turn.now for message in _delayed_messages(turn))


def timers(turn: Turn) -> list[Timer]:
    """The soonest ones, in order."""
    cell = turn.cell
    found = [of_operation(each, due) for each in cell.open.values() if (due := each.deadline) is not None]
    if cell.delayed_messages:
        found += map(of_message, _delayed_messages(turn))
    return nsmallest(MOST_SHOWN, found, key=itemgetter("due")) if found else found


def _delayed_messages(turn: Turn) -> Iterator[Message]:
    """The first of those in the store, and those that this turn has sent."""
    cell = turn.cell
    start, stop = keys.message(cell.address, *cell.outbox_start.delayed), past(cell.prefix + keys.OUTBOX)
    written = {key: row for key, row in turn.writes.items() if start <= key < stop}
    for row in (dict(turn.reader.scan(start, stop, MOST_SHOWN + len(written))) | written).values():
        # A past moment is folded over today's rows, of which some were sent later.
        if row and (message := Message(*unpack(row, cell.chunks))).number < cell.messages_sent:
            yield message
