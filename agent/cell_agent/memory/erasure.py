"""Erasing rows from the store's files.

A cell's history cannot be edited, only purged whole. So an erasure replaces the ledger:

1. One commit seals it with a plan. From then on it takes no ordinary write, and the erasure is bound to happen.
2. The rows are removed, and the clean state is forked into a successor, which has none of the history.
3. Each snapshot is built again in the successor's history, less the erased rows.
4. The pointer moves, and the old ledger and its search index are purged.

Every step follows from the sealed commit alone, and each event has a fixed nonce. So any process that finds a sealed
ledger runs the same steps, whether the first was killed or is still at work.
"""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count, pairwise
from typing import Any

import cell
from cell import Handle, Part, Row
from cell_agent.memory import hot, texts
from cell_agent.memory.index import remove_indexes
from cell_agent.memory.ledger import ORIGIN, Ledger, Moment, batches, moment_of, send
from cell_agent.memory.memstate import Change, Tables, tables_at
from cell_agent.memory.notes import restates, scopes_of
from cell_agent.memory.owners import Owner, Stored, rows_named
from cell_agent.memory.tables import Asker, not_found
from cell_agent.own import MEMORY

TABLES = ("trajectories", "scopes", "turns", "artifacts", "notes", "summaries")
ERASABLE = ("trajectories", "scopes", "artifacts", "notes", "deleted")


def forget(ledger: Ledger, ids: list[str], asker: Asker, person: str | None) -> Row:
    """Erase the rows with these ids, or all that a person has."""

    replaced: list[Handle] = []

    def plan(now: Moment) -> Stored:
        replaced[:] = [ledger.node.cell(now.cell)] if now.cell else []
        for id in ids:
            if id in now.state["turns"]:
                raise cell.Invalid("a turn is erased with its scope; close or forget the scope")
            rows = rows_named(now.state, [id], ERASABLE)
            if not rows or (asker and not asker.reaches(rows[0])):
                raise not_found("row", id)
            if asker:
                asker.require_own(rows[0])
        return {"op": "seal", "plan": {"ids": ids, "user_id": person, "successor": f"{MEMORY} {os.urandom(8).hex()}"}}

    ledger.change(plan)
    finish(ledger)
    texts.purge(replaced[0])  # Another process may have begun this purge, and still be rewriting the files.

    def report(now: Moment) -> Row:
        counts = {table: now.state["erased"][table].value or 0 for table in TABLES}
        return Row(forgotten=counts, receipt=Row(cell=now.cell, index=now.position, commit=now.commit))

    return ledger.reading(report)


def finish(ledger: Ledger) -> None:
    """Complete any erasure that is under way, or that a kill cut short."""
    while (now := ledger.read()).sealed:
        try:
            if now.sealed == now.cell:
                _replace(ledger, now)
            else:
                _purge_previous(ledger, now.cell, now.sealed)
        except cell.Error:
            latest = ledger.read()
            if (latest.cell, latest.sealed) == (now.cell, now.sealed):  # Otherwise another process got there first.
                raise
    texts.erase_closed(ledger)


class Erased:
    """What a plan erases, given every version of each row that is to be kept otherwise."""

    def __init__(self, plan: Stored, versions: Iterable[Stored]) -> None:
        person = plan["user_id"]
        waiting: list[str] = [*plan["ids"]]
        dependants: dict[str, list[Stored]] = defaultdict(list)
        notes: dict[str, list[Stored]] = defaultdict(list)
        for row in versions:
            if person and (row.get("user_id") == person or row.get("namespace") == f"user/{person}"):
                waiting.append(row["id"])
            for origin in (*row.get("sources", ()), row.get("trajectory_id"), row.get("scope_id")):
                if origin:
                    dependants[origin].append(row)
            if "abstraction_level" in row:
                notes[row["id"]].append(row)
        self.ids, self._person = {*waiting}, person
        self._notes: dict[Owner, list[Stored]] = defaultdict(list)
        while waiting:
            id = waiting.pop()
            found = [*dependants[id]]
            for note in notes[id]:
                self._notes[Owner.of(note)].append(note)
                siblings = (row for scope in scopes_of(note) for row in dependants[scope] if row["id"] not in self.ids)
                found += [row for row in siblings if row.get("abstraction_level") and restates(row, note)]
            further = {row["id"] for row in found} - self.ids
            self.ids |= further
            waiting += further

    def rest_of(self, row: Stored | None) -> Stored | None:
        """What stays of a row. Only a hot summary can stay in part."""
        if row is None or row["id"] in self.ids:
            return None
        if "entries" not in row:
            return row
        entries = [entry for entry in row["entries"] if not self._takes(row, entry)]
        return row | {"entries": entries} if entries else None

    def _takes(self, summary: Stored, entry: Stored) -> bool:
        notes = (note for owner in Owner.of(summary).visible() for note in self._notes.get(owner, ()))
        return (
            (self._person is not None and entry.get("namespace") == f"user/{self._person}")
            or not self.ids.isdisjoint(entry["sources"] + entry["notes"])
            or any(hot.repeats(summary, entry, note) for note in notes)
        )


