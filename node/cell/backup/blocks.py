"""One of RocksDB's table files, read block by block.

RocksDB gives up on a table at its first damaged block, and on the whole store if a table or the manifest is
gone. Salvage wants every block that still passes its checksum, so it reads the format itself: version 5 of the
block-based table, with XXH3 checksums and LZ4, as `cell.stores.embedded.tables` sets it.

A file is data blocks, then blocks about them (filter, index, erased ranges, a directory), then a footer that
points at the directory and the index. Every block is followed by its compression (1) and a checksum (4).
"""

import errno
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

FOOTER_BYTES, TRAILER_BYTES = 53, 5
PLAIN, LZ4 = 0, 4
DELETE, PUT = 0, 1
ERASED_RANGES = b"rocksdb.range_del"
FIRST_KEY, LAST_KEY = b"", b"\xff"
MALFORMED = (ValueError, LookupError)

Place = tuple[int, int]  # A block's offset and size.


class Version(NamedTuple):
    """One value that a key has had. Versions sort by key, and then newest first."""

    key: bytes
    age: int  # RocksDB's sequence number, negated.
    value: bytes | None


class Hole(NamedTuple):
    """Rows with keys from `first` to `last` may be lost."""

    file: str
    problem: str
    first: bytes = FIRST_KEY
    last: bytes = LAST_KEY


class Table:
    def __init__(self, path: str, first: bytes = FIRST_KEY, last: bytes = LAST_KEY) -> None:
        self._path, self._first, self._last = path, first, last
        self.holes: list[Hole] = []  # This is complete once `versions` has been read to its end.
        self.erased: list[tuple[bytes, int, bytes]] = []  # The start, age and end of each range that was deleted.
        self._places: list[Place] | None = None
        try:
            footer = self._read(max(os.path.getsize(path) - FOOTER_BYTES, 0), FOOTER_BYTES)
            directory, after = _place(footer, 1)
            if found := dict(_entries(self._block(directory))).get(ERASED_RANGES):
                ranges = _entries(self._block(_place(found, 0)[0]))
                self.erased = [(key[:-8], _age(key), stop) for key, stop in ranges]
            self._places = list(_index(self._block(_place(footer, after)[0])))
        except MALFORMED:
            pass

    def versions(self) -> Iterator[Version]:
        self.holes, previous, problem = [], self._first, None
        for place in self._places or self._walk():
            try:
                found = [_version(key, value) for key, value in _entries(self._block(place))]
                following = found[0].key
            except MALFORMED:
                if not self._places:
                    break  # The walk has left the data blocks.
                problem = problem or f"the block at byte {place[0]:,} is damaged"
                continue
            if problem:
                self._lose(problem, previous, following)
            previous, problem = found[-1].key, None
            yield from found
        if problem or not self._places:
            self._lose(problem or "its end is damaged or cut off", previous, self._last)

    def _lose(self, problem: str, first: bytes, last: bytes) -> None:
        self.holes.append(Hole(f"tables/{os.path.basename(self._path)}", problem, first, last))

    def _walk(self) -> Iterator[Place]:
        """Without an index, a block ends wherever a checksum of it follows."""
        data = self._read(0, os.path.getsize(self._path))
        start, hashed, running = 0, 0, xxh3_64()
        for candidate in re.finditer(b"[%c%c]" % (PLAIN, LZ4), data):
            if (end := candidate.start()) > start:
                running.update(data[hashed:end])
                hashed = end
                if data[end : end + TRAILER_BYTES] == _trailer(running.intdigest(), data[end]):
                    yield start, end - start
                    start = hashed = end + TRAILER_BYTES
                    running.reset()

    def _block(self, place: Place) -> bytes:
        offset, size = place
        if offset + size > os.path.getsize(self._path):
            raise ValueError
        data = self._read(offset, size + TRAILER_BYTES)
        body, compression = data[:size], data[size]
        if data[size:] != _trailer(xxh3_64_intdigest(body), compression):
            raise ValueError
        return _decompress(body) if compression == LZ4 else body

    def _read(self, offset: int, size: int) -> bytes:
        return read(self._path, offset, size)


def read(path: str, offset: int = 0, size: int = -1) -> bytes:
    """Read a file. It counts as empty if it is gone, or if the disk can no longer read it."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO):
            raise
        return b""


def _trailer(hashed: int, compression: int) -> bytes:
    return bytes([compression]) + ((hashed ^ compression * 0x6B9083D9) & 0xFFFFFFFF).to_bytes(4, "little")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def _place(data: bytes, at: int) -> tuple[Place, int]:
    offset, at = _varint(data, at)
    size, at = _varint(data, at)
    return (offset, size), at


def _end_of_entries(block: bytes) -> int:
    """A block ends with a list of offsets for binary search, and their count."""
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    if end < 0 or any(block[end : end + 4]):
        raise ValueError
    return end


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    key, at, end = b"", 0, _end_of_entries(block)
    while at < end:
        shared, at = _varint(block, at)
        rest, at = _varint(block, at)
        size, at = _varint(block, at)
        key, at = key[:shared] + block[at : at + rest], at + rest + size
        yield key, block[at - size : at]


def _index(block: bytes) -> Iterator[Place]:
    at, end = 0, _end_of_entries(block)
    while at < end:
        key_size, at = _varint(block, at + 1)  # The keys of an index share no prefix.
        place, at = _place(block, at + key_size)
        yield place


def _age(key: bytes) -> int:
    return -int.from_bytes(key[-7:], "little")


def _version(key: bytes, value: bytes) -> Version:
    return Version(key[:-8], _age(key), {DELETE: None, PUT: value}[key[-8]])


def _decompress(data: bytes) -> bytes:
    """LZ4: runs of literal bytes, each followed by a copy of earlier output."""
    out, at = bytearray(), _varint(data, 0)[1]
    while True:
        token = data[at]
        length, at = _run_length(data, at + 1, token >> 4)
        out += data[at : at + length]
        at += length
        if at >= len(data):
            return bytes(out)
        back = data[at] | data[at + 1] << 8
        length, at = _run_length(data, at + 2, token & 15)
        length, start = length + 4, len(out) - back
        out += (out[start : start + length] * (length // back + 1))[:length]


def _run_length(data: bytes, at: int, length: int) -> tuple[int, int]:
    more = length == 15
    while more:
        length, more, at = length + data[at], data[at] == 255, at + 1
    return length, at
