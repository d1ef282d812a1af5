"""The driver for threads. A flow runs on its caller's thread, and what it spawns on threads that the driver owns."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cell.link import Link
from cell.worker import calling
from cell.worker.interrupts import Interrupts, is_from_signal, is_interruption
from cell.worker.steps import (
    AdapterResult,
    Flow,
    LongRequest,
    Overran,
    Park,
    Protect,
    Raised,
    Returned,
    RunAdapter,
    Signal,
    Spawn,
    StartLoop,
    Step,
)
from cell_engine.commands.base import Request

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

MOST_THREADS = 20_000  # Threads are made only as they are needed, and the worker bounds how many flows it spawns.
PARTING_SECONDS = 2.0  # This is how long closing waits for the loops, whose holder may have stopped answering.


class _Started(NamedTuple):
    """An adapter that is at work on another thread. If its caller is interrupted, any thread can wait on for it."""

    step: RunAdapter
    future: "Future[Returned | Raised]"
    deadline: float | None


class ThreadDriver:
    def __init__(
        self, link: Link, loop: "AbstractEventLoop | None" = None, spawn: Callable[[Flow[Any]], None] | None = None
    ) -> None:
        """Async adapters run on `loop`, or else on one that is started when it is first needed."""
        self.link = link
        self._loop, self._owns_loop = loop, loop is None
        self._spawn = spawn or self._spawn_on_thread
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._loop_threads: list[threading.Thread] = []

    def run(self, flow: Flow[T]) -> T:
        with Interrupts() as interrupts:
            return self._drive(flow, interrupts)

    def _drive(self, flow: Flow[T], interrupts: Interrupts) -> T:
        try:
            step = next(flow)
            while True:
                try:
                    if type(step) is not Protect:  # A protected flow must be started, since it is counted already.
                        interrupts.deliver()
                    result = self._do(step, interrupts)
                    while type(result) is _Started:
                        result = self._do(result, interrupts)
                except BaseException as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(result)
        except StopIteration as end:
            value: T = end.value
            return value

    def _protect(self, flow: Flow[T], interrupts: Interrupts, step: Step | _Started | None = None) -> T:
        """If this thread is interrupted, another takes the flow over at the step that was not done."""
        interruption: BaseException | None = None  # It cut an adapter short, and is raised once that is recorded.
        try:
            step = step or next(flow)
            while True:
                try:
                    if interruption and type(step) is not Request:
                        raise interruption
                    result = self._do(step, interrupts)
                except BaseException as error:
                    if isinstance(error, Exception) and not is_from_signal(error):
                        step = flow.throw(error)
                        continue
                    self._in_pool(self._protect, flow, Interrupts(), step)
                    raise
                if type(result) is Raised and type(step) is RunAdapter and is_interruption(result.error):
                    interruption = result.error
                step = result if type(result) is _Started else flow.send(result)
        except StopIteration as end:
            if interruption:
                raise interruption from None
            value: T = end.value
            return value
        except Exception:
            if interruption:
                raise interruption from None
            raise

    def _do(self, step: Step | _Started, interrupts: Interrupts) -> Any:
        if type(step) is Request:
            return self.link.call(step)
        match step:
            case LongRequest(request, progress):
                return self.link.call(request, progress)
            case Protect(flow):
                return self._protect(flow, interrupts)
            case Spawn(flow):
                return self._spawn(flow)
            case StartLoop(flow):
                return self.start_loop(flow)
            case RunAdapter():
                interrupts.deliver()
                try:
                    return self._start_adapter(step, interrupts)
                except BaseException as error:  # The adapter may have run, so no other thread may take this step again.
                    return Raised(error)
            case Park():
                return self.park(step, interrupts)
            case _Started():
                return self._go_on(step.step, self._wait_for(step, interrupts))

    def park(self, step: Park, interrupts: Interrupts) -> bool:
        _await_signal(step, interrupts)
        return True

    # Adapters

    def _start_adapter(self, step: RunAdapter, interrupts: Interrupts) -> AdapterResult | _Started:
        adapter, effect = step
        if adapter.timeout is not None and not adapter.is_async:
            return _Started(step, calling.call_aside(adapter, effect), time.monotonic() + adapter.timeout)
        function = adapter.function if adapter.is_async else partial(interrupts.allow, adapter.function)
        return self._go_on(step, calling.call(function, effect))

    def _wait_for(self, started: _Started, interrupts: Interrupts) -> AdapterResult:
        ended, future = Signal(), started.future
        future.add_done_callback(lambda _: ended.set())
        _await_signal(Park(ended, started.deadline and max(0, started.deadline - time.monotonic())), interrupts)
        return future.result() if future.done() else Overran(future)

    def _go_on(self, step: RunAdapter, result: AdapterResult) -> AdapterResult | _Started:
        if awaitable := calling.unfinished(result):
            import asyncio

            finishing = calling.finish(step.adapter, step.effect, awaitable)
            return _Started(step, asyncio.run_coroutine_threadsafe(finishing, self._event_loop()), None)
        return result

    def _event_loop(self) -> "AbstractEventLoop":
        import asyncio

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run_until_stopped, args=(self._loop,), name="cell-loop", daemon=True).start()
            return self._loop

    # What it starts

    def _spawn_on_thread(self, flow: Flow[Any]) -> None:
        self._in_pool(self._protect, flow, Interrupts())

    def _in_pool(self, function: Callable[..., object], *arguments: Any) -> None:
        with self._lock:
            if self._pool is None:
                from concurrent.futures import ThreadPoolExecutor

                self._pool = ThreadPoolExecutor(MOST_THREADS, "cell-job")
        self._pool.submit(copy_context().run, function, *arguments)

    def start_loop(self, flow: Flow[None]) -> None:
        def run() -> None:
            try:
                self.run(flow)
            except RuntimeError:
                if threading.main_thread().is_alive():  # Otherwise the node was never closed, and Python is exiting.
                    raise

        thread = threading.Thread(target=run, name="cell-worker", daemon=True)
        thread.start()
        self._loop_threads.append(thread)

    def close(self) -> None:
        """Call it once the worker has stopped."""
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in self._loop_threads:
            thread.join(max(0, deadline - time.monotonic()))
        if self._pool:
            self._pool.shutdown()
        if self._loop and self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)


def _await_signal(step: Park, interrupts: Interrupts) -> None:
    interrupts.deliver()
    # An `Event` is written in Python, so an interrupt could leave its lock taken, and whoever set it would hang.
    woken: SimpleQueue[None] = SimpleQueue()
    step.signal.on_set(partial(woken.put, None))
    with suppress(Empty):
        interrupts.allow(woken.get, True, step.seconds and min(step.seconds, threading.TIMEOUT_MAX))


def _run_until_stopped(loop: "AbstractEventLoop") -> None:
    while True:
        try:
            loop.run_forever()
        except (KeyboardInterrupt, SystemExit):  # A task that an adapter started has raised it. The others go on.
            continue
        return loop.close()
