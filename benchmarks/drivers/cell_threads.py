"""cell through `cell.open`, with the effects in the same process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cell
import shop
from adapters import clock, increment, one
from commands import command_line
from harness import Job

COUNTER = "~mem + event"
EFFECT_COUNTER = "~mem + host::one(event)"
REPLYING_COUNTER = "reply(~mem + event); ~mem + event"
ORDER = "workflow; host::increment(host::increment(host::increment(event)))"
WAITER = 'workflow; let number = receive { {op: "wake", number} => number }; [number, host::clock(null)]'

WAIT_SECONDS = 60


class Client:
    def __init__(self, node: cell.Node, job: Job, wait: float | None = None) -> None:
        self.node, self.wait = node, wait
        self.handles: dict[str, cell.Handle] = {}
        self.order_program: Any = shop.order if job.in_python else "order"
        self.waiter_program: Any = shop.waiter if job.in_python else "waiter"
        if not job.in_python:
            node.deploy(ORDER, "order", allow=["increment"])
            node.deploy(WAITER, "waiter", allow=["clock"])

    def order(self, key: str, number: int) -> Any:
        return self.node.execute(self.order_program, key, number, timeout=self.wait)

    def read_order(self, key: str) -> Any:
        return self.read(f"order/{key}")

    def add(self, name: str, source: str = COUNTER) -> Any:
        if name not in self.handles:
            self.handles[name] = self.node.create(source, allow=["one"], name=name)
        return self.handles[name].submit(1, wait=self.wait).state

    def add_by_effect(self, name: str) -> Any:
        return self.add(name, EFFECT_COUNTER)

    def add_by_call(self, name: str) -> Any:
        caller = f"caller-of-{name}"
        if caller not in self.handles:
            self.node.create(REPLYING_COUNTER, name=name)
            self.handles[caller] = self.node.create(f'call("{name}", event)', allow=["call"], name=caller)
        return self.handles[caller].submit(1, wait=WAIT_SECONDS).state

    def read(self, name: str) -> Any:
        return self.node.cell(name).inspect().state

    def start_waiter(self, key: str) -> None:
        self.handles[key] = self.node.start(self.waiter_program, key, None)

    def wake(self, key: str, number: int) -> Any:
        waiter = self.handles.pop(key)
        waiter.submit({"op": "wake", "number": number})
        return waiter.result(timeout=WAIT_SECONDS)


@contextmanager
def client_of(store: str, job: Job) -> Iterator[Client]:
    with (
        cell.open(store, app=shop.app) if job.in_python else cell.open(store, adapters=[one, increment, clock]) as node
    ):
        yield Client(node, job)


@contextmanager
def open_client(job: Job) -> Iterator[Client]:
    with client_of(job.store, job) as client:
        yield client


def add_command(job: Job, name: str) -> list[str]:
    return command_line(job, "submit", name, "1")
