"""The driver for asyncio.

A command that needs no waiting is decided on the event loop, in some tens of microseconds, and all those decided
meanwhile share one sync. An async adapter is simply awaited. Only what blocks takes a thread.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import GEN_CREATED, getgeneratorstate
from typing import Any, TypeVar

from cell.link import Link, needs_sync
from cell.worker import calling
from cell.worker.interrupts import is_from_signal
from cell.worker.steps import (
    AdapterResult,
    Flow,
    LongRequest,
    Overran,
    Park,
    Protect,
    Raised,
    RunAdapter,
    Spawn,
    StartLoop,
    Step,
)
from cell.worker.threads import ThreadDriver
from cell_engine.commands.base import Request
from cell_engine.replies import Reply
from cell_model import Tree
from cell_model.errors import Error

T = TypeVar("T")

THREADS = 1024  # This bounds what may block for long, such as adapters. Threads are made only as they are needed.
REQUEST_THREADS = 64  # A request keeps the interpreter busy or waits for a connection, so more would gain nothing.
# While syncs are this quick, the loop waits for them itself. A trip to another thread would take longer than they do.
QUICK_SYNC_SECONDS = 0.001


class AsyncioDriver:
    """It belongs to the loop that made it."""

    def __init__(self, link: Link, request_threads: int = REQUEST_THREADS) -> None:
        self.link = link
        self._loop = asyncio.get_running_loop()
        self.threads = ThreadDriver(link, self._loop, self._spawn_from_any_thread)  # For flows that must block.
        # Requests have a pool of their own, so they never wait behind adapters that are waiting for them.
        self._requests = ThreadPoolExecutor(request_threads, "cell-request")
        self._blocking = ThreadPoolExecutor(THREADS, "cell-blocking")
        self._syncer = ThreadPoolExecutor(1, "cell-sync")
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unsynced: list[asyncio.Future[None]] = []
        self._is_syncing = self._closed = False
        self._sync_seconds = 0.0  # This is a running mean, in which the latest sync counts for a quarter.

    async def run(self, flow: Flow[T]) -> T:
        try:
            step = next(flow)
            while True:
                try:
                    result = await (self._request(step) if type(step) is Request else self._do(step))
                except BaseException as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as end:
            value: T = end.value
            return value

    async def _do(self, step: Step) -> Any:
        match step:
            case Protect(flow):
                return await asyncio.shield(self._spawn(flow))
            case RunAdapter():
                return await self._run_adapter(step)
            case Park():
                return await self._park(step)
            case LongRequest(request, progress):
                return await self.in_thread(self.link.call, request, progress)
            case Spawn(flow):
                self._spawn(flow)
            case StartLoop(flow):
                self.threads.start_loop(flow)

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that blocks, with the caller's context variables."""
        if self._closed:
            return function(*arguments)  # It is refused at once.
        return await self._loop.run_in_executor(self._blocking, copy_context().run, function, *arguments)

    # Requests

    async def _request(self, request: Request) -> Reply:
        if self._closed:
            return self.link.call(request)  # It is refused at once.
        # The reply to a worker's request may be an effect to carry out, so it is awaited whatever happens.
        is_vital = request.taker is not None
        try:
            reply = self.link.call_at_once(request)
        except Error:
            await self._sync(is_vital)
            raise
        if reply:
            if needs_sync(request, reply):
                await (self._sync(is_vital) if is_vital else self._synced())
            return reply
        pool = self._blocking if request.command.polls else self._requests
        calling_link = self._loop.run_in_executor(pool, self.link.call, request)
        return await (_despite_cancelling(calling_link) if is_vital else calling_link)

    async def _sync(self, is_vital: bool) -> None:
        while True:
            try:
                return await self._synced()
            except asyncio.CancelledError:
                if not is_vital:
                    raise

    def _synced(self) -> "asyncio.Future[None]":
        future = self._loop.create_future()
        self._unsynced.append(future)
        if not self._is_syncing:
            self._is_syncing = True
            self._loop.call_soon(self._start_sync)  # The other callers that are ready have their turn first.
        return future

    def _start_sync(self) -> None:
        batch, self._unsynced = self._unsynced, []

        if self._closed or self._sync_seconds < QUICK_SYNC_SECONDS:
            self._end_sync(batch, self._timed_sync())
        else:
            self._syncer.submit(lambda: self._loop.call_soon_threadsafe(self._end_sync, batch, self._timed_sync()))

    def _timed_sync(self) -> Exception | None:
        started = time.perf_counter()
        try:
            self.link.sync()
        except Exception as error:
            return error
        self._sync_seconds += (time.perf_counter() - started - self._sync_seconds) / 4
        return None

    def _end_sync(self, batch: "list[asyncio.Future[None]]", failure: Exception | None) -> None:
        for future in batch:
            if future.cancelled():
                continue
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(None)
        if self._unsynced:
            self._start_sync()
        else:
            self._is_syncing = False

    # Adapters and waiting

    async def _run_adapter(self, step: RunAdapter) -> AdapterResult:
        adapter, effect = step
        if adapter.is_async and not isinstance(effect.arguments, Tree):  # A tree must first be read from the store.
            result: AdapterResult = calling.call(adapter.function, effect)
        else:
            call = partial(copy_context().run, _call_within_timeout, step)
            result = await _despite_cancelling(self._loop.run_in_executor(self._blocking, call))
        if awaitable := calling.unfinished(result):
            result = await calling.finish(adapter, effect, awaitable)
            if type(result) is Raised and is_from_signal(result.error):
                self._loop.call_soon(_raise, result.error)  # It was meant for the program, and not for the adapter.
        return result

    async def _park(self, step: Park) -> bool:
        woken = self._loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_any_thread() -> None:
            with suppress(RuntimeError):  # The loop has been closed.
                self._loop.call_soon_threadsafe(wake)

        timer = None if step.seconds is None else self._loop.call_later(step.seconds, wake)
        step.signal.on_set(wake_from_any_thread)
        try:
            await woken
        finally:
            step.signal.on_set(None)
            if timer:
                timer.cancel()
        return True

    # What it starts

    def _spawn(self, flow: Flow[T]) -> "asyncio.Task[T]":
        task = self._loop.create_task(self.run(flow))
        self._tasks.add(task)
        task.add_done_callback(partial(self._forget, flow))
        return task

    def _forget(self, flow: Flow[Any], task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if getgeneratorstate(flow) == GEN_CREATED:  # It was cancelled before it began, and closing waits for it.
            self._spawn(flow)
        elif not task.cancelled():
            task.exception()  # A caller who was cancelled will never ask for it, and asyncio would complain.

    def _spawn_from_any_thread(self, flow: Flow[Any]) -> None:
        self._loop.call_soon_threadsafe(self._spawn, flow)

    async def close(self, close_link: Callable[[], None]) -> None:
        """Call it once the worker has stopped. It waits for all that cancelled callers have left under way."""

        def finish() -> None:
            try:
                self.threads.close()
                self._requests.shutdown()
                self._syncer.shutdown()
            finally:
                close_link()
                self._blocking.shutdown(wait=False)

        while self._tasks:
            await asyncio.wait(self._tasks)
        self._closed = True
        await asyncio.to_thread(finish)


async def _despite_cancelling(future: "asyncio.Future[T]") -> T:
    """A program that is ending cancels every task, this driver's too, while the work goes on in its thread."""
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(future)
    return future.result()


def _call_within_timeout(step: RunAdapter) -> AdapterResult:
    adapter, effect = step
    if adapter.timeout is None or adapter.is_async:
        return calling.call(adapter.function, effect)
    future = calling.call_aside(adapter, effect)
    try:
        return future.result(adapter.timeout)
    except TimeoutError:
        return Overran(future)


def _raise(error: BaseException) -> None:
    raise error
