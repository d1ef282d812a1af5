"""Commands that give a cell events, and run them."""

from dataclasses import KW_ONLY
from typing import Annotated, NamedTuple, Self

from cell_engine import checks, keys, views
from cell_engine.answers import SOMETIMES, Answer, Row
from cell_engine.commands.base import REFUSALS, EventValue, Nonce, Query, Stored, Transition
from cell_engine.history import reading
from cell_engine.inbox import nonce_row
from cell_engine.port import get_many
from cell_engine.replies import Follow
from cell_engine.roles import Caller
from cell_engine.rules import effects
from cell_engine.rules.admission import admit, make_event
from cell_engine.rules.invocation import advance
from cell_engine.rules.lifecycle import require_active
from cell_engine.turn import Turn
from cell_engine.views import EventView, View
from cell_engine.waiting import followed_view
from cell_model import Noun
from cell_model.errors import Error, Limit, NotFound
from cell_model.records import Fault

DEFAULT_ORIGIN = "local"
BATCH_EVENTS = 512

QueueOnly = Annotated[bool, "Admit it without running it. A paused cell accepts this."]


class Submit(Transition[EventView, Follow], name="submit"):
    """Give a cell an event, and run it."""

    role = "submitter"
    spelled = {"value": "event"}
    waits = creates = brings_events = True

    value: EventValue
    _: KW_ONLY
    nonce: Nonce = None
    origin: str = DEFAULT_ORIGIN
    context: str | None = None
    queue_only: QueueOnly = False

    def on_behalf_of(self, caller: Caller) -> Self:
        caller.require_origin(self.origin)
        return self

    def decide(self, turn: Turn) -> Follow:
        # Without a nonce the request's id is the nonce, so a request that is sent again admits nothing.
        cell, nonce = turn.cell, turn.request if self.nonce is None else self.nonce
        event = make_event(turn, self.value, nonce, checks.origin(self.origin), self.context)
        if turn.may_guess and cell.current is None and cell.lifecycle == "active":
            # Most nonces are new, and the commit is conditional on that, so the read can be saved.
            turn.fetched[keys.nonce(cell.space, self.origin, nonce)] = None
        admitted, repeated = admit(turn, event, queue_only=self.queue_only)
        return Follow(admitted, self.origin, nonce, repeated and self.nonce is not None)

    def runs_on(self, decision: Follow) -> bool:
        return not self.queue_only

    def follow(self, turn: Turn, decision: Follow) -> Follow:
        return _unless_workflow(turn, decision)

    def report(self, turn: Turn, decision: Follow) -> EventView:
        nonce = decision.nonce or ""
        return views.event_view(turn, keys.nonce(turn.cell.space, self.origin, nonce), nonce, decision.duplicate)


def _unless_workflow(turn: Turn, follow: Follow) -> Follow:
    """A workflow gets a turn in which to receive an event, and the sender waits for nothing more than that."""
    return Follow(until=-1) if turn.cell.is_workflow else follow


class Stop(Row):
    """The event at which a batch was refused."""

    code: str
    error: str
    number: int


class BatchView(View):
    """A cell after a batch of events, with their counts."""

    admitted: int
    duplicates: int
    faulted: int
    nonce: str
    stopped: Stop | None = SOMETIMES


class Admissions(NamedTuple):
    admitted: int
    duplicates: int
    stopped: Stop | None
    since: int | None
    until: int
    all_went_well: bool  # Each event was new, and ran to its result as it was admitted.


