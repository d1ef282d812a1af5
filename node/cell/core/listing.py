"""Commands over all of a tenant's cells. They answer a page at a time, so the holder's memory stays flat."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby, islice
from typing import Any

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine import checks, keys, views
from cell_engine.port import Reader, past, rows
from cell_engine.state import LIFECYCLES, READY
from cell_engine.turn import Turn, load
from cell_model import plain
from cell_model.errors import Invalid

PAGE = 1000
IMPORTED = "imported"
CELL_FIELDS = ("cell", "name", "lifecycle", "status", "head", "fault", "queued", "act", "next")


def cells(call: Call, status: str | None, faulted: bool, states: bool, after: str | None, limit: int = PAGE) -> Reply:
    """Looks at up to `limit` cells. `next` is the `after` of the following page."""
    _require_known(status, (*views.STATUSES, *LIFECYCLES, IMPORTED))
    store, now, found = call.core.store, call.core.clock(), []
    space = keys.space(call.request.tenant)
    page = list(islice(_candidates(store, space, after, status, faulted), limit))
    for id, head in page:
        cell = load(space + id, store, head)
        view = views.view(Turn(cell, store, now))
        if view["fault"] is None and cell.half_done:
            view["fault"] = f"an earlier event faulted or was cancelled after an effect, at commit {cell.half_done[-1]}"
        words = (None, view["status"], view["lifecycle"], IMPORTED if cell.imported else None)
        if cell.stored and status in words and not (faulted and view["fault"] is None):
            state = {"state": _noun(call, view["state"])} if states else {}
            found.append({field: view[field] for field in CELL_FIELDS} | {"reason": cell.reason} | state)
    return {"cells": found, "next": page[-1][0].hex() if len(page) == limit else None}


def _candidates(
    store: Reader, space: bytes, after: str | None, status: str | None, faulted: bool
) -> Iterator[tuple[bytes, bytes]]:
    """In order, the id of each cell that could pass the filters, with its head unless an index gave it."""
    if faulted or status in ("paused", IMPORTED):
        tables = [keys.FLAGGED + space]
    elif status == "ready":  # a paused cell can be ready too, and is offered to nobody
        tables = [keys.FLAGGED + space, keys.waiting(READY, space)]
    elif status in views.WAITS:
        tables = [keys.waiting(act, space) for act in _words(store, keys.WAITING)]
    else:
        tables = [keys.HEADS + space]
    start = bytes.fromhex(after) + b"\0" if after else b""
    listed = (((key[-keys.ID_BYTES :], row) for key, row in rows(store, table, start)) for table in tables)
    return (found for found, _ in groupby(merge(*listed)))  # one that moves on meanwhile may be in two


def pending(call: Call, act: str | None, status: str | None, after: list[str] | None, limit: int = PAGE) -> Reply:
    _require_known(status, views.WAITS)
    store, now, found = call.core.store, call.core.clock(), []
    space = keys.space(call.request.tenant)
    acts = [checks.act(act)] if act is not None else _words(store, keys.WAITING)
    page = list(islice(_waiting(store, acts, space, after), limit))
    for _, id in page:
        turn = Turn(load(space + id, store), store, now)
        for operation in turn.cell.open.values():
            wait = views.describe_operation(turn, operation)
            if status in (None, wait["status"]) and act in (None, wait["act"]):
                place = {"cell": turn.cell.hex, "name": turn.cell.name, "lifecycle": turn.cell.lifecycle}
                found.append(
                    place | wait | {"arguments": _noun(call, wait["arguments"]), "next": views.next_command(turn, wait)}
                )
    return {"operations": found, "next": [page[-1][0], page[-1][1].hex()] if len(page) == limit else None}


def _noun(call: Call, value: Any) -> Any:
    """For a tenant it stays lazy, since the server bounds how much of a page is built."""
    return value if call.vet else plain(value)


def _words(store: Reader, table: bytes) -> Iterator[str]:
    """The tenants or the acts that a table's keys begin with, at one read for each. `READY` is left out."""
    word = b""
    while found := store.scan(past(table + word + b"\0"), past(table), 1):
        word = found[0][0][len(table) :].partition(b"\0")[0]
        yield word.decode()


def _waiting(store: Reader, acts: Iterable[str], space: bytes, after: list[str] | None) -> Iterator[tuple[str, bytes]]:
    for act in acts:
        if not after or act >= after[0]:
            start = bytes.fromhex(after[1]) + b"\0" if after and act == after[0] else b""
            for key, _ in rows(store, keys.waiting(act, space), start):
                yield act, key[-keys.ID_BYTES :]


def _require_known(status: str | None, known: tuple[str, ...]) -> None:
    if status is not None and status not in known:
        raise Invalid(f"there is no status {status!r}; choose from {', '.join(known)}")


def heads(call: Call, cells: list[str] | None, after: str | None) -> Reply:
    """The last index of each of `cells`, or else of a page of all the tenant's."""
    store, space = call.core.store, keys.space(call.request.tenant)
    if cells is None:
        page = list(islice(_candidates(store, space, after, None, False), PAGE))
    else:
        page = [(bytes.fromhex(id), b"") for id in cells]
    found = (load(space + id, store, head) for id, head in page)
    more = cells is None and len(page) == PAGE
    return {
        "heads": [(cell.hex, cell.index) for cell in found if cell.stored],
        "next": page[-1][0].hex() if more else None,
    }


def tenants(call: Call) -> Reply:
    """Those within reach that have a cell."""
    return {
        "tenants": [name for name in _words(call.core.store, keys.HEADS) if keys.space(name).startswith(call.scope)]
    }
