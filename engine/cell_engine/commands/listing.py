"""Commands over all of a tenant's cells. They answer a page at a time, so the holder's memory stays flat."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby, islice
from typing import Annotated, Any, Literal, get_args

from cell_engine import checks, keys, views
from cell_engine.abridging import abridged
from cell_engine.acts import WaitStatus
from cell_engine.answers import SOMETIMES, Answer, Row
from cell_engine.commands.base import Holder, Progress, Request, States, StoreCommand
from cell_engine.history.fold_faults import entries
from cell_engine.port import Reader, past, rows
from cell_engine.state import READY
from cell_engine.turn import Turn, load
from cell_engine.views import CellStatus, Head, LifecycleName, OpenOperation
from cell_model import Noun, plain
from cell_model.errors import Invalid

PAGE = 1000

ListFilter = Literal[CellStatus, LifecycleName, "imported"]
After = Annotated[str | None, "The `next` of the page before."]
PageLength = Annotated[int, f"How many cells to look at, up to {PAGE:,}."]


class CellRow(Row):
    """A cell in a list."""

    cell: str
    name: str | None
    lifecycle: LifecycleName
    status: CellStatus
    head: Head
    fault: str | None
    queued: int
    act: str | None
    next: str | None
    reason: str | None
    state: Noun = SOMETIMES


class CellsPage(Answer):
    """Some of a tenant's cells. A filtered page may be empty and still have a `next`."""

    cells: list[CellRow]
    next: str | None


class ListCells(StoreCommand[CellsPage], name="cells"):
    """A page of the tenant's cells."""

    role = "reader"
    route = "GET /cells"

    status: str | None = None
    faulted: bool = False
    states: States = True
    after: After = None
    limit: PageLength = PAGE

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> CellsPage:
        _require_known(self.status, get_args(ListFilter))
        store, now, space = holder.store, holder.clock(), keys.space(request.tenant)
        page = list(islice(_candidates(store, space, self.after, self.status, self.faulted), _length(self.limit)))
        turns = (Turn(load(space + id, store, head), store, now) for id, head in page)
        found = [row for turn in turns if turn.cell.stored and (row := self._row(turn))]
        return CellsPage(cells=_built(found, request), next=page[-1][0].hex() if len(page) == self.limit else None)

    def _row(self, turn: Turn) -> CellRow | None:
        cell, view = turn.cell, views.view_fields(turn)
        if view["fault"] is None and cell.half_done:
            view["fault"] = f"an earlier event faulted or was cancelled after an effect, at commit {cell.half_done[-1]}"
        elif view["fault"] is None and cell.faults:
            view["fault"] = next((entry.reason for entry in entries(turn)), None)
        matching = (None, view["status"], cell.lifecycle, "imported" if cell.imported else None)
        if self.status not in matching or (self.faulted and view["fault"] is None):
            return None
        if not self.states:
            del view["state"]
        return CellRow(**{name: view[name] for name in CellRow.field_types if name in view}, reason=cell.reason)


def _candidates(
    store: Reader, space: bytes, after: str | None, status: str | None, faulted: bool
) -> Iterator[tuple[bytes, bytes]]:
    """In order, the id of each cell that could pass the filters, with its head unless an index gave it."""
    if faulted or status in ("paused", "imported", "stuck"):
        tables = [keys.FLAGGED + space]
    elif status == "ready":  # A paused cell can be ready too, and is offered to nobody.
        tables = [keys.FLAGGED + space, keys.waiting(READY, space)]
    elif status in views.WAITS:
        tables = [keys.waiting(act, space) for act in _first_words(store, keys.WAITING)]
    else:
        tables = [keys.HEADS + space]
    start = checks.particle(after, "`after`") + b"\0" if after else b""
    listed = (((key[-keys.ID_BYTES :], row) for key, row in rows(store, table, start)) for table in tables)
    return (found for found, _ in groupby(merge(*listed)))  # A cell that moves on meanwhile may be in two tables.


class PendingRow(OpenOperation):
    """An open operation, with its cell."""

    cell: str
    name: str | None
    lifecycle: LifecycleName
    next: str | None


