"""Removing deleted rows from the files that still hold them.

A table is never changed: a deletion only hides the row, until a compaction writes a new table without it. RocksDB
can be asked to compact a range of keys, but rocksdict reports success whatever came of it. So the files are checked.
"""

import os
import re
import shutil
import time
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import rocksdict

from cell.stores.embedded.tables import POLL_SECONDS, Tables
from cell_engine.port import past
from cell_model.errors import Storage

NO_SUCH_KEY = b"\xff" * 64  # Under a prefix, this is longer than any real key.
UNLINK_SECONDS = 60  # A replaced table stays on disk for as long as a compaction that began earlier is running.
NUDGE_SECONDS = 0.1
CELL_ID = re.compile(r"[0-9a-f]{64}")


class TableFile(NamedTuple):
    name: str
    level: int
    first_key: bytes
    last_key: bytes


class KeyRange(NamedTuple):
    start: bytes
    stop: bytes


def scrub_tables(tables: Tables, prefixes: Sequence[bytes]) -> None:
    """Rewrite the tables that can hold a key under these prefixes, and raise unless their old files are gone.

    The deletions must be in the tables already, and no snapshot may be older than they are.
    """
    prefixes = sorted(set(prefixes))
    to_the_bottom = rocksdict.CompactOptions()
    to_the_bottom.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
    with tables.compacting():
        while tables.count("num-running-compactions"):  # One that began under an old snapshot keeps what that saw.
            time.sleep(POLL_SECONDS)
        on_disk = {name for name in os.listdir(tables.folder.path) if name.endswith(".sst")}
        files = _live_files(tables.db)
        suspects = {file.name for file in files if _may_hold(file, prefixes)}
        # RocksDB passes over a table in which it finds no key of the range, and that would look like a failure.
        # These deletions, sinking from the top level to the bottom one, take every suspect along.
        tables.write({prefix + NO_SUCH_KEY: None for prefix in prefixes}, keep_deletions=True)
        for start, stop in _ranges(prefixes, files):
            tables.db.compact_range(start, stop, to_the_bottom)
        live = {file.name for file in _live_files(tables.db)}
        if suspects & live or tables.count("background-errors"):
            raise Storage("a table could not be rewritten, as when the disk is full or the table is damaged")
        _wait_until_deleted(tables, on_disk - live)
        os.fsync(tables.folder.descriptor)


def scrub_cache(cache: str, prefixes: Sequence[bytes]) -> None:
    """Delete what was derived from these cells. A cache entry has its cell's id in its name."""
    ids = {prefix[-32:].hex() for prefix in prefixes}
    with suppress(FileNotFoundError), os.scandir(cache) as entries:
        for entry in entries:
            if not ids.isdisjoint(CELL_ID.findall(entry.name)):
                with suppress(FileNotFoundError):
                    (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)


def _live_files(db: Any) -> list[TableFile]:
    return [
        TableFile(os.path.basename(file["name"]), file["level"], file["start_key"], file["end_key"])
        for file in db.live_files()
    ]


def _may_hold(file: TableFile, prefixes: Sequence[bytes]) -> bool:
    """The prefixes are sorted, and none begins with another."""
    not_after = bisect_right(prefixes, file.last_key)
    return not_after > 0 and past(prefixes[not_after - 1]) > file.first_key


def _ranges(prefixes: Sequence[bytes], files: list[TableFile]) -> list[KeyRange]:
    """Ranges that cover the prefixes, so that each table of the bottom level is rewritten at most once.

    Two neighbouring prefixes share a range unless a whole table lies between them, which is then spared.
    """
    bottom = max((file.level for file in files), default=0)
    spared = sorted(file.first_key for file in files if file.level == bottom and not _may_hold(file, prefixes))
    ranges: dict[int, KeyRange] = {}
    for prefix in prefixes:
        spared_before = bisect_left(spared, prefix)
        start = ranges[spared_before].start if spared_before in ranges else prefix
        ranges[spared_before] = KeyRange(start, past(prefix))
    return list(ranges.values())


def _wait_until_deleted(tables: Tables, names: set[str]) -> None:
    """If a read was using a table as it was replaced, RocksDB deletes it only at the end of its next piece of work."""
    deadline = time.monotonic() + UNLINK_SECONDS
    while left := names.intersection(os.listdir(tables.folder.path)):
        if time.monotonic() > deadline:
            raise Storage(f"the replaced table {min(left)} could not be deleted")
        time.sleep(NUDGE_SECONDS)
        tables.write({NO_SUCH_KEY: None}, keep_deletions=True)
        tables.db.compact_range(NO_SUCH_KEY, NO_SUCH_KEY + b"\xff")
