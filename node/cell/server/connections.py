"""Bounds on what one connection can use up, which uvicorn's protocols lack."""

import asyncio
import resource

from uvicorn._types import ASGISendEvent
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import PayloadTooBig
from websockets.frames import Close, Frame, Opcode

HEAD_BYTES = 128 * 1024
SPARE_DESCRIPTORS = 256  # The store must always be able to open its files.
FEWEST_CONNECTIONS = 64
TOO_LARGE = 4413  # The close code for a message over the limit.


class Connection(HttpToolsProtocol):
    _held = 0  # The parser has been given this many bytes since it last handed anything on.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """When descriptors run short, a connection with no request under way is closed: this one, if no other."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = max(descriptors - SPARE_DESCRIPTORS, FEWEST_CONNECTIONS)
        is_full = descriptors != resource.RLIM_INFINITY and len(self.connections) >= most
        idle = (other for other in self.connections if isinstance(other, Connection) and other._is_idle())
        unwanted = next(idle, self) if is_full else None
        super().connection_made(transport)
        if unwanted:
            unwanted.transport.abort()

    def _is_idle(self) -> bool:
        return not self.transport.is_closing() and (not self.cycle or self.cycle.response_complete)

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > HEAD_BYTES:
            self.send_400_response(f"The request's headers are larger than the limit of {HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)


class StreamConnection(WebSocketsSansIOProtocol):
    """A WebSocket whose closing always ends, and reaches any peer that is still reading."""

    async def send(self, message: ASGISendEvent) -> None:
        if self.close_sent:  # A ping went unanswered, or a message was refused.
            raise ClientDisconnected
        is_close = message["type"] == "websocket.close"
        if is_close:
            self.writable.set()  # uvicorn would otherwise wait for a stalled reader for ever.
        await super().send(message)
        if is_close:
            self._linger()

    def data_received(self, data: bytes) -> None:
        if self.conn.parser_exc is None:  # The rest of a message that was refused is thrown away.
            super().data_received(data)

    def handle_parser_exception(self) -> None:
        """To hang up on a peer that is still sending would reset the connection, and lose the close frame."""
        if self.close_sent or not isinstance(self.conn.parser_exc, PayloadTooBig):
            return super().handle_parser_exception()
        reason = f"a message is limited to {self.config.ws_max_size >> 20} MiB; for a larger cursor, stream by `cell`"
        self.transport.write(Frame(Opcode.CLOSE, Close(TOO_LARGE, reason).serialize()).serialize(mask=False))
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.close_sent = True
        self.queue.put_nowait({"type": "websocket.disconnect", "code": TOO_LARGE, "reason": reason})
        self._linger()

    def keepalive_timeout(self) -> None:
        super().keepalive_timeout()
        self._linger()

    def _linger(self) -> None:
        """Keep the connection while the peer takes what is left to send, and drop it once the peer takes nothing."""
        if self.close_timer:
            self.close_timer.cancel()
        if not self.disconnected:
            unsent = self.transport.get_write_buffer_size()
            self.close_timer = self.loop.call_later(self.close_timeout, self._drop_if_stalled, unsent)

    def _drop_if_stalled(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() < unsent_before:
            self._linger()
        else:
            self.transport.abort()
