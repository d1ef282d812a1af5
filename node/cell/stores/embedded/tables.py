"""RocksDB, used as sorted and checksummed tables. It is written to in bulk, and its own log is off."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import rocksdict

from cell.stores.embedded.forks import FORKS
from cell.stores.embedded.journal import sync_directory, sync_file
from cell.stores.embedded.pinning import Pin
from cell_engine.port import Writes, past
from cell_model.errors import Corrupt, Error, Storage

MOST_WAITING_TABLES = 16  # A process that closes leaves compaction to the next one, until this many tables wait.
READ_SECONDS = 1.0  # How long the reads under way get to finish before their handle is closed.
POLL_SECONDS = 0.005
CONFIG_FILE = "rocksdict-config.json"

# RocksDB refuses a path that this process has locked, even if it was the parent of a fork that did, or if the path now
# leads elsewhere. So a path that is in use is spelt with one more slash.
_spellings: set[str] = set()


def options() -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_format_version(5)  # This is the version that `repair` reads.
    blocks.set_checksum_type(rocksdict.ChecksumType.xxh3())
    blocks.set_bloom_filter(10, False)  # Most look-ups of a nonce find nothing.
    blocks.set_block_cache(rocksdict.Cache(8 << 20))  # It can be small, since the system caches the files too.
    chosen = rocksdict.Options(raw_mode=True)  # The other mode pickles.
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
    # A purge rewrites whole tables, and those below them that they overlap. These two keep both small.
    chosen.set_target_file_size_base(16 << 20)
    chosen.set_max_compaction_bytes(32 << 20)
    chosen.set_bytes_per_sync(1 << 20)  # One large sync at a table's end would hold up the journal's.
    return chosen


def translate(error: Exception) -> Error:
    """rocksdict raises bare `Exception`s, which can be told apart only by their text."""
    text = str(error)
    damaged = "Corruption" in text or "No such file" in text or "NotFound" in text or "Invalid argument" in text
    return (Corrupt if damaged else Storage)(f"a table cannot be used ({text})")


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
    """They are opened read-only, which is quicker and changes no table, until something is written."""

    def __init__(self, path: str, name: str, create: bool = False) -> None:
        """They are opened at `path`. `name` is where the user believes them to be."""
        if create:
            os.makedirs(path, 0o700, exist_ok=True)
        elif not os.path.exists(os.path.join(path, "CURRENT")):
            raise Corrupt("its tables are missing")
        self.folder, self._name = Pin(path), name
        self._spelling, self._writable = self.folder.path, create
        self._state = threading.Condition(threading.Lock())  # Guards the handle and the counts below.
        self._reader_snapshots = 0  # RocksDB does not know of these, so compaction would delete their files.
        self._writer_snapshots = 0
        self._compactions = 0  # Only those that a scrub asked for are counted.
        try:
            with FORKS.opening(self):
                while self._spelling in _spellings:
                    self._spelling += "/"
                _spellings.add(self._spelling)
                self.db: Any = self._open(writable=True, create=True) if create else self._open_reader()
        except BaseException:
            _spellings.discard(self._spelling)
            self.folder.close()
            raise

    def _open(self, writable: bool, create: bool = False) -> Any:
        if not self.folder.is_reachable():
            raise Storage("its tables have been moved")
        chosen = options()
        chosen.create_if_missing(create)
        chosen.set_disable_auto_compactions(self._reader_snapshots > 0)
        access = rocksdict.AccessType.read_write() if writable else rocksdict.AccessType.read_only(False)
        try:
            # Unless the family is named, rocksdict takes its options from the last OPTIONS file and ignores these.
            return rocksdict.Rdict(self._spelling, chosen, {"default": chosen}, access)
        except Exception as error:
            raise self._translate(error) from None

    def _open_reader(self) -> Any:
        """rocksdict rewrites a file that cell has no use for at each opening. On a full disk it is given a sink."""
        try:
            return self._open(writable=False)
        except Storage as error:
            try:
                with suppress(FileNotFoundError):
                    os.unlink(CONFIG_FILE, dir_fd=self.folder.descriptor)
                os.symlink(os.devnull, CONFIG_FILE, dir_fd=self.folder.descriptor)  # A short link takes no block.
            except OSError:
                raise error from None
        try:
            return self._open(writable=False)
        finally:
            os.unlink(CONFIG_FILE, dir_fd=self.folder.descriptor)

    def _translate(self, error: Exception) -> Error:
        return translate(Exception(str(error).replace(self.folder.path + "/", self._name + "/")))

    def sync_manifest(self) -> None:
        """Make the list of tables durable, in case the process that last added to it did not get that far."""
        for name in os.listdir(self.folder.path):
            if name.startswith("MANIFEST-"):
                with open(os.path.join(self.folder.path, name), "r+b") as manifest:
                    # After a failed sync Linux takes the pages for clean, so they are written again.
                    content = manifest.read()
                    manifest.seek(0)
                    manifest.write(content)
                    manifest.flush()
                    sync_file(manifest.fileno())
        sync_directory(self.folder.path)

    def take_snapshot(self) -> Any:
        """The tables as they are now. It changes no file, so `verify` leaves a damaged store as it finds it."""
        with self._state:
            if self._writable:
                self._writer_snapshots += 1
                return self.db.snapshot()
            self._reader_snapshots += 1
            return self.db

    def end_snapshot(self, of_reader: bool) -> None:
        """The caller has dropped what `take_snapshot` gave."""
        with self._state:
            if of_reader:
                self._reader_snapshots -= 1
                if self._writable and not self._reader_snapshots:
                    with suppress(Exception):  # On a full disk the option applies, and only saving it fails.
                        self.db.set_options({"disable_auto_compactions": "false"})
            else:
                self._writer_snapshots -= 1
            self._state.notify_all()
        self._release_if_unused()

    def write(self, writes: Writes, erase: Sequence[bytes] = (), keep_deletions: bool = False) -> None:
        """Atomic, and durable on return. The prefixes are erased last.

        Most deleted rows were born since the last checkpoint. Their deletions are left out, unless
        `keep_deletions`, since every scan of their range would have to step over them.
        """
        batch, unlogged = rocksdict.WriteBatch(raw_mode=True), rocksdict.WriteOptions()
        unlogged.disable_wal = True  # type: ignore[assignment, method-assign]
        with self._state:
            self._become_writable()
            try:
                for key in sorted(writes):
                    if (value := writes[key]) is not None:
                        batch.put(key, value)
                    elif keep_deletions or self.db.key_may_exist(key):
                        batch.delete(key)
                for prefix in erase:
                    batch.delete_range(prefix, past(prefix))
                self.db.write(batch, unlogged)
                self.db.flush(True)
            except Exception as error:
                raise self._translate(error) from None

    def _become_writable(self) -> None:
        if self.db is None:
            raise Storage("its tables are closed")
        if not self._writable:
            self.db, self._writable = self._open(writable=True), True

    @contextmanager
    def compacting(self) -> Iterator[Any]:
        """The writer, which stays open for the block. Checkpoints and snapshots go on meanwhile."""
        with self._state:
            self._state.wait_for(lambda: not self._reader_snapshots)
            self._become_writable()
            self._compactions += 1
        try:
            yield self.db
        finally:
            with self._state:
                self._compactions -= 1
                self._state.notify_all()

    def count(self, what: str) -> int:
        """One of RocksDB's numeric properties."""
        return int(self.db.property_value(f"rocksdb.{what}"))

    def drop_writer(self) -> bool:
        """A writer that has failed refuses all later writes. If it can be dropped, the next write opens a new one."""
        with self._state:
            self._become_read_only()
            return not self._writable

    @contextmanager
    def at_rest(self) -> Iterator[None]:
        """Finish compacting and go back to reading only, unless a snapshot needs the writer."""
        with self._state:
            self._state.wait_for(lambda: not self._compactions)
            if self._writable:
                self._wait_while(self._is_compacting)
                self._become_read_only()
            yield

    def close(self) -> None:
        with self._state:
            self._state.wait_for(lambda: not self._compactions)
            if self._writable and not self.folder.is_reachable():
                self._keep_writer_for_ever()  # Closing it would delete files in whatever is at its path now.
                self.db.cancel_all_background(True)
                self._writable, self._spelling = False, ""  # The spelling stays in use.
            if self._writable and not self._reader_snapshots:
                self._wait_while(lambda: self.count("num-files-at-level0") > MOST_WAITING_TABLES)
            self._replace_handle(None)
        self._release_if_unused()

    def _release_if_unused(self) -> None:
        """A snapshot keeps RocksDB open after `close`, and RocksDB finds its files through the pin."""
        if self.db is None and not (self._reader_snapshots or self._writer_snapshots):
            _spellings.discard(self._spelling)
            self.folder.close()
            FORKS.closed(self)

    def abandon(self) -> None:
        """In a forked child, a writer that came along must never be closed, not even at exit."""
        if self._writable:
            self._keep_writer_for_ever()

    def _keep_writer_for_ever(self) -> None:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.db))

    def _become_read_only(self) -> None:
        if self._writable and not (self._writer_snapshots or self._compactions):
            if self.count("background-errors") or self._is_compacting():
                self.db.cancel_all_background(False)  # It must not change the files once the reader has listed them.
                while self.count("num-running-compactions") or self.count("num-running-flushes"):
                    time.sleep(POLL_SECONDS)
            with suppress(Error):
                self._replace_handle(self._open_reader())

    def _replace_handle(self, reader: Any) -> None:
        """A writer is closed by hand, since an error's traceback may refer to it, and it keeps RocksDB's lock."""
        old, was_writable = self.db, self._writable
        self.db, self._writable = reader, False
        if was_writable:
            deadline = time.monotonic() + READ_SECONDS
            while sys.getrefcount(old) > 2 and time.monotonic() < deadline:  # Two of the references are ours.
                time.sleep(POLL_SECONDS)
            with suppress(Exception):  # It repeats an earlier failure, and closes all the same.
                old.close()

    def _is_compacting(self) -> bool:
        may_start = self.count("compaction-pending") and not self._reader_snapshots
        return bool(may_start or self.count("num-running-compactions"))

    def _wait_while(self, is_behind: Callable[[], bool]) -> None:
        while is_behind() and not self.count("background-errors"):
            time.sleep(POLL_SECONDS)
