"""Commands over all of a tenant's cells. They answer a page at a time, so the holder's memory stays flat."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, cast, get_args

from cell_engine import checks, keys, views
from cell_engine.abridging import abridged
from cell_engine.acts import RUNTIME_ACTS, WaitStatus
from cell_engine.answers import SOMETIMES, Answer, Row
from cell_engine.commands.base import A_co, Holder, Progress, Request, States, StoreCommand
from cell_engine.head import WorkflowEnding
from cell_engine.history.fold_faults import entries
from cell_engine.lists import groups
from cell_engine.lists.groups import Group
from cell_engine.lists.searching import Search, as_text
from cell_engine.lists.selection import Candidate, Selection, position_of, require_known, turns_of
from cell_engine.port import Reader, get_many, past, rows
from cell_engine.statuses import CellStatus, cell_status
from cell_engine.turn import Turn, load
from cell_engine.views import Head, LifecycleName, OpenOperation
from cell_model import Noun, plain
from cell_model.errors import Invalid
from cell_model.trees import SCALARS

PAGE = 1000

After = Annotated[str | None, "The `next` of the page before."]
PageLength = Annotated[int, f"The most rows to give, up to {PAGE:,}."]
OfProgram = Annotated[str | None, "Only this program's cells."]
WhereTrue = Annotated[str | None, "A rune expression over ~mem, ~key and progress. Only cells for which it is true."]


class Filtered(StoreCommand[A_co]):
    """A command for the cells that pass its filters."""

    program: OfProgram = None
    where: WhereTrue = None
    status: Annotated[str | None, "Only cells with this status, lifecycle or ending, or `imported` ones."] = None
    faulted: Annotated[bool, "Only cells that show a fault."] = False

    def selection(self) -> Selection:
        return Selection(self.program, self.where, self.status, self.faulted)


class CellRow(Row):
    """A cell in a list."""

    cell: str
    name: str | None
    program: str | None
    key: str | None
    version: int | None
    lifecycle: LifecycleName
    status: CellStatus
    ending: WorkflowEnding | None
    head: Head
    fault: str | None
    queued: int
    act: str | None
    next: str | None
    reason: str | None
    created_at: int
    changed_at: int
    progress: Noun
    state: Noun = SOMETIMES


class CellsPage(Answer):
    """Some of a tenant's cells. A filtered page may be short or empty and still have a `next`."""

    cells: list[CellRow]
    next: str | None


class ListCells(Filtered[CellsPage], name="cells"):
    """A page of the tenant's cells, oldest first."""

    role = "reader"
    route = "GET /cells"

    search: Annotated[str | None, "Words, each of which is in the cell's name or begins its id."] = None
    attention: Annotated[bool, "Only cells that are stuck or have a listed fault, which `status` counts."] = False
    states: States = True
    after: After = None
    limit: PageLength = PAGE

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> CellsPage:
        selection = Selection(self.program, self.where, self.status, self.faulted, self.search, self.attention)
        space = keys.space(request.tenant)
        turns, following = selection.page(holder.store, space, holder.clock(), self.after, page_length(self.limit))
        nouns = ("progress", "state") if self.states else ("progress",)
        return CellsPage(cells=_built([*map(self._row, turns)], nouns, request), next=following)

    def _row(self, turn: Turn) -> CellRow:
        cell = turn.cell
        waits = [views.describe_operation(turn, operation) for operation in cell.open.values()]
        urgent = views.most_urgent(waits)
        row = CellRow(
            cell=cell.hex,
            name=cell.name,
            program=cell.program,
            key=cell.key,
            version=cell.version,
            lifecycle=cast(LifecycleName, cell.lifecycle),
            status=cell_status(cell, urgent["status"] if urgent else None),
            ending=cell.ending,
            head=Head(index=cell.index, commit=cell.commit.hex()),
            fault=_fault_of(turn),
            queued=cell.queued,
            act=waits[0]["act"] if waits else None,
            next=views.next_command(turn, urgent),
            reason=cell.reason,
            created_at=cell.created_at,
            changed_at=cell.changed_at,
            progress=cell.progress,
        )
        if self.states:
            row["state"] = cell.state
        return row