class SubmitBatch(Transition[BatchView, Admissions], name="submit_batch"):
    """Give a cell some events of a stream. It stops at the first that is refused, and those before it stand."""

    role = "submitter"
    quick = False
    waits = creates = brings_events = True

    values: Annotated[list[Noun], Stored("an event", many=True)]
    prefix: str
    first: int  # The number of the first of `values` in the stream. The nth event has the nonce `PREFIX:n`.
    origin: str
    context: str | None
    queue_only: bool

    def on_behalf_of(self, caller: Caller) -> Self:
        caller.require_origin(self.origin)
        return self

    def decide(self, turn: Turn) -> Admissions:
        origin, admitted, duplicates, stopped, until = checks.origin(self.origin), 0, 0, None, -1
        since: int | None = None
        turn.fetched = get_many(turn.reader, _nonce_keys(turn, origin, self.prefix, self.first, len(self.values)))
        for number, value in enumerate(self.values, self.first):
            try:
                event = make_event(turn, value, f"{self.prefix}:{number}", origin, self.context)
                index, repeated = admit(turn, event, queue_only=self.queue_only)
            except REFUSALS as error:
                stopped = Stop(code=error.code, error=f"event {number}: {error}", number=number)
                break
            admitted, duplicates, until = admitted + (not repeated), duplicates + repeated, max(until, index)
            since = min(index, since or index)
            if not (self.queue_only or turn.unfinished):
                advance(turn)  # An event that runs at once needs no row in the inbox.
        if not turn.cell.admitted and turn.cell.stored is None:  # Only an event makes an actor.
            raise Error.from_json(stopped) if stopped else NotFound(f"the actor {turn.cell.name} has had no event yet")
        all_went_well = not (duplicates or turn.faults or turn.cell.current)
        return Admissions(admitted, duplicates, stopped, since, until, all_went_well)

    def runs_on(self, decision: Admissions) -> bool:
        return not self.queue_only

    def follow(self, turn: Turn, decision: Admissions) -> Follow:
        return _unless_workflow(turn, Follow(decision.until, since=decision.since))

    def report(self, turn: Turn, decision: Admissions) -> BatchView:
        could_have_faulted = not decision.all_went_well and (decision.duplicates or not self.queue_only)
        count = decision.admitted + decision.duplicates if could_have_faulted else 0
        faults = CountFaults(self.prefix, self.first, count, self.origin).read(turn)
        return BatchView(
            **views.view_fields(turn),
            admitted=decision.admitted,
            duplicates=decision.duplicates,
            faulted=faults.faulted,
            nonce=self.prefix,
            stopped=decision.stopped,
        ).with_refusal(faults.refusal)


class FaultCount(Answer):
    """How many events of a batch have faulted."""

    faulted: int


class CountFaults(Query[FaultCount], name="count_faults"):
    """Count the events of a batch that have faulted, whoever ran them. The answer is refused for the first."""

    prefix: str
    first: int
    count: int
    origin: str

    def read(self, turn: Turn) -> FaultCount:
        faulted = 0
        first_fault: Error | None = None
        for key in _nonce_keys(turn, self.origin, self.prefix, self.first, self.count):
            use = nonce_row(turn, key)
            if use is None or use.cell != turn.cell.id or use.fate:
                continue  # The event has had no invocation in this cell.
            if (finished := use.finished) is None or finished > turn.cell.index:
                continue
            if any(type(fact) is Fault for fact in turn.commit_at(finished).records):
                faulted += 1
                if first_fault is None and (ending := reading.at(turn, finished).cell.last):
                    first_fault = views.refusal(turn, ending)
        return FaultCount(faulted=faulted).with_refusal(first_fault)


def _nonce_keys(turn: Turn, origin: str, prefix: str, first: int, count: int) -> list[bytes]:
    if count > BATCH_EVENTS:
        raise Limit(f"one request holds at most {BATCH_EVENTS} events of a batch")
    checks.nonce(prefix)
    return [keys.nonce(turn.cell.space, origin, f"{prefix}:{number}") for number in range(first, first + count)]


class Run(Transition[View, Follow], name="run"):
    """Fire a cell's overdue timers, and advance it until it has to wait."""

    role = "submitter"
    advances = waits = delivers = True

    def decide(self, turn: Turn) -> Follow:
        require_active(turn.cell, "run")
        effects.fire_due(turn)
        return Follow(turn.cell.index)

    def report(self, turn: Turn, decision: Follow) -> View:
        return followed_view(turn, decision)
