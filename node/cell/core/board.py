"""What waits for a worker, kept in memory so that idle workers sleep until there is something for them.

The store's indexes are the truth. The board reads them when it is first asked about an act, or when an
alarm comes due, and otherwise hears of each commit. Work that it hands out is only lent: unless a turn on
that cell follows, it is offered again, so a worker that dies between the two loses nothing.
"""

import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager

from cell.core.alarms import ALARMS_AT_ONCE, Alarms
from cell.core.feed import Feed
from cell_engine import keys
from cell_engine.port import Notice, Reader, rows

ALARM = "@"  # in place of an act: a timer, a time-out or a message is due
EVERYONE = b""  # in place of a tenant's space
LENT_SECONDS = 2.0
UNASKED_SECONDS = 60.0  # after which a list is dropped, since each run of an agent has acts of its own

Topic = tuple[str, bytes]  # an act, and whose cells
Loans = dict[bytes, float]  # each address, and until when it is lent
RINGING: Topic = (ALARM, EVERYONE)


class Waiter(threading.Event):
    recalled = False


class Board:
    def __init__(self, store: Reader, clock: Callable[[], int]) -> None:
        self._store, self._clock = store, clock
        self._lock = threading.Lock()
        self._offers: dict[Topic, Loans] = {}
        self._asked: dict[Topic, float] = {}  # when last, the longest ago first
        self._acts: dict[bytes, str] = {}  # the act that each address is on offer for
        self._waiters: dict[Hashable, set[Waiter]] = {}  # by topic, by a worker's name, and by address
        self._tended: list[bytes] = []
        self.alarms = Alarms(store)
        self.feed: Feed | None = None  # made when someone first asks for it
        self.closed = False

    # Hearing of changes

    def hear(self, notice: Notice, changed: bool) -> None:
        """Learn how a turn left a cell. Call it while that cell is still locked."""
        address, offered, alarms = notice
        if changed and self.feed:
            self.feed.add(address)
        with self._lock:
            if address in self._acts and (changed or self._acts[address] != offered):
                self._withdraw(address)
            if changed and offered is not None:
                self._offer((offered, EVERYONE), address)
                self._offer((offered, keys.space_of(address)), address)
            for due in alarms:
                self._set_alarm(address, due)
            if changed and address in self._waiters:
                self._wake(address)

    def set_alarm(self, address: bytes, due: int) -> None:
        with self._lock:
            self._set_alarm(address, due)

    def put_off(self, address: bytes, until: int) -> None:
        with self._lock:
            self.alarms.put_off(address, until)
            self._wake(RINGING)

    def withdraw(self, address: bytes) -> None:
        with self._lock:
            self._withdraw(address)

    def forget(self) -> None:
        """Rows came or went without a turn, so read the indexes again."""
        with self._lock:
            self._offers, self._asked, self._acts = {}, {}, {}
            self.alarms.rewind()
            for name in self._waiters:
                self._wake(name)
        if self.feed:
            self.feed.reset()

    def _set_alarm(self, address: bytes, due: int) -> None:
        if due <= self._clock():
            self._offer(RINGING, address)
        elif self.alarms.expect(due):
            self._wake(RINGING)

    def _offer(self, topic: Topic, address: bytes) -> None:
        if topic not in self._offers:
            return
        if topic != RINGING and self._acts.get(address) != topic[0]:
            self._withdraw(address)
            self._acts[address] = topic[0]
        self._offers[topic][address] = 0
        self._wake(topic)

    def _withdraw(self, address: bytes) -> None:
        if (act := self._acts.pop(address, None)) is not None:
            for scope in (EVERYONE, keys.space_of(address)):
                self._offers.get((act, scope), {}).pop(address, None)

    def _wake(self, name: Hashable) -> None:
        for waiter in self._waiters.get(name, ()):
            waiter.set()

    # Handing out work

    def ask(self, acts: Collection[str], scope: bytes, most: int, seconds: float, asker: str) -> list[bytes]:
        """Up to `most` cells with work for these acts. Waits for one, but no longer than `seconds`.

        Each scope lends apart, so a tenant's worker hides nothing from the owner's. `claim` has one winner.
        """
        topics = [RINGING if act == ALARM else (act, scope) for act in acts]
        deadline = time.monotonic() + seconds
        with self.waiting_for(asker, *topics) as woken:
            while True:
                with self._lock:
                    woken.clear()
                    found = self._lend(topics, most)
                    pause = deadline - time.monotonic()
                    if found or pause <= 0 or self.closed or woken.recalled:
                        return found
                    if ALARM in acts:
                        pause = min(pause, (self.alarms.next_due - self._clock()) / 1000)
                woken.wait(max(pause, 0.001))

    def recall(self, asker: str) -> None:
        with self._lock:
            for waiter in self._waiters.get(asker, ()):
                waiter.recalled = True
                waiter.set()

    @contextmanager
    def tending(self, address: bytes) -> Iterator[None]:
        """Take a cell's alarms off the board. They still count as work until the block ends."""
        with self._lock:
            self._offers.get(RINGING, {}).pop(address, None)
            self._tended.append(address)
        try:
            yield
        finally:
            with self._lock:
                self._tended.remove(address)

    def has_work(self, act: str, scope: bytes) -> bool:
        """For this act, or for the stock adapters."""
        with self._lock:
            ringing = [*self._listed(RINGING), *self._tended]
            more = len(ringing) >= ALARMS_AT_ONCE  # the scope's may be among those not read yet
            return more or any(address.startswith(scope) for address in ringing) or bool(self._listed((act, scope)))

    def _lend(self, topics: list[Topic], most: int) -> list[bytes]:
        found: list[bytes] = []
        now = time.monotonic()
        for loans in map(self._listed, topics):
            for address, lent_until in loans.items():
                if len(found) == most:
                    break
                if lent_until <= now:
                    loans[address] = now + LENT_SECONDS
                    found.append(address)
        return found

    def _listed(self, topic: Topic) -> Loans:
        if topic == RINGING:
            loans = self._offers.setdefault(RINGING, {})
            if len(loans) < ALARMS_AT_ONCE:
                loans.update((address, 0) for address in self.alarms.take_due(self._clock()))
            return loans
        if topic not in self._offers:
            self._drop_unasked()
            waiting = [key[len(keys.waiting(topic[0])) :] for key, _ in rows(self._store, keys.waiting(*topic))]
            self._offers[topic] = {}
            for address in waiting:
                self._offer(topic, address)
        self._asked.pop(topic, None)
        self._asked[topic] = time.monotonic()
        return self._offers[topic]

    def _drop_unasked(self) -> None:
        while self._asked and self._asked[oldest := next(iter(self._asked))] < time.monotonic() - UNASKED_SECONDS:
            del self._asked[oldest], self._offers[oldest]

    # Waiting

    @contextmanager
    def waiting_for(self, *names: Hashable) -> Iterator[Waiter]:
        """An event that is set whenever the cell at an address changes, or a topic has a new offer."""
        waiter = Waiter()
        with self._lock:
            for name in names:
                self._waiters.setdefault(name, set()).add(waiter)
        try:
            yield waiter
        finally:
            with self._lock:
                for name in set(names):
                    self._waiters[name].discard(waiter)
                    if not self._waiters[name]:
                        del self._waiters[name]

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for name in self._waiters:
                self._wake(name)
