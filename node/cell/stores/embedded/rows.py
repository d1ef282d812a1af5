"""Reading the recent writes, which are in memory, and the older rows in the tables as one ordered map."""

import threading
from collections.abc import Callable
from typing import Any

import rocksdict

from cell.stores.embedded.tables import Tables, translate
from cell.stores.memory import Overlay
from cell_engine.port import Row, Writes
from cell_model.errors import Error

MOST_GAPS = 4096


class Layers:
    """The recent writes of one generation, over the tables. A recent write hides the tables' row of the same key."""

    def __init__(self, writes: Writes | None = None) -> None:
        self.recent = Overlay(writes)
        # For a key at which a scan began: the key before which the tables have only deleted or hidden rows. That
        # stays true for the whole generation, so a queue that is drained from its front is not walked again and again.
        self._gaps: dict[bytes, bytes] = {}

    def scan(self, tables: Any, start: bytes, stop: bytes, limit: int) -> list[Row]:
        """`tables` is a RocksDB handle or one of its snapshots."""
        recent = self.recent.scan(start, stop, limit)
        if recent and len(recent) == limit:
            stop = recent[-1][0]
        resume = self._gaps.get(start, start)
        if resume >= stop or not limit:
            return recent
        older = self._scan_tables(tables, resume, stop, limit)
        if len(self._gaps) >= MOST_GAPS:
            self._gaps.clear()
        self._gaps[start] = older[0][0] if older else stop
        return sorted(older + recent)[:limit] if recent else older

    def _scan_tables(self, tables: Any, start: bytes, stop: bytes, limit: int) -> list[Row]:
        bounded = rocksdict.ReadOptions()
        bounded.set_iterate_upper_bound(stop)  # Without it RocksDB walks every deleted row up to the next live one.
        hidden = self.recent.writes
        found: list[Row] = []
        cursor = None
        try:
            cursor = tables.iter(bounded)
            cursor.seek(start)
            while cursor.valid():
                if (key := cursor.key()) not in hidden:
                    found.append((key, cursor.value()))
                    if len(found) == limit:
                        break
                cursor.next()
            cursor.status()  # A damaged block ends the walk quietly, and only this call reports it.
        except Exception as error:
            raise translate(error) from None
        finally:
            del cursor  # A traceback would keep the cursor, and with it RocksDB's lock.
        return found


class Snapshot:
    """The rows as they were at one moment."""

    def __init__(self, layers: Layers, tables: Tables, explain: Callable[[Error], Error]) -> None:
        self._layers, self._tables, self._explain = layers, tables, explain
        self._older: Any = tables.take_snapshot()
        self.ended = threading.Event()

    def get(self, key: bytes) -> bytes | None:
        recent = self._layers.recent.writes
        if key in recent:
            return recent[key]
        try:
            return self._older[key]  # type: ignore[no-any-return]
        except Exception as error:
            if isinstance(error, KeyError) or "key not found" in str(error):
                return None
            raise self._explain(translate(error)) from None

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        try:
            return self._layers.scan(self._older, start, stop, limit)
        except Error as error:
            raise self._explain(error) from None

    def end(self) -> None:
        of_reader = isinstance(self._older, rocksdict.Rdict)
        self._older = None
        self._tables.end_snapshot(of_reader)
        self.ended.set()
