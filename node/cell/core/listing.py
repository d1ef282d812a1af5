"""Commands over all of a tenant's cells. They answer a page at a time, so the holder's memory stays flat."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine import checks, keys, views
from cell_engine.commands import REFUSALS, TRANSITIONS
from cell_engine.port import Reader, past, rows
from cell_engine.state import READY
from cell_engine.turn import Turn, load
from cell_model import plain
from cell_model.errors import Invalid

PAGE = 1000
LIFECYCLES = ("active", "paused", "retired")
VERDICTS = {"value": "outcome", "reason": "fail", "retry": "retry"}
ROW_FIELDS = ("cell", "operation", "attempt", *VERDICTS)


def cells(call: Call, status: str | None, faulted: bool, states: bool, after: str | None, limit: int = PAGE) -> Reply:
    """Looks at up to `limit` cells. `next` is the `after` of the following page."""
    _require_known(status, (*views.STATUSES, *LIFECYCLES))
    store, now, found = call.core.store, call.core.clock(), []
    prefix = keys.HEADS + keys.space(call.request.tenant)
    page = list(islice(rows(store, prefix, bytes.fromhex(after) + b"\0" if after else b""), limit))
    for key, head in page:
        view = views.view(Turn(load(key[len(keys.HEADS) :], store, head), store, now))
        if status in (None, view["status"], view["lifecycle"]) and not (faulted and view["fault"] is None):
            row = {field: view[field] for field in ("cell", "name", "lifecycle", "status", "head", "fault", "queued")}
            found.append(
                row
                | {"act": view["act"], "next": view["next"]}
                | ({"state": _noun(call, view["state"])} if states else {})
            )
    return {"cells": found, "next": page[-1][0][len(prefix) :].hex() if len(page) == limit else None}


def pending(call: Call, act: str | None, status: str | None, after: list[str] | None, limit: int = PAGE) -> Reply:
    _require_known(status, views.WAITS)
    store, now, found = call.core.store, call.core.clock(), []
    space = keys.space(call.request.tenant)
    acts = [checks.act(act)] if act is not None else _waited_acts(store)
    page = list(islice(_waiting(store, acts, space, after), limit))
    for _, id in page:
        turn = Turn(load(space + id, store), store, now)
        for errand in turn.cell.open.values():
            wait = views.describe_errand(turn, errand)
            if status in (None, wait["status"]) and act in (None, wait["act"]):
                place = {"cell": turn.cell.hex, "name": turn.cell.name, "lifecycle": turn.cell.lifecycle}
                found.append(
                    place | wait | {"arguments": _noun(call, wait["arguments"]), "next": views.next_command(turn, wait)}
                )
    return {"operations": found, "next": [page[-1][0], page[-1][1].hex()] if len(page) == limit else None}


def _noun(call: Call, value: Any) -> Any:
    """For a tenant it stays lazy, since the server bounds how much of a page is built."""
    return value if call.vet else plain(value)


def _waited_acts(store: Reader) -> Iterator[str]:
    start = past(keys.waiting(READY))
    while found := store.scan(start, past(keys.WAITING), 1):
        act = found[0][0][len(keys.WAITING) :].partition(b"\0")[0].decode()
        yield act
        start = past(keys.waiting(act))


def _waiting(store: Reader, acts: Any, space: bytes, after: list[str] | None) -> Iterator[tuple[str, bytes]]:
    for act in acts:
        if not after or act >= after[0]:
            start = bytes.fromhex(after[1]) + b"\0" if after and act == after[0] else b""
            for key, _ in rows(store, keys.waiting(act, space), start):
                yield act, key[-keys.ID_BYTES :]


def _require_known(status: str | None, known: tuple[str, ...]) -> None:
    if status is not None and status not in known:
        raise Invalid(f"there is no status {status!r}; choose from {', '.join(known)}")


def verdict_of(row: Any) -> tuple[str, dict[str, Any]]:
    """The command that a row of `settle` stands for."""
    if not isinstance(row, dict) or not all(isinstance(row.get(id), str) for id in ("cell", "operation", "attempt")):
        raise Invalid(
            'a row needs "cell", "operation" and "attempt", as `cell pending` gives them for a taken operation'
        )
    given = [field for field in VERDICTS if field in row]
    if len(given) != 1 or row.get("retry", True) is not True:
        raise Invalid('a row needs exactly one of "value" (the outcome), "reason" (a failure) and "retry": true')
    arguments = {field: row[field] for field in ("operation", "attempt", *given) if field != "retry"}
    return VERDICTS[given[0]], arguments


def settle(call: Call, values: list[Any]) -> Reply:
    """Rows stand alone: one that is refused is reported, and the rest go on. They share one sync."""
    refused = []
    for position, row in enumerate(values):
        try:
            command, arguments = verdict_of(plain(row))
            request = call.request._replace(command=command, cell=plain(row)["cell"], arguments=arguments)
            call.core.act(request, call.core.find(request), TRANSITIONS[command])
        except REFUSALS as error:
            refused.append({"row": position, "code": error.code, "error": str(error)})
    return {"refused": refused}
