"""DBOS on PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from database import database
from drivers.dbos import Client, launched
from harness import Job


@contextmanager
def open_client(job: Job) -> Iterator[Client]:
    with database(job) as url, launched(url) as client:
        yield client
