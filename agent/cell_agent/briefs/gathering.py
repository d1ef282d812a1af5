"""Asking every source at once.

Each is asked on a daemon thread of its own. A pool would let one stuck source starve later briefs, and its threads
are joined at exit, so that source would also keep the process alive.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from cell_agent.briefs.brief import Failure
from cell_agent.briefs.content import Context, Item, Priority, require

T = TypeVar("T")


class Source(Protocol):
    """Anything that offers items for a brief. `fetch` may be a plain function, a generator or `async`."""

    @property
    def name(self) -> str: ...

    def fetch(self, context: Context) -> Iterable[Item] | Awaitable[Iterable[Item]]: ...


class Registered(NamedTuple):
    name: str  # It is unique within a builder.
    source: Source
    timeout: float


def gather(
    sources: Sequence[Registered], context: Context, loop: asyncio.AbstractEventLoop | None
) -> tuple[dict[str, list[Item]], list[Failure]]:
    """Each source's items by its name, and who failed. Async sources run on `loop`, or else on one of their own."""
    started = time.monotonic()
    given: dict[str, list[Item]] = {each.name: [] for each in sources}
    answers = [in_background(partial(_ask, each, context, loop, given[each.name])) for each in sources]
    offered, failures = {}, []
    for (name, _, timeout), answer in zip(sources, answers, strict=True):
        wait([answer], started + timeout - time.monotonic())
        # A source that fails or is late still gives the critical items that it had yielded by then.
        offered[name] = [item for item in given[name].copy() if item.priority is Priority.CRITICAL]
        if not answer.done() or isinstance(answer.exception(), _Late):
            failures.append(Failure(name, f"timed out after {timeout:g} s"))
        elif (error := answer.exception()) is not None:
            failures.append(Failure(name, f"{type(error).__name__}: {error}"))
        else:
            offered[name] = given[name]
    return offered, failures


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="cell-brief", daemon=True).start()
    return future


class _Late(Exception):
    """A source missed its time, even if the brief was still waiting for another."""


def _ask(registered: Registered, context: Context, loop: asyncio.AbstractEventLoop | None, items: list[Item]) -> None:
    deadline = time.monotonic() + registered.timeout
    try:
        answer = registered.source.fetch(context)
        if isinstance(answer, Awaitable):
            bounded = asyncio.wait_for(answer, registered.timeout)
            answer = asyncio.run_coroutine_threadsafe(bounded, loop).result() if loop else asyncio.run(bounded)
        for item in answer:
            require(isinstance(item, Item), "a source must give Items")
            items.append(item)
            if time.monotonic() >= deadline:  # A generator may never end.
                break
    finally:
        if time.monotonic() >= deadline:
            raise _Late
