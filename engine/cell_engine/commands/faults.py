"""Commands on what went wrong: listing it, and dismissing it."""

from dataclasses import KW_ONLY
from typing import Annotated, get_args

from cell_engine import checks, keys
from cell_engine.answers import Answer, Row
from cell_engine.code import file_and_line
from cell_engine.commands.base import Action, Holder, Progress, Request
from cell_engine.commands.control import Seen
from cell_engine.commands.listing import PAGE, After, Filtered, PageLength, page_length
from cell_engine.commands.many import Many
from cell_engine.history.fold_faults import Entry, FaultKind, entries_at
from cell_engine.lists.searching import Search
from cell_engine.lists.selection import Selection
from cell_engine.port import get_many, past
from cell_engine.rules import faults, unchanged
from cell_engine.state import Cell
from cell_engine.turn import Turn, read_many
from cell_model.errors import Invalid

EventId = Annotated[str | None, "An event's id, or its first digits. Without it, all that the cell has listed."]


class FaultRow(Row):
    """Something that went wrong. With `half_done`, an effect has happened which the cell's state does not show."""

    cell: str
    name: str | None
    program: str | None
    event: str
    kind: FaultKind
    reason: str
    at: int
    index: int
    half_done: bool
    file: str | None
    line: int | None
    next: str


class FaultsPage(Answer):
    """Some of a tenant's faults, oldest first. A filtered page may be short or empty and still have a `next`."""

    faults: list[FaultRow]
    next: str | None


class ListFaults(Filtered[FaultsPage], name="faults"):
    """A page of what went wrong in the tenant's cells, and has been neither redriven nor dismissed."""

    role = "reader"
    route = "GET /faults"

    kind: Annotated[str | None, "Only faults of this kind."] = None
    after: After = None
    limit: PageLength = PAGE
    search: Annotated[str | None, "Words, each of which is in the cell's name or the reason."] = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> FaultsPage:
        limit = page_length(self.limit)
        if self.kind not in (None, *get_args(FaultKind)):
            raise Invalid(f"there is no kind of fault {self.kind!r}; choose from {', '.join(get_args(FaultKind))}")
        store, space, selection = holder.store, keys.space(request.tenant), self.selection()
        table = keys.faults_of(space, selection.program)
        page = [key[len(table) :] for key, _ in store.scan(table + _start(self.after), past(table), limit)]
        if not page and selection.program:
            selection.groups_of_program(store, space)  # This refuses a name that is no program's.

        places = [(space + id, commit, event) for id, commit, event in map(keys.split_fault_place, page)]
        head_keys = {address: keys.HEADS + address for address, _, _ in places}
        fault_keys = [keys.fault(address, event, commit) for address, commit, event in places]
        fetched = get_many(store, [*head_keys.values(), *fault_keys])
        # A cell that has no head has been purged since the index was read.
        heads = {address: head for address, key in head_keys.items() if (head := fetched[key])}
        turns = {turn.cell.address: turn for turn in read_many(store, heads, holder.clock()) if selection.matches(turn)}
        found, search = [], Search(self.search)
        for address, commit, event in places:
            if turn := turns.get(address):
                turn.fetched = fetched
                listed = entries_at(turn, event, commit)
                if search:
                    listed = [entry for entry in listed if search.finds([turn.cell.id], turn.cell.name, entry.reason)]
                found += [_row(turn, entry) for entry in listed if self.kind in (None, entry.kind)]
        return FaultsPage(faults=found, next=page[-1].hex() if len(page) == limit else None)


def _start(after: str | None) -> bytes:
    return b"" if after is None else checks.cursor(after, keys.FAULT_PLACE_BYTES) + b"\0"


def is_to_be_redriven(cell: Cell, entry: Entry) -> bool:
    """Whether running its event again is the usual way out. Nobody expects what was cancelled to go on."""
    was_cancelled = entry.cancelled or (cell.ending == "cancelled" and entry.kind != "half-done")
    return entry.can_run and not was_cancelled and (cell.is_workflow or cell.lifecycle != "retired")


def _row(turn: Turn, entry: Entry) -> FaultRow:
    cell = turn.cell
    file, line = file_and_line(turn, entry.where) if entry.where else (None, None)
    verb = "redrive" if is_to_be_redriven(cell, entry) else "dismiss"
    return FaultRow(
        cell=cell.hex,
        name=cell.name,
        program=cell.program,
        event=entry.event.hex(),
        kind=entry.kind,
        reason=entry.reason,
        at=entry.at,
        index=entry.commit,
        half_done=entry.half_done,
        file=file,
        line=line,
        next=f"cell {verb} {cell.hex} --event {entry.event.hex()}",
    )


class Dismiss(Action, name="dismiss"):
    """Take a cell's faults off the list, or one event's. Nothing runs, and a stuck workflow stays stuck."""

    role = "operator"
    route = "POST /cells/{cell}/dismiss"
    once = True

    event: EventId = None
    _: KW_ONLY
    seen: Seen = None

    def act(self, turn: Turn) -> None:
        unchanged.require_same_faults(turn, self.seen, self.event)
        faults.dismiss(turn, self.event)


class DismissMany(Many, name="dismiss_many"):
    """Dismiss all the faults of the cells that pass the filters."""

    many_route = "POST /dismiss"

    def selection(self) -> Selection:
        return Selection(self.program, self.where, self.status, self.faulted or self.cells is None)

    def concerns(self, turn: Turn) -> bool:
        return turn.cell.is_faulted

    def transition(self) -> Dismiss:
        return Dismiss()
