"""The work that cell and its peers all do: orders, and adding 1 to durable counters.

A driver is a module in `drivers` with `open_client(job)`, a context manager, plain or async. Its value has those of
these methods that its rows need. Each returns only once its work is durable.

    order(key, number)       run a new workflow that gives the number to three effects in turn, each of which adds 1
    read_order(key)          that workflow's result as stored
    add(name)                add 1 to a counter, and give the new total
    add_by_effect(name)      the same, where the 1 is the recorded result of an effect
    add_by_call(name)        the same, through a second actor that calls the counter and passes on its reply
    read(name)               the total as stored
    start_waiter(key)        start a workflow that waits for an event, and then reads `clock_us` in an effect
    wake(key, number)        send it the number as that event, and give its result: the number and the reading

Where these are coroutines the callers are tasks, and otherwise threads. For `new_process` the module also has
`add_command(job, name)`, a command that adds 1 and prints `{"state": TOTAL}`. Its `run`, if it has one, replaces
`asyncio.run`.
"""

import asyncio
import inspect
import statistics
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from math import inf
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from harness import Figures, Job, T, answer_of, clock_us, expect, median_ms, timed

WARM_UP_SHARE = 0.3
EFFECTS_IN_AN_ORDER = 3
SETTLING_SECONDS = 0.02  # A workflow that has just been started gets this long to reach its wait.


class Request(NamedTuple):
    arguments: tuple[object, ...]
    answer: int


@dataclass
class Adder:
    """A caller with a counter of its own."""

    name: str
    total: int = 0

    def next_request(self) -> Request:
        self.total += 1
        return Request((self.name,), self.total)

    async def check_store(self, client: Any) -> None:
        expect(await _call(client.read, self.name), self.total)


@dataclass
class Buyer:
    """A caller whose every order has a new key and a new result."""

    name: str
    orders: int = 0

    @property
    def last_key(self) -> str:
        return f"{self.name}-{self.orders}"

    def next_request(self) -> Request:
        self.orders += 1
        return Request((self.last_key, self.orders), self.orders + EFFECTS_IN_AN_ORDER)

    async def check_store(self, client: Any) -> None:
        expect(await _call(client.read_order, self.last_key), self.orders + EFFECTS_IN_AN_ORDER)


Caller = Adder | Buyer


def orders(job: Job) -> Figures:
    """`job.size` callers, who each wait for one order before they start the next."""
    return _run(job, _throughput(job, "order", Buyer))


def events(job: Job) -> Figures:
    return _run(job, _throughput(job, "add", Adder))


def effects(job: Job) -> Figures:
    return _run(job, _throughput(job, "add_by_effect", Adder))


def calls(job: Job) -> Figures:
    return _run(job, _throughput(job, "add_by_call", Adder))


def wakes(job: Job) -> Figures:
    """The time from sending an event to a waiting workflow until its next effect starts."""

    async def measure() -> Figures:
        latencies: list[float] = []
        async with _opened(job) as client:
            deadline = time.monotonic() + job.seconds
            while len(latencies) < 4 or time.monotonic() < deadline:
                latencies.append(await _wake_ms(client, len(latencies)))
        return {"ms": statistics.median(latencies[1:])}  # The first only warms the caches.

    return _run(job, measure())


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


async def _wake_ms(client: Any, number: int) -> float:
    key = f"waiter-{number}"
    await _call(client.start_waiter, key)
    await asyncio.sleep(SETTLING_SECONDS)

    # A plain driver reads the clock on the thread that sends, so that the switch to that thread is not counted.
    if inspect.iscoroutinefunction(client.wake):
        sent, result = clock_us(), await client.wake(key, number)
    else:
        sent, result = await asyncio.to_thread(lambda: (clock_us(), client.wake(key, number)))
    received, effect_started = result
    expect((received, sent < effect_started <= clock_us()), (number, True))
    return float(effect_started - sent) / 1000


async def _fill(job: Job, events: int) -> None:
    counter = Adder("counter")
    async with _opened(job) as client:
        await _drive(client.add, [counter], inf, events)
        await counter.check_store(client)


async def _throughput(job: Job, method: str, kind: type[Caller]) -> Figures:
    callers = [kind(f"caller-{number}") for number in range(job.size)]
    async with _opened(job) as client:
        work = getattr(client, method)
        if kind is Adder:  # A caller's first request makes its counter, so these go one at a time.
            for caller in callers:
                await _drive(work, [caller], 0)
        await _drive(work, callers, 0)  # Whatever is loaded at first use must not take up the warm-up.
        await _drive(work, callers, job.seconds * WARM_UP_SHARE)
        figures = await _drive(work, callers, job.seconds)
        for caller in callers:
            await caller.check_store(client)
    return figures


async def _drive(work: Callable[..., Any], callers: Sequence[Caller], seconds: float, most: float = inf) -> Figures:
    """Each caller makes at least one request, and checks every answer before it makes the next."""
    latencies: list[float] = []
    start = time.perf_counter()

    def requests(caller: Caller) -> Iterator[Request]:
        for turn in count(1):
            request = caller.next_request()
            before = time.perf_counter()
            yield request
            after = time.perf_counter()
            latencies.append(after - before)
            if after - start > seconds or turn >= most:
                return

    def thread(caller: Caller) -> None:
        for request in requests(caller):
            expect(work(*request.arguments), request.answer)

    async def task(caller: Caller) -> None:
        for request in requests(caller):
            expect(await work(*request.arguments), request.answer)

    if inspect.iscoroutinefunction(work):
        await asyncio.gather(*map(task, callers))
    else:
        with ThreadPoolExecutor(len(callers)) as threads:
            list(threads.map(thread, callers))
    elapsed = time.perf_counter() - start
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
    manager = _driver(job).open_client(job)
    async with AsyncExitStack() as stack:
        yield await _call(stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context, manager)
