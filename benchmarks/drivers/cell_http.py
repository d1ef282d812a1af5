"""cell in two processes: `cell serve`, and the same callers as Restate has.

Each request has its key checked and each answer a signed receipt.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop

from commands import command_line
from drivers.cell_threads import COUNTER
from drivers.connections import Connections
from harness import Job, answer_of, free_ports, listening, running

run = uvloop.run


class Counters(Connections):
    async def add(self, name: str) -> Any:
        if name not in self.connections:
            await self.ask(name, "POST", "/api/v1/cells", json.dumps({"source": COUNTER, "name": name}))
        return (await self.ask(name, "POST", f"/api/v1/cells/{name}/events", '{"event": 1}'))["state"]

    async def read(self, name: str) -> Any:
        return (await self.ask(name, "GET", f"/api/v1/cells/{name}"))["state"]


@asynccontextmanager
async def open_counters(job: Job) -> AsyncIterator[Counters]:
    (port,) = free_ports(1)
    key = answer_of(command_line(job, "key", "create", "--tenant", "counters"))["key"]
    with running(command_line(job, "serve", "--port", str(port), "--rate", "1000000"), listening(port)):
        counters = Counters(port, f"authorization: Bearer {key}\r\n")
        yield counters
        await counters.close()
