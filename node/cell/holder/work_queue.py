"""The cells that wait for a worker, kept in memory so that idle workers sleep until there is something for them.

The store's index is the truth. The queue reads it when it is first asked about an act, and after that hears of each
commit. What it hands out is only lent: unless a turn on that cell follows, the cell is offered again, so a worker
that dies between the two loses nothing.
"""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from cell_engine import keys
from cell_engine.port import Notice, Reader, rows
from cell_engine.state import READY

EVERYONE = b""  # This stands in place of a tenant's space.
LENT_SECONDS = 2.0
UNASKED_SECONDS = 60.0  # A line is then dropped, since each run of an agent has acts of its own.
RECALLS_KEPT = 256
RECOUNT_SECONDS = 0.1  # No notice comes when another node frees a place under a limit, or when a place lapses.


class Topic(NamedTuple):
    act: str
    scope: bytes  # Each scope lends apart, so a tenant's worker hides nothing from the owner's. A claim has one winner.


class Allowance(NamedTuple):
    """What an act's limits leave."""

    places: int
    opens_in: float | None  # If its rate is spent, the seconds until that next allows an attempt.


class _Line:
    """The cells on offer for one topic. A cell that is offered again goes to the back, so cells take turns."""

    def __init__(self) -> None:
        self.offered: OrderedDict[bytes, None] = OrderedDict()
        self.lent: OrderedDict[bytes, float] = OrderedDict()  # Each is lent until that time.
        self.asked_at = self.served_at = 0.0
        self.sleepers: set[threading.Event] = set()

    def add(self, address: bytes, is_lent: bool) -> None:
        self.lent.pop(address, None)
        if is_lent:
            self.offered.pop(address, None)
            self.lent[address] = time.monotonic() + LENT_SECONDS
            return
        self.offered[address] = None
        for sleeper in self.sleepers:
            sleeper.set()

    def remove(self, address: bytes) -> None:
        self.offered.pop(address, None)
        self.lent.pop(address, None)

    def take_back(self, address: bytes) -> None:
        """A cell that was lent found no place under the act's limits. It keeps its turn."""
        if self.lent.pop(address, None) is not None:
            self.offered[address] = None
            self.offered.move_to_end(address, last=False)

    def lend(self, now: float, places: float) -> bytes | None:
        """The cells that are lent already are about to take some of the `places`."""
        while self.lent and next(iter(self.lent.values())) <= now:
            self.offered[self.lent.popitem(last=False)[0]] = None
        if not self.offered or len(self.lent) >= places:
            return None
        address, _ = self.offered.popitem(last=False)
        self.lent[address], self.served_at = now + LENT_SECONDS, now
        return address


