"""A reader's place in the feed.

A cursor names the last commit that its reader was given, and not only a position. A store that was put back to an
earlier time gives the same positions to other commits, and a reader who went on there would silently miss some.
"""

import re
from typing import NamedTuple

from cell_engine import keys
from cell_engine.feed import Commits, read_entry
from cell_engine.port import Store, past
from cell_model import digest
from cell_model.errors import Conflict, Invalid

START, NOW = "start", "now"  # These words can stand in place of a cursor.
SPELLING = re.compile("([0-9a-f]{8})([0-9a-f]{12})([0-9a-f]{10})([0-9a-f]{10})([0-9a-f]{8})")
CELL_DIGITS, CHECK_DIGITS = 10, 8
NO_COMMIT = "0" * CHECK_DIGITS


class Cursor(NamedTuple):
    feed: str  # This tells the feed from that of another store or tenant.
    position: int
    number: int  # The commit's index.
    cell: str  # The first digits of the cell's id.
    commit: str  # The first digits of the commit's particle.

    def __str__(self) -> str:
        return spell(*self)


BEGINNING = Cursor(NO_COMMIT, 0, 0, "0" * CELL_DIGITS, NO_COMMIT)  # It is good in any feed.


def spell(feed: str, position: int, index: int, cell: str, commit: str) -> str:
    return f"{feed}{position:012x}{index:010x}{cell[:CELL_DIGITS]}{commit[:CHECK_DIGITS]}"


def feed_of(store: Store, space: bytes) -> str:
    return digest((store.get(keys.FEED_IDENTITY) or b"") + space).hex()[:CHECK_DIGITS]


def find(store: Store, space: bytes, text: str | None) -> Cursor:
    """The place that a caller means. It refuses a cursor that this feed, as it now is, cannot have given."""
    if text in (None, START, str(BEGINNING)):
        return BEGINNING
    if text == NOW:
        return _latest(store, space)
    if not (isinstance(text, str) and (parts := SPELLING.fullmatch(text))):
        raise Invalid(f"{str(text)[:60]!r} is not a cursor of the feed; give the `cursor` of a page, or `now`")
    feed, position, index, cell, commit = parts.groups()
    cursor = Cursor(feed, int(position, 16), int(index, 16), cell, commit)
    if feed != feed_of(store, space) or not _is_in_feed(store, space, cursor):
        raise Conflict(
            "the cursor is from another store or tenant, or from before a restore; "
            "read the feed again from its start, and build anew what you made of it"
        )
    return cursor


def after_entry(store: Store, space: bytes, position: int, value: bytes) -> Cursor:
    entry = read_entry(value)
    index = entry.last if type(entry) is Commits else 0
    commit = _check_of(store, space + entry.cell, index)
    return Cursor(feed_of(store, space), position, index, entry.cell.hex()[:CELL_DIGITS], commit)


def _check_of(store: Store, address: bytes, index: int) -> str:
    data = store.get(keys.commit(address, index))
    return NO_COMMIT if data is None else digest(data).hex()[:CHECK_DIGITS]


def _is_in_feed(store: Store, space: bytes, cursor: Cursor) -> bool:
    key = keys.feed_entry(space, cursor.position)
    if (value := store.get(key)) is not None:
        entry = read_entry(value)
        if not entry.cell.hex().startswith(cursor.cell):
            return False
        if type(entry) is not Commits:
            return cursor.commit == NO_COMMIT
        is_within = entry.first <= cursor.number <= entry.last
        if is_within and _check_of(store, space + entry.cell, cursor.number) == cursor.commit:
            return True
    # The commit is gone. That is as it should be only if its cell was purged, which the feed then tells of later.
    purged = keys.PURGED + space + bytes.fromhex(cursor.cell)
    return bool(store.scan(purged, past(purged), 1) and store.scan(key, past(keys.FEED + space), 1))


def _latest(store: Store, space: bytes) -> Cursor:
    """A store cannot be read backwards, so the tenant's last entry is found by halving."""
    low, high, found = 0, store.feed_end(), None
    stop = keys.feed_entry(space, high + 1)
    while low < high:
        middle = (low + high + 1) // 2
        if page := store.scan(keys.feed_entry(space, middle), stop, 1):
            ((key, found),) = page
            low = keys.feed_position(key)
        else:
            high = middle - 1
    return BEGINNING if found is None else after_entry(store, space, low, found)
