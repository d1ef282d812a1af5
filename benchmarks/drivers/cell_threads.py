"""cell through `cell.open`, with the effect's adapter in the same process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cell
from adapters import one
from commands import command_line
from harness import Job

COUNTER = "~mem + event"
EFFECT_COUNTER = "~mem + host::one(event)"


class Counters:
    def __init__(self, node: cell.Node, wait: float | None = None) -> None:
        self.node, self.wait = node, wait
        self.handles: dict[str, cell.Handle] = {}

    def add(self, name: str, source: str = COUNTER) -> Any:
        if name not in self.handles:
            self.handles[name] = self.node.create(source, allow=["one"], name=name)
        return self.handles[name].submit(1, wait=self.wait).state

    def add_by_effect(self, name: str) -> Any:
        return self.add(name, EFFECT_COUNTER)

    def read(self, name: str) -> Any:
        return self.node.cell(name).inspect().state


@contextmanager
def open_counters(job: Job) -> Iterator[Counters]:
    with cell.open(job.store, adapters=[one]) as node:
        yield Counters(node)


def add_command(job: Job, name: str) -> list[str]:
    return command_line(job, "submit", name, "1")
