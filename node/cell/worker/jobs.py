"""Counting what a worker has under way, so that it takes only what it has room for, and stops when all is done."""

import threading
from typing import TypeVar

from cell.worker.steps import Flow, Signal

T = TypeVar("T")


class Jobs:
    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self.room = concurrency  # This is how many more jobs may be started in the background.
        self.under_way = 0  # This counts those jobs, and also the flows of callers.
        self.started = 0
        self.stopping = False
        self.stopped_at = 0.0
        self.room_freed, self.all_done = Signal(), Signal()
        self._lock = threading.Lock()

    def counted(self, flow: Flow[T], takes_room: bool = False) -> Flow[T]:
        """The flow counts from now until it ends, so the result must be run."""
        with self._lock:
            self.under_way += 1
            self.started += 1
            self.room -= takes_room
        return self._until_done(flow, takes_room)

    def reserve_room(self) -> bool:
        """Take room for a job that may follow, if there is any. `free_room` gives it back."""
        with self._lock:
            has_room = self.room > 0
            self.room -= has_room
        return has_room

    def free_room(self) -> None:
        with self._lock:
            self.room += 1
        self.room_freed.set()

    def _until_done(self, flow: Flow[T], takes_room: bool) -> Flow[T]:
        try:
            return (yield from flow)
        finally:
            with self._lock:
                self.under_way -= 1
                self.room += takes_room
            if takes_room:
                self.room_freed.set()
            if self.stopping:
                self.all_done.set()
