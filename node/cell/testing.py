"""For testing your own cells: a node in memory, with no threads, and a clock that moves only when told to.

node = cell.testing.Node(adapters=[charge])
biller = node.create(source, allow=["charge", "send"])
biller.submit({"op": "start"})
node.advance(days=30)
"""

from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from cell.client import blocking
from cell.client.session import Session
from cell.holder.holder import Holder
from cell.python.app import App
from cell.python.invocation import Different
from cell.stores.memory import MemoryStore
from cell.worker.adapters import Adapter, by_act
from cell.worker.interrupts import Interrupts
from cell.worker.steps import Flow, Park
from cell.worker.threads import ThreadDriver
from cell.worker.worker import Worker
from cell_engine.port import Store
from cell_model.errors import Invalid, Limit

T = TypeVar("T")

START = 1_700_000_000_000
MOST_JOBS = 1_000_000


class _SteppedDriver(ThreadDriver):
    """It does all the work of the background on the caller's thread, one piece at a time."""

    def __init__(self, holder: Holder, worker: Worker) -> None:
        self._spawned: deque[Flow[object]] = deque()
        self.differences: list[Different] = []  # Python code was run twice, and did not do the same.
        super().__init__(holder, spawn=self._spawned.append)
        self._scheduler, self._worker = holder.background.scheduler, worker
        self._scheduler.start()

    def run(self, flow: Flow[T]) -> T:
        try:
            return super().run(flow)
        finally:
            self.come_to_rest()

    def park(self, step: Park, interrupts: Interrupts) -> bool:
        """No time passes, so what does not come now never will."""
        self.come_to_rest()
        return step.signal.is_set

    def start_loop(self, flow: Flow[None]) -> None:
        """The worker's loops are not run, since `come_to_rest` does their work."""

    def announce(self) -> None:
        if self._worker.adapters:
            super().run(self._worker.announce())

    def come_to_rest(self) -> None:
        run: Callable[[Flow[object]], object] = super().run
        for _ in range(MOST_JOBS):
            if self._spawned:
                run(self._spawned.popleft())
            elif not (self._scheduler.step() or run(self._worker.take_offers()) or run(self._worker.hear_news())):
                return self._raise_difference()
        raise Limit(f"the cells did not come to rest within {MOST_JOBS:,} jobs; do they send to each other for ever?")

    def _raise_difference(self) -> None:
        if self.differences:
            first, self.differences[:] = self.differences[0], []
            place = f"{first.where.file}:{first.where.line}: " if first.where else ""
            raise AssertionError(
                f"{place}this code would not survive a restart. When it was run again, {first}. Use `cell.now()`, "
                "`cell.random()` and `cell.uuid()`, and read anything else that can change in a step"
            )


class Node(blocking.Node):
    """After each command, every effect, message and timer that is due has been served."""

    def __init__(
        self, *, adapters: Iterable[Adapter] = (), app: App | None = None, now: int = START, store: Store | None = None
    ) -> None:
        self.now = now  # This is in Unix milliseconds, as `~now` is.
        self._holder = Holder(store or MemoryStore(), lambda: self.now, scheduler_threads=0)
        session = Session(self._holder)
        runner = None if app is None else ThreadDriver(self._holder).run(session.runner_for(app))
        session.worker = Worker(
            self._holder,
            None,
            by_act(adapters),
            blocking.DEFAULT_CONCURRENCY,
            clock=lambda: self.now / 1000,
            runner=runner,
        )
        session.worker.poll_seconds = 0
        self._stepped = _SteppedDriver(self._holder, session.worker)
        super().__init__(session, self._stepped)
        self._stepped.announce()
        if runner:
            runner.on_difference = self._stepped.differences.append
            self._drive(session.worker.resume_matching())

    def advance(self, ms: int | timedelta = 0, **span: float) -> None:
        """Move the clock on, by a timedelta, by milliseconds or by `days=` and so on. Each timer fires at its time."""
        millisecond = timedelta(milliseconds=1)
        end = self.now + ((ms if isinstance(ms, timedelta) else ms * millisecond) + timedelta(**span)) // millisecond
        if end < self.now:
            raise Invalid("the clock only goes forward")
        while self.now < end:
            self._stepped.come_to_rest()
            background = self._holder.background
            rate_opens_at = self.now + background.work_queue.rate_opens_in * 1000
            self.now = max(self.now + 1, round(min(end, background.scheduler.next_due, rate_opens_at)))
        self._stepped.come_to_rest()
        self._stepped.announce()
