"""Frames on the holder's socket: a four-byte length, and then that many bytes."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cell.stores.embedded.directory import SOCKET_FILE
from cell_model import limits
from cell_model.errors import Limit

VERSION = 2
LONGEST_SOCKET_PATH = 100  # The kernel's limit is 104 bytes on macOS and 108 on Linux.
LARGEST_FRAME = 2 * limits.STATE_BYTES - 1
HEADER_BYTES = 4
READ_BYTES = 1 << 16

# Each frame from the holder begins with one of these. A heartbeat says only that the holder is still at work.
REPLY, REFUSAL, PROGRESS, HEARTBEAT = b"R", b"X", b"P", b"H"
HEARTBEAT_SECONDS = 1.0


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


def frame(payload: bytes) -> bytes:
    if len(payload) > LARGEST_FRAME:
        raise Limit(f"the request or its answer is {len(payload):,} bytes, which is larger than the limit of 2 GiB")
    return len(payload).to_bytes(HEADER_BYTES) + payload


class Channel:
    """If the socket has time-outs, `on_silence` is called after each, with their number in a row. It may raise."""

    def __init__(self, connection: socket.socket, on_silence: Callable[[int], None] = lambda count: None) -> None:
        self.connection = connection
        self._on_silence = on_silence
        self._received = bytearray()

    def send(self, payload: bytes) -> None:
        unsent, silences = memoryview(frame(payload)), 0
        while unsent:
            try:
                unsent, silences = unsent[self.connection.send(unsent) :], 0
            except BlockingIOError:
                self._on_silence(silences := silences + 1)

    def receive(self) -> bytes:
        self._fill(HEADER_BYTES)
        end = HEADER_BYTES + int.from_bytes(self._received[:HEADER_BYTES])
        if end > HEADER_BYTES + LARGEST_FRAME:
            raise ConnectionResetError
        self._fill(end)
        payload = bytes(memoryview(self._received)[HEADER_BYTES:end])
        del self._received[:end]
        return payload

    def _fill(self, length: int) -> None:
        silences = 0
        while len(self._received) < length:
            try:
                data = self.connection.recv(READ_BYTES)
            except BlockingIOError:
                self._on_silence(silences := silences + 1)
                continue
            if not data:
                raise ConnectionResetError
            self._received += data
            silences = 0

    def close(self) -> None:
        self.connection.close()
