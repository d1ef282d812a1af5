"""Reading the feed: from its entries to the commits that they name."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from cell_engine import keys
from cell_engine.feed import Commits, Removal, read_entry
from cell_engine.history import feed_cursors as cursors
from cell_engine.history.reading import TREE_TYPES, describe_commit
from cell_engine.port import Store, get_many
from cell_engine.state import Cell
from cell_model import measure, plain
from cell_model.errors import Corrupt, NotFound

PAGE_BYTES = 4 << 20  # A page ends early once it holds about this much.
STREAMED_BYTES = 128 << 10  # A stream holds its page for as long as its reader takes, so that page is smaller.
MOST_READ_AT_ONCE = 256
CONTAINERS = TREE_TYPES | {list, dict}  # A record may wrap several nouns in a list of its own.


class _Item(NamedTuple):
    """One commit that an entry names, or a removal, for which the index is 0."""

    position: int
    entry: Commits | Removal
    number: int


class FeedReader:
    """It reads one page, and needs no snapshot: a commit never changes, and goes only when its cell is purged."""

    def __init__(self, store: Store, space: bytes, program: str | None, states: bool) -> None:
        self._store, self._space, self._program, self._states = store, space, program, states
        self._cells: dict[bytes, Cell | None] = {}  # None stands for a cell that is purged, or of another program.
        self._last_entry: tuple[bytes, bytes] | None = None

    def page(self, after: str | None, limit: int, with_cursors: bool) -> tuple[list[dict[str, Any]], str]:
        """The commits after a cursor, and the next cursor. `with_cursors` gives each commit the one after it too."""
        store, space = self._store, self._space
        start = cursors.find(store, space, after)
        if after == cursors.NOW:
            return [], str(start)
        items = self._items(start, store.feed_end(), limit)
        feed = cursors.feed_of(store, space)
        page: list[dict[str, Any]] = []
        size, most_bytes = 0, STREAMED_BYTES if with_cursors else PAGE_BYTES
        while batch := list(islice(items, min(limit - len(page), MOST_READ_AT_ONCE))):
            for item, row, row_bytes in self._describe(batch):
                page.append(row)
                size += row_bytes
                if with_cursors:
                    row["cursor"] = _cursor_after(feed, item, row)
                if size >= most_bytes or len(page) == limit:
                    return page, _cursor_after(feed, item, row)
        if self._last_entry is None:
            return page, str(start)
        # The cursor moves past what was left out too, or every later page would walk over that again.
        key, value = self._last_entry
        return page, str(cursors.after_entry(store, space, keys.feed_position(key), value))

    def _items(self, start: cursors.Cursor, end: int, limit: int) -> Iterator[_Item]:
        """What the entries name, from just after `start` up to the position `end`."""
        first_key, stop = keys.feed_entry(self._space, start.position), keys.feed_entry(self._space, end + 1)
        length = min(limit + 1, MOST_READ_AT_ONCE)
        while first_key < stop and (found := self._store.scan(first_key, stop, length)):
            entries = [(keys.feed_position(key), read_entry(value)) for key, value in found]
            self._load_cells({entry.cell for _, entry in entries if type(entry) is Commits})
            for position, entry in entries:
                is_begun = position == start.position
                if isinstance(entry, Removal):
                    if not is_begun and self._program in (None, entry.program):
                        yield _Item(position, entry, 0)
                elif self._cells[entry.cell]:
                    for index in range(start.number + 1 if is_begun else entry.first, entry.last + 1):
                        yield _Item(position, entry, index)
            self._last_entry = found[-1]
            if len(found) < length:
                return
            first_key, length = found[-1][0] + b"\0", MOST_READ_AT_ONCE

    def _load_cells(self, ids: set[bytes]) -> None:
        wanted = [keys.HEADS + self._space + id for id in ids if id not in self._cells]
        for key, head in get_many(self._store, wanted).items():
            cell = Cell(key[len(keys.HEADS) :], self._store)
            if head is None:
                self._require_purged(cell, "the head")
            else:
                cell.restore(head)
            self._cells[cell.id] = cell if head and self._program in (None, cell.program) else None

    def _describe(self, items: list[_Item]) -> Iterator[tuple[_Item, dict[str, Any], int]]:
        """Each item that is still there, with its row and roughly the size of that."""
        wanted = [keys.commit(self._space + item.entry.cell, item.number) for item in items]
        stored = get_many(self._store, wanted)
        for item, key in zip(items, wanted, strict=True):
            if type(item.entry) is Removal:
                yield item, {"cell": item.entry.cell.hex(), "name": None, "purged": True}, 0
                continue
            cell = self._cells[item.entry.cell]
            assert cell
            if (data := stored[key]) is None:
                self._require_purged(cell, f"commit {item.number}")
                continue
            with suppress(NotFound):  # A purge came before its large values were read.
                row = {"cell": cell.hex, "name": cell.name, **describe_commit(cell, data, self._states)}
                yield item, row, len(data) + _load_large_values(row["records"])

    def _require_purged(self, cell: Cell, what: str) -> None:
        if self._store.get(keys.PURGED + cell.address) is None:
            raise Corrupt(f"{what} of cell {cell.hex} is missing. `cell repair DESTINATION` salvages the rest")


def _cursor_after(feed: str, item: _Item, row: dict[str, Any]) -> str:
    return cursors.spell(feed, item.position, item.number, row["cell"], row.get("commit", cursors.NO_COMMIT))


def _load_large_values(records: list[dict[str, Any]]) -> int:
    """Read the values that lie in chunks, and return their size. Their cell may be purged before a reader looks."""
    size = 0
    for fields in records:
        if not CONTAINERS.isdisjoint(map(type, fields.values())):
            size += sum(measure(value)[0] for value in fields.values() if type(value) in TREE_TYPES)
            fields.update({name: plain(value) for name, value in fields.items() if type(value) in CONTAINERS})
    return size
