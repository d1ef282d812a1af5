"""The holder's side of the socket: a thread for each connection."""

import os
import resource
import socket
import threading
from contextlib import suppress

from cell.core.core import Core
from cell.sharing import wire
from cell_model import pack
from cell_model.errors import Error

PARTING_SECONDS = 5  # how long a client that does not read its last reply can hold up a close
SPARE_DESCRIPTORS = 144  # for the tables and the rest of the process, which clients must not starve
FEWEST_CLIENTS = 8


class Listener:
    def __init__(self, directory: str, core: Core) -> None:
        self._core = core
        self._lock = threading.Lock()
        self._serving: dict[socket.socket, threading.Thread] = {}
        self._closing = threading.Event()
        self._directory = directory
        self._socket = socket.socket(socket.AF_UNIX)
        with wire.socket_path(directory) as path:
            with suppress(FileNotFoundError):
                os.unlink(path)  # a dead holder's
            self._socket.bind(path)
            os.chmod(path, 0o600)
            self._bound = os.stat(path)
        self._socket.listen(1024)
        self._accepting = threading.Thread(target=self._accept, name="cell-listener", daemon=True)
        self._accepting.start()

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                connection, _ = self._socket.accept()
            except OSError:  # closing, or out of descriptors: the client waits in the backlog
                self._closing.wait(0.01)
                continue
            self._make_room()
            thread = threading.Thread(target=self._serve, args=(connection,), name="cell-client", daemon=True)
            with self._lock:
                self._serving[connection] = thread
            thread.start()

    def _make_room(self) -> None:
        """Turn the oldest clients away, once they have their answers. They connect again when they need to."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        while descriptors != resource.RLIM_INFINITY and not self._closing.is_set():
            with self._lock, suppress(OSError):
                if len(self._serving) < max(descriptors - SPARE_DESCRIPTORS, FEWEST_CLIENTS):
                    return
                oldest = next(iter(self._serving))
                self._serving[oldest] = self._serving.pop(oldest)
                oldest.shutdown(socket.SHUT_RD)
            self._closing.wait(0.002)

    def _serve(self, connection: socket.socket) -> None:
        channel = wire.Channel(connection)
        try:
            while not self._closing.is_set():
                channel.send(self._answer(channel, channel.receive()))
        except (OSError, Error):
            pass  # the client has gone
        finally:
            with self._lock:
                del self._serving[connection]
                channel.close()

    def _answer(self, channel: wire.Channel, payload: bytes) -> bytes:
        def progress(done: int, total: int) -> None:
            channel.send(pack((wire.PROGRESS, (done, total))))

        try:
            return wire.answer(self._core, wire.decode_request(payload), progress)
        except Error as error:
            return wire.encode_refusal(error)

    def close(self) -> None:
        """Requests under way are finished and answered. Clients then find the socket gone, and one takes over."""
        self._closing.set()
        with wire.socket_path(self._directory) as path, socket.socket(socket.AF_UNIX) as knock, suppress(OSError):
            if os.path.samestat(os.stat(path), self._bound):  # It may be another store's by now.
                knock.connect(path)  # closing a socket does not wake its `accept` on every system
                os.unlink(path)
                self._accepting.join()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # On Linux this wakes it even if the file is gone.
        self._socket.close()
        with self._lock:
            serving = dict(self._serving)
            for connection in serving:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RD)
        for connection, thread in serving.items():
            thread.join(PARTING_SECONDS)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def abandon(self) -> None:
        """In a forked child: let go of the parent's sockets, so that they close when the parent dies."""
        for connection in (self._socket, *self._serving):
            if connection.fileno() >= 0:
                os.close(connection.detach())
