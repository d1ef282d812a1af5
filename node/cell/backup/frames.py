"""The bundle file: a first line, then frames whose checksums form a chain, then an end frame.

    frame = length (4 bytes) · msgpack list that starts with its kind · BLAKE3 of the previous checksum and both

specs/store.md lists the kinds.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgpack

from cell.files import open_input
from cell_model import digest
from cell_model.errors import Corrupt
from cell_model.records import FORMAT

KIND = b"cell bundle, format "
MAGIC = b"%s%d\n" % (KIND, FORMAT)
# What the chain of checksums starts from, for each first line that can be read. Format 1 left its line unchecked.
FIRST_CHECKS = {KIND + b"1\n": b"", MAGIC: MAGIC}
CHECK_BYTES = 16
FRAME_BYTES = 1 << 20  # Frames are cut at about this size.
LARGEST_FRAME = 1 << 30


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._check = file, FIRST_CHECKS[MAGIC]
        file.write(MAGIC)

    def write(self, *fields: Any) -> None:
        payload = msgpack.packb(fields)
        body = len(payload).to_bytes(4) + payload
        self._check = digest(self._check + body)[:CHECK_BYTES]
        self._file.write(body + self._check)


def read(path: str) -> Iterator[tuple[int, list[Any]]]:
    """Each frame, and the offset of its end. The iteration finishes only if the whole file is sound."""
    with open_input(path) as file:
        if (first := file.read(len(MAGIC))) not in FIRST_CHECKS:
            newer = "was written by a newer version of cell; upgrade cell to read it"
            other = newer if first.startswith(KIND) else "is not a bundle; `cell export` makes one"
            raise Corrupt(f"{path} is damaged at its start, or {other}", offset=0)
        size, check = file.seek(0, 2), FIRST_CHECKS[first]
        offset = file.seek(len(MAGIC))
        while True:
            header = file.read(4)
            length = int.from_bytes(header)
            if offset + 4 + length + CHECK_BYTES > size or length > LARGEST_FRAME:
                raise damaged(path, offset, "it is cut short, or a frame's length is damaged")
            payload = file.read(length)
            check = digest(check + header + payload)[:CHECK_BYTES]
            if file.read(CHECK_BYTES) != check:
                raise damaged(path, offset, f"the frame of {length:,} bytes that starts there fails its checksum")
            try:
                fields = msgpack.unpackb(payload)
            except (ValueError, msgpack.UnpackException):
                fields = None
            if type(fields) is not list or not fields:
                raise damaged(path, offset, "a frame is malformed")
            offset = file.tell()
            if fields == ["end"]:
                break
            yield offset, fields
        if offset != size:
            raise damaged(path, offset, "there is more after its end")


def check(path: str) -> None:
    for _ in read(path):
        pass


def damaged(path: str, offset: int, problem: str) -> Corrupt:
    return Corrupt(f"the bundle {path} is damaged at byte {offset:,}: {problem}. Nothing was imported", offset=offset)
