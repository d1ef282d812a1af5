"""The work that cell and its peers all do: adding 1 to durable counters.

A driver is a module in `drivers` with `open_counters(job)`, a context manager, plain or async. Its value has

    add(name)              add 1, and give the new total once that is durable
    add_by_effect(name)    the same, where the 1 is the recorded result of an external call
    read(name)             the total as stored

Where these are coroutines the callers are tasks, and otherwise threads. For `new_process` the module also has
`add_command(job, name)`, a command that adds 1 and prints `{"state": TOTAL}`. Its `run`, if it has one, replaces
`asyncio.run`.
"""

import asyncio
import inspect
import statistics
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from itertools import count
from math import inf
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from harness import Figures, Job, T, answer_of, expect, median_ms, timed

WARM_UP_SHARE = 0.2


def events(job: Job) -> Figures:
    """`job.size` callers, each with a counter of its own."""
    return _run(job, _throughput(job, "add"))


def effects(job: Job) -> Figures:
    return _run(job, _throughput(job, "add_by_effect"))


def new_process(job: Job) -> Figures:
    def samples() -> Iterator[float]:
        for total in count(2):
            answer, ms = timed(answer_of, _driver(job).add_command(job, "counter"))
            expect(answer["state"], total)
            yield ms

    _run(job, _fill(job, 1))
    return {"ms": median_ms(samples(), job.seconds)}


def disk(job: Job) -> Figures:
    """The difference between two closed stores, which must both have outgrown any space that is set aside."""

    def size_after(events: int) -> int:
        fresh = job._replace(directory=mkdtemp(dir=job.directory))
        _run(fresh, _fill(fresh, events))
        return sum(path.stat().st_size for path in Path(fresh.directory).rglob("*") if path.is_file())

    return {"bytes": (size_after(2 * job.size) - size_after(job.size)) / job.size}


async def _fill(job: Job, events: int) -> None:
    async with _opened(job) as counters:
        await _drive(counters, "add", {"counter": 0}, inf, events)


async def _throughput(job: Job, method: str) -> Figures:
    totals = {f"counter-{number}": 1 for number in range(job.size)}
    async with _opened(job) as counters:
        for name in totals:  # one at a time, as this makes the counter
            expect(await _call(getattr(counters, method), name), 1)
        await _drive(counters, method, totals, job.seconds * WARM_UP_SHARE)
        return await _drive(counters, method, totals, job.seconds)


async def _drive(counters: Any, method: str, totals: dict[str, int], seconds: float, most: float = inf) -> Figures:
    """One caller for each of `totals`, who waits for every answer and checks it before the next call."""
    add = getattr(counters, method)
    latencies: list[float] = []
    start = time.perf_counter()

    def turns(name: str) -> Iterator[int]:
        for turn in count(1):
            totals[name] += 1
            before = time.perf_counter()
            yield totals[name]
            after = time.perf_counter()
            latencies.append(after - before)
            if after - start > seconds or turn >= most:
                return

    def thread(name: str) -> None:
        for total in turns(name):
            expect(add(name), total)

    async def task(name: str) -> None:
        for total in turns(name):
            expect(await add(name), total)

    if inspect.iscoroutinefunction(add):
        await asyncio.gather(*map(task, totals))
    else:
        with ThreadPoolExecutor(len(totals)) as threads:
            list(threads.map(thread, totals))
    elapsed = time.perf_counter() - start
    for name, total in totals.items():
        expect(await _call(counters.read, name), total)
    return {
        "per_second": len(latencies) / elapsed,
        "median_ms": statistics.median(latencies) * 1000,
        "p99_ms": sorted(latencies)[len(latencies) * 99 // 100] * 1000,
    }


def _driver(job: Job) -> Any:
    return import_module(f"drivers.{job.driver}")


def _run(job: Job, work: Coroutine[Any, Any, T]) -> T:
    run: Callable[[Coroutine[Any, Any, T]], T] = getattr(_driver(job), "run", asyncio.run)
    return run(work)


async def _call(function: Callable[..., Any], argument: object) -> Any:
    """Plain drivers are kept off the event loop's thread, where DBOS refuses to work."""
    return await (
        function(argument) if inspect.iscoroutinefunction(function) else asyncio.to_thread(function, argument)
    )


@asynccontextmanager
async def _opened(job: Job) -> AsyncIterator[Any]:
    manager = _driver(job).open_counters(job)
    async with AsyncExitStack() as stack:
        yield await _call(stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context, manager)
