"""cell in two processes: `cell serve`, and callers who write HTTP by hand on kept connections, as Restate's do.

Each request has its key checked and each answer a signed receipt.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from commands import command_line
from drivers.cell_threads import COUNTER
from harness import LOOPBACK, Job, answer_of, free_ports, listening, running

run = uvloop.run


class Counters:
    def __init__(self, port: int, key: str) -> None:
        self.port = port
        self.headers = f"host: {LOOPBACK}\r\nauthorization: Bearer {key}\r\ncontent-type: application/json"
        self.connections: dict[str, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    async def ask(self, name: str, method: str, path: str, body: str = "") -> Any:
        reader, writer = self.connections[name]
        request = f"{method} /api/v1{path} HTTP/1.1\r\n{self.headers}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        writer.write(request.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        return json.loads(await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0])))["state"]

    async def add(self, name: str) -> Any:
        if name not in self.connections:
            self.connections[name] = await asyncio.open_connection(LOOPBACK, self.port)
            await self.ask(name, "POST", "/cells", json.dumps({"source": COUNTER, "name": name}))
        return await self.ask(name, "POST", f"/cells/{name}/events", '{"event": 1}')

    async def read(self, name: str) -> Any:
        return await self.ask(name, "GET", f"/cells/{name}")

    async def close(self) -> None:
        for _, writer in self.connections.values():
            writer.close()
            await writer.wait_closed()


@asynccontextmanager
async def open_counters(job: Job) -> AsyncIterator[Counters]:
    (port,) = free_ports(1)
    key = answer_of(command_line(job, "key", "create", "--tenant", "counters"))["key"]
    with running(command_line(job, "serve", "--port", str(port), "--rate", "1000000"), listening(port)):
        counters = Counters(port, key)
        yield counters
        await counters.close()
