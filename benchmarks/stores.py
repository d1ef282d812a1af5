"""Stores for other measurements to work on. Building one is a measurement too."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import cell
from adapters import one
from drivers.cell_threads import COUNTER
from harness import Figures, Job, expect, peak_mb, timed

CALLERS = 16
YEAR_MS = 365 * 24 * 3600 * 1000

LONG_INVOCATION = """
let total = 0;
while total < event { rebind total = total + host::one(null); }
while total > 0 { rebind total = total + host(total); }
total
"""


def history(job: Job) -> Figures:
    """A counter that has had `job.size` events."""
    with cell.open(job.store) as node:
        view, ms = timed(node.create(COUNTER, name="counter").submit_many, repeat(1, job.size))
        expect(view.state, job.size)
    return {"per_second": job.size / ms * 1000, "peak_mb": peak_mb()}


def invocation(job: Job) -> Figures:
    """A cell that waits for an operator, after `job.size` acts in one invocation."""
    with cell.open(job.store, adapters=[one]) as node:
        view = node.create(LONG_INVOCATION, allow=["one", "host"], name="long").submit(job.size)
        expect((view.act, view.arguments), ("host", job.size))
    return {}


def sleepers(job: Job) -> Figures:
    """`job.size` cells that sleep for a year, and a counter."""

    def make(node: cell.Node, number: int) -> None:
        sleeper = node.create("sleep(event); 1", allow=["sleep"], name=f"sleeper-{number}")
        expect(sleeper.submit(YEAR_MS, wait=0).status, "sleeping")

    populate(job, make)
    with cell.open(job.store) as node:
        node.create(COUNTER, name="counter")
    return {}


def counters(job: Job) -> Figures:
    """`job.size` cells, all made by one node. Every tenth also gets an event."""

    def make(node: cell.Node, number: int) -> None:
        counter = node.create(COUNTER, initial=number, name=f"counter-{number}")
        expect(counter.created and counter.created.state, number)
        if number % 10 == 0:
            expect(counter.submit(1).state, number + 1)

    populate(job, make)
    return {"peak_mb": peak_mb()}


def populate(job: Job, make: Callable[[cell.Node, int], object]) -> None:
    def caller(first: int) -> None:
        for number in range(first, job.size, CALLERS):
            make(node, number)

    with cell.open(job.store) as node, ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(caller, range(CALLERS)))
