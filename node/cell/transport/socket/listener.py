"""The holder's side of the socket: a thread for each connection."""

import os
import resource
import socket
import threading
from contextlib import suppress

from cell.holder.holder import Closing, Holder
from cell.log import log
from cell.transport.encoding import encode_reply, refusal_json
from cell.transport.socket import frames
from cell_engine import checks
from cell_engine.commands.base import Progress, Request
from cell_model import Chunks, pack, unpack
from cell_model.errors import Corrupt, Error, Invalid

PARTING_SECONDS = 5  # A client that does not read its last reply can hold up a close for this long.
SPARE_DESCRIPTORS = 144  # These are for the tables and the rest of the process, which clients must not starve.
FEWEST_CLIENTS = 8


class Listener:
    def __init__(self, directory: str, holder: Holder) -> None:
        self._holder = holder
        self._lock = threading.Lock()
        self._serving: dict[socket.socket, threading.Thread] = {}
        self._at_work: dict[socket.socket, threading.Lock] = {}  # A connection's lock is held while it is written to.
        self._closing = threading.Event()
        self._directory = directory
        self._socket = socket.socket(socket.AF_UNIX)
        with frames.socket_path(directory) as path:
            with suppress(FileNotFoundError):
                os.unlink(path)  # It is a dead holder's.
            self._socket.bind(path)
            os.chmod(path, 0o600)
            self._bound = os.stat(path)
        self._socket.listen(1024)
        self._accepting = threading.Thread(target=self._accept, name="cell-listener", daemon=True)
        self._accepting.start()
        threading.Thread(target=self._beat, name="cell-heartbeat", daemon=True).start()

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                connection, _ = self._socket.accept()
            except OSError:  # It is closing, or out of descriptors, and then the client waits in the backlog.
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
        channel, writing = frames.Channel(connection), threading.Lock()

        def send(payload: bytes) -> None:
            with writing:
                channel.send(payload)

        try:
            while not self._closing.is_set():
                payload = channel.receive()
                self._at_work[connection] = writing
                reply = answer(self._holder, payload, lambda done, total: send(frames.PROGRESS + pack((done, total))))
                del self._at_work[connection]
                send(reply)
        except (OSError, Error):
            pass  # The client has gone, or must send its request again to the next holder.
        finally:
            with self._lock, writing:
                self._at_work.pop(connection, None)
                del self._serving[connection]
                channel.close()

    def _beat(self) -> None:
        """Let each client that waits tell a long request from a holder that has stopped."""
        while not self._closing.wait(frames.HEARTBEAT_SECONDS):
            for connection, writing in self._at_work.copy().items():
                if writing.acquire(blocking=False):
                    with suppress(OSError):
                        connection.send(frames.frame(frames.HEARTBEAT), socket.MSG_DONTWAIT)
                    writing.release()

    def close(self) -> None:
        """Requests under way are finished and answered. Clients then find the socket gone, and one takes over."""
        self._closing.set()
        with frames.socket_path(self._directory) as path, socket.socket(socket.AF_UNIX) as knock, suppress(OSError):
            if os.path.samestat(os.stat(path), self._bound):  # It may be another store's by now.
                knock.connect(path)  # Closing a socket does not wake its `accept` on every system.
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


def answer(holder: Holder, payload: bytes, progress: Progress | None) -> bytes:
    """Whatever a request holds, the holder must outlive it, and its sender must not be left to send it for ever."""
    try:
        return frames.REPLY + encode_reply(holder.call(decode_request(payload), progress))
    except (Closing, ConnectionError):
        raise
    except Error as error:
        refusal = error
    except Exception as error:
        log().exception("a request from another process failed")
        refusal = Invalid(f"the process that holds the store could not do that: {error!r}")
    return frames.REFUSAL + pack(refusal_json(refusal))


def decode_request(payload: bytes) -> Request:
    from cell.transport.decoding import all_commands, read_request  # Most holders never get a request.

    chunks = Chunks()
    try:
        version, *parts = unpack(payload, chunks)
        if version != frames.VERSION:
            raise Invalid("the process that holds the store is another version of cell; restart it")
        name, tenant, everyone, confined, fields, fresh = parts
        chunks.fresh.update(fresh)
        kind = all_commands().get(name)
    except (TypeError, ValueError, Corrupt):
        raise Invalid("the request is malformed") from None
    if kind is None:
        raise Invalid(f"the process that holds the store has no command {name!r}; it may be an older version of cell")
    request = read_request(kind, fields, checks.label(tenant, "a tenant"))
    return request._replace(everyone=bool(everyone), confined=bool(confined))
