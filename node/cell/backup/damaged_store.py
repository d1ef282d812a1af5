"""Reading a damaged store: every row that can still be read, and the ranges of keys in which some may be lost."""

import heapq
import os
import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgpack

from cell.backup.blocks import Hole, Table, Version, read
from cell.stores.embedded import directory, tables
from cell.stores.embedded.journal import FRAME, JOURNAL, MARK, Position, frame_at, parse_mark
from cell.stores.embedded.store import GENERATION, TABLES
from cell_engine.port import Row
from cell_model.errors import Corrupt

# How a frame begins: a length and a checksum, then msgpack for a list, a map and a key.
FRAME_START = re.compile(rb"(?s)\0(?=.{15}(?:[\x91-\x9f]|\xdc..|\xdd....)(?:[\x81-\x8f]|\xde..|\xdf....)\xc4)")
GENERATIONS_TRIED = 1000


class DamagedStore:
    """It only reads `path`. RocksDB, which writes wherever it looks, is shown a copy of the manifest in `scratch`."""

    def __init__(self, path: str, scratch: str) -> None:
        self._path, self._folder = path, os.path.join(path, TABLES)
        self.holes: list[Hole] = []  # This is complete once `rows` has been read to its end.
        self.harmless: list[Hole] = []  # The damage that cost no row.
        self._recent: dict[bytes, bytes | None] = {}
        self._latest: set[bytes] = set()  # The keys that were written after everything that was lost.
        if read(os.path.join(path, directory.FORMAT_FILE)) not in directory.KNOWN_FORMATS:
            self.harmless.append(Hole(directory.FORMAT_FILE, "it is damaged or missing"))
        mark = parse_mark(read(os.path.join(path, MARK)))
        self._tables = self._choose_tables(scratch, mark.generation if mark else None)
        self._read_journal(mark)

    def rows(self) -> Iterator[Row]:
        erased = [span for table in self._tables for span in table.erased]
        recent = [Version(key, -1 << 64, value) for key, value in sorted(self._recent.items())]
        merged = heapq.merge(recent, *(table.versions() for table in self._tables), key=attrgetter("key", "age"))
        for key, versions in groupby(merged, attrgetter("key")):
            _, age, value = next(versions)
            if value is not None and not any(start <= key < stop and age > when for start, when, stop in erased):
                yield key, value
        self.holes += [hole for table in self._tables for hole in table.holes]

    def is_sure_of(self, key: bytes) -> bool:
        """Whether `rows` gave this key's last value, or rightly gave none."""
        return key in self._latest or self.is_whole(key, key)

    def is_whole(self, first: bytes, last: bytes) -> bool:
        """Whether no row between these keys can have been lost."""
        return not any(hole.first <= last and first <= hole.last for hole in self.holes)

    def _choose_tables(self, scratch: str, generation: int | None) -> list[Table]:
        """Choose the tables that the manifest lists, since a crash leaves others behind, or all if it is damaged."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        present = {name for name in names if name.endswith(".sst")}
        if (listed := self._read_manifest(names, scratch)) is not None:
            chosen = [Table(os.path.join(self._folder, name), *listed[name]) for name in present & listed.keys()]
            gone = [Hole(f"{TABLES}/{name}", "it is missing", *listed[name]) for name in listed.keys() - present]
            is_current = generation is not None and _generation(chosen) >= generation
            explained = generation is None or gone or any(table.holes for table in chosen)
            if is_current or (explained and present <= listed.keys()):
                self.holes += sorted(gone)
                return chosen
        self.holes.append(Hole(f"{TABLES}/MANIFEST", "it is damaged or missing, so a table may be missing unnoticed"))
        return [Table(os.path.join(self._folder, name)) for name in sorted(present)]

    def _read_manifest(self, names: list[str], scratch: str) -> dict[str, tuple[bytes, bytes]] | None:
        manifests = {f"{name}\n".encode(): name for name in sorted(names) if re.fullmatch(r"MANIFEST-\d+", name)}
        if not manifests:
            return None
        if (current := read(os.path.join(self._folder, "CURRENT"))) not in manifests:
            self.harmless.append(Hole(f"{TABLES}/CURRENT", "it is damaged or missing"))
            current = max(manifests)
        os.mkdir(copy := Path(scratch, "manifest"))
        (copy / "CURRENT").write_bytes(current)
        (copy / manifests[current]).write_bytes(read(os.path.join(self._folder, manifests[current])))
        try:
            return tables.listed(str(copy))
        except Corrupt:
            return None

    def _read_journal(self, mark: Position | None) -> None:
        data, generation, end = read(os.path.join(self._path, JOURNAL)), _generation(self._tables), 0
        if mark:
            generation = max(generation, mark.generation)
        else:
            later = range(generation, generation + GENERATIONS_TRIED)  # The newest table may be lost too.
            generation = next((guess for guess in later if frame_at(data, guess, 0)), generation)
        for candidate in FRAME_START.finditer(data):
            if (offset := candidate.start()) >= end and (payload := frame_at(data, generation, offset)):
                if offset > end:
                    self._lose(JOURNAL, f"bytes {end:,} to {offset:,} are damaged")
                for writes in msgpack.unpackb(payload):
                    self._recent.update(writes)
                    self._latest.update(writes)
                end = offset + FRAME.size + len(payload)
        if mark is None:
            self._lose(MARK, "it is damaged or missing, so the journal may be cut short unnoticed")
        elif (generation, end) < mark:
            self._lose(JOURNAL, f"bytes {end:,} to {mark.offset:,} are damaged or missing")

    def _lose(self, file: str, problem: str) -> None:
        self.holes.append(Hole(file, problem))
        self._latest.clear()


def _generation(found: list[Table]) -> int:
    """The latest generation that these tables record. That row sorts first, so only each first row is read."""
    firsts = filter(None, (next(table.versions(), None) for table in found))
    return max((int.from_bytes(value or b"") for key, _, value in firsts if key == GENERATION), default=0)
