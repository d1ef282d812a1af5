"""Leases say which workers are alive. They live outside history, and never make an effect safe to repeat."""

from typing import NamedTuple

from cell_engine import keys
from cell_engine.operations import AttemptState
from cell_engine.port import Reader, rows
from cell_engine.turn import Turn
from cell_model import Chunks, digest, pack, unpack

LEASE_MS = 10_000


class Lease(NamedTuple):
    worker: str
    holds_store: bool  # It runs in the process that holds the store, so the next holder knows that it is gone.
    overrunning: tuple[str, ...] = ()  # Its attempts that are past their time-out, and cannot be stopped.

    def row(self, now: int) -> dict[bytes, bytes | None]:
        stored = pack(_StoredLease(now + LEASE_MS, self.holds_store))
        overruns = (overrun_key(self.worker, attempt) for attempt in self.overrunning)
        return dict.fromkeys([keys.LEASES + self.worker.encode(), *overruns], stored)


def overrun_key(worker: str, attempt: str) -> bytes:
    """Each overrun has a lease of its own, so that a request which was made before it began cannot end it."""
    return keys.LEASES + worker.encode() + b"\0" + digest(attempt.encode())


class _StoredLease(NamedTuple):
    expiry: int
    holds_store: bool


def _if_live(row: bytes | None, now: int) -> _StoredLease | None:
    if row is None:
        return None
    lease = _StoredLease(*unpack(row, Chunks()))
    # An expiry far ahead was written before the clock jumped back, and says nothing about now.
    return lease if now < lease.expiry <= now + 2 * LEASE_MS else None


def _lease_of(turn: Turn, attempt: AttemptState) -> _StoredLease | None:
    return _if_live(turn.get(keys.LEASES + attempt.taker.encode()), turn.now)


def is_running(turn: Turn, attempt: AttemptState) -> bool:
    """Whether a live worker is carrying the attempt out, and has not given up on it."""
    return attempt.doubt is None and _lease_of(turn, attempt) is not None


def is_overrunning(turn: Turn, attempt: AttemptState) -> bool:
    """Whether its worker has given up on the attempt, and its adapter is nevertheless still at work."""
    if attempt.doubt is None:
        return False
    return _if_live(turn.get(overrun_key(attempt.taker, attempt.id.hex())), turn.now) is not None


def lapsed(reader: Reader, now: int, new_holder: bool) -> dict[bytes, bytes | None]:
    """The deletions that clear away dead workers' leases."""
    leases = ((key, _if_live(row, now)) for key, row in rows(reader, keys.LEASES))
    return {key: None for key, lease in leases if lease is None or (new_holder and lease.holds_store)}
