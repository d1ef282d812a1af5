"""The journal: the one file that is synced before an acknowledgement.

It stands in for RocksDB's own log, for two reasons. Overwriting a file that was zeroed in advance syncs in
about half the time of appending, since no metadata changes. And RocksDB's recovery cannot tell a torn tail
from damage, so it either loses acknowledged writes or refuses a healthy store. Here a *mark*, written after
each sync, says how far the journal is known to reach: ending short of it is damage, and anything unreadable
beyond it was never acknowledged.

Once its contents are in the tables, the journal starts again from the top, in a new *generation*.
"""

import fcntl
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cell_model import digest
from cell_model.errors import Corrupt

JOURNAL, MARK = "journal.log", "mark"
GROWTH = 256 * 1024  # How much is zeroed at a time.
PAGE = 4096
FRAME = struct.Struct(">I12s")  # A frame's header: the payload's length, and a checksum of payload and position.
POSITION = struct.Struct(">QQ")


class Position(NamedTuple):
    generation: int
    offset: int


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # On macOS, fsync stops at the drive's cache.
    else:
        os.fdatasync(descriptor)


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum(generation: int, offset: int, payload: bytes) -> bytes:
    return digest(POSITION.pack(generation, offset) + payload)[:12]


def frame(generation: int, offset: int, payload: bytes) -> bytes:
    return FRAME.pack(len(payload), checksum(generation, offset, payload)) + payload


def frame_at(data: bytes, generation: int, offset: int) -> bytes | None:
    """The payload of the frame at `offset`, if a whole one of that generation is there."""
    if offset + FRAME.size > len(data):
        return None
    length, expected = FRAME.unpack_from(data, offset)
    payload = data[offset + FRAME.size : offset + FRAME.size + length]
    return payload if length and expected == checksum(generation, offset, payload) else None


def parse_mark(data: bytes) -> Position | None:
    position, check = data[: POSITION.size], data[POSITION.size :]
    if len(position) < POSITION.size or check != digest(position)[:8]:
        return None
    return Position(*POSITION.unpack(position))


class Journal:
    def __init__(self, directory: str, generation: int, create: bool = False) -> None:
        self.generation, self.end = generation, 0
        flags = os.O_RDWR | (os.O_CREAT | os.O_TRUNC if create else 0)
        self._descriptors: list[int] = []
        try:
            for name in (JOURNAL, MARK):
                self._descriptors.append(os.open(os.path.join(directory, name), flags, 0o600))
            self._file, self._mark = self._descriptors
            self.identity = os.fstat(self._file)
            self._size = self.identity.st_size
            if create:
                self.restart(generation)
        except OSError as error:
            self.close()
            if isinstance(error, FileNotFoundError):
                raise Corrupt(f"its file {os.path.basename(error.filename)} is missing") from None
            raise

    def recover(self, sync_tables: Callable[[], None]) -> Iterator[bytes]:
        """The payloads of this generation. Raises `Corrupt`, having changed nothing, if any was lost."""
        mark = parse_mark(os.pread(self._mark, PAGE, 0))
        if mark is None:
            raise Corrupt("its mark is damaged")
        with open(self._file, "rb", closefd=False) as file:
            data = file.read()
        while (payload := frame_at(data, self.generation, self.end)) is not None:
            self.end += FRAME.size + len(payload)
            yield payload
        if self.generation < mark.generation:
            raise Corrupt("its tables are older than what it has acknowledged")
        if Position(self.generation, self.end) < mark:
            raise Corrupt(f"its journal ends at byte {self.end}, before what it has acknowledged")
        if Position(self.generation, self.end) > mark:
            # The last holder died before a sync, or the sync failed. What it wrote may be only in the system's
            # cache, and nothing may be shown or built on it until it is durable.
            if self.generation > mark.generation:
                sync_tables()
            start = mark.offset if mark.generation == self.generation else 0
            self._write(data[start : self.end], start)
            sync_file(self._file)
            self._set_mark()

    def append(self, payload: bytes) -> None:
        """Durable on return. If it is interrupted, the next call writes over its frame or follows it."""
        framed = frame(self.generation, self.end, payload)
        end = self.end + len(framed)
        if end > self._size:
            self._grow(end + GROWTH - end % PAGE)
        self._write(framed, self.end)
        sync_file(self._file)
        self.end = end
        self._set_mark()

    def restart(self, generation: int) -> None:
        self.generation, self.end = generation, 0
        self._set_mark()
        sync_file(self._mark)

    def is_oversized(self) -> bool:
        return self._size > self.end + GROWTH

    def shrink(self) -> None:
        """Drop the older generations' bytes that lie past the end."""
        self._size = self.end
        os.ftruncate(self._file, self.end)
        sync_file(self._file)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _grow(self, size: int) -> None:
        # After one large write Linux would cache the range as one unit, and write all of it back at each sync.
        for offset in range(self._size, size, PAGE):
            self._write(bytes(PAGE), offset)
        self._size = size

    def _write(self, data: bytes, offset: int) -> None:
        while (written := os.pwrite(self._file, data, offset)) < len(data):
            data, offset = data[written:], offset + written

    def _set_mark(self) -> None:
        position = POSITION.pack(self.generation, self.end)
        os.pwrite(self._mark, position + digest(position)[:8], 0)
