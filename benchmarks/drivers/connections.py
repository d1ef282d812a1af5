"""HTTP written by hand on kept connections, so that no client library takes a server's CPU."""

import asyncio
import json
from typing import Any

from harness import LOOPBACK, WrongResult


class Connections:
    """A pool, which grows until every caller has a connection."""

    def __init__(self, port: int, headers: str = "") -> None:
        self.port = port
        self.headers = f"host: {LOOPBACK}\r\n{headers}content-type: application/json"
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, method: str, path: str, body: str = "") -> Any:
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(LOOPBACK, self.port)
        request = f"{method} {path} HTTP/1.1\r\n{self.headers}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        writer.write(request.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self.idle.append((reader, writer))
        if not head.startswith(b"HTTP/1.1 2"):
            raise WrongResult(f"{method} {path} gave {head.splitlines()[0]!r}: {answer!r:.300}")
        return json.loads(answer) if answer else None

    async def close(self) -> None:
        for _, writer in self.idle:
            writer.close()
            await writer.wait_closed()
