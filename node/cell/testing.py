"""For testing your own cells: a node in memory, with no threads, and a clock that moves only when told to.

node = cell.testing.Node(adapters=[charge])
biller = node.create(source, allow=["charge", "send"])
biller.submit({"op": "start"})
node.advance(days=30)
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from cell import node
from cell.core.board import ALARM
from cell.core.core import Core
from cell.core.request import Reply, Request
from cell.flows import Flow, Session
from cell.stores.memory import MemoryStore
from cell.work.adapters import Adapter, by_act
from cell.work.worker import Worker
from cell_engine.port import Store
from cell_model.errors import Invalid, Limit

START = 1_700_000_000_000
MOST_JOBS = 1_000_000


class _Stepped(Worker):
    """A worker that does its jobs one at a time on the caller's thread."""

    def drain(self) -> None:
        for _ in range(MOST_JOBS):
            jobs = [(self.tend, offer) for offer in self._offered([ALARM])]
            jobs = jobs or [(self.visit, offer) for offer in self._offered(self.wanted)]
            if not jobs:
                return
            for job, offer in jobs:
                job(*offer)
        raise Limit(f"the cells did not come to rest within {MOST_JOBS:,} jobs; do they send to each other for ever?")

    def _offered(self, acts: list[str]) -> Any:
        return self.ask("offers", acts=acts, most=1, seconds=0, asker=self.name)["offers"]

    def wait(self, request: Request) -> Reply:
        self.drain()
        return self.link.call(request._replace(arguments=request.arguments | {"seconds": 0})) | {"stalled": True}


class Node(node.Node):
    """After each command, every effect, message and timer that is due has been served."""

    def __init__(self, *, adapters: Iterable[Adapter] = (), now: int = START, store: Store | None = None) -> None:
        self.now = now  # Unix milliseconds, as `~now` gives them
        self._core = Core(store or MemoryStore(), lambda: self.now)
        super().__init__(Session(self._core, None, lambda cell, value: value))
        self._worker = self._session.worker = _Stepped(self._core, None, by_act(adapters))

    def _drive(self, flow: Flow[Any]) -> Any:
        try:
            return super()._drive(flow)
        finally:
            self._worker.drain()

    def advance(self, ms: int = 0, **span: float) -> None:
        """Move the clock on, by milliseconds or by `seconds=`, `days=` and so on. Each timer fires at its own time."""
        end = self.now + ms + timedelta(**span) // timedelta(milliseconds=1)
        if end < self.now:
            raise Invalid("the clock only goes forward")
        while self.now < end:
            self._worker.drain()
            self.now = max(self.now + 1, min(end, self._core.board.alarms.next_due))
        self._worker.drain()
