"""`cell.open_async`: the same node, for asyncio.

A command that needs no waiting is decided on the event loop, in some tens of microseconds, and all those
decided meanwhile share one sync on another thread. Whatever may block goes to a thread.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from cell.base import BaseNode
from cell.connecting import StoreLike, open_session
from cell.core.request import Link, Request
from cell.flows import Flow
from cell.handle import BaseHandle
from cell.node import DEFAULT_CONCURRENCY
from cell.view import Row, View
from cell.work.adapters import Adapter, by_act
from cell_engine import checks

THREADS = 1024  # made as needed: one for each caller that is waiting for an effect or for another process


class AsyncHandle(BaseHandle[Coroutine[Any, Any, View]]):
    async def follow(self, after: int | None = None, *, states: bool = True) -> AsyncIterator[Row]:
        """Every commit after the index `after`, or from the first, and then each new one as it becomes durable."""
        last = -1 if after is None else after
        while True:
            for commit in (await self._drive(self._next_page(last, states))).history:
                last = commit["index"]
                yield commit


class Lookup(Coroutine[Any, Any, AsyncHandle]):
    """Await it for the handle, or call a command on it at once: `await node.cell("wallet").inspect()`."""

    def __init__(self, find: Coroutine[Any, Any, AsyncHandle]) -> None:
        self._find = find

    def __await__(self) -> Generator[Any, None, AsyncHandle]:
        return self._find.__await__()

    def send(self, value: Any) -> Any:
        return self._find.send(value)

    def throw(self, *error: Any) -> Any:
        return self._find.throw(*error)

    def close(self) -> None:
        self._find.close()

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, View]]:
        if name.startswith("_") or not hasattr(BaseHandle, name):
            raise AttributeError(f"await `node.cell(…)` for its handle before you use {name!r}")

        async def command(*arguments: Any, **options: Any) -> Any:
            return await getattr(await self._find, name)(*arguments, **options)

        return command


class AsyncNode(BaseNode[Coroutine[Any, Any, View], Coroutine[Any, Any, AsyncHandle], Coroutine[Any, Any, list[Row]]]):
    """Use it in an `async with`, or await it and later `close` it. It belongs to the loop that opened it."""

    _runs_cells = False

    def __init__(
        self,
        store: StoreLike = None,
        *,
        adapters: Iterable[Adapter] = (),
        concurrency: int = DEFAULT_CONCURRENCY,
        tenant: str | None = None,
        key: str | None = None,
        create: bool = True,
    ) -> None:
        self._work = by_act(adapters), checks.count(concurrency, "`concurrency`", 1)
        self._connect = partial(open_session, store, tenant, key, create=create, serve=True)
        self._threads = ThreadPoolExecutor(THREADS, "cell-async")
        self._syncer = ThreadPoolExecutor(1, "cell-sync")
        self._unsynced: list[asyncio.Future[None]] = []
        self._syncing = self._closed = False
        self._flows: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._session = await self._loop.run_in_executor(self._threads, self._connect)
        self._session.start_worker(*self._work, self._runs_cells, self._loop)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __enter__(self) -> None:
        raise TypeError("`cell.open_async` needs `async with`; for a plain `with`, use `cell.open`")

    def __exit__(self, *_: object) -> None:
        """Python looks for it before it calls `__enter__`."""

    def cell(self, reference: str) -> Lookup:
        return Lookup(super().cell(reference))

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._loop.run_in_executor(None, self._session.close)
            self._threads.shutdown(wait=False)
            self._syncer.shutdown(wait=False)

    def _handle(self, id: str, created: View | None) -> AsyncHandle:
        return AsyncHandle(self, id, created)

    def _drive(self, flow: Flow[Any], link: Link | None = None) -> Coroutine[Any, Any, Any]:
        worker = self._session.worker
        return (self._shielded if worker and worker.adapters else self._run)(flow, link or self._session.link)

    async def _shielded(self, flow: Flow[Any], link: Link) -> Any:
        """A caller that is cancelled after its event took an operation must not leave the effect undone."""
        task = self._loop.create_task(self._run(flow, link))
        self._flows.add(task)
        task.add_done_callback(self._flows.discard)
        return await asyncio.shield(task)

    async def _run(self, flow: Flow[Any], link: Link) -> Any:
        try:
            step = next(flow)
            while True:
                try:
                    if not isinstance(step, Request):
                        answer = await self._loop.run_in_executor(self._threads, step)
                    elif done := link.call_at_once(step):
                        answer = done[0]
                        await self._synced(done[1])
                    elif self._closed:
                        answer = link.call(step)  # which refuses at once
                    else:
                        answer = await self._loop.run_in_executor(self._threads, link.call, step)
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(answer)
        except StopIteration as end:
            return end.value

    def _synced(self, sync: Callable[[], None]) -> "asyncio.Future[None]":
        future = self._loop.create_future()
        self._unsynced.append(future)
        if not self._syncing:
            self._syncing = True
            self._loop.call_soon(self._start_sync, sync)  # after the other callers that are ready have had their turn
        return future

    def _start_sync(self, sync: Callable[[], None]) -> None:
        batch, self._unsynced = self._unsynced, []

        def work() -> None:
            failure = None
            try:
                sync()
            except Exception as error:
                failure = error
            self._loop.call_soon_threadsafe(self._end_sync, sync, batch, failure)

        if self._closed:
            work()
        else:
            self._syncer.submit(work)

    def _end_sync(
        self, sync: Callable[[], None], batch: "list[asyncio.Future[None]]", failure: Exception | None
    ) -> None:
        for future in batch:
            if future.cancelled():
                continue
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(None)
        if self._unsynced:
            self._start_sync(sync)
        else:
            self._syncing = False
