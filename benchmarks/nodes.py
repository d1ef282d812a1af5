"""Whether nodes that share a PostgreSQL server commit side by side when its disk is slow.

Each node submits to a cell of its own, one event at a time. `commit_delay` stands in for a flush of 20 ms.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager
from threading import Barrier

import cell
from database import database
from harness import START_SECONDS, Figures, Job, expect

SLOW_FLUSH = "?options=-ccommit_delay%3D20000%20-ccommit_siblings%3D0"


def side_by_side(job: Job) -> Figures:
    """One node, and then `job.size` nodes on the same server."""
    with database(job) as url:
        cell.open(url).close()
        return {
            "alone_per_second": _total_rate(url + SLOW_FLUSH, 1, job.seconds),
            "together_per_second": _total_rate(url + SLOW_FLUSH, job.size, job.seconds),
        }


def _total_rate(url: str, nodes: int, seconds: float) -> float:
    with Manager() as manager, ProcessPoolExecutor(nodes) as pool:
        all_ready = manager.Barrier(nodes, timeout=START_SECONDS)
        rates = [pool.submit(_rate, url, all_ready, seconds) for _ in range(nodes)]
        return sum(rate.result() for rate in rates)


def _rate(url: str, all_ready: Barrier, seconds: float) -> float:
    with cell.open(url) as node:
        counter = node.create("~mem + event")
        all_ready.wait()  # Rates can only be added up if they were taken at the same time.
        commits, started = 0, time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            commits += 1
            expect(counter.submit(1).state, commits)
        expect(counter.inspect().state, commits)
    return commits / elapsed
