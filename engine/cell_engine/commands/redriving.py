"""`redrive`, of one cell and of many."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, NamedTuple

from cell_engine.commands.base import REFUSALS, Holder, Request, Transition
from cell_engine.commands.control import Seen
from cell_engine.commands.faults import EventId, is_to_be_redriven
from cell_engine.commands.many import Many
from cell_engine.history.fold_faults import Entry, entries
from cell_engine.lists.selection import Selection
from cell_engine.programs.migrating import catch_up
from cell_engine.replies import Follow
from cell_engine.rules import faults, redriving, unchanged
from cell_engine.rules.lifecycle import require_active
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_engine.views import View
from cell_engine.waiting import followed_view
from cell_model.errors import Conflict, Denied, Error, Faulted, UnknownOutcome
from cell_model.records import Particle

Loose = Annotated[bool, "Match what happened by the act's name alone, whatever its arguments are now."]
Live = Annotated[bool, "Move the invocation that waits to the current code."]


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
    # Whether a person has named the cell, rather than chosen it by a filter. Only then does a cancelled event go on.
    is_named: ClassVar[bool] = True

    event: EventId = None
    _: KW_ONLY
    loose: Loose = False
    live: Live = False
    seen: Seen = None

    def decide(self, turn: Turn) -> Redrives:
        unchanged.require_same_faults(turn, self.seen, self.event)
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
                redriving.redrive(turn, stored, started, listed, self.loose, check)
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
            if event == waiting or any(self._takes(cell, entry) for entry in found)
        }
        if listed and not chosen and self.is_named:
            entry = next(iter(listed.values()))[0]
            raise Conflict(
                f"the event {entry.event.hex()} is listed as {entry.kind} ({entry.reason}), and running it again "
                f"would not mend that. Once it is dealt with, run `cell dismiss {cell.hex}`"
            )
        return chosen

    def _takes(self, cell: Cell, entry: Entry) -> bool:
        return entry.can_run if self.is_named else is_to_be_redriven(cell, entry)

    def _start_of(self, turn: Turn, event: Particle, listed: list[Entry]) -> int | None:
        """The commit at which the invocation to redrive began, or None if there is nothing to do for it."""
        cell, live = turn.cell, turn.cell.live
        if live is None or live.id != event:
            return max((entry.started for entry in listed if entry.started is not None), default=None)
        return live.started if live.stuck or live.code != cell.code else None

    def follow(self, turn: Turn, decision: Redrives) -> Follow:
        _, until, _ = decision  # For a request that is sent again, it has been stored as a list.
        return Follow(until)

    def report(self, turn: Turn, decision: Redrives) -> RedriveView:
        events, until, refusal = decision
        view = followed_view(turn, Follow(until))
        return RedriveView(**view.raw, redriven=events).with_refusal(
            Error.from_json(refusal) if refusal else view.refusal
        )


class RedriveChosen(Redrive):
    """The redrive of a cell that a filter chose."""

    is_named = False


class RedriveMany(Many, name="redrive_many"):
    """Redrive the listed events of the cells that pass the filters. An event that was cancelled is left alone."""

    many_route = "POST /redrive"

    loose: Loose = False
    live: Live = False

    def selection(self) -> Selection:
        is_searching = self.cells is None and not self.live  # The index of faulted cells then has them all.
        return Selection(self.program, self.where, self.status, self.faulted or is_searching)

    def concerns(self, turn: Turn) -> bool:
        if self.live:
            return turn.cell.live is not None
        return any(is_to_be_redriven(turn.cell, entry) for entry in entries(turn))

    def apply(self, holder: Holder, request: Request, address: bytes) -> None:
        if refusal := holder.apply(request, address, RedriveChosen(loose=self.loose, live=self.live)).refusal:
            raise refusal
