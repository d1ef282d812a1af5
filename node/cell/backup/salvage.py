"""From rows to cells: each history is imported as far as its chain holds, and the rest is reported.

Only commits, chunks and code are taken over, since they prove themselves by their particles. Heads and indexes
are folded anew; the old ones serve as witnesses of what there once was. A cell is known to be whole if it reaches
a head that cannot have been superseded, or if its next commit cannot lie in what was lost. Any other may have
done things that it no longer remembers, and arrives paused.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any

from cell.backup.damaged_store import DamagedStore
from cell.backup.programs import salvageable
from cell.backup.staging import StagedImport
from cell.holder.holder import Holder
from cell_engine import keys
from cell_engine.commands.base import Progress
from cell_engine.head import NonceUse
from cell_engine.history.importing import code_named_in
from cell_engine.history.verify_store import spent_nonces
from cell_engine.port import Reader, past, rows
from cell_engine.programs.versions import stored_versions
from cell_engine.state import Cell
from cell_engine.turn import load_head
from cell_model import Chunks, Noun, digest, plain, unpack
from cell_model import records as r
from cell_model.errors import Conflict, Corrupt

SYNC_EVERY_COMMITS = 10_000
NOT_IN_HISTORY = {
    keys.HEADS: "cells that left no trace",
    keys.VERSIONS: "versions of programs",
    keys.PURGED: "the ids of purged cells",
    keys.NONCES: "the nonces of purged cells",
}


class Salvage:
    def __init__(self, damaged: DamagedStore, found: Reader, holder: Holder) -> None:
        self._damaged, self._found, self._holder = damaged, found, holder
        self._request = os.urandom(16).hex()
        self._code = {digest(data): data for _, data in rows(found, keys.CODE)}

    def run(self, progress: Progress | None) -> dict[str, Any]:
        purged, last_indexes = self._carry_purged(), self._find_cells()
        all_versions_kept = self._carry_programs()
        kept: list[dict[str, Any]] = []
        lost: list[dict[str, Any]] = []
        done, synced, total = 0, 0, sum(last_indexes.values()) + len(last_indexes)
        for address, last_index in sorted(last_indexes.items()):
            entry = self._salvage(address, last_index)
            (kept if entry["kept"] else lost).append(entry)
            done += last_index + 1
            if done - synced >= SYNC_EVERY_COMMITS:
                self._holder.store.sync()
                synced = done
            if progress:
                progress(done, total)
        damaged = self._damaged
        unknown = [what for table, what in NOT_IN_HISTORY.items() if not damaged.is_whole(table, past(table))]
        if not all_versions_kept and NOT_IN_HISTORY[keys.VERSIONS] not in unknown:
            unknown.append(NOT_IN_HISTORY[keys.VERSIONS])
        return {
            "complete": not (lost or unknown) and all(entry["whole"] for entry in kept),
            "cells": len(kept),
            "commits": sum(entry["kept"]["index"] + 1 for entry in kept),
            "purged": purged,
            "damage": [{"file": hole.file, "problem": hole.problem} for hole in damaged.holes + damaged.harmless],
            "paused": [entry["cell"] for entry in kept if entry["paused"]],
            "lost": lost,
            "may_be_lost": unknown,
            "salvaged": kept,
        }

    def _begin_import(self) -> StagedImport:
        staged = StagedImport(self._holder, self._request, "repair")
        staged.code = self._code
        return staged

    def _carry_purged(self) -> int:
        addresses = [key[len(keys.PURGED) :] for key, _ in rows(self._found, keys.PURGED)]
        with self._begin_import() as staged:
            for address in addresses:
                staged.keep_purged(address)
            for key, row in spent_nonces(self._found, b""):
                staged.keep_spent(key[len(keys.NONCES) :], NonceUse(*unpack(row, Chunks())).cell, row)
            staged.finish()
        return len(addresses)

    def _carry_programs(self) -> bool:
        """Return whether each version that was found still had its code."""
        kept = salvageable(self._found, self._code)
        with self._begin_import() as staged:
            for (space, _), version_rows in kept.items():
                staged.programs.add(space, version_rows)
            staged.finish()
        found = {(space, version.program, version.number) for space, version in stored_versions(self._found)}
        return len(found) == sum(map(len, kept.values()))

    def _find_cells(self) -> dict[bytes, int]:
        """Every cell that existed, with the last commit that it is known to have had."""
        last_indexes: dict[bytes, int] = {}
        for address, index in self._mentions():
            last_indexes[address] = max(index, last_indexes.get(address, 0))
        return {address: last_index for address, last_index in last_indexes.items() if self._existed(address)}

    def _mentions(self) -> Iterator[tuple[bytes, int]]:
        """For each row that mentions a cell, its address and the index of a commit that it must have had."""
        for key, _ in rows(self._found, keys.HEADS):
            yield key[1:], load_head(key[1:], self._found).index
        for key, id in rows(self._found, keys.NAMES):
            yield key[1 : -keys.ID_BYTES] + id, 0
        for key, _ in rows(self._found, keys.CODE_USERS):
            yield key[1 : -2 * keys.ID_BYTES] + key[-keys.ID_BYTES :], 0
        for key, row in rows(self._found, keys.NONCES):
            use = NonceUse(*unpack(row, Chunks()))
            yield key[1 : -keys.NONCE_DIGEST_BYTES] + use.cell, use.finished or use.admitted
        for key, _ in rows(self._found, keys.OWNED):
            split = key.index(b"\0") + 1 + keys.ID_BYTES
            yield key[1:split], int.from_bytes(key[split + 1 :]) if key[split : split + 1] == keys.COMMITS else 0

    def _existed(self, address: bytes) -> bool:
        """Rows without a head may also be those of an import that never finished."""
        get, head = self._found.get, keys.HEADS + address
        if get(keys.PURGED + address) is not None:
            return False
        return get(head) is not None or not (self._damaged.is_sure_of(head) or get(keys.IMPORTING + address))

    # One cell

    def _salvage(self, address: bytes, last_index: int) -> dict[str, Any]:
        old = load_head(address, self._found)
        length, problem = self._usable_commits(old)
        whole = paused = False
        while length:
            whole = length > last_index and self._ends_at(old, length - 1)
            try:
                paused = self._import(old, length, whole)
                break
            except (Corrupt, Conflict) as error:
                whole, length, problem = False, min(error.details.get("index", 0), length - 1), str(error)
        last = self._found.get(keys.commit(old.address, length - 1)) if length else None
        entry: dict[str, Any] = {
            "cell": old.hex,
            "tenant": keys.tenant_of(old.address),
            "name": old.name or self._name_at_birth(old),
            "kept": last and {"index": length - 1, "commit": digest(last).hex()},
            "whole": whole,
            "paused": paused,
        }
        if length <= last_index:
            lost = self._describe_lost_commits(old, length)
            entry["missing"] = {"first": length, "last": last_index, "because": problem, **lost}
        return entry

    def _usable_commits(self, old: Cell) -> tuple[int, str]:
        """Count the commits before the first that is lost or needs code that is lost, and say which it is."""
        commits = self._commits(old, 0)
        for index in count():
            commit = next(commits, None)
            if commit is None or commit.number != index:
                break
            if any(particle not in self._code for particle in code_named_in(commit)):
                return index, f"the code of commit {index} is lost"
        return index, f"commit {index} is lost"

    def _ends_at(self, old: Cell, index: int) -> bool:
        """Whether it is certain that the cell had no commit after this one."""
        is_sure_of = self._damaged.is_sure_of
        return (old.index == index and is_sure_of(keys.HEADS + old.address)) or is_sure_of(
            keys.commit(old.address, index + 1)
        )

    def _import(self, old: Cell, length: int, whole: bool) -> bool:
        """Import the cell's first `length` commits, and return whether it was paused."""
        with self._begin_import() as staged:
            staged.begin(old.address, None)
            for _, chunk in rows(self._found, old.prefix + keys.CHUNKS):
                staged.add_chunks([chunk])
            for _, data in islice(rows(self._found, old.prefix + keys.COMMITS), length):
                staged.add_commit(data)
            staged.end(lost_commits=not whole)
            return bool(staged.finish()["paused"])

    def _commits(self, old: Cell, first: int) -> Iterator[r.Commit]:
        for _, data in rows(self._found, old.prefix + keys.COMMITS, keys.number(first)):
            with suppress(Corrupt):
                yield r.decode_commit(data, old.chunks)

    def _name_at_birth(self, old: Cell) -> str | None:
        births = (fact for commit in islice(self._commits(old, 0), 1) for fact in commit.records)
        return next((fact.name for fact in births if type(fact) is r.Birth), None)

    def _describe_lost_commits(self, old: Cell, first: int) -> dict[str, Any]:
        """What the commits that could not be chained, and the old head, still tell."""
        nonces: list[dict[str, Any]] = []
        attempts: dict[bytes, dict[str, Any]] = {}
        operations: dict[bytes, dict[str, Any]] = {}
        for commit in self._commits(old, 0):
            for fact in commit.records:
                if type(fact) is r.Operation:
                    operations[r.record_id(old.id, fact)] = {"act": fact.act, **_shown("arguments", fact.arguments)}
                elif commit.number < first:
                    continue
                elif type(fact) is r.Event:
                    nonces.append({"index": commit.number, "origin": fact.origin, "nonce": fact.nonce})
                elif attempt := _attempt_named(old, fact):
                    operation: Any = fact[0]
                    named = {"index": commit.number, "operation": operation.hex(), "attempt": attempt.hex()}
                    row = attempts.setdefault(attempt, named | operations.get(operation, {}) | {"result": None})
                    if isinstance(fact, r.Outcome | r.Failure):
                        row["result"] = r.TAGS[type(fact)]
                    elif isinstance(fact, r.Deferral):  # Its effect did not happen either.
                        row["result"] = r.TAGS[r.Failure]
        head = {"head": {"index": old.index, **_shown("state", old.state)}} if old.stored else {}
        return {"nonces": nonces, "attempts": list(attempts.values()), **head}


def _attempt_named(cell: Cell, fact: r.Record) -> bytes | None:
    return r.record_id(cell.id, fact) if type(fact) is r.Attempt else getattr(fact, "attempt", None)


def _shown(field: str, value: Noun) -> dict[str, Any]:
    """A value is left out of the report if a chunk of it is lost."""
    try:
        return {field: plain(value)}
    except Corrupt:
        return {}
