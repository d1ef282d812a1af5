"""Commands that walk whole histories. They read a snapshot, so others can go on writing."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine import checks, keys
from cell_engine.history import dry_run
from cell_engine.history.verify import Audit, require_count
from cell_engine.lookup import SHORTEST_PREFIX, find_cell
from cell_engine.port import Reader, rows
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_model import Chunks, digest, unpack
from cell_model.errors import Corrupt, Invalid


def chosen_cells(call: Call, reader: Reader) -> Iterator[Cell]:
    """The cell that the request names, or else all that it reaches. Only their heads are loaded."""
    request = call.request
    scope = call.scope if request.cell is None else find_cell(reader, request.tenant, request.cell)
    for key, head in rows(reader, keys.HEADS + scope):
        cell = Cell(key[len(keys.HEADS) :], reader)
        cell.restore(head)
        yield cell


def meter(call: Call, reader: Reader) -> Callable[[int], None]:
    """A function to call with each number of commits done, which tells the caller now and then."""
    total = sum(cell.index + 1 for cell in chosen_cells(call, reader)) if call.progress else 0
    done = told = 0

    def count(commits: int) -> None:
        nonlocal done, told
        done += commits
        if call.progress and (done - told >= 1000 or done == total):
            call.progress(told := done, total)

    return count


def verify(call: Call, head: str | None) -> Reply:
    if head is not None and not (checks.is_hex(checks.text(head, "a commit")) and SHORTEST_PREFIX <= len(head) <= 64):
        raise Invalid(f"{head!r} is not a commit: give {SHORTEST_PREFIX} to 64 hex digits")
    tally: Counter[bytes] = Counter()
    commits, carried, found, last = 0, 0, False, None
    with call.core.store.snapshot() as reader:
        count = meter(call, reader)
        for last in chosen_cells(call, reader):
            audit = Audit(reader, last.address)
            found |= audit.run(head and head.lower(), count)
            tally += audit.tally
            commits, carried = commits + last.index + 1, carried + audit.carried
        if call.request.cell is None and not call.scope:
            _check_shared_tables(reader, tally)
    if head is not None and not found:
        raise Corrupt(f"commit {head} is not in the chain: that history was cut or rewritten, or is another cell's")
    one = (
        {"cell": last.hex, "head": {"index": last.index, "commit": last.commit.hex()}}
        if last and call.request.cell
        else {}
    )
    return {"ok": True, "cells": tally[keys.HEADS], "commits": commits, **one} | (
        {"carried": carried} if carried else {}
    )


def _check_shared_tables(reader: Reader, tally: Counter[bytes]) -> None:
    """Each row that a history gives is there. What remains to be seen is that there are no others."""
    spent = sum(1 for _ in spent_nonces(reader, b""))
    for table in (keys.NAMES, keys.NONCES, keys.CODE_USERS, keys.WAITING, keys.FLAGGED, keys.TIMERS):
        require_count(reader, table, tally[table] + spent * (table == keys.NONCES), "the store")
    for key, data in rows(reader, keys.CODE):
        if digest(data) != key[-keys.ID_BYTES :]:
            raise Corrupt(f"the code {key[-keys.ID_BYTES :].hex()} is damaged")


def spent_nonces(reader: Reader, scope: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The nonce rows of purged cells, which no history accounts for any more."""
    if next(rows(reader, keys.PURGED + scope), None):
        for key, row in rows(reader, keys.NONCES + scope):
            space = key[len(keys.NONCES) : -keys.NONCE_DIGEST_BYTES]
            if reader.get(keys.PURGED + space + _holder(row)) is not None:
                yield key, row


def _holder(row: bytes) -> bytes:
    fields: Any = unpack(row, Chunks())
    return fields[0] if type(fields) is list and fields and type(fields[0]) is bytes else b""


def rehearse(call: Call, source: str, file: str, migrate: str | None) -> Reply:
    with call.core.store.snapshot() as reader:
        turn = Turn(load(call.core.read(call.core.find(call.request)).cell.address, reader), reader, call.core.clock())
        return dry_run.rehearse(turn, source, file, migrate, meter(call, reader))
