"""Request bodies in, and JSON out. What is large is worked on by a thread, so the event loop goes on."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.requests import ClientDisconnect, Request

from cell.server.host import Host
from cell.server.refusals import TooLarge
from cell_model import Tree, limits, measure, particle, plain
from cell_model.errors import Invalid
from cell_model.jsontext import parse_json

SMALL_BYTES = 16 * 1024
ENVELOPE_LEVELS = 4  # that a body may put around a noun, whose own depth the core checks
SHOWN_BYTES = 4 * limits.VALUE_BYTES  # a short program can make a state that is a gigabyte as JSON


async def pieces(request: Request, most: int) -> AsyncIterator[bytes]:
    def require_within(size: int) -> None:
        if size > most:
            raise TooLarge(f"the body is larger than this server's limit of {most:,} bytes")

    require_within(int(request.headers.get("content-length", 0)))
    size = 0
    try:
        async for piece in request.stream():
            require_within(size := size + len(piece))
            yield piece
    except ClientDisconnect:
        raise Invalid("the body was cut short") from None


async def read_json(request: Request, host: Host) -> Any:
    """An empty body is an object with no fields."""
    data = b"".join([piece async for piece in pieces(request, host.limits.body)])
    return parse(data) if len(data) <= SMALL_BYTES else await host.aside(parse, data)


def parse(data: bytes) -> Any:
    try:
        return parse_json(data.decode() or "{}", limits.NESTING + ENVELOPE_LEVELS)
    except UnicodeDecodeError as error:
        raise Invalid(f"the body is not UTF-8 (at byte {error.start:,})") from None


class _Large(Exception):
    pass


def _refuse_large(value: Any) -> Any:
    if isinstance(value, Tree):
        raise _Large
    return _expand(value)


def _expand(value: Any) -> Any:
    if isinstance(value, Tree):
        return plain(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode_small = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_refuse_large).encode
encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_expand).encode


async def write_json(answer: Any, host: Host) -> bytes:
    try:
        return _encode_small(answer).encode()
    except _Large:  # its chunks have yet to be read from the store
        return await host.aside(lambda: encode(_abridged(answer)).encode())


def _abridged(answer: Any) -> Any:
    """A state that is too large to send is named by its particle, as history does it."""
    if not isinstance(answer, dict):
        return answer
    if isinstance(state := answer.get("state"), Tree) and (size := measure(state)[0]) > SHOWN_BYTES:
        rest = {name: value for name, value in answer.items() if name != "state"}
        return rest | {"large_state": {"bytes": size, "particle": particle(state).hex()}}
    return answer | {"view": _abridged(answer["view"])} if "view" in answer else answer
