"""An act's `concurrency` and `rate`, which hold across all of a store's workers.

A limited act has one row, outside history. The commit that records an attempt also writes that row, on condition
that it has not changed, so two workers can never both take the last place.
"""

from math import inf
from typing import NamedTuple

from cell_engine import keys
from cell_engine.port import Change, Reader, Stale, Store
from cell_engine.rules.leases import LEASE_MS
from cell_engine.rules.retries import RetryPolicy
from cell_engine.turn import Turn
from cell_model import Chunks, pack, unpack

OWNERS_POOL = ""
BUCKETS = 64  # Starts that are this close, as a part of the rate's period, share an entry. So the row stays short.


def pool_of(tenant: str) -> str:
    """Whose limits a worker counts against if it comes through a server. No tenant can use up the owner's."""
    return OWNERS_POOL if tenant == keys.DEFAULT_TENANT else tenant


def pools_of(turn: Turn) -> list[str]:
    """The pools of the workers that can serve this cell."""
    return sorted({OWNERS_POOL, pool_of(keys.tenant_of(turn.cell.address))})


class Starts(NamedTuple):
    latest: int
    number: int


class Room(NamedTuple):
    places: int  # How many attempts may start now.
    opens_at: int | None  # If the rate is spent, when it next allows one.


class Throttle:
    """One act's row, as of `now`."""

    def __init__(self, reader: Reader, pool: str, act: str, now: int) -> None:
        self.key, self._now = keys.throttle(pool, act), now
        self.stored = reader.get(self.key)
        running, starts = unpack(self.stored, Chunks()) if self.stored else ([], [])
        # An attempt keeps its place for as long as its worker renews it, so a dead worker's share comes back.
        # A time far ahead was written before the clock jumped back, and says nothing about now.
        self.running: dict[str, int] = {id: expiry for id, expiry in running if now < expiry <= now + 2 * LEASE_MS}
        self._starts = [Starts(latest, number) for latest, number in starts if latest <= now + LEASE_MS]

    def room(self, policy: RetryPolicy) -> Room:
        places, opens_at = inf if policy.concurrency is None else policy.concurrency - len(self.running), None
        if rate := policy.rate:
            recent = self._starts_within(rate.period_ms)
            left = rate.starts - sum(starts.number for starts in recent)
            places = min(places, left)
            if left <= 0:
                opens_at = recent[0].latest + rate.period_ms
        return Room(int(max(places, 0)), opens_at)

    def _starts_within(self, period_ms: int) -> list[Starts]:
        return [starts for starts in self._starts if starts.latest + period_ms > self._now]

    def start(self, attempt: str, policy: RetryPolicy) -> None:
        if policy.concurrency is not None:
            self.running[attempt] = self._now + LEASE_MS
        if rate := policy.rate:
            self._starts, width = self._starts_within(rate.period_ms), max(rate.period_ms // BUCKETS, 1)
            last = self._starts[-1] if self._starts else None
            if last and last.latest // width >= self._now // width:
                self._starts[-1] = Starts(max(last.latest, self._now), last.number + 1)
            else:
                self._starts.append(Starts(self._now, 1))

    def change(self) -> Change:
        row = pack(([*self.running.items()], self._starts)) if self.running or self._starts else None
        return Change({self.key: self.stored}, {self.key: row})

    def write_in(self, turn: Turn) -> None:
        change = self.change()
        turn.expect.update(change.expect)
        turn.writes.update(change.writes)


def release(turn: Turn, act: str, attempt: str) -> None:
    """The attempt's adapter has ended, so another may have its place."""
    for pool in pools_of(turn):
        throttle = Throttle(turn.reader, pool, act, turn.now)
        if throttle.running.pop(attempt, None):
            throttle.write_in(turn)
            turn.throttled = True
            return


def renew(store: Store, pool: str, act: str, attempts: list[str], now: int) -> None:
    """Keep the places of attempts that are still running. One that has been released meanwhile stays so."""
    while True:
        throttle = Throttle(store, pool, act, now)
        throttle.running |= {attempt: now + LEASE_MS for attempt in attempts if attempt in throttle.running}
        try:
            return store.commit(throttle.change())
        except Stale:
            continue
