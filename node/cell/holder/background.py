"""The parts of a holder that follow every commit, made when a worker first needs them."""

from collections.abc import Callable

from cell.holder.scheduler import Scheduler
from cell.holder.turns import Turns
from cell.holder.work_queue import WorkQueue
from cell_engine.port import Notice, Store


class Background:
    def __init__(self, store: Store, clock: Callable[[], int], turns: Turns, scheduler_threads: int) -> None:
        self.scheduler = Scheduler(store, clock, turns, scheduler_threads)
        self.work_queue = WorkQueue(store)

    def hear(self, notice: Notice, changed: bool) -> None:
        self.work_queue.hear(notice, changed)
        self.scheduler.hear(notice)

    def read_indexes_again(self) -> None:
        self.work_queue.forget()
        self.scheduler.rewind()

    def close(self) -> None:
        self.work_queue.close()
        self.scheduler.close()
