"""The feed's rows: which commits each change added, in the order in which the store took the changes.

A change carries one entry for each cell that it moves on. The store gives the entry a *position*, and writes it with
the change. The entry names commits and holds nothing of them, so it is small and a purge has nothing to scrub in it.

To let a purge find a cell's entries, the store also notes each *block* of 256 positions in which the cell has one.
That costs a busy cell far less than a note for each entry would.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgpack

from cell_engine import keys
from cell_engine.port import Change, FeedEntry, Store, Writes, rows
from cell_model import pack

ROWS_PER_CHANGE = 4096


class Commits(NamedTuple):
    """A cell gained the commits from `first` to `last`."""

    cell: bytes
    first: int
    last: int


class Removal(NamedTuple):
    """A cell was purged. Its name went with it, since a key may be personal."""

    cell: bytes
    program: str | None


def commits_entry(address: bytes, first: int, last: int) -> FeedEntry:
    return FeedEntry(address, pack((address[-keys.ID_BYTES :], first, last)), False)


def removal_entry(address: bytes, program: str | None = None) -> FeedEntry:
    return FeedEntry(address, pack(Removal(address[-keys.ID_BYTES :], program)), True)


def read_entry(value: bytes) -> Commits | Removal:
    fields = msgpack.unpackb(value)
    return Commits(*fields) if len(fields) == len(Commits._fields) else Removal(*fields)


def drop_entries(store: Store, purged: Iterable[bytes]) -> None:
    """Delete the entries for the commits of the purged cells at these addresses. It is safe to repeat."""
    cells_by_block: dict[bytes, set[bytes]] = {}
    for address in purged:
        space, id = keys.space_of(address), address[-keys.ID_BYTES :]
        for key, _ in rows(store, prefix := keys.FEED_BLOCKS + address):
            cells_by_block.setdefault(space + key[len(prefix) :], set()).add(id)
    deletions: Writes = {}
    for place, cells in cells_by_block.items():
        space, block = place[: -keys.FEED_BLOCK_BYTES], place[-keys.FEED_BLOCK_BYTES :]
        for key, value in rows(store, keys.FEED + place):
            entry = read_entry(value)
            if type(entry) is Commits and entry.cell in cells:
                deletions[key] = None
        deletions.update(dict.fromkeys(keys.FEED_BLOCKS + space + id + block for id in cells))
        if len(deletions) >= ROWS_PER_CHANGE:
            store.commit(Change({}, deletions))
            deletions = {}
    store.commit(Change({}, deletions))
