"""Frames on the holder's socket: a four-byte length, then msgpack."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cell.core.request import Follow, Link, Progress, Request
from cell.log import log
from cell.stores.embedded.directory import SOCKET_FILE
from cell_engine import checks
from cell_engine.effects import Taker
from cell_engine.leases import Lease
from cell_model import Chunks, Tree, freeze, limits, pack, unpack
from cell_model.errors import Corrupt, Error, Invalid, Limit

VERSION = 1
LONGEST_SOCKET_PATH = 100  # the kernel's limit is 104 bytes on macOS and 108 on Linux
LARGEST_FRAME = 2 * limits.STATE_BYTES - 1

PLAIN = (str, bytes, int, float, list, tuple, dict, Tree, type(None))
DONE, REFUSED, PROGRESS = range(3)


@contextmanager
def socket_path(directory: str) -> Iterator[str]:
    """A name for the store's socket that is short enough to use, however deep the store lies."""
    path = os.path.join(directory, SOCKET_FILE)
    if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH:
        yield path
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        os.symlink(directory, link := os.path.join(private, "s"))
        yield os.path.join(link, SOCKET_FILE)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._incoming = connection.makefile("rb")

    def send(self, payload: bytes) -> None:
        if len(payload) > LARGEST_FRAME:
            raise Limit("the request or its answer is larger than the limit of 2 GiB")
        self.connection.sendall(len(payload).to_bytes(4) + payload)

    def receive(self) -> bytes:
        header = self._incoming.read(4)
        length = int.from_bytes(header)
        if len(header) < 4 or length > LARGEST_FRAME or len(payload := self._incoming.read(length)) < length:
            raise ConnectionResetError
        return payload

    def close(self) -> None:
        self._incoming.close()
        self.connection.close()


def frozen_arguments(request: Request, chunks: Chunks) -> dict[str, Any]:
    """Nouns are checked here, since msgpack would quietly turn a tuple into a list."""
    arguments = dict(request.arguments)
    limit = limits.STATE_BYTES if request.command == "create" else limits.VALUE_BYTES
    if "value" in arguments:
        what = "the outcome" if request.command == "outcome" else "the event"
        arguments["value"] = freeze(arguments["value"], chunks, limit, what)
    if "values" in arguments:
        arguments["values"] = [freeze(value, chunks, limit) for value in arguments["values"]]
    return arguments


def encode_request(request: Request) -> bytes:
    """Large nouns travel as chunks."""
    arguments = frozen_arguments(request, chunks := Chunks())
    try:
        return pack((VERSION, request._replace(arguments=arguments), chunks.fresh))
    except (AttributeError, ValueError, OverflowError):
        odd = (
            f"`{name}` cannot be a {type(value).__name__}"
            for name, value in arguments.items()
            if not isinstance(value, PLAIN)
        )
        raise Invalid(
            next(odd, f"an argument of `{request.command}` is of the wrong type, or is not valid Unicode")
        ) from None


def decode_request(payload: bytes) -> Request:
    chunks = Chunks()
    try:
        version, (command, tenant, id, cell, arguments, taker, follow, everyone), fresh = unpack(payload, chunks)
        if version != VERSION:
            raise Invalid("the process that holds the store is another version of cell; restart it")
        chunks.fresh.update(fresh)
        bytes.fromhex(id)
        taker = taker and Taker(Lease(*taker[0]), *taker[1:])
        tenant = checks.label(tenant, "a tenant")
        return Request(
            checks.text(command, "a command"),
            tenant,
            id,
            cell,
            dict(arguments),
            taker,
            follow and Follow(*follow),
            everyone,
        )
    except (TypeError, ValueError, LookupError, Corrupt):
        raise Invalid("the request is malformed") from None


def answer(core: Link, request: Request, progress: Progress | None) -> bytes:
    """Whatever a request holds, the holder must outlive it, and its sender must not be left to send it for ever."""
    try:
        return pack((DONE, core.call(request, progress)))
    except (Error, ConnectionError):
        raise
    except Exception as error:
        log().exception("a request from another process failed")
        raise Invalid(f"the process that holds the store could not do that: {error!r}") from None


def encode_refusal(error: Error) -> bytes:
    return pack((REFUSED, error.to_json() | {"error": str(error).encode(errors="backslashreplace").decode()}))
