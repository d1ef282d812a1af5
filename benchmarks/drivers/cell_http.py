"""cell in two processes: `cell serve`, which also runs the effects, and the same callers as Restate has.

Each request has its key checked and each answer a signed receipt. The effects are coroutines, as Restate's are.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop

import cell
from commands import command_line
from drivers.cell_threads import COUNTER, ORDER, WAIT_SECONDS
from drivers.connections import Connections
from harness import HERE, Job, answer_of, free_ports, listening, running

run = uvloop.run

TENANT = "local"  # `cell serve` deploys an app for this tenant.


class Client(Connections):
    def __init__(self, port: int, key: str) -> None:
        super().__init__(port, f"authorization: Bearer {key}\r\n")
        self.counters: set[str] = set()

    async def order(self, key: str, number: int) -> Any:
        body = json.dumps({"key": key, "value": number, "wait": WAIT_SECONDS})
        return (await self.ask("POST", "/api/v1/programs/order/start", body))["state"]

    async def read_order(self, key: str) -> Any:
        return await self.read(f"order%2F{key}")

    async def add(self, name: str) -> Any:
        if name not in self.counters:
            await self.ask("POST", "/api/v1/cells", json.dumps({"source": COUNTER, "name": name}))
            self.counters.add(name)
        return (await self.ask("POST", f"/api/v1/cells/{name}/events", '{"event": 1}'))["state"]

    async def read(self, name: str) -> Any:
        return (await self.ask("GET", f"/api/v1/cells/{name}"))["state"]


@asynccontextmanager
async def open_client(job: Job) -> AsyncIterator[Client]:
    (port,) = free_ports(1)
    key = answer_of(command_line(job, "key", "create", "--tenant", TENANT))["key"]
    if not job.in_python:
        with cell.open(job.store) as node:
            node.deploy(ORDER, "order", allow=["increment"])
    served = HERE / ("async_shop.py" if job.in_python else "async_adapters.py")
    command = command_line(job, "serve", str(served), "--port", str(port), "--rate", "1000000")
    with running(command, listening(port)):
        client = Client(port, key)
        yield client
        await client.close()
