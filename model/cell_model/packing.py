"""Canonical bytes, their length and their digest. specs/nouns.md is the authority."""

import threading
from typing import Any

import msgpack
from blake3 import blake3

Noun = Any

# Extension types. The last three also name the kind of a chunk.
BIG_INTEGER, LIST, MAP, TEXT = range(4)
BIG_INTEGER_BYTES = 33

INLINE_BYTES = 1024  # A list, map or text that is any larger is a tree.
_MOST_BUFFERED_BYTES = 1 << 20


def _extension(value: Any) -> Any:
    if isinstance(value, int):
        return msgpack.ExtType(BIG_INTEGER, value.to_bytes(BIG_INTEGER_BYTES, "big", signed=True))
    return value.reference()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.packer = msgpack.Packer(default=_extension)


_thread = _PerThread()


def pack(data: Any) -> bytes:
    """The canonical bytes of frozen nouns, which may stand in tuples and lists, beside bytes."""
    packed = _thread.packer.pack(data)
    if len(packed) > _MOST_BUFFERED_BYTES:  # A packer's buffer never shrinks, and each thread has one.
        _thread.packer = msgpack.Packer(default=_extension)
    return packed


def pack_each(items: list[Any]) -> list[bytes]:
    return list(map(_thread.packer.pack, items))


def array_header(count: int) -> bytes:
    return _thread.packer.pack_array_header(count)


def digest(data: bytes) -> bytes:
    return blake3(data).digest()


def header_size(count: int) -> int:
    """The bytes that msgpack puts before the entries of a list or a map."""
    return 1 if count < 16 else 3 if count < 1 << 16 else 5


def text_header_size(length: int) -> int:
    return 1 if length < 32 else 2 if length < 256 else 3 if length < 1 << 16 else 5
