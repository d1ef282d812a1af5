"""One turn of a request: decide, run the cell's events, take an operation, and say what to commit.

The holder's part is a loop: lock the cell, call `take_turn`, commit the change, and do as `Ready.then` says. A turn
does a bounded amount of work, so a request that has more to do takes several, and others get in between them.
"""

from collections.abc import Sequence
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple

from cell_engine import keys
from cell_engine.commands.base import Request, Transition
from cell_engine.commands.working import FaultPlace, fault_places
from cell_engine.head import Ending
from cell_engine.operations import OperationState
from cell_engine.port import Change
from cell_engine.programs.births import make_actor
from cell_engine.replies import Effect, Finished, Follow, Perform, Reply, RunRound, Waiting
from cell_engine.rounds.protocol import Task
from cell_engine.rounds.rules import next_task, tells_of_step
from cell_engine.rules import effects
from cell_engine.rules.invocation import advance
from cell_engine.rules.terms import require_within_terms
from cell_engine.state import READY
from cell_engine.turn import Turn
from cell_engine.waiting import followed_view, is_answered
from cell_model import Noun, pack, unpack

Work = OperationState | Task  # What a worker's request may come back with.


class Pace(Enum):
    """How much of the cell's work a request does before it replies."""

    NONE = auto()  # It runs no event.
    SHORT = auto()  # One turn, and no long run.
    ONE_RUN = auto()  # One turn, or one long run.
    OWN_EVENTS = auto()  # As many turns as the events that the caller waits for need.
    ALL_EVENTS = auto()  # As many as the whole inbox needs, since nobody else would go on with it.


class Then(Enum):
    REPLY = auto()
    GO_ON = auto()  # Unlock the cell, and come back for another turn.
    RUN_LONG = auto()  # Keep the lock, make the reservation durable, and come back with `turn.reserved`.


class Begun(NamedTuple):
    """What a request carries from one turn to its next."""

    decision: Any
    follow: Follow | None  # The events that the request runs, if it runs any.
    emitted: list[Noun]
    faults: list[Ending]


class Ready(NamedTuple):
    """What the holder must do: commit `change`, and only then act on `then`."""

    change: Change
    then: Then
    begun: Begun
    reply: Reply | None = None
    unfinished: bool = False  # The reply leaves events that could run now.
    faults: Sequence[FaultPlace] = ()


def take_turn(turn: Turn, request: Request, transition: Transition[Any, Any], pace: Pace, begun: Begun | None) -> Ready:
    """`begun` is None in a request's first turn, and after that comes from the turn before."""
    ended_before = turn.cell.finished + turn.cell.taken
    if begun is None:
        decision = _decide(turn, request, transition)
        follow = (request.follow or transition.follow(turn, decision)) if transition.runs_on(decision) else None
        begun = Begun(decision, follow, turn.emitted, turn.faults)
    else:
        turn.emitted, turn.faults = [*begun.emitted], [*begun.faults]  # They are copies, as the turn may be stale.
        begun = begun._replace(emitted=turn.emitted, faults=turn.faults)
    follow = begun.follow
    awaited = follow if transition.waits or request.follow else None
    taken = _run_and_take(turn, request, pace, follow, awaited) if follow else None
    turn.seal()
    if turn.reserved:
        return Ready(turn.change(), Then.RUN_LONG, begun)
    if turn.unfinished and follow and _must_go_on(turn, pace, follow):
        return Ready(turn.change(), Then.GO_ON, begun)
    if request.follow:
        reply = _reply_to_follower(turn, transition, request.follow, taken)
    else:
        reply = _reply(turn, request, transition, begun.decision, awaited, taken)
    is_attended = taken is not None or request.watcher is not None
    is_midway = is_attended and turn.cell.finished + turn.cell.taken == ended_before
    change = turn.change(lent=type(reply) is RunRound, midway=is_midway)
    return Ready(change, Then.REPLY, begun, reply, turn.unfinished, fault_places(turn) if turn.faults else ())


