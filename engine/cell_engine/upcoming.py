"""The timers that a cell's view shows: its sleeps, its deadlines and its delayed messages."""

from collections.abc import Iterator
from heapq import nsmallest
from operator import itemgetter
from typing import Literal

from cell_engine import keys
from cell_engine.answers import Row
from cell_engine.port import past
from cell_engine.state import Message
from cell_engine.turn import Turn
from cell_model import unpack

MOST_SHOWN = 100


class Timer(Row):
    """Something that is to happen at a time. `id` is that of the operation or of the send."""

    kind: Literal["sleep", "deadline", "message"]
    due: int
    id: str
    act: str
    target: str | None


def timers(turn: Turn) -> list[Timer]:
    """The soonest ones, in order."""
    cell = turn.cell
    found = [
        Timer(
            kind="sleep" if operation.act.status == "sleeping" else "deadline",
            due=operation.deadline,
            id=operation.id.hex(),
            act=operation.record.act,
            target=operation.record.target,
        )
        for operation in cell.open.values()
        if operation.deadline is not None
    ]
    if cell.delayed_messages:
        found += [
            Timer(kind="message", due=message.due, id=message.id.hex(), act="send", target=message.target)
            for message in _delayed_messages(turn)
        ]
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