class WorkQueue:
    def __init__(self, store: Reader) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._lines: OrderedDict[Topic, _Line] = OrderedDict()  # The one asked for longest ago is first.
        self._acts: dict[bytes, str] = {}  # The act for which each cell is on offer.
        self._sleeping: dict[threading.Event, str] = {}  # The workers that wait for an offer.
        self._recalled: deque[str] = deque(maxlen=RECALLS_KEPT)
        self._closed = False
        self._throttle_changes = 0
        self.rate_opens_in = inf  # The seconds for which a rate held up the latest ask. A test's clock steps by this.

    def hear(self, notice: Notice, changed: bool) -> None:
        """Learn how a turn left a cell. Call it while that cell is still locked."""
        if notice.offered is None and notice.address not in self._acts and not notice.throttled:
            return  # Most turns leave nothing to offer. At worst this misses a line being read, and a claim mends that.
        with self._lock:
            if notice.address in self._acts and self._acts[notice.address] != notice.offered:
                self._withdraw(notice.address)
            if changed and notice.offered is not None:
                for scope in (EVERYONE, keys.space_of(notice.address)):
                    self._offer(Topic(notice.offered, scope), notice.address, notice.lent)
            if notice.throttled:
                self._hear_of_throttle(notice)

    def _hear_of_throttle(self, notice: Notice) -> None:
        if notice.offered is not None:
            for scope in (EVERYONE, keys.space_of(notice.address)):
                if line := self._lines.get(Topic(notice.offered, scope)):
                    line.take_back(notice.address)
        self._throttle_changes += 1
        self._wake_all()

    def forget(self) -> None:
        """Rows came or went without a turn, so the index must be read again."""
        with self._lock:
            self._lines, self._acts = OrderedDict(), {}
            self._wake_all()

    def ask(
        self,
        worker: str,
        acts: Sequence[str],
        scope: bytes,
        most: int,
        seconds: float,
        allowances: Callable[[], dict[str, Allowance]] | None = None,
    ) -> list[bytes]:
        """Up to `most` cells with work for these acts. It waits for one, but no longer than `seconds`."""
        deadline, woken = time.monotonic() + seconds, threading.Event()
        while True:
            changes = self._throttle_changes
            allowed = allowances() if allowances else {}  # This reads the store, so the lock is not held.
            with self._lock:
                if self._closed or worker in self._recalled:
                    return []
                lines = {self._line(Topic(act, scope)): allowed.get(act) for act in acts}
                found = _lend(lines, most)
                held_up = [allowance for line, allowance in lines.items() if allowance and line.offered]
                self.rate_opens_in = min((allowance.opens_in or inf for allowance in held_up), default=inf)
                if found or time.monotonic() >= deadline:
                    return found
                if held_up and changes != self._throttle_changes:
                    continue
                pause = min(self.rate_opens_in, RECOUNT_SECONDS) if held_up else inf
                woken.clear()
                self._sleeping[woken] = worker
                for line in lines:
                    line.sleepers.add(woken)
            woken.wait(min(pause, deadline - time.monotonic()))
            with self._lock:
                del self._sleeping[woken]
                for line in lines:
                    line.sleepers.discard(woken)

    def has_offers(self, act: str, scope: bytes) -> bool:
        with self._lock:
            line = self._line(Topic(act, scope))
            return bool(line.offered or line.lent)

    def is_ready(self, address: bytes) -> bool:
        """Whether the cell is on offer for its events, and not for an effect."""
        return self._acts.get(address) == READY

    def act_of(self, address: bytes) -> str | None:
        return self._acts.get(address)

    def recall(self, worker: str) -> None:
        """The worker is stopping, so it is lent nothing more."""
        with self._lock:
            self._recalled.append(worker)
            for woken, sleeper in self._sleeping.items():
                if sleeper == worker:
                    woken.set()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake_all()

    def _wake_all(self) -> None:
        for woken in self._sleeping:
            woken.set()

    def _offer(self, topic: Topic, address: bytes, is_lent: bool = False) -> None:
        if line := self._lines.get(topic):
            if self._acts.get(address) != topic.act:
                self._withdraw(address)
                self._acts[address] = topic.act
            line.add(address, is_lent)

    def _withdraw(self, address: bytes) -> None:
        if (act := self._acts.pop(address, None)) is not None:
            for scope in (EVERYONE, keys.space_of(address)):
                if line := self._lines.get(Topic(act, scope)):
                    line.remove(address)

    def _line(self, topic: Topic) -> _Line:
        now = time.monotonic()
        if topic not in self._lines:
            while self._lines and next(iter(self._lines.values())).asked_at < now - UNASKED_SECONDS:
                self._lines.popitem(last=False)
            start = len(keys.waiting(topic.act))
            waiting = [key[start:] for key, _ in rows(self._store, keys.waiting(topic.act, topic.scope))]
            self._lines[topic] = _Line()
            for address in waiting:
                self._offer(topic, address)
        self._lines.move_to_end(topic)
        self._lines[topic].asked_at = now
        return self._lines[topic]


def _lend(lines: dict[_Line, Allowance | None], most: int) -> list[bytes]:
    """Take one from each line in turn, beginning with the line that has waited longest, so no act starves another."""
    now, found = time.monotonic(), list[bytes]()
    turns = deque(sorted(lines, key=lambda line: line.served_at))
    while turns and len(found) < most:
        line = turns.popleft()
        allowance = lines[line]
        if address := line.lend(now, allowance.places if allowance else inf):
            found.append(address)
            turns.append(line)
    return found
