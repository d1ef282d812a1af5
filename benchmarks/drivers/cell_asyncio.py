"""cell through `cell.open_async`, on the standard event loop. The effects are coroutines, as Restate's are."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import async_shop
import cell
from async_adapters import increment, one
from drivers.cell_threads import COUNTER, EFFECT_COUNTER, ORDER
from harness import Job


class Client:
    def __init__(self, node: cell.AsyncNode, order_program: Any) -> None:
        self.node, self.order_program = node, order_program
        self.handles: dict[str, cell.AsyncHandle] = {}

    async def order(self, key: str, number: int) -> Any:
        return await self.node.execute(self.order_program, key, number)

    async def read_order(self, key: str) -> Any:
        return await self.read(f"order/{key}")

    async def add(self, name: str, source: str = COUNTER) -> Any:
        if name not in self.handles:
            self.handles[name] = await self.node.create(source, allow=["one"], name=name)
        return (await self.handles[name].submit(1)).state

    async def add_by_effect(self, name: str) -> Any:
        return await self.add(name, EFFECT_COUNTER)

    async def read(self, name: str) -> Any:
        handle = await self.node.cell(name)
        return (await handle.inspect()).state


@asynccontextmanager
async def open_client(job: Job) -> AsyncIterator[Client]:
    if job.in_python:
        async with cell.open_async(job.store, app=async_shop.app) as node:
            yield Client(node, async_shop.order)
    else:
        async with cell.open_async(job.store, adapters=[one, increment]) as node:
            await node.deploy(ORDER, "order", allow=["increment"])
            yield Client(node, "order")