def _first_commit(handle: Handle, holds: Callable[[Part], bool]) -> int:
    """The index from which on something holds of the state."""
    return bisect_left(range(moment_of(handle).position), True, key=lambda at: holds(moment_of(handle, at).state))


def _sender(handle: Handle, name: str) -> Callable[..., None]:
    """Numbers the events, so that each is applied once however many processes send them."""
    numbers = count()

    def step(op: str, **change: Any) -> None:
        send(handle, {"op": op, "erasure": True, **change}, f"{name} {next(numbers)}")

    return step


def _changes(before: Tables, after: Tables) -> Iterator[Change]:
    return (change for table in TABLES for change in after.changes_since(before, table))


def _replace(ledger: Ledger, now: Moment) -> None:
    old = ledger.node.cell(now.cell)
    sealed = moment_of(old, _first_commit(old, lambda state: state["sealed"].value == now.cell))
    plan, places = sealed.state["plan"].value, sealed.state["snapshots"].value or {}
    keys = sorted(places, key=lambda key: (-places[key]["index"], key))
    states = [Tables(sealed.state), *(tables_at(ledger, sealed, places[key]) for key in keys)]
    rows = [(table, row) for table in (*TABLES, "deleted") for row in (sealed.state[table].value or {}).values()]
    differences = [[*_changes(newer, older)] for newer, older in pairwise(states)]
    earlier = (change.row for changes in differences for change in changes if change.row)
    erased = Erased(plan, [*(row for _, row in rows), *earlier])

    step = _sender(old, f"{plan['successor']} erase")
    removals = (Change(table, row["id"], rest) for table, row in rows if (rest := erased.rest_of(row)) != row)
    for batch in batches(removals):
        step("erase", changes=[change._asdict() for change in batch])
    step("drop the plan")
    try:
        successor = ledger.node.cell(plan["successor"])
    except cell.NotFound:
        with suppress(cell.Conflict):  # Another process made it meanwhile.
            old.fork(name=plan["successor"])
        successor = ledger.node.cell(plan["successor"])
    _carry(successor, plan["successor"], dict(zip(keys, differences, strict=True)), erased)
    ledger.pointer().submit({"previous": old.id, "current": successor.id}, origin=ORIGIN)


def _carry(successor: Handle, name: str, snapshots: dict[str, list[Change]], erased: Erased) -> None:
    """Each snapshot is given as its changes from the one before, and the first as those from the sealed state."""
    step, places = _sender(successor, f"{name} carry"), {}
    step("draft", token=name)
    for number, (key, changes) in enumerate(snapshots.items(), 1):
        kept = (change._replace(row=erased.rest_of(change.row)) for change in changes if change.id not in erased.ids)
        for batch in batches(kept):
            step("amend", token=name, changes=[change._asdict() for change in batch])
        step("carried", count=number)
        index = _first_commit(successor, lambda state: state["carried"].value >= number)  # noqa: B023
        places[key] = {"index": index, "draft": True}
    step("take over", snapshots=places)


def _purge_previous(ledger: Ledger, current: str, previous: str) -> None:
    with suppress(cell.NotFound):
        texts.purge(ledger.node.cell(previous))
    remove_indexes(ledger.node.cache_directory, [previous])
    send(ledger.node.cell(current), {"op": "purged", "erasure": True, "previous": previous})
