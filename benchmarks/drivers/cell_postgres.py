"""cell through `cell.open`, on PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from database import database
from drivers.cell_threads import Client, client_of
from harness import Job


@contextmanager
def open_client(job: Job) -> Iterator[Client]:
    with database(job) as url, client_of(url, job) as client:
        yield client