def _fault_of(turn: Turn) -> str | None:
    cell = turn.cell
    if (fault := cell.fault) is not None:
        return fault
    if cell.half_done:
        return f"an earlier event faulted or was cancelled after an effect, at commit {cell.half_done[-1]}"
    return next((entry.reason for entry in entries(turn)), None) if cell.faults else None


class PendingRow(OpenOperation):
    """An open operation, with its cell."""

    cell: str
    name: str | None
    program: str | None
    key: str | None
    lifecycle: LifecycleName
    next: str | None


class OperationsPage(Answer):
    """Some of a tenant's open operations. A filtered page may be short or empty and still have a `next`."""

    operations: list[PendingRow]
    next: str | None


class ListPending(StoreCommand[OperationsPage], name="pending"):
    """A page of the tenant's open operations, oldest first."""

    role = "reader"
    route = "GET /operations"

    act: str | None = None
    status: str | None = None
    program: OfProgram = None
    where: WhereTrue = None
    after: After = None
    limit: PageLength = PAGE
    search: Annotated[str | None, "Words, each of which is in the name, the act, a reason or the arguments."] = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> OperationsPage:
        require_known(self.status, get_args(WaitStatus))
        if self.act is not None and self.act not in RUNTIME_ACTS:
            checks.act(self.act)
        store, now, space, limit = holder.store, holder.clock(), keys.space(request.tenant), page_length(self.limit)
        selection = Selection(self.program, self.where)
        wanted = filter(self._may_hold_match, selection.groups_of_program(store, space))
        members = groups.members(store, space, wanted, position_of(self.after), limit + 1)
        found, following = selection.sift(store, space, now, members, limit)
        waiting = list(self._rows(store, space, now, found))
        return OperationsPage(operations=_built(waiting, ("arguments",), request), next=following)

    def _may_hold_match(self, group: Group) -> bool:
        if group.act is None or self.act not in (None, group.act):
            return False
        return self.status in (None, group.status) or (self.status == "running" and group.taker is not None)

    def _rows(self, store: Reader, space: bytes, now: int, found: list[Candidate]) -> Iterator[dict[str, Any]]:
        """Only the page's own operations are read, since one cell may have many pages of them."""
        wanted = [keys.OWNED + space + member.cell + keys.OPERATIONS + member.operation for member, _ in found]
        fetched, search = get_many(store, wanted), Search(self.search)
        for (member, _), turn in zip(found, turns_of(store, space, now, found, operations=False), strict=True):
            cell, turn.fetched = turn.cell, fetched
            operation = turn.operation(member.operation)
            if operation is None or operation.closed:  # It has been settled since the index was read.
                continue
            wait = views.describe_operation(turn, operation)
            is_found = not search or search.finds([cell.id, operation.id], cell.name, *_texts(wait))
            if is_found and self.status in (None, wait["status"]):
                yield {
                    "cell": cell.hex,
                    "name": cell.name,
                    "program": cell.program,
                    "key": cell.key,
                    "lifecycle": cell.lifecycle,
                    **wait,
                    "next": views.next_command(turn, wait),
                }


def _texts(wait: OpenOperation) -> list[str | None]:
    return [wait.act, wait.doubt, wait.retry_reason, as_text(wait.arguments)]


def _built(found: list[Any], nouns: tuple[str, ...], request: Request) -> list[Any]:
    """A page has many cells' values, so they cannot be fetched later. For a tenant, its size is bounded."""
    if request.confined:
        return abridged(found)  # type: ignore[no-any-return]
    for row in found:
        for name in nouns:
            if type(row[name]) not in SCALARS:
                row[name] = plain(row[name])
    return found


def page_length(limit: int) -> int:
    if checks.count(limit, "`limit`", 1) > PAGE:
        raise Invalid(f"`limit` must be at most {PAGE:,}")
    return limit


def _first_words(store: Reader, table: bytes) -> Iterator[str]:
    """The tenants that a table's keys begin with, at one read for each."""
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
            start = checks.particle(self.after, "`after`") + b"\0" if self.after else b""
            page = [(key[-keys.ID_BYTES :], head) for key, head in islice(rows(store, keys.HEADS + space, start), PAGE)]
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
