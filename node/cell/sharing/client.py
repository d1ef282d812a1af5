"""The other side of the socket: requests to whichever process holds the store."""

import os
import socket
import threading
from collections.abc import Callable

from cell.core.request import HolderGone, Progress, Reply, Request
from cell.sharing import wire
from cell.stores.embedded.directory import Directory
from cell_model import Chunks, unpack
from cell_model.errors import Error

IDLE_CHANNELS = 32
MOST_CHANNELS = 128  # further threads wait their turn, so that the process keeps some descriptors


class Client:
    def __init__(self, directory: Directory, call_again: Callable[[Request], Reply]) -> None:
        self._directory, self._call_again = directory, call_again
        self._idle = [self._connect()]
        self._turns = threading.Semaphore(MOST_CHANNELS)

    def _connect(self) -> wire.Channel:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with wire.socket_path(self._directory.path) as path:
                connection.connect(path)
            self._directory.check_in_place()  # Otherwise another store's holder has answered.
        except (OSError, Error):
            connection.close()
            raise HolderGone from None
        return wire.Channel(connection)

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        with self._turns:
            return self._call(request, progress)

    def _call(self, request: Request, progress: Progress | None) -> Reply:
        payload = wire.encode_request(request)
        try:
            channel = self._idle.pop()
        except IndexError:
            channel = self._connect()
        owner = request._replace(command="chunk", taker=None, follow=None)
        # Large nouns come as references, and their chunks are fetched if and when they are read.
        chunks = Chunks(lambda particle: self._call_again(owner._replace(arguments={"particle": particle}))["data"])
        try:
            channel.send(payload)
            while (answer := unpack(channel.receive(), chunks))[0] == wire.PROGRESS:
                if progress:
                    progress(*answer[1])
        except BaseException as error:
            channel.close()
            if isinstance(error, OSError):
                raise HolderGone from None
            raise
        if len(self._idle) < IDLE_CHANNELS:
            self._idle.append(channel)
        else:
            channel.close()
        kind, body = answer
        if kind == wire.REFUSED:
            raise Error.from_json(body)
        owner = owner._replace(cell=body.get("cell"))
        return body  # type: ignore[no-any-return]

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for channel in idle:
            channel.close()

    def abandon(self) -> None:
        for channel in self._idle:
            os.close(channel.connection.detach())
