"""eventsourcing on a SQLite file, which it opens in WAL mode and syncs at each commit.

Its aggregate cache is on, with neither copying nor catching up: the fastest setting. It has no effects, so one
is two plain commits, the intent and the result. An order is four, since a result shares its commit with the next
intent. The harness is not imported, or a new process would pay for it.
"""

import sys
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING
from uuid import NAMESPACE_OID, UUID, uuid5

from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.domain import Aggregate, event

if TYPE_CHECKING:
    from harness import Job


@cache
def id_of(name: str) -> UUID:
    return uuid5(NAMESPACE_OID, name)


class Counter(Aggregate):
    def __init__(self, name: str, total: int) -> None:
        self.total = total

    @staticmethod
    def create_id(name: str) -> UUID:
        return id_of(name)

    @event("Intended")
    def intend(self) -> None:
        pass

    @event("Added")
    def add(self, amount: int) -> None:
        self.total += amount


class Client(Application[UUID]):
    def __init__(self, directory: str) -> None:
        self.directory = directory
        super().__init__(
            {
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": f"{directory}/events.db",
                "SQLITE_LOCK_TIMEOUT": "60",
                "AGGREGATE_CACHE_MAXSIZE": "1000",
                "AGGREGATE_CACHE_FASTFORWARD": "no",
                "DEEPCOPY_FROM_AGGREGATE_CACHE": "no",
            }
        )

    def counter(self, name: str) -> Counter:
        try:
            return self.repository.get(id_of(name))
        except AggregateNotFoundError:
            return Counter(name, 0)

    def order(self, key: str, number: int) -> int:
        order = Counter(key, number)
        for _ in range(3):
            order.intend()
            self.save(order)
            order.add(1)
        self.save(order)
        return order.total

    def read_order(self, key: str) -> int:
        return self.read(key)

    def add(self, name: str) -> int:
        counter = self.counter(name)
        counter.add(1)
        self.save(counter)
        return counter.total

    def add_by_effect(self, name: str) -> int:
        counter = self.counter(name)
        counter.intend()
        self.save(counter)
        return self.add(name)

    def read(self, name: str) -> int:
        with closing(Client(self.directory)) as uncached:
            return uncached.counter(name).total


def open_client(job: "Job") -> closing[Client]:
    return closing(Client(job.directory))


def add_command(job: "Job", name: str) -> list[str]:
    return [sys.executable, "-c", f"import {__name__} as driver; driver.add_once({job.directory!r}, {name!r})"]


def add_once(directory: str, name: str) -> None:
    with closing(Client(directory)) as client:
        print(f'{{"state": {client.add(name)}}}')
