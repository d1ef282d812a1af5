"""What streams and remote workers ask of the holder. Each looks at one tenant, and changes nothing for others."""

from collections.abc import Iterator
from itertools import islice

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine import keys, waiting
from cell_engine.port import rows
from cell_engine.state import READY, Cell
from cell_engine.turn import Turn, load

PAGE = 1000


def heads(call: Call, cells: list[str] | None, after: str | None) -> Reply:
    """The last index of each of `cells`, or else of a page of all the tenant's."""
    store, space = call.core.store, keys.space(call.request.tenant)
    if cells is None:
        page = islice(rows(store, keys.HEADS + space, bytes.fromhex(after) + b"\0" if after else b""), PAGE)
        found = [load(key[len(keys.HEADS) :], store, head) for key, head in page]
    else:
        found = list(_named(call, cells))
    more = cells is None and len(found) == PAGE
    return {"heads": [(cell.hex, cell.index) for cell in found], "next": found[-1].hex if more else None}


def offered(call: Call, acts: list[str], cells: list[str] | None) -> Reply:
    """Which of `cells`, or of all, have work for these acts. Unlike `offers` it lends nothing, so it hides nothing."""
    found = _waiting(call, acts) if cells is None else _named(call, cells)
    return {"cells": [cell.hex for cell in found if cell.offered in acts]}


def tenant_idle(call: Call, acts: waiting.Acts) -> Reply:
    """As `idle`. Alarms are looked at before and after, since serving one can make an offer, and the reverse."""
    store, now = call.core.store, call.core.clock()

    def ringing() -> bool:
        due = (keys.split_alarm(key)[1] for key, _ in rows(store, keys.ALARMS, stop=keys.number(now + 1)))
        mine = (load(address, store) for address in due if address.startswith(keys.space(call.request.tenant)))
        return any(cell.lifecycle == "active" for cell in mine)

    working = (waiting.has_work(Turn(cell, store, now), acts) for cell in _waiting(call, list(acts)))
    return {"idle": not (ringing() or any(working) or offered(call, [READY], None)["cells"] or ringing())}


def _named(call: Call, ids: list[str]) -> Iterator[Cell]:
    found = (load(keys.space(call.request.tenant) + bytes.fromhex(id), call.core.store) for id in ids)
    return (cell for cell in found if cell.stored)


def _waiting(call: Call, acts: list[str]) -> Iterator[Cell]:
    store, space = call.core.store, keys.space(call.request.tenant)
    for act in acts:
        for key, _ in rows(store, keys.waiting(act, space)):
            yield load(space + key[-keys.ID_BYTES :], store)