def _decide(turn: Turn, request: Request, transition: Transition[Any, Any]) -> Any:
    key = None
    if transition.once:  # The name is in the key, so that no command is given another's decision for a reused id.
        key = turn.cell.prefix + keys.REQUESTS + bytes.fromhex(request.id) + transition.command_name.encode()
    if key and (kept := turn.get(key)):
        return unpack(kept, turn.cell.chunks)
    if request.precondition:
        request.precondition(turn)
    if transition.brings_events and turn.cell.stored is None:
        make_actor(turn, request.cell or "")
    is_held_to_terms = request.confined and transition.grants
    if is_held_to_terms:
        require_within_terms(turn)  # A migration must not run on more steps than the tenant may have.
    decision = transition.decide(turn)
    if is_held_to_terms:
        require_within_terms(turn)
    if key and (turn.records or turn.writes):
        turn.writes[key] = pack(decision)
    return decision


def _run_and_take(turn: Turn, request: Request, pace: Pace, follow: Follow, awaited: Follow | None) -> Work | None:
    cell = turn.cell
    if pace is Pace.NONE:
        turn.unfinished = cell.waiting_on == READY
        return None
    # A long run for an event that came later would only keep this caller from its answer.
    long_runs_until = -1 if pace is Pace.SHORT else follow.until if pace is Pace.OWN_EVENTS else inf
    while True:
        advance(turn, long_runs_until)
        if not (request.taker and (cell.open or cell.is_round_due)):
            return None
        if awaited and not request.taker.in_background and is_answered(turn, awaited):
            return None
        if taken := effects.claim(turn, request.taker):
            return taken
        if cell.is_round_due:
            return next_task(turn) if request.taker.room and cell.waiting_on in request.taker.acts else None
        if cell.waiting_on != READY or turn.unfinished:
            return None
        # Taking showed that the act was denied or too late, so the invocation goes on.


def _must_go_on(turn: Turn, pace: Pace, follow: Follow) -> bool:
    return pace is Pace.ALL_EVENTS or (pace is Pace.OWN_EVENTS and not is_answered(turn, follow))


def _reply(
    turn: Turn,
    request: Request,
    transition: Transition[Any, Any],
    decision: Any,
    awaited: Follow | None,
    taken: Work | None,
) -> Reply:
    if taken and awaited and awaited.nonce is not None and not (request.taker and request.taker.in_background):
        return _hand_out(turn, taken, awaited, None)  # The caller gets its view with the report that ends its event.
    answer = transition.report(turn, decision)
    if awaited and is_answered(turn, awaited):
        awaited = None
    if taken:
        return _hand_out(turn, taken, awaited, answer)
    return Waiting(turn.cell.hex, awaited, answer) if awaited else Finished(answer)


def _reply_to_follower(turn: Turn, transition: Transition[Any, Any], follow: Follow, taken: Work | None) -> Reply:
    """A view can be long, and a caller may come back many times, so one is made only at the end."""
    if taken:
        return _hand_out(turn, taken, follow, None)
    if is_answered(turn, follow) or transition.gives_up(turn):
        return Finished(followed_view(turn, follow))
    return Waiting(turn.cell.hex, follow, None)


def _hand_out(turn: Turn, work: Work, follow: Follow | None, answer: Any) -> Reply:
    if isinstance(work, Task):
        return RunRound(work, keys.tenant_of(turn.cell.address), follow, answer, tells_of_step(turn))
    return Perform(_effect(turn, work), follow, answer)


def _effect(turn: Turn, taken: OperationState) -> Effect:
    asked, attempt, current = taken.record, taken.attempts[-1], turn.cell.current
    assert current
    return Effect(
        arguments=asked.arguments,
        operation=taken.id.hex(),
        attempt=attempt.id.hex(),
        cell=turn.cell.hex,
        act=asked.act,
        tenant=keys.tenant_of(turn.cell.address),
        event=asked.event.hex(),
        number=asked.number,
        is_lookup=attempt.inquiry is not None and attempt.inquiry.stage == "asked",
        context=current.event.context,
        trace=current.trace,
        round=current.rounds.last if current.rounds else None,
    )
