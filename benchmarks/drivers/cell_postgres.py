"""cell through `cell.open`, on PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

import cell
from adapters import one
from database import database
from drivers.cell_threads import Counters
from harness import Job


@contextmanager
def open_counters(job: Job) -> Iterator[Counters]:
    with database(job) as url, cell.open(url, adapters=[one]) as node:
        yield Counters(node)
