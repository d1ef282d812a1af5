"""HTTP written by hand on kept connections, so that no client library takes a server's CPU."""

import asyncio
import json
from typing import Any

from harness import LOOPBACK


class Connections:
    """One for each caller."""

    def __init__(self, port: int, headers: str = "") -> None:
        self.port = port
        self.headers = f"host: {LOOPBACK}\r\n{headers}content-type: application/json"
        self.connections: dict[str, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    async def ask(self, caller: str, method: str, path: str, body: str = "") -> Any:
        if caller not in self.connections:
            self.connections[caller] = await asyncio.open_connection(LOOPBACK, self.port)
        reader, writer = self.connections[caller]
        request = f"{method} {path} HTTP/1.1\r\n{self.headers}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        writer.write(request.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        return json.loads(await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0])))

    async def close(self) -> None:
        for _, writer in self.connections.values():
            writer.close()
            await writer.wait_closed()
