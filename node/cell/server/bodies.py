"""Request bodies in, and JSON out. What is large is worked on by a thread, so the event loop goes on."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect, Request

from cell.server.host import Host
from cell.server.refusals import TooLarge
from cell_engine.abridging import abridged
from cell_model import Tree, limits
from cell_model.errors import Invalid
from cell_model.jsontext import parse_json

SMALL_BYTES = 16 * 1024
ENVELOPE_LEVELS = 4  # A body may wrap a noun in this many levels. The engine checks the noun's own depth.


async def pieces(request: Request, most: int) -> AsyncIterator[bytes]:
    def require_within(size: int) -> None:
        if size > most:
            raise TooLarge(
                f"the body is at least {size:,} bytes, which is larger than this server's limit of {most:,} bytes"
            )

    require_within(int(request.headers.get("content-length", 0)))
    size = 0
    try:
        async for piece in request.stream():
            require_within(size := size + len(piece))
            yield piece
    except ClientDisconnect:
        raise Invalid("the body was cut short") from None


def parse(data: bytes) -> Any:
    """An empty body is an object with no fields."""
    try:
        return parse_json(data.decode() or "{}", limits.NESTING + ENVELOPE_LEVELS)
    except UnicodeDecodeError as error:
        raise Invalid(f"the body is not UTF-8 (at byte {error.start:,})") from None


class _Lazy(Exception):
    """A part of the answer has yet to be read from the store."""


def _refuse(value: Any) -> NoReturn:
    if isinstance(value, Tree | Mapping):
        raise _Lazy
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_refuse).encode


def encode(answer: Any) -> str:
    """Return an answer as JSON text. This reads its large values from the store, so it may block."""
    return _encode(abridged(answer))


async def write_json(answer: Any, host: Host) -> str:
    try:
        return _encode(answer)
    except _Lazy:
        return await host.aside(encode, answer)
