"""What waits for a worker, kept in memory so that idle workers sleep until there is something for them.

The store's indexes are the truth. The board reads them when it is first asked about an act, or when an
alarm comes due, and otherwise hears of each commit. Work that it hands out is only lent: unless a turn on
that cell follows, it is offered again, so a worker that dies between the two loses nothing.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from cell.core.feed import Feed
from cell_engine import keys
from cell_engine.port import Notice, Reader, past, rows

ALARM = "@"  # in place of an act: a timer, a time-out or a message is due
LENT_SECONDS = 2.0
ALARMS_AT_ONCE = 1000
NEVER = 1 << 63

Key = TypeVar("Key")


class Waiter(threading.Event):
    recalled = False


class Board:
    def __init__(self, store: Reader, clock: Callable[[], int]) -> None:
        self._store, self._clock = store, clock
        self._lock = threading.Lock()
        self._offers: dict[str, dict[bytes, float]] = {}  # by act: each address, and until when it is lent
        self._askers: dict[str, set[Waiter]] = {}
        self._watchers: dict[bytes, set[Waiter]] = {}
        self._put_off: dict[bytes, int] = {}  # alarms that could not be served yet, and when to try again
        self._unread = keys.ALARMS  # the alarms before this key have been put on the board
        self._next_alarm = 0
        self.feed: Feed | None = None  # made when someone first asks for it
        self.closed = False

    def hear(self, notice: Notice, changed: bool) -> None:
        """Learn how a turn left a cell. Call it while that cell is still locked."""
        address, offered, alarms = notice
        if changed and self.feed:
            self.feed.add(address)
        with self._lock:
            for act, offers in self._offers.items():
                if act != ALARM and (changed or act != offered):
                    offers.pop(address, None)
            if offered is not None and changed:
                self._offer(offered, address)
            for due in alarms:
                self._set_alarm(address, due)
            if changed:
                for watcher in self._watchers.get(address, ()):
                    watcher.set()

    def _offer(self, act: str, address: bytes) -> None:
        if act in self._offers:
            self._offers[act][address] = 0
            self._wake(act)

    def _wake(self, act: str) -> None:
        for asker in self._askers.get(act, ()):
            asker.set()

    def set_alarm(self, address: bytes, due: int) -> None:
        with self._lock:
            self._set_alarm(address, due)

    def _set_alarm(self, address: bytes, due: int) -> None:
        if due <= self._clock():
            return self._offer(ALARM, address)
        self._unread = min(self._unread, keys.ALARMS + keys.number(due))
        if due < self._next_alarm:
            self._next_alarm = due
            self._wake(ALARM)

    def forget(self) -> None:
        """Rows came or went without a turn, so read the indexes again."""
        with self._lock:
            self._offers.clear()
            self._unread, self._next_alarm = keys.ALARMS, 0
            for act in self._askers:
                self._wake(act)
        if self.feed:
            self.feed.reset()

    def withdraw(self, act: str, address: bytes) -> None:
        with self._lock:
            self._offers.get(act, {}).pop(address, None)

    def withdraw_all(self, address: bytes) -> None:
        with self._lock:
            for offers in self._offers.values():
                offers.pop(address, None)

    def put_off(self, address: bytes, until: int) -> None:
        with self._lock:
            self._put_off[address] = until
            self._wake(ALARM)

    def ask(self, acts: Collection[str], most: int, seconds: float, asker: str) -> list[bytes]:
        """Up to `most` cells with work for these acts. Waits for one, but no longer than `seconds`."""
        deadline, woken = time.monotonic() + seconds, Waiter()
        with self._registered(self._askers, [*acts, asker], woken):
            while True:
                with self._lock:
                    woken.clear()
                    found = self._lend(acts, most)
                    pause = deadline - time.monotonic()
                    if found or pause <= 0 or self.closed or woken.recalled:
                        return found
                    if ALARM in acts:
                        pause = min(pause, (self.next_alarm() - self._clock()) / 1000)
                woken.wait(max(pause, 0.001))

    def recall(self, asker: str) -> None:
        with self._lock:
            for waiter in self._askers.get(asker, ()):
                waiter.recalled = True
                waiter.set()

    def has_work(self, acts: Collection[str]) -> bool:
        with self._lock:
            return any(self._listed(act) for act in acts)

    def next_alarm(self) -> int:
        return min(self._next_alarm, min(self._put_off.values(), default=NEVER))

    def _lend(self, acts: Collection[str], most: int) -> list[bytes]:
        found: list[bytes] = []
        now = time.monotonic()
        for act in acts:
            offers = self._listed(act)
            for address, lent_until in offers.items():
                if len(found) == most:
                    break
                if lent_until <= now:
                    offers[address] = now + LENT_SECONDS
                    found.append(address)
        return found

    def _listed(self, act: str) -> dict[bytes, float]:
        if act not in self._offers:
            prefix = keys.waiting(act)
            self._offers[act] = {key[len(prefix) :]: 0 for key, _ in rows(self._store, prefix)}
        offers = self._offers[act]
        if act == ALARM and len(offers) < ALARMS_AT_ONCE:
            self._read_alarms(offers)
        return offers

    def _read_alarms(self, offers: dict[bytes, float]) -> None:
        now = self._clock()
        for address in [address for address, until in self._put_off.items() if until <= now]:
            del self._put_off[address]
            offers[address] = 0
        if self._next_alarm > now:
            return
        page = self._store.scan(self._unread, past(keys.ALARMS), ALARMS_AT_ONCE)
        self._next_alarm = 0 if len(page) == ALARMS_AT_ONCE else NEVER
        for key, _ in page:
            due, address = keys.split_alarm(key)
            if due > now:
                self._next_alarm = due
                return
            offers.setdefault(address, 0)
            self._unread = key + b"\0"

    @contextmanager
    def watching(self, address: bytes) -> Iterator[threading.Event]:
        """An event that is set whenever the cell changes."""
        changed = Waiter()
        with self._registered(self._watchers, [address], changed):
            yield changed

    @contextmanager
    def _registered(self, table: dict[Key, set[Waiter]], names: Collection[Key], event: Waiter) -> Iterator[None]:
        with self._lock:
            for name in names:
                table.setdefault(name, set()).add(event)
        try:
            yield
        finally:
            with self._lock:
                for name in names:
                    table[name].discard(event)
                    if not table[name]:
                        del table[name]

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for events in (*self._askers.values(), *self._watchers.values()):
                for event in events:
                    event.set()
