"""Calling an adapter: plain or async, and within its time-out."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from cell.work.adapters import Adapter, Effect, Failed, Unsure

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_serving: ContextVar[tuple[str, ...]] = ContextVar("serving", default=())


def is_serving(cell: str) -> bool:
    """Whether the caller is an adapter that this cell waits for, so that waiting for the cell would never end."""
    return cell in _serving.get()


class Runner:
    def __init__(
        self, report_late: Callable[[Effect, Callable[[], Any]], object], loop: "AbstractEventLoop | None"
    ) -> None:
        """Async adapters run on `loop`, or else on one that is started when it is first needed."""
        self._report_late, self._loop, self._owns_loop = report_late, loop, loop is None
        self._lock = threading.Lock()

    def run(self, given: Adapter, effect: Effect) -> Any:
        outside = _serving.set((*_serving.get(), effect.cell))
        try:
            if given.timeout is None or inspect.iscoroutinefunction(given.function):
                result = given.function(effect)
            else:
                result = self._run_aside(given, effect)
            return self._await(result, given.timeout) if hasattr(result, "__await__") else result
        finally:
            _serving.reset(outside)

    def _run_aside(self, given: Adapter, effect: Effect) -> Any:
        """A thread cannot be stopped, so one that overruns goes on, and its result is recorded when it comes."""
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(given.function(effect))
            except BaseException as error:
                future.set_exception(error)

        def report_late(_: object) -> None:
            if isinstance(future.exception(), Failed | None):
                self._report_late(effect, future.result)

        thread = threading.Thread(target=copy_context().run, args=(run,), name="cell-adapter", daemon=True)
        thread.start()
        thread.join(given.timeout)
        if future.done():
            return future.result()
        future.add_done_callback(report_late)
        raise _overdue(given.timeout)

    def _await(self, result: Awaitable[Any], timeout: float | None) -> Any:
        import asyncio

        async def bounded() -> Any:
            try:
                async with asyncio.timeout(timeout) as limit:
                    return await result
            except TimeoutError:
                if limit.expired():
                    raise _overdue(timeout) from None
                raise
            except SystemExit:  # asyncio would let it end the whole loop
                raise Unsure("the adapter raised SystemExit") from None

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="cell-loop", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(bounded(), self._loop).result()

    def close(self) -> None:
        if self._loop and self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)


def _overdue(timeout: float | None) -> Unsure:
    return Unsure(f"the adapter did not answer within {timeout} seconds")
