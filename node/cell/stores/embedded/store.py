"""The embedded store: recent writes in memory and in the journal, older ones in RocksDB.

A commit goes into memory. A sync appends the commits since the last one to the journal. When the journal is
full, a *checkpoint* moves all that is in memory to the tables. So a command that changes one cell writes one
frame and makes no file, and a head that changes a thousand times reaches the tables once.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgpack

from cell.stores.embedded import tables
from cell.stores.embedded.journal import Journal
from cell.stores.group import Group
from cell.stores.memory import Overlay
from cell_engine.port import Change, Reader, Row, Stale
from cell_model.errors import Corrupt, Error, Storage

TABLES = "tables"
GENERATION = b"!generation"
JOURNAL_BYTES = 8 << 20  # bounds memory, and the replay after a crash
JOURNAL_BYTES_AT_REST = 128 << 10  # about 200 commands, which the next process replays in a millisecond


class EmbeddedStore:
    """The caller holds the directory's lock; `cell.stores.embedded.directory` sees to that."""

    def __init__(self, path: str, create: bool = False) -> None:
        self.path = path
        self._recent = Overlay()
        self._unsynced: list[dict[bytes, bytes | None]] = []
        self._committed = self._durable = 0
        self._failure: Error | None = None
        self._damaged = False
        self._lock = threading.Lock()  # over the rows
        self._disk = threading.RLock()  # over the files; taken first
        self._snapshots = 0
        self._snapshots_ended = threading.Condition()
        self._writing = _Writing(self)
        self._group = Group(self._flush)
        self._packer = msgpack.Packer()
        try:
            self._open(create)
        except (Error, OSError) as error:
            self._release()
            raise self._explain(error) from None

    def _open(self, create: bool) -> None:
        self._tables = tables.Tables(os.path.join(self.path, TABLES), create)
        self._journal = Journal(self.path, int.from_bytes(self.get(GENERATION) or b""), create)
        for payload in self._journal.recover():
            for writes in msgpack.unpackb(payload):
                self._recent.writes.update(writes)

    def get(self, key: bytes) -> bytes | None:
        recent = self._recent.writes
        if key in recent:
            return recent[key]
        try:
            return self._tables.db.get(key)  # type: ignore[no-any-return]
        except Exception as error:
            raise self._failure or self._explain(tables.translate(error)) from None

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._lock:
            self._check()
            try:
                return _scan(self._recent, self._tables.db, start, stop, limit)
            except Error as error:
                raise self._explain(error) from None

    def commit(self, change: Change) -> None:
        if change.erase:
            return self._erase(change)
        with self._lock:
            self._expect(change)
            if change.writes:
                self._committed += 1  # first, so that whoever reads these rows waits for their sync
                self._unsynced.append(change.writes)
                self._recent.writes.update(change.writes)

    def _expect(self, change: Change) -> None:
        self._check()
        for key, value in change.expect.items():
            if self.get(key) != value:
                raise Stale

    def _erase(self, change: Change) -> None:
        with self._disk, self._lock:
            self._expect(change)
            with self._writing:
                self._checkpoint(change)

    def sync(self) -> None:
        wanted = self._committed
        while self._durable < wanted:
            self._check()
            self._group.join()
        self._check()

    def _flush(self) -> None:
        with self._disk, self._writing:
            with self._lock:
                batch, self._unsynced, reach = self._unsynced, [], self._committed
            if batch:
                payload = self._packer.pack(batch)
                if self._journal.end + len(payload) <= JOURNAL_BYTES:
                    self._journal.append(payload)
                    self._durable = reach
                else:
                    del payload
                    self._packer = msgpack.Packer()  # it keeps its largest buffer
                    with self._lock:
                        self._checkpoint()

    def _checkpoint(self, change: Change | None = None) -> None:
        generation = self._journal.generation + 1
        writes = self._recent.writes | (change.writes if change else {}) | {GENERATION: generation.to_bytes(8)}
        self._tables.write(writes, change.erase if change else ())
        self._recent, self._unsynced = Overlay(), []
        self._journal.restart(generation)
        self._durable = self._committed

    def _check(self) -> None:
        if self._failure:
            raise type(self._failure)(str(self._failure))

    def _explain(self, error: BaseException) -> Error:
        if isinstance(error, Corrupt):
            self._damaged = True
            if error.details:
                return error
            way = "`cell repair DESTINATION` salvages what it can into a fresh store"
            return Corrupt(f"the store {self.path} is damaged: {error}. {way}", store=self.path)
        cause = error.strerror if isinstance(error, OSError) else str(error) or "a write was interrupted"
        return Storage(
            f"the store {self.path} failed: {cause}. Remove the cause and open it again; all that it acknowledged is "
            "kept, and repeating a command with its nonce shows whether that took effect"
        )

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with self._disk, self._lock:
            self._check()
            frozen = _Snapshot(Overlay(dict(self._recent.writes)), self._tables.pin(), self._explain)
            with self._snapshots_ended:
                self._snapshots += 1
        try:
            self.sync()
            yield frozen
        finally:
            with self._disk, self._snapshots_ended:
                self._tables.unpin(frozen.older)
                frozen.older = None
                self._snapshots -= 1
                self._snapshots_ended.notify_all()

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        with self._snapshots_ended:  # RocksDB keeps whatever a snapshot can see
            self._snapshots_ended.wait_for(lambda: not self._snapshots)
        with self._disk, self._writing:
            self._journal.shrink()
            self._tables.compact(prefixes)

    def close(self) -> None:
        with self._disk:
            try:
                if not self._failure:
                    self._flush()
                if not (self._failure or self._damaged):  # a damaged store is left for `repair`
                    if self._journal.end > JOURNAL_BYTES_AT_REST:
                        with self._lock, self._writing:
                            self._checkpoint()
                    if self._journal.is_oversized():
                        self._journal.shrink()
            except (Storage, OSError):
                pass  # tidying failed; all that was acknowledged is in the journal
            finally:
                self._failure = Storage(f"the store {self.path} is closed")
                self._recent = Overlay()
                self._release()

    def _release(self) -> None:
        for part in ("_tables", "_journal"):
            if opened := getattr(self, part, None):
                opened.close()


