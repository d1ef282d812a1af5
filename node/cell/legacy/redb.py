"""A read-only reader of redb's file format 2, for tables whose keys and values have no fixed width.

Most of a file is stale pages, so only the trees of one commit slot are followed. Every page is checked against
the checksum that its parent keeps, since nothing later can notice a changed byte.
"""

import fcntl
import os
import stat
import struct
from collections.abc import Container
from itertools import pairwise

from xxhash import xxh3_128_intdigest

from cell_model.errors import Busy, Corrupt, Invalid, Legacy, NotFound, Storage

Table = dict[bytes, bytes]
Pointer = tuple[int, bytes]  # A page's number and checksum.

MAGIC, GZIP_MAGIC = b"redb\x1a\n\xa9\r\n", b"\x1f\x8b"
HEADER_BYTES, FILE_FORMAT = 320, 2
SECOND_IS_PRIMARY, UNCLEAN, TWO_PHASE = 1, 2, 4
LEAF, BRANCH = 1, 2


def read_tables(path: str, names: Container[bytes]) -> dict[bytes, Table] | None:
    """Those of the named tables that the file has, or None if it never had any table."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would otherwise wait for its writer.
        try:
            if not stat.S_ISREG((status := os.fstat(fd)).st_mode):
                raise Invalid(f"{path} is not a file; give the original's `cell.redb`")
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return _File(path, fd, status.st_size).tables(names)
        finally:
            os.close(fd)
    except FileNotFoundError:
        raise NotFound(f"there is no file {path}; give the original's `cell.redb`") from None
    except BlockingIOError:
        raise Busy(f"{path} is in use, probably by the original cell; stop that, then migrate") from None
    except OSError as error:
        raise Storage(f"cannot read {path}: {error.strerror}") from None


class _File:
    def __init__(self, path: str, fd: int, size: int) -> None:
        self.fd, self.size = fd, size
        header = os.pread(fd, HEADER_BYTES, 0)
        if not header.startswith(MAGIC):
            way = "decompress it first" if header.startswith(GZIP_MAGIC) else "give the original's `cell.redb`"
            raise Legacy(f"{path} is not a redb file; {way}")
        if len(header) < HEADER_BYTES:
            raise Corrupt("it is truncated within its header")
        self.flags, self.page_bytes, self.reserved, data, full, trailing = struct.unpack_from("<B2x5I", header, 9)
        self.region_pages = self.reserved + data
        if self.page_bytes < HEADER_BYTES:
            raise Corrupt(f"its header gives a page size of {self.page_bytes}")
        whole = self.page_bytes * (1 + full * self.region_pages + (trailing and self.reserved + trailing))
        if size < whole:
            raise Corrupt(f"it is truncated: it has {size:,} bytes, and its header says {whole:,}")
        self.slots = [header[64:192], header[192:320]][:: -1 if self.flags & SECOND_IS_PRIMARY else 1]
        if (found := self.slots[0][0]) != FILE_FORMAT and _is_sound(self.slots[0]):
            raise Legacy(f"{path} has redb's file format {found}, and the original cell wrote only {FILE_FORMAT}")
        self.seen: set[int] = set()
        self.unread = size

    def tables(self, names: Container[bytes]) -> dict[bytes, Table] | None:
        """Fall back to the older slot only if a writer died, since otherwise that could drop committed work."""
        if self.flags & TWO_PHASE or not self.flags & UNCLEAN:
            return self._tables_of(self.slots[0], names)
        newer, older = sorted(self.slots, key=lambda slot: -int.from_bytes(slot[104:112], "little"))
        try:
            return self._tables_of(newer, names)
        except Corrupt:
            return self._tables_of(older, names)

    def _tables_of(self, slot: bytes, names: Container[bytes]) -> dict[bytes, Table] | None:
        if not _is_sound(slot) or slot[0] != FILE_FORMAT:
            raise Corrupt("its commit slot fails its checksum")
        if not slot[1]:
            return None
        self.seen, self.unread = set(), self.size
        try:
            directory = self._tree(slot[8:40])
            return {name: self._tree(row[10:42]) if row[9] else {} for name, row in directory.items() if name in names}
        except (struct.error, IndexError):
            raise Corrupt("one of its pages is malformed") from None

    def _tree(self, root: bytes) -> Table:
        number, checksum, count = struct.unpack("<Q16sQ", root)
        rows: Table = {}
        waiting = [(number, checksum)]
        while waiting:
            waiting += reversed(self._visit(*waiting.pop(), rows))
        if len(rows) != count:
            raise Corrupt(f"a table has {len(rows):,} rows and should have {count:,}")
        return rows

    def _visit(self, number: int, checksum: bytes, rows: Table) -> list[Pointer]:
        """Add a leaf's rows, or give a branch's children."""
        page = self._page(number)
        kind, count = struct.unpack_from("<BxH", page)
        if kind not in (LEAF, BRANCH) or not count:
            raise Corrupt(f"page {number:#x} is neither a leaf nor a branch")
        at, items = (4, 2 * count) if kind == LEAF else (8 + 24 * (count + 1), count)
        ends = [at + 4 * items, *struct.unpack_from(f"<{items}I", page, at)]
        if _checksum(page[: ends[-1]]) != checksum:
            raise Corrupt(f"page {number:#x} fails its checksum")
        if ends != sorted(ends) or ends[-1] > len(page):
            raise Corrupt(f"the rows of page {number:#x} do not fit in it")
        if kind == BRANCH:
            children = struct.unpack_from("<" + "16s" * (count + 1) + f"{count + 1}Q", page, 8)
            return list(zip(children[count + 1 :], children[: count + 1], strict=True))
        parts = [page[start:end] for start, end in pairwise(ends)]
        rows.update(zip(parts[:count], parts[count:], strict=True))
        return []

    def _page(self, number: int) -> bytes:
        order, region = number >> 59, number >> 20 & 0xFFFFF
        length = self.page_bytes << order
        start = (
            self.page_bytes * (1 + region * self.region_pages + self.reserved) + (number & 0xFFFFF >> order) * length
        )
        if start + length > self.size:
            raise Corrupt(f"page {number:#x} lies beyond the end of the file")
        self.unread -= length  # Overlapping pages must not make more work than the file's size.
        if start in self.seen or self.unread < 0:
            raise Corrupt(f"page {number:#x} is reached twice")
        self.seen.add(start)
        return os.pread(self.fd, length, start)


def _checksum(data: bytes) -> bytes:
    return xxh3_128_intdigest(data).to_bytes(16, "little")


def _is_sound(slot: bytes) -> bool:
    return _checksum(slot[:112]) == slot[112:]
