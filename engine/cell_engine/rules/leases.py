"""Leases say which workers are alive. They live outside history, and never make an effect safe to repeat."""

from collections.abc import Iterator
from typing import NamedTuple

from cell_engine import keys
from cell_engine.operations import AttemptState
from cell_engine.port import Reader, Writes, rows
from cell_engine.turn import Turn
from cell_model import Chunks, pack, unpack

LEASE_MS = 10_000
PRESENCE = "/acts"
LAPSED = "its worker's lease lapsed"  # The reason for a doubt that the worker did not report itself.


class Lease(NamedTuple):
    worker: str
    holds_store: bool  # It runs in the process that holds the store, so the next holder knows that it is gone.

    def row(self, now: int) -> Writes:
        return {keys.LEASES + self.worker.encode(): pack((now + LEASE_MS, self.holds_store))}

    def presence(self, now: int, acts: list[str], tenant: str | None) -> Writes:
        """The row that says what the worker serves.

        It is apart from the other, which every attempt writes, and which must lapse once the worker has none under
        way: an attempt whose reply never reached the worker would otherwise count as running for ever.
        """
        stored = _StoredLease(now + LEASE_MS, self.holds_store, acts, tenant)
        return {keys.LEASES + (self.worker + PRESENCE).encode(): pack(stored)}


def of_overrun(worker: str, attempt: str) -> Lease:
    """The lease of an adapter that is past its time-out and cannot be stopped.

    It has a row of its own, which the worker's other requests cannot overwrite. It outlasts a change of holder,
    since the adapter's thread may outlast its node.
    """
    return Lease(f"{worker}/{attempt}", holds_store=False)


class _StoredLease(NamedTuple):
    expiry: int
    holds_store: bool
    acts: list[str] | None = None
    tenant: str | None = None


def _if_live(row: bytes | None, now: int) -> _StoredLease | None:
    if row is None:
        return None
    lease = _StoredLease(*unpack(row, Chunks()))
    # An expiry far ahead was written before the clock jumped back, and says nothing about now.
    return lease if now < lease.expiry <= now + 2 * LEASE_MS else None


def _is_live(turn: Turn, name: str) -> bool:
    return _if_live(turn.get(keys.LEASES + name.encode()), turn.now) is not None


def is_taker_alive(turn: Turn, attempt: AttemptState) -> bool:
    return _is_live(turn, attempt.taker)


def is_running(turn: Turn, attempt: AttemptState) -> bool:
    """Whether a live worker is carrying the attempt out, and has not given up on it."""
    return attempt.doubt is None and _is_live(turn, attempt.taker)


def is_overrunning(turn: Turn, attempt: AttemptState) -> bool:
    """Whether its worker has given up on the attempt, and its adapter is nevertheless still at work."""
    return attempt.doubt is not None and _is_live(turn, of_overrun(attempt.taker, attempt.id.hex()).worker)


def live(reader: Reader, now: int) -> Iterator[tuple[str, _StoredLease]]:
    """Each live lease, with its name."""
    for key, row in rows(reader, keys.LEASES):
        if lease := _if_live(row, now):
            yield key.removeprefix(keys.LEASES).decode(), lease


def lapsed(reader: Reader, now: int, new_holder: bool) -> Writes:
    """The deletions that clear away dead workers' leases."""
    leases = ((key, _if_live(row, now)) for key, row in rows(reader, keys.LEASES))
    return {key: None for key, lease in leases if lease is None or (new_holder and lease.holds_store)}
