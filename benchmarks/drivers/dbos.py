"""DBOS on a SQLite file in WAL mode, its fastest here. A counter is a durable object, and an effect a step."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from dbos import DBOS, DurableObject

from harness import Job


@DBOS.step()
def one() -> int:
    return 1


@DBOS.durable_object("counter")
class Counter(DurableObject):
    @DBOS.workflow()
    def add(self, by_effect: bool) -> Any:
        total = self.state.get("total", 0) + (one() if by_effect else 1)
        self.state.set("total", total)
        return total


class Counters:
    def add(self, name: str) -> Any:
        return Counter.ref(name).add(False)

    def add_by_effect(self, name: str) -> Any:
        return Counter.ref(name).add(True)

    def read(self, name: str) -> Any:
        return Counter.ref(name).state.get("total")


@contextmanager
def launched(url: str) -> Iterator[Counters]:
    DBOS(config={"name": "counters", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield Counters()
    finally:
        DBOS.destroy()


@contextmanager
def open_counters(job: Job) -> Iterator[Counters]:
    path = f"{job.directory}/dbos.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    with launched(f"sqlite:///{path}") as counters:
        yield counters
