"""Erasing rows from the store's files.

A cell's history cannot be edited, only purged whole. So an erasure replaces the ledger:

1. One commit seals it with a plan. From then on it takes no ordinary write, and the erasure is bound to happen.
2. The rows are removed, and the clean state is forked into a successor, which has none of the history.
3. Each snapshot is built again in the successor's history, less the erased rows.
4. The successor is given the search indexes of the owners who lost nothing.
5. The pointer moves, and the old ledger is purged, with the other indexes.

Every step follows from the sealed commit alone, and each event has a fixed nonce. So any process that finds a sealed
ledger runs the same steps, whether the first was killed or is still at work.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, pairwise
from typing import Any

import cell
from cell import Handle, Part, Row
from cell_agent.memory import index_files, texts
from cell_agent.memory.erased import Erased
from cell_agent.memory.ledger import ORIGIN, Ledger, Moment, batches, digest, moment_of, send
from cell_agent.memory.memstate import Change, Tables, tables_at
from cell_agent.memory.origins import rows_named
from cell_agent.memory.owners import Stored
from cell_agent.memory.tables import Asker, not_found
from cell_agent.own import MEMORY

TABLES = ("trajectories", "scopes", "turns", "artifacts", "notes", "summaries")
ERASABLE = ("trajectories", "scopes", "artifacts", "notes")


def forget(ledger: Ledger, ids: list[str], asker: Asker, person: str | None) -> Row:
    """Erase the rows with these ids, or all that a person has."""
    replaced: list[Handle] = []

    def plan(now: Moment) -> Stored:
        replaced[:] = [ledger.node.cell(now.cell)] if now.cell else []
        for id in ids:
            if id in now.state["turns"]:
                raise cell.Invalid("a turn is erased with its scope; close or forget the scope")
            row = _last_version(ledger, now, id, asker)
            if row is None or (asker and not asker.reaches(row)):
                raise not_found("row", id)
            if asker:
                asker.require_own(row)
        return {"op": "seal", "plan": {"ids": ids, "user_id": person, "successor": f"{MEMORY} {os.urandom(8).hex()}"}}

    ledger.change(plan)
    finish(ledger)
    texts.purge(replaced[0])  # Another process may have begun this purge, and still be rewriting the files.

    def report(now: Moment) -> Row:
        counts = {table: now.state["erased"][table].value or 0 for table in TABLES}
        return Row(forgotten=counts, receipt=Row(cell=now.cell, index=now.position, commit=now.commit))

    return ledger.reading(report)


def _last_version(ledger: Ledger, now: Moment, id: str, asker: Asker) -> Stored | None:
    """Return a row that the store's files may have, or what is known of it."""
    for row in rows_named(now.state, [id], *ERASABLE, "deleted"):
        return row
    # The first format kept no list of deleted rows, and its rows have no owner. While the ledger has commits of that
    # format, any id that is not known may be of such a row. Afterwards only a snapshot can have one.
    if asker and any(asker):
        return None
    birth = ledger.read_at(now, 0).state
    if birth and "format" not in birth:
        return {"id": id}
    snapshots = (tables_at(ledger, now, place) for place in (now.state["snapshots"].value or {}).values())
    return next((tables[table][id].value for tables in snapshots for table in ERASABLE if id in tables[table]), None)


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
    differences = [[*_changes(newer, older)] for newer, older in pairwise(states)]
    earlier = (change.row for changes in differences for change in changes if change.row)
    erased = Erased(sealed.state, earlier, plan["ids"], plan["user_id"])

    step = _sender(old, f"{plan['successor']} erase")
    for batch in batches(erased.removals()):
        step("erase", changes=[change._asdict() for change in batch])
    for digests in batches(map(digest, erased.citable_ids())):
        step("remember erased", digests=digests)
    step("drop the plan")
    try:
        successor = ledger.node.cell(plan["successor"])
    except cell.NotFound:
        with suppress(cell.Conflict):  # Another process made it meanwhile.
            old.fork(name=plan["successor"])
        successor = ledger.node.cell(plan["successor"])
    _carry(successor, plan["successor"], dict(zip(keys, differences, strict=True)), erased)
    index_files.hand_over(ledger.node.cache_directory, old.id, successor.id, erased.owners, plan["user_id"])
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
    index_files.remove(ledger.node.cache_directory, [previous])
    send(ledger.node.cell(current), {"op": "purged", "erasure": True, "previous": previous})
