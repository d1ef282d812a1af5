"""The embedded store: recent writes in memory and in the journal, older ones in RocksDB.

A commit goes into memory. A sync appends the commits since the last one to the journal. When the journal is
full, a *checkpoint* moves all that is in memory to the tables. So a command that changes one cell writes one
frame and makes no file, and a head that changes a thousand times reaches the tables once.

After a write has failed, what the disk holds is unknown, so the store refuses everything until it is opened again.
A Ctrl-C is no such failure: the next sync does again whatever was interrupted.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic

import msgpack

from cell.stores.embedded import directory
from cell.stores.embedded.directory import TABLES as TABLES
from cell.stores.embedded.journal import JOURNAL, Journal
from cell.stores.embedded.pinning import DirectoryWatch, Pin
from cell.stores.embedded.rows import Layers, Snapshot
from cell.stores.embedded.tables import Tables, translate
from cell.stores.embedded.upgrading import upgrade_if_old
from cell.stores.feed import feed_end, with_feed_rows
from cell.stores.group import GroupCommit
from cell_engine.lists.groups import counted
from cell_engine.port import Change, Reader, Row, Stale, Writes, past
from cell_model.errors import Corrupt, Error, Storage

GENERATION = b"!generation"
JOURNAL_BYTES = 8 << 20  # This bounds memory, and the replay after a crash.
JOURNAL_BYTES_AT_REST = 128 << 10  # About 200 commands, which the next process replays in a millisecond.
MOST_ROWS_ERASED_SINGLY = 1000  # Erasing a prefix with more rows than this takes a checkpoint.
READ_CHECK_SECONDS = 0.001  # Reads check this often that the store is still in place. Writes check every time.


class EmbeddedStore:
    """The caller sees to it that no other process has the store: see `Directory.try_lock`."""

    def __init__(self, place: str | directory.Directory, create: bool = False) -> None:
        self.path, files = (place, place) if isinstance(place, str) else (place.path, place.pinned_path)
        self._watch: DirectoryWatch | None = None
        self._layers = Layers()
        self._unsynced: list[Writes] = []
        self._committed = self._durable = 0  # Both count commits.
        self._failure: Error | None = None
        self._is_damaged = self._has_written = self._is_checkpoint_unfinished = False
        self._next_read_check = 0.0
        # Whoever needs several of these locks takes them in this order.
        self._scrub_lock = threading.Lock()
        self._journal_lock = threading.RLock()
        self._rows_lock = threading.Lock()
        self._tables_lock = threading.Lock()
        self._snapshots: set[Snapshot] = set()
        self._group = GroupCommit(self._flush)
        self._packer = msgpack.Packer()
        try:
            self._open(files, create)
        except (Error, OSError) as error:
            raise self._explain(error) from None

    def _open(self, files: str, create: bool) -> None:
        with ExitStack() as opened:
            self._pin = Pin(files)
            opened.callback(self._pin.close)
            self._tables = Tables(f"{self._pin.path}/{TABLES}", f"{self.path}/{TABLES}", create)
            opened.callback(self._tables.close)
            self._journal = Journal(self._pin.path, int.from_bytes(self.get(GENERATION) or b""), create)
            opened.callback(self._journal.close)
            for payload in self._journal.recover(self._tables.sync_manifest):
                for writes in msgpack.unpackb(payload):
                    self._layers.recent.update(writes)
            entries = {JOURNAL: self._journal.identity, TABLES: self._tables.folder.identity}
            self._watch = DirectoryWatch(self.path, self._pin.identity, entries)
            upgrade_if_old(self._pin.path, self, self.path)
            self._opened = opened.pop_all()

    def get(self, key: bytes) -> bytes | None:
        recent = self._layers.recent.writes
        if key in recent:
            return recent[key]
        try:
            return self._tables.db.get(key)  # type: ignore[no-any-return]
        except Exception as error:
            raise self._failure or self._explain(translate(error)) from None

    def get_many(self, wanted: list[bytes]) -> dict[bytes, bytes | None]:
        """RocksDB finds many scattered rows in less than half the time that it takes one by one."""
        recent = self._layers.recent.writes
        found = {key: recent[key] for key in wanted if key in recent}
        if older := [key for key in wanted if key not in found]:
            try:
                found.update(zip(older, self._tables.db.get(older), strict=True))
            except Exception as error:
                raise self._failure or self._explain(translate(error)) from None
        return found

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._rows_lock:
            self._raise_if_failed()
            return self._scan(start, stop, limit)

    def _scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        try:
            return self._layers.scan(self._tables.db, start, stop, limit)
        except Error as error:
            raise self._explain(error) from None

    def commit(self, change: Change) -> None:
        if change.erase:
            return self._commit_erasure(change)
        with self._rows_lock:
            self._check_expectations(change)
            if writes := with_feed_rows(change, self.get, self._layers.recent.writes):
                self._apply(counted(self, writes))

    def feed_end(self) -> int:
        with self._rows_lock:
            return feed_end(self.get)

    def commit_lazily(self, writes: Writes) -> None:
        """For tidying that the next holder would do again: it waits for another commit's sync, and causes none."""
        if writes:
            with self._rows_lock:
                self._unsynced.append(writes)
                self._layers.recent.update(writes)

    def _check_expectations(self, change: Change) -> None:
        if self._failure:
            self._raise_if_failed()
        for key, value in change.expect.items():
            if self.get(key) != value:
                raise Stale

    def _apply(self, writes: Writes) -> None:
        try:
            self._committed += 1  # This comes first, so that whoever reads these rows waits for their sync.
            self._unsynced.append(writes)
            self._layers.recent.update(writes)
        except BaseException:  # A Ctrl-C must not leave memory and the journal at odds. Writing twice does no harm.
            self._unsynced.append(writes)
            self._layers.recent.update(writes)
            raise

    def _commit_erasure(self, change: Change) -> None:
        with self._journal_lock, self._rows_lock:
            self._check_expectations(change)
            writes = counted(self, with_feed_rows(change, self.get, self._layers.recent.writes))
            found = [self._scan(prefix, past(prefix), MOST_ROWS_ERASED_SINGLY + 1) for prefix in change.erase]
            if all(len(rows) <= MOST_ROWS_ERASED_SINGLY for rows in found):
                self._apply({key: None for rows in found for key, _ in rows} | writes)
                return
            try:
                self._checkpoint(self._layers.recent.writes | writes, change.erase)
            except (Error, OSError) as error:
                raise self._fail(error) from None
            except BaseException as interruption:  # The tables may have the change, which memory knows nothing of.
                self._fail(interruption)
                raise

    def sync(self) -> None:
        wanted = self._committed
        if self._durable >= wanted and monotonic() > self._next_read_check and not self._failure:
            try:
                self._check_in_place()
            except (Error, OSError) as error:
                raise self._fail(error) from None
            self._next_read_check = monotonic() + READ_CHECK_SECONDS
        while self._durable < wanted and not self._failure:
            self._group.join()
        if self._failure:
            self._raise_if_failed()

    def _flush(self) -> None:
        with self._journal_lock:
            if self._failure:
                return
            try:
                self._write_unsynced()
            except (Error, OSError) as error:
                raise self._fail(error) from None

    def _write_unsynced(self) -> None:
        with self._rows_lock:
            batch, committed = self._unsynced[:], self._committed
        if batch or self._is_checkpoint_unfinished:
            self._check_in_place()
            if not self._has_written:
                directory.prepare_for_writing(self._pin)
                self._has_written = True
            payload = self._packer.pack(batch)
            if self._journal.end + len(payload) > JOURNAL_BYTES or self._is_checkpoint_unfinished:
                del payload, batch
                self._packer = msgpack.Packer()  # A packer keeps its largest buffer.
                with self._rows_lock:
                    return self._checkpoint(self._layers.recent.writes)
            self._journal.append(payload)
            del self._unsynced[: len(batch)]
        self._durable = committed

    def _checkpoint(self, writes: Writes, erase: Sequence[bytes] = ()) -> None:
        """`writes` is all that the tables lack. The caller has the locks of the journal and of the rows."""
        with self._tables_lock:
            self._check_in_place()
            generation = self._journal.generation + 1
            self._is_checkpoint_unfinished = True  # Once the tables have moved on, this generation's frames are void.
            self._tables.write(writes | {GENERATION: generation.to_bytes(8)}, erase)
            self._journal.restart(generation)
            self._check_in_place()
            self._layers, self._unsynced, self._durable = Layers(), [], self._committed
            self._is_checkpoint_unfinished = False

    def _check_in_place(self) -> None:
        """Nothing is acknowledged unless whoever opens the store's path next would find it."""
        if self._watch and not self._watch.is_in_place():
            raise directory.gone(self.path)

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with self._journal_lock, self._rows_lock:
            self._raise_if_failed()
            frozen = Snapshot(Layers(dict(self._layers.recent.writes)), self._tables, self._explain)
            self._snapshots.add(frozen)
        try:
            self.sync()
            yield frozen
        finally:
            frozen.end()
            self._snapshots.discard(frozen)

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        """Commits and syncs go on meanwhile. If it fails for want of room, the store stays usable."""
        from cell.stores.embedded.scrubbing import scrub_cache, scrub_tables

        with self._scrub_lock:
            try:
                self._empty_journal()
                for older in list(self._snapshots):  # RocksDB keeps whatever a snapshot can see.
                    older.ended.wait()
                scrub_tables(self._tables, prefixes)
                with self._journal_lock:  # It keeps `close` from releasing the pin.
                    self._raise_if_failed()
                    scrub_cache(f"{self._pin.path}/{directory.CACHE}", prefixes)
            except (Error, OSError) as error:
                self._raise_if_failed()
                self._tables.drop_writer()
                if isinstance(error, Corrupt):
                    raise self._explain(error) from None
                raise Storage(f"the files of the store {self.path} cannot be rewritten: {_cause(error)}") from None

    def _empty_journal(self) -> None:
        """A checkpoint that holds others up only for what they have committed since it began.

        Rows that are durable can be copied to the tables at any time, because replaying the journal over them
        changes nothing. For the same reason, a failure of that copy does no harm.
        """
        with self._rows_lock:
            layers = self._layers
            copied = dict(layers.recent.writes)
        self._flush()
        with self._tables_lock:
            self._raise_if_failed()
            if self._layers is not layers or self._is_checkpoint_unfinished:
                copied = {}  # The tables may have newer rows by now.
            if copied:
                try:
                    self._tables.write(copied)
                except Error:
                    self._tables.drop_writer()  # It must be done before a checkpoint meets the failed writer.
                    raise
        with self._journal_lock:
            self._raise_if_failed()
            generation = self._journal.generation
            try:
                with self._rows_lock:
                    if self._layers is layers and layers.recent.writes:
                        recent = layers.recent.writes.items()
                        self._checkpoint({key: value for key, value in recent if copied.get(key, ...) is not value})
                self._journal.shrink()
            except (Error, OSError) as error:
                if self._is_checkpoint_unfinished and self._forget_checkpoint(generation):
                    raise
                raise self._fail(error) from None

    def _forget_checkpoint(self, generation: int) -> bool:
        """If a failed checkpoint is known to have left the tables as they were, the journal can simply go on."""
        with self._rows_lock:
            if self._tables.drop_writer() and int.from_bytes(self.get(GENERATION) or b"") == generation:
                self._is_checkpoint_unfinished = False
        return not self._is_checkpoint_unfinished

    def close(self) -> None:
        with self._journal_lock:
            try:
                with suppress(Error, OSError):  # If tidying fails, all that was acknowledged is still in the journal.
                    self._flush()
                    if not (self._failure or self._is_damaged):  # A damaged store is left as it is, for `repair`.
                        self._tidy()
            finally:
                self._failure = Storage(f"the store {self.path} is closed")
                self._layers = Layers()
                self._opened.close()

    def _tidy(self) -> None:
        if self._journal.end > JOURNAL_BYTES_AT_REST:
            with self._rows_lock:
                self._checkpoint(self._layers.recent.writes)
        if self._journal.is_oversized():
            self._journal.shrink()

    def _fail(self, error: BaseException) -> Error:
        self._failure = self._failure or self._explain(error)
        return self._failure

    def _raise_if_failed(self) -> None:
        if self._failure:
            raise type(self._failure)(str(self._failure))

    def _explain(self, error: BaseException) -> Error:
        if isinstance(error, Error) and error.details:  # It names the store already.
            return error
        with suppress(OSError):
            if self._watch and not self._watch.is_in_place():
                return directory.gone(self.path)
        if isinstance(error, Corrupt):
            self._is_damaged = True
            way = "`cell repair DESTINATION` salvages what it can into a fresh store"
            return Corrupt(f"the store {self.path} is damaged: {error}. {way}", store=self.path)
        return Storage(
            f"the store {self.path} failed: {_cause(error)}. Remove the cause and open it again; all that it "
            "acknowledged is kept, and repeating a command with its nonce shows whether that took effect"
        )


def _cause(error: BaseException) -> str:
    return (error.strerror if isinstance(error, OSError) else str(error)) or "a write was interrupted"
