"""DBOS on a SQLite file in WAL mode, its fastest here. A counter is a durable object, and an effect a step."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from dbos import DBOS, DurableObject, SetWorkflowID

from harness import Job, clock_us


@DBOS.step()
def one() -> int:
    return 1


@DBOS.step()
def increment(number: int) -> int:
    return number + 1


@DBOS.step()
def clock() -> int:
    return clock_us()


@DBOS.workflow()
def order(number: int) -> int:
    return increment(increment(increment(number)))


@DBOS.workflow()
def waiter() -> list[int]:
    return [DBOS.recv(timeout_seconds=60), clock()]


@DBOS.durable_object("counter")
class Counter(DurableObject):
    @DBOS.workflow()
    def add(self, by_effect: bool) -> Any:
        total = self.state.get("total", 0) + (one() if by_effect else 1)
        self.state.set("total", total)
        return total


class Client:
    def __init__(self) -> None:
        self.waiters: dict[str, Any] = {}

    def order(self, key: str, number: int) -> Any:
        with SetWorkflowID(key):
            return order(number)

    def read_order(self, key: str) -> Any:
        return DBOS.get_result(key)

    def start_waiter(self, key: str) -> None:
        with SetWorkflowID(key):
            self.waiters[key] = DBOS.start_workflow(waiter)

    def wake(self, key: str, number: int) -> Any:
        DBOS.send(key, number)
        return self.waiters.pop(key).get_result()

    def add(self, name: str) -> Any:
        return Counter.ref(name).add(False)

    def add_by_effect(self, name: str) -> Any:
        return Counter.ref(name).add(True)

    def read(self, name: str) -> Any:
        return Counter.ref(name).state.get("total")


@contextmanager
def launched(url: str, **settings: Any) -> Iterator[Client]:
    DBOS(
        config={"name": "counters", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR", **settings}
    )
    DBOS.launch()
    try:
        yield Client()
    finally:
        DBOS.destroy()


def sqlite_url(job: Job) -> str:
    path = f"{job.directory}/dbos.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    return f"sqlite:///{path}"


def open_client(job: Job) -> AbstractContextManager[Client]:
    return launched(sqlite_url(job))