class OperationsPage(Answer):
    """Some of a tenant's open operations."""

    operations: list[PendingRow]
    next: str | None


class ListPending(StoreCommand[OperationsPage], name="pending"):
    """A page of the tenant's open operations."""

    role = "reader"
    route = "GET /operations"

    act: str | None = None
    status: str | None = None
    after: After = None
    limit: PageLength = PAGE

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> OperationsPage:
        _require_known(self.status, get_args(WaitStatus))
        store, now, space = holder.store, holder.clock(), keys.space(request.tenant)
        acts = _first_words(store, keys.WAITING) if self.act is None else [checks.act(self.act)]
        page = list(islice(_waiting(store, acts, space, self.after), _length(self.limit)))
        found = [row for _, id in page for row in self._rows(Turn(load(space + id, store), store, now))]
        following = f"{page[-1][0]}:{page[-1][1].hex()}" if len(page) == self.limit else None
        return OperationsPage(operations=_built(found, request), next=following)

    def _rows(self, turn: Turn) -> Iterator[dict[str, Any]]:
        cell = turn.cell
        for operation in cell.open.values():
            wait = views.describe_operation(turn, operation)
            if self.status in (None, wait.status) and self.act in (None, wait.act):
                place = {"cell": cell.hex, "name": cell.name, "lifecycle": cell.lifecycle}
                yield place | wait | {"next": views.next_command(turn, wait)}


def _waiting(store: Reader, acts: Iterable[str], space: bytes, after: str | None) -> Iterator[tuple[str, bytes]]:
    last_act, _, last_cell = (after or "").partition(":")
    start = checks.particle(last_cell, "`after`") + b"\0" if after else b""
    for act in acts:
        if act >= last_act:
            for key, _row in rows(store, keys.waiting(act, space), start if act == last_act else b""):
                yield act, key[-keys.ID_BYTES :]


def _built(found: list[Any], request: Request) -> list[Any]:
    """A page has many cells' values, so they cannot be fetched later. For a tenant, its size is bounded."""
    if request.confined:
        return abridged(found)  # type: ignore[no-any-return]
    return [{name: plain(value) for name, value in row.items()} for row in found]


def _length(limit: int) -> int:
    if checks.count(limit, "`limit`", 1) > PAGE:
        raise Invalid(f"`limit` must be at most {PAGE:,}")
    return limit


def _require_known(status: str | None, known: tuple[str, ...]) -> None:
    if status is not None and status not in known:
        raise Invalid(f"there is no status {status!r}; choose from {', '.join(known)}")


def _first_words(store: Reader, table: bytes) -> Iterator[str]:
    """The tenants or the acts that a table's keys begin with, at one read for each. `READY` is left out."""
    word = b""
    while found := store.scan(past(table + word + b"\0"), past(table), 1):
        word = found[0][0][len(table) :].partition(b"\0")[0]
        yield word.decode()


class HeadsPage(Answer):
    """The index of some cells' latest commits, by id."""

    heads: dict[str, int]
    next: str | None


class ListHeads(StoreCommand[HeadsPage], name="heads"):
    """The last index of each of `cells`, or else of a page of all the tenant's."""

    cells: list[str] | None = None
    after: After = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> HeadsPage:
        store, space = holder.store, keys.space(request.tenant)
        if self.cells is None:
            page = list(islice(_candidates(store, space, self.after, None, False), PAGE))
        else:
            page = [(checks.particle(id, "a cell's id"), b"") for id in self.cells]
        found = (load(space + id, store, head) for id, head in page)
        return HeadsPage(
            heads={cell.hex: cell.index for cell in found if cell.stored},
            next=page[-1][0].hex() if self.cells is None and len(page) == PAGE else None,
        )


class TenantNames(Answer):
    """The tenants that have a cell."""

    tenants: list[str]


class ListTenants(StoreCommand[TenantNames], name="tenants"):
    """The names of the tenants that have a cell or a program. If a tenant was named, only that one."""

    role = "reader"

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> TenantNames:
        names = sorted({*_first_words(holder.store, keys.HEADS), *_first_words(holder.store, keys.PROGRAMS)})
        return TenantNames(tenants=[name for name in names if keys.space(name).startswith(request.scope)])
