"""Rows in memory: the recent writes of the embedded store, and a whole store for tests."""

from _thread import allocate_lock
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from cell_engine.port import Change, Reader, Row, Stale, past


class Overlay:
    """A dict that can be walked in key order. Keys are sorted when a scan needs them, so writes pay nothing."""

    def __init__(self, writes: dict[bytes, bytes | None] | None = None) -> None:
        self.writes = writes or {}  # None marks a deletion; keys are never removed
        self._order: list[bytes] = []

    def between(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes | None]]:
        order, writes = self._order, self.writes
        added = list(islice(reversed(writes), len(writes) - len(order)))
        if len(added) < 200:
            for key in added:
                insort(order, key)
        else:
            order += added
            order.sort()
        for position in range(bisect_left(order, start), bisect_left(order, stop)):
            yield order[position], writes[order[position]]


class MemoryStore:
    """A store that lasts as long as the object does."""

    def __init__(self, rows: dict[bytes, bytes | None] | None = None) -> None:
        self._rows = Overlay(rows)
        self._lock = allocate_lock()

    def get(self, key: bytes) -> bytes | None:
        return self._rows.writes.get(key)

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._lock:
            return list(
                islice(((k, value) for k, value in self._rows.between(start, stop) if value is not None), limit)
            )

    def commit(self, change: Change) -> None:
        with self._lock:
            if any(self.get(key) != value for key, value in change.expect.items()):
                raise Stale
            erased = {key: None for prefix in change.erase for key, _ in self._rows.between(prefix, past(prefix))}
            self._rows.writes.update(erased | change.writes)

    def sync(self) -> None:
        pass

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        yield MemoryStore(dict(self._rows.writes))

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        pass

    def close(self) -> None:
        pass
