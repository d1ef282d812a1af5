"""Whether nodes that share a PostgreSQL server commit side by side when its disk is slow.

Each node submits to a cell of its own, one event at a time. `commit_delay` stands in for a flush of 20 ms.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import cell
from database import database
from harness import Job, expect

SLOW_FLUSH = "?options=-ccommit_delay%3D20000%20-ccommit_siblings%3D0"
SECONDS = 4.0


def commits_per_second(url: str) -> float:
    with cell.open(url) as node:
        counter = node.create("~mem + event")
        commits, started = 0, time.monotonic()
        while (elapsed := time.monotonic() - started) < SECONDS:
            counter.submit(1)
            commits += 1
        expect(counter.inspect().state, commits)
    return commits / elapsed


def main() -> None:
    with TemporaryDirectory() as directory, database(Job(f"{directory}/job", 0, SECONDS)) as url:
        cell.open(url).close()
        rates = {}
        for nodes in (1, 6):
            with ProcessPoolExecutor(nodes) as pool:
                rates[nodes] = sum(pool.map(commits_per_second, [url + SLOW_FLUSH] * nodes))
    print(f"one node: {rates[1]:.0f}/s; six nodes: {rates[6]:.0f}/s; ratio: {rates[6] / rates[1]:.1f}")


if __name__ == "__main__":
    main()
