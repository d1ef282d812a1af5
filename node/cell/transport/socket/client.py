"""The other side of the socket: requests to whichever process holds the store."""

import os
import socket
import struct
import threading
from collections.abc import Callable

from cell.stores.embedded.directory import Directory
from cell.transport.encoding import decode_reply, envelope
from cell.transport.socket import frames
from cell.transport.socket.patience import HolderGone, Silence
from cell_engine.commands.base import Progress, Request
from cell_engine.replies import Reply
from cell_model import Chunks, pack, unpack
from cell_model.errors import Error, Invalid

IDLE_CHANNELS = 32
MOST_CHANNELS = 128  # Further threads wait their turn, so that the process keeps some descriptors.
ONE_SECOND = struct.pack("ll", 1, 0)


def encode_request(request: Request) -> bytes:
    """Large values travel as chunks."""
    name, chunks = request.command.command_name, Chunks()
    fields = envelope(request, chunks)
    try:
        return pack((frames.VERSION, name, request.tenant, request.everyone, request.confined, fields, chunks.fresh))
    except (AttributeError, ValueError, OverflowError):
        raise Invalid(f"an argument of `{name}` is of the wrong type, or is not valid Unicode") from None


class Client:
    def __init__(self, directory: Directory, silence: Silence, call_again: Callable[[Request], Reply]) -> None:
        self._directory, self._silence, self._call_again = directory, silence, call_again
        self._idle = [self._connect()]
        self._turns = threading.Semaphore(MOST_CHANNELS)
        self._closed = False

    def _connect(self) -> frames.Channel:
        connection = socket.socket(socket.AF_UNIX)
        try:
            # The kernel's own time-outs cost nothing, where Python's would add a system call to each read.
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                connection.setsockopt(socket.SOL_SOCKET, option, ONE_SECOND)
            with frames.socket_path(self._directory.path) as path:
                connection.connect(path)
            self._directory.check_in_place()  # Otherwise another store's holder has answered.
        except (OSError, Error):
            connection.close()
            raise HolderGone from None
        return frames.Channel(connection, lambda seconds: self._silence.lasts(seconds, _peer_of(connection)))

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        with self._turns:
            kind, body = self._exchange(encode_request(request), progress)
        if kind == frames.REFUSAL:
            raise Error.from_json(unpack(body, Chunks()))
        return decode_reply(body, request, self._call_again)

    def _exchange(self, payload: bytes, progress: Progress | None) -> tuple[bytes, bytes]:
        try:
            channel = self._idle.pop()
        except IndexError:
            channel = self._connect()
        try:
            channel.send(payload)
            while (kind := (data := channel.receive())[:1]) in (frames.PROGRESS, frames.HEARTBEAT):
                if progress and kind == frames.PROGRESS:
                    progress(*unpack(data[1:], Chunks()))
        except BaseException as error:
            channel.close()
            if isinstance(error, OSError):
                raise HolderGone from None
            raise
        if len(self._idle) < IDLE_CHANNELS and not self._closed:
            self._idle.append(channel)
        else:
            channel.close()
        if kind not in (frames.REPLY, frames.REFUSAL):
            raise Invalid("the process that holds the store is another version of cell; restart it")
        return kind, data[1:]

    def close(self) -> None:
        self._closed, idle, self._idle = True, self._idle, []
        for channel in idle:
            channel.close()

    def abandon(self) -> None:
        """In a forked child, let go of the parent's sockets."""
        for channel in self._idle:
            os.close(channel.connection.detach())


def _peer_of(connection: socket.socket) -> int | None:
    if not hasattr(socket, "SO_PEERCRED"):  # Only Linux has it.
        return None
    process: int = struct.unpack("iii", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    return process or None
