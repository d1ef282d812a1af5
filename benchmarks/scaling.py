"""Work whose cost must not depend on how much a store holds. Each runs at two sizes."""

import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cell
from adapters import one
from commands import command_line, timed_command, worker
from drivers.cell_threads import COUNTER
from harness import Figures, Job, expect, median_ms, peak_mb, timed

MOST_WRITES = 500  # so that a small store is still small when the timing ends
PAGE = 50
HEAVY_MODULES = {"lark", "asyncio", "concurrent", "ssl", "fastapi", "starlette", "uvicorn", "psycopg", "cryptography"}

SET_KEY = "let state = ~mem; rebind state[event.key] = event.value; reply(state[event.key]); state"
APPEND_AND_ACT = """
let items = [];
while len(items) < event { rebind items = push(items, len(items) + host::one(null)); }
items
"""


def submit(job: Job) -> Figures:
    def samples(add: Callable[[], tuple[Any, float]]) -> Iterator[float]:
        for total in islice(totals, MOST_WRITES):
            view, ms = add()
            expect(view["state"], total)
            yield ms

    with cell.open(job.store) as node:
        counter = node.cell("counter")
        totals = count(counter.inspect().state + 1)
        call_ms = median_ms(samples(lambda: timed(counter.submit, 1)), job.seconds / 2)
    command_ms = median_ms(samples(lambda: timed_command(job, "submit", "counter", "1")), job.seconds / 2)
    return {"call_ms": call_ms, "command_ms": command_ms}


def resume(job: Job) -> Figures:
    """Each sample opens the store anew, so the invocation has to come back from its checkpoint."""

    def samples(outcome: Callable[[str, str], tuple[Any, float]]) -> Iterator[float]:
        for _ in range(MOST_WRITES):
            with cell.open(job.store) as node:
                long = node.cell("long")
                taken = long.take(long.inspect().operation)
                total = taken.arguments
            view, ms = outcome(taken.operation, taken.attempt)
            expect(view["arguments"], total + 1)
            yield ms

    def call(operation: str, attempt: str) -> tuple[Any, float]:
        with cell.open(job.store) as node:
            return timed(lambda: node.cell("long").outcome(operation, attempt, 1))

    def command(operation: str, attempt: str) -> tuple[Any, float]:
        return timed_command(job, "outcome", "long", operation, attempt, "1")

    return {
        "call_ms": median_ms(samples(call), job.seconds / 2),
        "command_ms": median_ms(samples(command), job.seconds / 2),
    }


def one_key(job: Job) -> Figures:
    state: dict[str, Any] = {f"key-{number}": number for number in range(job.size)}
    choose = random.Random(0).randrange

    def samples(table: cell.Handle) -> Iterator[float]:
        for value in count(job.size):
            key = f"key-{choose(job.size)}"
            state[key] = value
            view, ms = timed(table.submit, {"key": key, "value": value})
            expect(view.reply, value)
            yield ms

    with cell.open(job.store) as node:
        table = node.create(SET_KEY, initial=state)
        ms = median_ms(samples(table), job.seconds)
        expect(table.inspect().state, state)
    return {"ms": ms}


def append_and_act(job: Job) -> Figures:
    """For one turn of the loop. The bytes are those of an export, which compaction and spare logs do not blur."""
    bundle = Path(job.directory, "bundle")
    with cell.open(job.store, adapters=[one]) as node:
        view, ms = timed(node.create(APPEND_AND_ACT, allow=["one"]).submit, job.size)
        expect(view.state, list(range(1, job.size + 1)))
        node.export(bundle)
    return {"ms": ms / job.size, "bytes": bundle.stat().st_size / job.size}


def lines(job: Job) -> Figures:
    with cell.open(job.store) as node:
        node.create(COUNTER, name="counter")
    file = Path(job.directory, "events.jsonl")
    file.write_text("1\n" * job.size)
    view, ms = timed_command(job, "submit", "counter", "--lines", str(file))
    expect(view["state"], job.size)
    return {"per_second": job.size / ms * 1000, "peak_mb": peak_mb(resource.RUSAGE_CHILDREN)}


def heavy_imports(job: Job) -> Figures:
    command = [sys.executable, "-X", "importtime", *command_line(job, "submit", "counter", "1")]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    expect("cell_engine" in imported, True)
    return {"modules": len(imported & HEAVY_MODULES)}


def past(job: Job) -> Figures:
    choose = random.Random(0).randint

    def states(counter: cell.Handle) -> Iterator[float]:
        while True:
            index = choose(1, job.size)
            view, ms = timed(counter.inspect, at=index)
            expect(view.state, index)
            yield ms

    def last_pages(counter: cell.Handle) -> Iterator[float]:
        head = counter.inspect().head.index
        while True:
            page, ms = timed(lambda: counter.history(after=head - PAGE, limit=PAGE).history)
            expect([commit.index for commit in page], list(range(head - PAGE + 1, head + 1)))
            yield ms

    with cell.open(job.store) as node:
        counter = node.cell("counter")
        return {
            "inspect_ms": median_ms(states(counter), job.seconds / 2),
            "page_ms": median_ms(last_pages(counter), job.seconds / 2),
        }


def verify(job: Job) -> Figures:
    with cell.open(job.store) as node:
        report, ms = timed(node.verify)
        expect((report.ok, report.commits), (True, node.cell("counter").inspect().head.index + 1))
    return {"per_second": report.commits / ms * 1000, "peak_mb": peak_mb()}


def export(job: Job) -> Figures:
    with cell.open(job.store) as node, TemporaryDirectory() as scratch:
        report, ms = timed(node.export, f"{scratch}/bundle")
        expect(report.commits, node.cell("counter").inspect().head.index + 1)
        expect(report.bytes, os.path.getsize(f"{scratch}/bundle"))
    return {"per_second": report.commits / ms * 1000, "peak_mb": peak_mb()}


def idle_worker(job: Job) -> Figures:
    """The worker reports on itself, through an effect, before and after a spell with nobody connected."""

    def usage() -> Any:
        return timed_command(job, "submit", "meter", "null", "--wait", "60")[0]["state"]

    with cell.open(job.store) as node:
        node.create("host::usage(null)", allow=["usage"], name="meter")
    with worker(job):
        before = usage()
        time.sleep(3 * job.seconds)
        after = usage()
    busy = (after["cpu"] - before["cpu"]) / (after["clock"] - before["clock"])
    return {"cpu_percent": 100 * busy, "peak_mb": after["peak_mb"]}


def rune(_: Job) -> Figures:
    return {f"{kind}_times": ratio for kind, ratio in import_module("rune_speed").ratios().items()}
