"""The callers who wait for their events, in a line for each cell.

A cell runs its events in order, so only the first in line need look when it changes. Whoever leaves the line wakes
the next. However many wait, a commit therefore costs one look.
"""

import threading
from bisect import insort
from collections import OrderedDict
from dataclasses import dataclass, field

from cell.worker.steps import Signal

NEWS_KEPT = 4096


@dataclass(eq=False)
class Waiter:
    cell: str
    until: int
    stays: bool  # It waits out its time even if this node cannot move the cell on, so it has a line of its own.
    signal: Signal = field(default_factory=Signal)


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[tuple[str, bool], list[Waiter]] = {}
        self.news_heard = 0
        self._latest_news: OrderedDict[str, int] = OrderedDict()  # For each cell, `news_heard` as of its latest.

    def __len__(self) -> int:
        """The number of lines."""
        return len(self._lines)

    def join(self, waiter: Waiter) -> None:
        with self._lock:
            insort(self._lines.setdefault((waiter.cell, waiter.stays), []), waiter, key=lambda each: each.until)

    def has_news(self, cell: str, since: int) -> bool:
        """Whether news of the cell has come since `news_heard` was that. It can overtake the reply to a request."""
        with self._lock:
            return self._latest_news.get(cell, 0) > since or self.news_heard - since > NEWS_KEPT

    def is_first(self, waiter: Waiter) -> bool:
        with self._lock:
            return self._lines[waiter.cell, waiter.stays][0] is waiter

    def leave(self, waiter: Waiter) -> None:
        with self._lock:
            line = self._lines[waiter.cell, waiter.stays]
            was_first = line[0] is waiter
            line.remove(waiter)
            if not line:
                del self._lines[waiter.cell, waiter.stays]
            elif was_first:
                line[0].signal.set()

    def wake(self, cell: str) -> None:
        with self._lock:
            self.news_heard = self._latest_news[cell] = self.news_heard + 1
            self._latest_news.move_to_end(cell)
            if len(self._latest_news) > NEWS_KEPT:
                self._latest_news.popitem(last=False)
            for stays in (False, True):
                if line := self._lines.get((cell, stays)):
                    line[0].signal.set()

    def wake_all(self) -> None:
        with self._lock:
            for line in self._lines.values():
                for waiter in line:
                    waiter.signal.set()
