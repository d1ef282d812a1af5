"""DBOS on PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from database import database
from drivers.dbos import Counters, launched
from harness import Job


@contextmanager
def open_counters(job: Job) -> Iterator[Counters]:
    with database(job) as url, launched(url) as counters:
        yield counters
