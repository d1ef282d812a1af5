"""Leases say which workers are alive. They live outside history, and never make an effect safe to repeat."""

from typing import NamedTuple

from cell_engine import keys
from cell_engine.operations import AttemptState
from cell_engine.port import Reader, rows
from cell_engine.turn import Turn
from cell_model import Chunks, pack, unpack

LEASE_MS = 10_000


class Lease(NamedTuple):
    worker: str
    holds_store: bool  # it runs in the process that holds the store, so the next holder knows that it is gone

    def row(self, now: int) -> dict[bytes, bytes | None]:
        return {keys.LEASES + self.worker.encode(): pack((now + LEASE_MS, self.holds_store))}


def is_live(row: bytes | None, now: int) -> bool:
    if row is None:
        return False
    expiry, _ = unpack(row, Chunks())
    return bool(now < expiry <= now + 2 * LEASE_MS)  # the clock may have jumped back


def is_running(turn: Turn, attempt: AttemptState) -> bool:
    return attempt.doubt is None and is_live(turn.get(keys.LEASES + attempt.taker.encode()), turn.now)


def lapsed(reader: Reader, now: int, new_holder: bool) -> dict[bytes, bytes | None]:
    """The deletions that clear away dead workers' leases."""
    return {
        key: None
        for key, row in rows(reader, keys.LEASES)
        if not is_live(row, now) or (new_holder and unpack(row, Chunks())[1])
    }
