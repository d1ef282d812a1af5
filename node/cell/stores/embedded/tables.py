"""RocksDB, used as sorted and checksummed tables. It is written to in bulk, and its own log is off."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import rocksdict

from cell.stores.embedded.forks import FORKS, PAUSE_SECONDS
from cell_engine.port import Row, past
from cell_model.errors import Corrupt, Error, Storage

# A process that is about to exit leaves compaction to the next, until this many tables wait for it.
MOST_WAITING_TABLES = 16
READ_SECONDS = 1.0  # how long the reads under way get to finish before their handle is closed


def options() -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_format_version(5)  # the one that `repair` reads
    blocks.set_checksum_type(rocksdict.ChecksumType.xxh3())
    blocks.set_bloom_filter(10, False)  # most nonce look-ups miss
    blocks.set_block_cache(rocksdict.Cache(8 << 20))  # small, since the system caches the files too
    chosen = rocksdict.Options(raw_mode=True)  # the other mode pickles
    chosen.set_block_based_table_factory(blocks)
    chosen.set_compression_type(rocksdict.DBCompressionType.lz4())
    chosen.set_paranoid_checks(True)
    chosen.set_keep_log_file_num(2)
    chosen.set_max_open_files(96)
    chosen.set_max_file_opening_threads(1)
    chosen.set_stats_dump_period_sec(0)
    chosen.set_stats_persist_period_sec(0)
    chosen.set_manifest_preallocation_size(0)
    chosen.set_max_bytes_for_level_base(64 << 20)
    chosen.set_target_file_size_base(32 << 20)
    return chosen


def translate(error: Exception) -> Error:
    """rocksdict raises bare `Exception`s, told apart only by their text."""
    text = str(error)
    damaged = "Corruption" in text or "No such file" in text or "NotFound" in text or "Invalid argument" in text
    return (Corrupt if damaged else Storage)(f"a table cannot be used ({text})")


def scan(source: Any, start: bytes, stop: bytes, limit: int) -> list[Row]:
    found: list[Row] = []
    cursor = source.iter()
    try:
        cursor.seek(start)
        while len(found) < limit and cursor.valid() and (key := cursor.key()) < stop:
            found.append((key, cursor.value()))
            cursor.next()
        cursor.status()  # a damaged block ends the walk quietly
    except Exception as error:
        raise translate(error) from None
    finally:
        del cursor  # a traceback would keep it, and with it RocksDB's lock
    return found


def listed(path: str) -> dict[str, tuple[bytes, bytes]]:
    """The table files that a manifest names, with the first and last key of each. They need not be there."""
    lenient = options()
    lenient.set_paranoid_checks(False)
    try:
        files = rocksdict.Rdict(path, lenient, access_type=rocksdict.AccessType.read_only(False)).live_files()
    except Exception as error:
        raise translate(error) from None
    return {os.path.basename(file["name"]): (file["start_key"], file["end_key"]) for file in files}


class Tables:
    """Opened read-only, which is quicker and changes no file, until something is written."""

    def __init__(self, path: str, create: bool = False) -> None:
        # RocksDB remembers by name the folders that a process has locked, and a forked child inherits that list.
        self._path, self._writable = path + "/" * FORKS.depth, create
        self._busy = threading.Lock()
        self._pins = 0  # snapshots of the read-only handle, whose files a compaction would delete
        if not create and not os.path.exists(os.path.join(path, "CURRENT")):  # a failed open would make the folder
            raise Corrupt("its tables are missing")
        with FORKS.opening(self):
            self.db: Any = self._open(create, create)

    def _open(self, writable: bool, create: bool = False) -> Any:
        chosen = options()
        chosen.create_if_missing(create)
        chosen.set_disable_auto_compactions(self._pins > 0)
        access = rocksdict.AccessType.read_write() if writable else rocksdict.AccessType.read_only(False)
        try:
            # Unless the family is named, rocksdict takes its options from the last OPTIONS file and ignores these.
            return rocksdict.Rdict(self._path, chosen, {"default": chosen}, access)
        except Exception as error:
            raise translate(error) from None

    @contextmanager
    def writing(self) -> Iterator[Any]:
        with self._busy:
            if not self._writable:
                self.db, self._writable = self._open(writable=True), True
            try:
                yield self.db
            except Exception as error:
                raise translate(error) from None

    def pin(self) -> Any:
        """The tables as they are now. It changes no file, so `verify` leaves a damaged store as it finds it."""
        with self._busy:
            if self._writable:
                return self.db.snapshot()
            self._pins += 1
            return self.db

    def unpin(self, pinned: Any) -> None:
        if isinstance(pinned, rocksdict.Rdict):
            with self._busy:
                self._pins -= 1
                if self._writable and not self._pins:
                    with suppress(Exception):  # on a full disk they apply, and only saving them fails
                        self.db.set_options({"disable_auto_compactions": "false"})

    def write(self, writes: dict[bytes, bytes | None], erase: Sequence[bytes] = ()) -> None:
        """Atomic, and durable on return. The prefixes are erased last."""
        batch, unlogged = rocksdict.WriteBatch(raw_mode=True), rocksdict.WriteOptions()
        unlogged.disable_wal = True  # type: ignore[assignment, method-assign]
        for key in sorted(writes):
            if (value := writes[key]) is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        for prefix in erase:
            batch.delete_range(prefix, past(prefix))
        with self.writing() as db:
            db.write(batch, unlogged)
            db.flush(True)

    def compact(self, prefixes: Sequence[bytes]) -> None:
        thorough = rocksdict.CompactOptions()
        thorough.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        with self.writing() as db:
            for prefix in prefixes:
                db.compact_range(prefix, past(prefix), thorough)

    def close(self) -> None:
        with self._busy:
            if self._writable and not self._pins:
                self._wait_while(lambda: self._count("num-files-at-level0") > MOST_WAITING_TABLES)
            self._replace(None)

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """Finish compacting and go back to reading only, unless a snapshot needs the writer."""
        with self._busy:
            if self._writable:
                self._wait_while(self._is_compacting)
                if not self._count("num-snapshots"):
                    with suppress(Error):
                        self._replace(self._open(writable=False))
            yield

    def abandon(self) -> None:
        """In a forked child: a writer that came along must never be closed, even at exit."""
        if self._writable:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.db))

    def _replace(self, reader: Any) -> None:
        """A writer is closed by hand, since an error's traceback may refer to it, and it keeps RocksDB's lock."""
        old, was_writable = self.db, self._writable
        self.db, self._writable = reader, False
        if was_writable:
            deadline = time.monotonic() + READ_SECONDS
            while sys.getrefcount(old) > 2 and time.monotonic() < deadline:
                time.sleep(PAUSE_SECONDS)
            with suppress(Exception):  # it repeats an earlier failure, and closes all the same
                old.close()

    def _is_compacting(self) -> bool:
        return bool(self._count("num-running-compactions") or (self._count("compaction-pending") and not self._pins))

    def _wait_while(self, is_behind: Callable[[], object]) -> None:
        while is_behind() and not self._count("background-errors"):
            time.sleep(PAUSE_SECONDS)

    def _count(self, what: str) -> int:
        return int(self.db.property_value(f"rocksdb.{what}"))
