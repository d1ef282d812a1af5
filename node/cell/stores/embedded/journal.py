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
from collections.abc import Iterator

from cell_model import digest
from cell_model.errors import Corrupt

JOURNAL, MARK = "journal.log", "mark"
GROWTH = 256 * 1024
PAGE = 4096
FRAME = struct.Struct(">I12s")  # the payload's length, and a checksum of it and of the frame's place
PLACE = struct.Struct(">QQ")  # a generation and an offset


def sync_file(fd: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # there, fsync stops at the drive's cache
    else:
        os.fdatasync(fd)


def checksum(generation: int, offset: int, payload: bytes) -> bytes:
    return digest(PLACE.pack(generation, offset) + payload)[:12]


def frame_at(data: bytes, generation: int, offset: int) -> bytes | None:
    if offset + FRAME.size > len(data):
        return None
    length, check = FRAME.unpack_from(data, offset)
    payload = data[offset + FRAME.size : offset + FRAME.size + length]
    return payload if length and check == checksum(generation, offset, payload) else None


def parse_mark(data: bytes) -> tuple[int, int] | None:
    place = data[: PLACE.size]
    return PLACE.unpack(place) if len(place) == PLACE.size and data[PLACE.size :] == digest(place)[:8] else None


class Journal:
    def __init__(self, directory: str, generation: int, create: bool = False) -> None:
        self.generation, self.end = generation, 0
        flags = os.O_RDWR | (os.O_CREAT | os.O_TRUNC if create else 0)
        self._fds: list[int] = []
        try:
            for name in (JOURNAL, MARK):
                self._fds.append(os.open(os.path.join(directory, name), flags, 0o600))
        except FileNotFoundError as error:
            self.close()
            raise Corrupt(f"its file {os.path.basename(error.filename)} is missing") from None
        self._file, self._mark = self._fds
        self._zeroed = os.fstat(self._file).st_size
        if create:
            self.restart(generation)

    def recover(self) -> Iterator[bytes]:
        """The payloads of this generation. Raises `Corrupt`, having changed nothing, if any was lost."""
        mark = parse_mark(os.pread(self._mark, PAGE, 0))
        if mark is None:
            raise Corrupt("its mark is damaged")
        with open(self._file, "rb", closefd=False) as file:
            data = file.read()
        while (payload := frame_at(data, self.generation, self.end)) is not None:
            self.end += FRAME.size + len(payload)
            yield payload
        if (self.generation, self.end) < mark:
            lost = "tables are older than" if self.generation < mark[0] else f"journal ends at byte {self.end}, before"
            raise Corrupt(f"its {lost} what it has acknowledged")
        if (self.generation, self.end) > mark:
            # The writer died before its sync, or the sync failed: nothing is shown until it is really durable.
            start = mark[1] if mark[0] == self.generation else 0
            self._write(data[start : self.end], start)
            sync_file(self._file)
            self._set_mark()

    def append(self, payload: bytes) -> None:
        frame = FRAME.pack(len(payload), checksum(self.generation, self.end, payload)) + payload
        end = self.end + len(frame)
        if end > self._zeroed:
            grown = end + GROWTH - end % PAGE
            for offset in range(self._zeroed, grown, PAGE):  # page by page: a large write makes one large dirty folio
                self._write(bytes(PAGE), offset)
            self._zeroed = grown
        self._write(frame, self.end)
        sync_file(self._file)
        self.end = end
        self._set_mark()

    def restart(self, generation: int) -> None:
        self.generation, self.end = generation, 0
        self._set_mark()
        sync_file(self._mark)

    def is_oversized(self) -> bool:
        return self._zeroed > self.end + GROWTH

    def shrink(self) -> None:
        """Drop the older generations' bytes that lie past the end."""
        os.ftruncate(self._file, self.end)
        sync_file(self._file)
        self._zeroed = self.end

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def _write(self, data: bytes, offset: int) -> None:
        while (written := os.pwrite(self._file, data, offset)) < len(data):
            data, offset = data[written:], offset + written

    def _set_mark(self) -> None:
        place = PLACE.pack(self.generation, self.end)
        os.pwrite(self._mark, place + digest(place)[:8], 0)
