"""cell through `cell.open_async`, on the standard event loop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import cell
from drivers.cell_threads import COUNTER
from harness import Job


class Counters:
    def __init__(self, node: cell.AsyncNode) -> None:
        self.node = node
        self.handles: dict[str, cell.AsyncHandle] = {}

    async def add(self, name: str) -> Any:
        if name not in self.handles:
            self.handles[name] = await self.node.create(COUNTER, name=name)
        return (await self.handles[name].submit(1)).state

    async def read(self, name: str) -> Any:
        handle = await self.node.cell(name)
        return (await handle.inspect()).state


@asynccontextmanager
async def open_counters(job: Job) -> AsyncIterator[Counters]:
    async with cell.open_async(job.store) as node:
        yield Counters(node)
