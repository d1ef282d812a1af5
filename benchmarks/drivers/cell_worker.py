"""cell in two processes: `cell work` holds the store and runs the effect, and the caller waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import cell
from commands import worker
from drivers.cell_threads import Counters
from harness import Job


@contextmanager
def open_counters(job: Job) -> Iterator[Counters]:
    with worker(job), cell.open(job.store) as node:
        yield Counters(node, wait=60)