class _Writing:
    """After a write fails or is interrupted, what the disk holds is unknown, so nothing more is acknowledged."""

    def __init__(self, store: EmbeddedStore) -> None:
        self._store = store

    def __enter__(self) -> None:
        self._store._check()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is not None:
            self._store._failure = self._store._explain(error)
            if isinstance(error, Error | OSError):
                raise self._store._failure from None


class _Snapshot:
    def __init__(self, recent: Overlay, older: Any, explain: Callable[[Error], Error]) -> None:
        self.recent, self.older, self._explain = recent, older, explain

    def get(self, key: bytes) -> bytes | None:
        recent = self.recent.writes
        if key in recent:
            return recent[key]
        try:
            return self.older[key]  # type: ignore[no-any-return]
        except Exception as error:
            if isinstance(error, KeyError) or "key not found" in str(error):
                return None
            raise self._explain(tables.translate(error)) from None

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        try:
            return _scan(self.recent, self.older, start, stop, limit)
        except Error as error:
            raise self._explain(error) from None


def _scan(recent: Overlay, older: Any, start: bytes, stop: bytes, limit: int) -> list[Row]:
    found: list[Row] = []
    while start < stop and len(found) < limit:
        page = tables.scan(older, start, stop, limit)
        end = page[-1][0] + b"\0" if len(page) == limit else stop
        merged: dict[bytes, bytes | None] = dict(page)
        alive = 0
        for key, value in recent.between(start, end):
            merged[key] = value
            alive += value is not None
            if alive >= limit:
                break
        found += sorted((key, value) for key, value in merged.items() if value is not None)
        start = end
    return found[:limit]
