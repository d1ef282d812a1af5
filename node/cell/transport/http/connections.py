"""Requests to one server, on connections that are kept. Whatever is not answered is sent again for a while."""

import json
import os
import socket
import time
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException, HTTPResponse
from ssl import SSLCertVerificationError
from typing import BinaryIO, TypeVar

from cell.backoff import delays
from cell.link import FORKED
from cell.transport.http.address import Address
from cell_model.errors import Busy, Error, Invalid, Storage

T = TypeVar("T")

PATIENCE_SECONDS = 30.0
CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 3600.0  # `verify` may take long, and says nothing meanwhile.
IDLE_CONNECTIONS = 64
PASSING = (429, 502, 503, 504)  # After these statuses, the same request may succeed.


def _connect(connection: HTTPConnection) -> None:
    connection.connect()
    connection.sock.settimeout(ANSWER_SECONDS)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


class Connections:
    def __init__(self, address: Address, key: str) -> None:
        self._address, self._key = address, key
        self._idle: list[HTTPConnection] = []
        self._process, self._closed = os.getpid(), False

    def exchange(
        self,
        method: str,
        path: str,
        body: bytes | BinaryIO | None,
        read: Callable[[HTTPResponse], T],
        patience: float = PATIENCE_SECONDS,
    ) -> T:
        """The request must be safe to repeat, as one with an id is."""
        deadline, pauses = None, delays(0.02, 0.5)
        while True:
            connection = self._connection()
            was_kept = connection.sock is not None
            try:
                response = self._send(connection, method, path, body)
                if response.status == 200:
                    answer = read(response)
                    self._keep(connection)
                    return answer
                failure = self._refusal(response)
                if response.status not in PASSING:
                    raise failure
            except SSLCertVerificationError as error:
                connection.close()
                raise Invalid(f"the certificate of {self._address.shown} is refused: {error.verify_message}") from None
            except (OSError, HTTPException) as error:
                failure = self._unreachable(error)
            except BaseException:
                connection.close()
                raise
            connection.close()
            deadline = deadline or time.monotonic() + patience
            if not was_kept:  # A connection that was kept may only have been closed for lying idle.
                if time.monotonic() >= deadline:
                    raise Busy(str(failure))
                time.sleep(next(pauses))

    def _connection(self) -> HTTPConnection:
        if self._closed:
            raise Storage(f"the store {self._address.shown} is closed")
        if self._process != os.getpid():
            raise Invalid(FORKED)
        try:
            return self._idle.pop()
        except IndexError:
            return self._address.connection(CONNECT_SECONDS)

    def _send(self, connection: HTTPConnection, method: str, path: str, body: bytes | BinaryIO | None) -> HTTPResponse:
        if connection.sock is None:
            _connect(connection)
        headers = {"authorization": f"Bearer {self._key}"}
        if isinstance(body, bytes):
            headers["content-type"] = "application/json"
        elif body:
            headers |= {"content-type": "application/octet-stream", "content-length": str(body.seek(0, os.SEEK_END))}
            body.seek(0)
        connection.request(method, f"{self._address.path}/api/v1{path}", body, headers)
        return connection.getresponse()

    def _keep(self, connection: HTTPConnection) -> None:
        if len(self._idle) < IDLE_CONNECTIONS and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()

    def _refusal(self, response: HTTPResponse) -> Error:
        try:
            return Error.from_json(json.loads(response.read()))
        except (ValueError, LookupError, TypeError, AttributeError):
            return Storage(f"{self._address.shown} answered with the status {response.status}, and not as cell does")

    def _unreachable(self, error: Exception) -> Error:
        return Busy(f"the server {self._address.shown} does not answer ({error}). Check that `cell serve` runs there")

    def close(self) -> None:
        self._closed, idle, self._idle = True, self._idle, []
        for connection in idle:
            connection.close()
