"""cell in two processes: `cell work` holds the store and runs the effects, and the callers wait for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import cell
from commands import worker
from drivers.cell_threads import WAIT_SECONDS, Client
from harness import Job


@contextmanager
def open_client(job: Job) -> Iterator[Client]:
    with worker(job), cell.open(job.store) as node:
        yield Client(node, job, wait=WAIT_SECONDS)
