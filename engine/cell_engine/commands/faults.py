"""Commands on what went wrong: listing it, dismissing it, and running it again."""

from dataclasses import KW_ONLY
from itertools import islice
from typing import Annotated, Any, ClassVar, NamedTuple

from cell_engine import checks, faults, keys, redriving, unchanged
from cell_engine.answers import Answer, Row
from cell_engine.commands.base import REFUSALS, Action, Holder, Progress, Request, StoreCommand, Transition
from cell_engine.commands.control import Seen
from cell_engine.commands.listing import PAGE, After
from cell_engine.history.fold_faults import Entry, FaultKind, entries_at
from cell_engine.lifecycle import require_active
from cell_engine.port import Reader, rows
from cell_engine.programs.migrating import catch_up
from cell_engine.replies import Follow
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_engine.views import View
from cell_engine.waiting import followed_view
from cell_model.errors import Conflict, Denied, Error, Faulted, Invalid, UnknownOutcome
from cell_model.records import Particle

EventId = Annotated[str | None, "An event's id, or its first digits. Without it, all that the cell has listed."]
Loose = Annotated[bool, "Match what happened by the act's name alone, whatever its arguments are now."]
Live = Annotated[bool, "Move the invocation that waits to the current code."]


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
    """Some of a tenant's faults, oldest first."""

    faults: list[FaultRow]
    next: str | None


class ListFaults(StoreCommand[FaultsPage], name="faults"):
    """A page of what went wrong in the tenant's cells, and has been neither redriven nor dismissed."""

    role = "reader"
    route = "GET /faults"

    program: Annotated[str | None, "Only this program's cells."] = None
    after: After = None
    limit: Annotated[int, f"How many faults to look at, up to {PAGE:,}."] = PAGE

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> FaultsPage:
        if checks.count(self.limit, "`limit`", 1) > PAGE:
            raise Invalid(f"`limit` must be at most {PAGE:,}")
        store, space = holder.store, keys.space(request.tenant)
        table = keys.faults_of(space, None if self.program is None else checks.label(self.program, "a program"))
        places = [key[len(table) :] for key, _ in islice(rows(store, table, _start(self.after)), self.limit)]
        found = []
        for cell, commit, event in map(keys.split_fault_place, places):
            turn = _head_of(store, space + cell)
            found += [_row(turn.cell, entry) for entry in entries_at(turn, event, commit)]
        return FaultsPage(faults=found, next=places[-1].hex() if len(places) == self.limit else None)


def _start(after: str | None) -> bytes:
    if after is None:
        return b""
    if len(checks.text(after, "`after`")) != 2 * keys.FAULT_PLACE_BYTES or not checks.is_hex(after):
        raise Invalid("`after` is not one that cell gave")
    return bytes.fromhex(after) + b"\0"


def _head_of(store: Reader, address: bytes) -> Turn:
    """A turn on a cell whose operations are not loaded. If it has just been purged, it has no rows."""
    cell = Cell(address, store)
    if head := store.get(keys.HEADS + address):
        cell.restore(head)
    return Turn(cell, store, 0)


def _row(cell: Cell, entry: Entry) -> FaultRow:
    can_run = (entry.started is not None or entry.is_migration) and (cell.is_workflow or cell.lifecycle != "retired")
    verb = "redrive" if can_run and cell.ending != "cancelled" else "dismiss"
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
        file=entry.where.file if entry.where else None,
        line=entry.where.line if entry.where else None,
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
        unchanged.require_same_faults(turn, self.seen)
        faults.dismiss(turn, self.event)


class RedriveView(View):
    """A cell after `redrive`, with the events that are run again."""

    redriven: list[str]


class Redrives(NamedTuple):
    events: list[str]
    until: int  # The index of the last commit that admitted one of them again.
    refusal: dict[str, Any] | None  # That of the first event which was not redriven.


class Redrive(Transition[RedriveView, Redrives], name="redrive"):
    """Run listed events again on the cell's current code. Whatever already happened is not done again."""

    role = "operator"
    route = "POST /cells/{cell}/redrive"
    advances = waits = once = True
    quick = False  # It reads the events' history, and runs them from the top.
    # Whether an event that somebody cancelled may go on after all.
    revives: ClassVar[bool] = True

    event: EventId = None
    _: KW_ONLY
    loose: Loose = False
    live: Live = False

    def decide(self, turn: Turn) -> Redrives:
        cell = turn.cell
        if not (cell.ending and not cell.held):
            require_active(cell, "redrive")
        stored = Turn(load(cell.address, turn.reader), turn.reader, turn.now)
        chosen = self._chosen(turn)
        if not chosen:
            return Redrives([], cell.index, None)
        is_current = catch_up(turn)
        if cell.held_back:
            raise Faulted(cell.held_back.reason, cell=cell.hex)
        if self.live and not is_current:
            raise Conflict("a newer version has a migration, which must wait until the live invocation has ended")

        redriven = [event.hex() for event, listed in chosen.items() if any(entry.is_migration for entry in listed)]
        refusals: list[Error] = []
        for event, listed in chosen.items():
            if (started := self._start_of(turn, event, listed)) is None:
                continue
            try:
                # Once an event is under way, the state that the next one will find is not known.
                check = is_current and not redriven
                if redriving.redrive(turn, stored, started, listed, self.loose, check, self.revives):
                    redriven.append(event.hex())
            except (*REFUSALS, Denied, Faulted, UnknownOutcome) as error:
                refusals.append(error)
        if refusals and not redriven:
            raise refusals[0]
        turn.seal()
        return Redrives(redriven, cell.index, refusals[0].to_json() if refusals else None)

    def _chosen(self, turn: Turn) -> dict[Particle, list[Entry]]:
        """The events to run again, each with its entries."""
        cell = turn.cell
        waiting = cell.live.id if cell.live and (self.live or cell.stuck) else None
        if self.event is not None:
            listed = dict([faults.find_listed(turn, self.event, waiting)])
        elif self.live:
            listed = faults.listed_by_event(turn, waiting.hex()) if waiting else {}
        else:
            listed = faults.listed_by_event(turn)
        if waiting and self.event is None:
            listed.setdefault(waiting, [])
        chosen = {
            event: found
            for event, found in listed.items()
            if event == waiting or any(entry.started is not None or entry.is_migration for entry in found)
        }
        if listed and not chosen and self.revives:
            entry = next(iter(listed.values()))[0]
            raise Conflict(
                f"the event {entry.event.hex()} is listed as {entry.kind} ({entry.reason}), and running it again "
                f"would not mend that. Once it is dealt with, run `cell dismiss {cell.hex}`"
            )
        return chosen

    def _start_of(self, turn: Turn, event: Particle, listed: list[Entry]) -> int | None:
        """The commit at which the invocation to redrive began, or None if there is nothing to do for it."""
        cell, live = turn.cell, turn.cell.live
        if live is None or live.id != event:
            return max((entry.started for entry in listed if entry.started is not None), default=None)
        return live.started if live.stuck or live.code != cell.code else None

    def follow(self, turn: Turn, decision: Redrives) -> Follow:
        return Follow(Redrives(*decision).until)

    def report(self, turn: Turn, decision: Redrives) -> RedriveView:
        events, until, refusal = decision  # For a request that is sent again, it has been stored as a list.
        view = followed_view(turn, Follow(until))
        return RedriveView(**view.raw, redriven=events).with_refusal(
            Error.from_json(refusal) if refusal else view.refusal
        )
