"""The scheduler's sweep, which purges the cells that their programs keep no longer.

A scrub rewrites files that many cells share, so it costs about as much for one cell as for thousands. A sweep
therefore waits until some cell is a little overdue, purges all that are due, and scrubs once.
"""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice

from cell.holder.timers import NEVER
from cell.log import log
from cell_engine import keys
from cell_engine.commands.purging import scrub
from cell_engine.lists import groups
from cell_engine.port import Change, Stale, Store
from cell_engine.rules import retention
from cell_engine.rules.retention import Policy
from cell_model.errors import Corrupt, Error

LOOK_SECONDS = 1.0
REST_PER_WORK = 4  # After a search or a scrub, it rests for this many times as long as that took.
AFTER_ERROR_SECONDS = 30.0
SLACK_PER_KEEP, MOST_SLACK_MS = 1 / 20, 3_600_000  # How overdue a cell must be to start a sweep.
CELLS_PER_CHANGE = 8
CELLS_PER_SCRUB = 100_000  # This bounds a scrub's memory.
CELLS_PER_PACING = 256


class Retention:
    def __init__(self, store: Store, clock: Callable[[], int], forget: Callable[[bytes], None]) -> None:
        self._store, self._clock, self._forget = store, clock, forget
        self._claiming = threading.Lock()
        self._rest_until = 0.0
        self._damaged: set[bytes] = set()  # The cells that could not be read, and have been reported.
        self._is_sweeping = self._has_looked = self._closed = False

    # On a scheduler that has threads

    @property
    def is_busy(self) -> bool:
        return self._is_sweeping or not self._has_looked

    def claim(self) -> bool:
        """Whether the caller must now run `sweep`, on a thread that can be spared for long."""
        if time.monotonic() < self._rest_until:
            return False
        with self._claiming:
            if self._is_sweeping or time.monotonic() < self._rest_until:
                return False
            started = time.monotonic()
            try:
                self._is_sweeping = bool(retention.policies(self._store))
            except Error:
                self._is_sweeping = True  # The sweep reports it, and the caller's timers are not held up.
            self._rest_until = time.monotonic() + max(LOOK_SECONDS, REST_PER_WORK * (time.monotonic() - started))
            self._has_looked = True
            return self._is_sweeping

    def sweep(self) -> None:
        rest = AFTER_ERROR_SECONDS
        try:
            rest = self._sweep()
        except Error as error:
            if not self._closed:
                log().error("cells that are past their time cannot be purged: %s", error)
        finally:
            self._rest_until = time.monotonic() + rest
            self._is_sweeping = False

    def _sweep(self) -> float:
        """Return for how many seconds to rest."""
        started, policies = time.monotonic(), retention.policies(self._store)
        is_time = any(any(self._expiries(policy, _slack(policy))) for policy in policies)
        worked = time.monotonic() - started
        purged = self._purge(policies) if is_time else 0
        started = time.monotonic()
        scrub(self._store)  # This also finishes the sweep of a node that died.
        worked += time.monotonic() - started
        return 0 if purged >= CELLS_PER_SCRUB else max(LOOK_SECONDS, REST_PER_WORK * worked)

    def close(self) -> None:
        """A sweep that is under way purges no more, and still scrubs what it has purged."""
        self._closed = True

    # On a scheduler that is stepped, where time costs nothing

    def step(self) -> bool:
        """Purge what is due, and return whether there was any."""
        purged = self._purge(retention.policies(self._store))
        scrub(self._store)  # An earlier step may have failed between its purge and its scrub.
        return bool(purged)

    @property
    def next_due(self) -> int:
        now = self._clock()
        queues = (policy.retired(self._store) for policy in retention.policies(self._store))
        return min((next((due for due, _ in queue if due > now), NEVER) for queue in queues), default=NEVER)

    # Purging

    def _expiries(self, policy: Policy, overdue_ms: int = 0) -> Iterator[Change]:
        now = self._clock()
        for due, address in policy.retired(self._store):
            if due + overdue_ms > now or self._closed:
                return
            try:
                if change := retention.expiry(self._store, address, now):
                    yield change
            except Corrupt as error:
                # A cell that another node purges while it is being read looks damaged too.
                if address not in self._damaged and self._store.get(keys.PURGED + address) is None:
                    self._damaged.add(address)
                    log().error("a cell that is past its time cannot be purged: %s", error)

    def _purge(self, policies: list[Policy]) -> int:
        purged = 0
        for policy in policies:
            expiries = self._paced(policy, islice(self._expiries(policy), CELLS_PER_SCRUB))
            while batch := list(islice(expiries, CELLS_PER_CHANGE)):
                change = retention.together(batch)
                try:
                    self._store.commit(change)
                except Stale:
                    break  # Most likely another node is sweeping, and one is enough.
                for entry in change.feed:
                    self._forget(entry.address)
                purged += len(batch)
        return purged

    def _paced(self, policy: Policy, expiries: Iterator[Change]) -> Iterator[Change]:
        """Let the other threads run after each cell, or less often while cells retire faster than they are purged."""
        stride, waiting = 1, None
        for count, change in enumerate(expiries, 1):
            yield change
            if count % stride == 0:
                time.sleep(0)
            if count % CELLS_PER_PACING == 0:
                before, waiting = waiting, groups.groups_in(self._store, policy.space).get(policy.group, 0)
                is_gaining = before is None or before - waiting > CELLS_PER_PACING // 2
                stride = max(stride // 2, 1) if is_gaining else min(stride * 2, CELLS_PER_PACING)


def _slack(policy: Policy) -> int:
    return min(int(policy.keep * SLACK_PER_KEEP), MOST_SLACK_MS)
