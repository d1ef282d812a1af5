"""The inbox: the events behind the current one, in the order of their admission.

An event's *position* is its number among all that the cell has admitted. Events leave from the front when they are
run, and from anywhere when a `receive` takes them. No row is ever deleted, since a past moment is folded against
today's rows: a taken event's row says which commit took it.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cell_engine import keys
from cell_engine.head import NonceUse
from cell_engine.port import SCAN_PAGE, get_many
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model import unpack
from cell_model.errors import Corrupt

NUMBER_BYTES = 8  # The row of an event that waits is one number.
ROW = struct.Struct(">4Q")  # That of a taken event has all the fields of `Entry`.


class Entry(NamedTuple):
    """A row of the inbox. Taken events that are neighbours form a *gap*, which a reader crosses in one step."""

    admitted: int  # The index of the commit that admitted the event.
    taken_at: int | None = None  # The index of the commit in which a `receive` took it.
    # The gap's first position, and the one after its last. Only the rows at its two ends are kept up to date.
    gap_start: int = 0
    gap_stop: int = 0


def _key(turn: Turn, position: int) -> bytes:
    return turn.cell.prefix + keys.INBOX + keys.number(position)


def entry(turn: Turn, position: int) -> Entry:
    row = turn.need(_key(turn, position), "an inbox row")
    return Entry(int.from_bytes(row)) if len(row) == NUMBER_BYTES else Entry(*ROW.unpack(row))


def is_taken(turn: Turn, found: Entry) -> bool:
    """Whether the event had been taken by the commit that the turn is making, which may be a past one."""
    return found.taken_at is not None and found.taken_at <= turn.cell.index + 1


def add(turn: Turn) -> None:
    """Put the event that this commit admits at the end."""
    turn.writes[_key(turn, turn.cell.admitted)] = keys.number(turn.cell.index + 1)


def take(turn: Turn, position: int) -> None:
    """Take an event out, and join the gaps on both sides of it."""
    cell, start, stop = turn.cell, position, position + 1
    if cell.taken and position - 1 > cell.finished and is_taken(turn, before := entry(turn, position - 1)):
        start = max(before.gap_start, cell.finished + 1)
    if cell.taken and position + 1 < cell.admitted and is_taken(turn, after := entry(turn, position + 1)):
        stop = min(after.gap_stop, cell.admitted)
    for marked in {start, position, stop - 1}:
        admitted, taken_at, _, _ = entry(turn, marked)
        turn.writes[_key(turn, marked)] = ROW.pack(admitted, taken_at or cell.index + 1, start, stop)
    cell.taken += 1


def move_on(turn: Turn) -> int | None:
    """Bring the next event to the front, and return the index of the commit that admitted it, if there is one."""
    cell = turn.cell
    cell.finished += 1
    while cell.finished < cell.admitted:
        if not is_taken(turn, found := entry(turn, cell.finished)):
            return found.admitted
        cell.finished, cell.taken = cell.finished + 1, cell.taken - 1
    return None


def drain(turn: Turn) -> Iterator[int]:
    """Empty the inbox, and give the index of the commit that admitted each event that was waiting."""
    cell, read_until = turn.cell, 0
    while (admitted := move_on(turn)) is not None:
        if cell.finished >= read_until:
            read_until = min(cell.finished + SCAN_PAGE, cell.admitted)
            _read_ahead(turn, range(cell.finished, read_until))
        yield admitted


def waiting(turn: Turn, start: int) -> Iterator[tuple[int, int]]:
    """From `start` on, the position of each event that waits, and the index of the commit that admitted it."""
    position, read_until, page = start, start + 1, 2
    while position < turn.cell.admitted:
        if position >= read_until:  # Most readers want only the first event, so the pages grow slowly.
            read_until, page = min(position + page, turn.cell.admitted), min(2 * page, SCAN_PAGE)
            _read_ahead(turn, range(position, read_until))
        found = entry(turn, position)
        if found.taken_at is None:
            yield position, found.admitted
        position = max(position + 1, found.gap_stop)


def holds_any(turn: Turn, first: int, last: int) -> bool:
    """Whether an event waits that was admitted by one of the commits from `first` to `last`."""
    cell = turn.cell
    start = bisect_left(range(cell.admitted), first, cell.finished + 1, key=lambda at: entry(turn, at).admitted)
    return any(admitted <= last for _, admitted in islice(waiting(turn, start), 1))


def _read_ahead(turn: Turn, positions: range) -> None:
    """Fetch some rows and their events in two round trips, rather than in two for each."""
    if len(positions) > 1:
        turn.fetched |= get_many(turn.reader, [_key(turn, position) for position in positions])
        entries = (entry(turn, position) for position in positions)
        commits = turn.cell.prefix + keys.COMMITS
        wanted = [commits + keys.number(found.admitted) for found in entries if found.taken_at is None]
        turn.fetched |= get_many(turn.reader, wanted)


# Finding an event that has been admitted, whether or not it still waits


def event_at(turn: Turn, index: int) -> r.Event:
    """The event that a commit admitted: it is always that commit's first record, or the one that this redrives."""
    event = turn.commit_at(index).records[0]
    if type(event) is r.Redrive:
        event = turn.commit_at(event.admitted).records[0]
    if type(event) is not r.Event:
        raise Corrupt(f"an index of cell {turn.cell.hex} points at commit {index}, which admits no event")
    return event


def nonce_row(turn: Turn, key: bytes) -> NonceUse | None:
    """What became of the event that spent the nonce with this key, or None if the nonce is new."""
    row = turn.get(key)
    return None if row is None else NonceUse(*unpack(row, turn.cell.chunks))


def admission_of(turn: Turn, index: int) -> int:
    """The commit that holds an event, given that one or a redrive of it."""
    first = turn.commit_at(index).records[0]
    return first.admitted if type(first) is r.Redrive else index
