"""Bounds on what a stranger can use up before any credential is read. uvicorn's HTTP protocol has none of its own."""

import asyncio
import resource

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_BYTES = 128 * 1024
SPARE_DESCRIPTORS = 256  # the store must always be able to open its files
FEWEST_CONNECTIONS = 64


class Connection(HttpToolsProtocol):
    _held = 0  # bytes that the parser has been given since it last handed anything on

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
