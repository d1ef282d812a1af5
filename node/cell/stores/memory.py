"""Rows in memory: the recent writes of the embedded store, and a whole store for tests."""

from _thread import allocate_lock
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from cell.stores.feed import feed_end, with_feed_rows
from cell_engine.lists.groups import counted
from cell_engine.port import Change, Reader, Row, Stale, Writes, past

FEW_KEYS = 200  # Up to this many, inserting keys one by one is quicker than sorting them all again.


class Overlay:
    """A dict of writes that can be scanned in key order.

    Keys are sorted only when a scan needs them, so writes pay nothing for the order. A scan takes the deleted
    keys that it meets out of the order, so that no later scan walks over them.
    """

    def __init__(self, writes: Writes | None = None) -> None:
        self.writes = writes or {}  # Only `update` changes it, and no key is ever removed.
        self._forget_order()

    def _forget_order(self) -> None:
        self._order: list[bytes] = []
        self._keys_seen = 0  # How many of the keys of `writes`, oldest first, the order has taken into account.
        self._left_out: set[bytes] = set()  # Deleted keys that are not in the order.
        self._rewritten: set[bytes] = set()  # Those of them that have been written since.

    def update(self, writes: Writes) -> None:
        if self._left_out and not self._left_out.isdisjoint(writes):
            self._rewritten |= self._left_out.intersection(writes)
        self.writes.update(writes)

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        try:
            self._sort_new_keys()
            order, writes = self._order, self.writes
            found: list[Row] = []
            first = position = bisect_left(order, start)
            while len(found) < limit and position < len(order) and (key := order[position]) < stop:
                if (value := writes[key]) is None:
                    self._left_out.add(key)
                else:
                    found.append((key, value))
                position += 1
            if position - first > len(found):
                order[first:position] = [key for key, _ in found]
            return found
        except BaseException:  # After a Ctrl-C the order may be half changed.
            self._forget_order()
            raise

    def _sort_new_keys(self) -> None:
        unseen = len(self.writes) - self._keys_seen
        if not (unseen or self._rewritten):
            return
        added = [*islice(reversed(self.writes), unseen), *self._rewritten]
        self._left_out -= self._rewritten
        self._keys_seen, self._rewritten = len(self.writes), set()
        if len(added) < FEW_KEYS:
            for key in added:
                insort(self._order, key)
        else:
            self._order += added
            self._order.sort()


class MemoryStore:
    """A store that lasts as long as the object does."""

    def __init__(self, rows: Writes | None = None) -> None:
        self._rows = Overlay(rows)
        self._lock = allocate_lock()

    def get(self, key: bytes) -> bytes | None:
        return self._rows.writes.get(key)

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._lock:
            return self._rows.scan(start, stop, limit)

    def commit(self, change: Change) -> None:
        with self._lock:
            if any(self.get(key) != value for key, value in change.expect.items()):
                raise Stale
            every = len(self._rows.writes)
            erased = {key: None for prefix in change.erase for key, _ in self._rows.scan(prefix, past(prefix), every)}
            self._rows.update(erased | counted(self, with_feed_rows(change, self.get, self._rows.writes)))

    def feed_end(self) -> int:
        with self._lock:
            return feed_end(self.get)

    def sync(self) -> None:
        pass

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        yield MemoryStore(dict(self._rows.writes))

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        pass

    def close(self) -> None:
        pass
