"""Every command on one cell, defined once. The command line, Python, the socket and HTTP all end up here.

A transition decides, and gives a `Report`. The node then advances the cell if the command says so,
asks the report for the reply, commits and syncs. A query only reads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cell_engine import checks, effects, grants, keys, lifecycle, upgrading, views
from cell_engine.admission import admit, make_event
from cell_engine.history import reading
from cell_engine.history.fold import nonce_row
from cell_engine.invocation import advance
from cell_engine.lookup import find_attempt, find_operation
from cell_engine.port import get_many
from cell_engine.turn import Turn
from cell_model import Noun
from cell_model.errors import Conflict, Invalid, Lifecycle, Limit, NotFound
from cell_model.records import Fault

Reply = dict[str, Any]
Report = Callable[[Turn], Reply]
Decide = TypeVar("Decide", bound=Callable[..., Report | None])
Read = TypeVar("Read", bound=Callable[..., Reply])

REFUSALS = (Conflict, Invalid, Lifecycle, Limit, NotFound)  # raised before anything is recorded


class Transition(NamedTuple):
    decide: Callable[..., Report | None]  # None reports the plain view
    advances: bool
    once: bool  # doing it again would not be harmless, so the request's id is kept


TRANSITIONS: dict[str, Transition] = {}
QUERIES: dict[str, Callable[..., Reply]] = {}


def transition(*, advances: bool = False, once: bool = False) -> Callable[[Decide], Decide]:
    def register(decide: Decide) -> Decide:
        TRANSITIONS[decide.__name__] = Transition(decide, advances, once)
        return decide

    return register


def query(read: Read) -> Read:
    QUERIES[read.__name__] = read
    return read


def adding(**fields: Any) -> Report:
    return lambda turn: views.view(turn) | fields


def with_fault(turn: Turn) -> Reply:
    return views.view(turn) | ({"refusal": views.refusal(turn, turn.fault)} if turn.fault else {})


# Events


@transition(advances=True)
def submit(turn: Turn, value: Noun, nonce: str | None, origin: str, context: str | None) -> Report:
    """Without a nonce the request's id is the nonce, so a request that is sent again admits nothing."""
    cell, text = turn.cell, turn.request if nonce is None else nonce
    event = make_event(turn, value, text, checks.origin(origin), context)
    key = keys.nonce(cell.space, origin, text)
    if turn.assume_new_nonce and cell.current is None and cell.lifecycle == "active":
        turn.fetched[key] = None  # most nonces are new, and the commit is conditional on that, so save the read
    turn.until, repeated = admit(turn, event)
    extra = {"nonce": text, "duplicate": repeated and nonce is not None}
    # A caller who is handed an effect gets the view once that is done.
    return lambda turn: ({"cell": turn.cell.hex} if turn.taken else views.event_view(turn, key)) | extra


TRANSITIONS["enqueue"] = Transition(submit, advances=False, once=False)


def _submit_batch(
    turn: Turn, values: list[Noun], prefix: str, first: int, origin: str, context: str | None, run: bool
) -> Report:
    """Stops at the first event that is refused; those before it stand."""
    checks.origin(origin)
    counts: Reply = {"admitted": 0, "duplicates": 0}
    nonces = (f"{checks.nonce(prefix)}:{number}" for number in range(first, first + len(values)))
    turn.fetched = get_many(turn.reader, [keys.nonce(turn.cell.space, origin, nonce) for nonce in nonces])
    for number, value in enumerate(values, first):
        try:
            turn.until, repeated = admit(turn, make_event(turn, value, f"{prefix}:{number}", origin, context))
        except REFUSALS as error:
            counts["stopped"] = {"code": error.code, "error": f"event {number}: {error}", "number": number}
            break
        counts["duplicates" if repeated else "admitted"] += 1
        if repeated:
            _recall_fault(turn, keys.nonce(turn.cell.space, origin, f"{prefix}:{number}"))
        if run and not turn.unfinished:
            advance(turn)
    return lambda turn: with_fault(turn) | counts | {"faulted": turn.faults}


def _recall_fault(turn: Turn, nonce_key: bytes) -> None:
    """A batch that is run again must not look as if it had gone well."""
    *_, finished = nonce_row(turn, nonce_key) or (None,)
    if finished is not None and any(type(fact) is Fault for fact in turn.commit_at(finished).records):
        turn.fault = turn.fault or reading.at(turn, finished).cell.last
        turn.faults += 1


TRANSITIONS["submit_many"] = Transition(lambda turn, **batch: _submit_batch(turn, **batch, run=True), True, False)
TRANSITIONS["enqueue_many"] = Transition(lambda turn, **batch: _submit_batch(turn, **batch, run=False), False, False)


@transition(advances=True)
def run(turn: Turn) -> Report:
    lifecycle.require_active(turn.cell, "run")
    turn.until = turn.cell.index
    return with_fault


@transition(advances=True)
def claim(turn: Turn) -> None:
    """A worker's visit: the cell runs if it can, and the request's taker takes what it may."""


# Effects


@transition()
def take(turn: Turn, operation: str, taker: str) -> Report:
    found = find_operation(turn, operation)
    if taken := effects.take(turn, found, taker):
        return lambda turn: views.view(turn, first=taken)
    advance(turn)
    return _too_late(turn, found.record.act)


def _too_late(turn: Turn, act: str) -> Report:
    if act in turn.cell.grants:
        return adding(refusal={"code": "conflict", "error": "the operation's time-out has passed, so it has failed"})
    return adding(refusal={"code": "denied", "error": f"`{act}` is no longer granted, so the invocation faults"})


@transition(advances=True)
def outcome(turn: Turn, operation: str, attempt: str, value: Noun) -> None:
    found = find_operation(turn, operation)
    effects.outcome(turn, found, find_attempt(found, attempt), value)


@transition()
def fail(turn: Turn, operation: str, attempt: str, reason: str) -> None:
    found = find_operation(turn, operation)
    effects.fail(turn, found, find_attempt(found, attempt), reason)


TRANSITIONS["fail_and_run"] = Transition(fail, advances=True, once=False)


@transition()
def retry(turn: Turn, operation: str, attempt: str) -> None:
    found = find_operation(turn, operation)
    effects.retry(turn, found, find_attempt(found, attempt))


@transition()
def doubt(turn: Turn, operation: str, attempt: str, reason: str) -> None:
    found = find_operation(turn, operation)
    effects.doubt(turn, found, find_attempt(found, attempt), reason)


@transition(advances=True)
def approve(turn: Turn, operation: str, by: str) -> Report | None:
    found = find_operation(turn, operation)
    return None if effects.approve(turn, found, by) else _too_late(turn, found.record.act)


@transition(advances=True)
def deny(turn: Turn, operation: str, reason: str | None) -> None:
    effects.deny(turn, find_operation(turn, operation), reason)


# The cell as a whole

transition(advances=True, once=True)(lifecycle.resume)
transition(once=True)(lifecycle.dismiss)


@transition(once=True)
def pause(turn: Turn, after_current: bool) -> Report:
    lifecycle.pause(turn, after_current)
    return adding(pausing=turn.cell.pausing)


@transition(once=True)
def cancel(turn: Turn) -> Report:
    cancelled = lifecycle.cancel(turn)
    if cancelled:
        advance(turn)
    return adding(cancelled=cancelled)


@transition(once=True)
def retire(turn: Turn) -> Report:
    return adding(cancelled=lifecycle.retire(turn))


@transition(once=True)
def grant(turn: Turn, act: str, ask: bool) -> Report:
    grants.give(turn, act, "ask" if ask else "allow")
    return adding(grants=turn.cell.grants, unused=grants.unused(turn))


@transition(once=True)
def revoke(turn: Turn, act: str) -> Report:
    grants.revoke(turn, act)
    return adding(grants=turn.cell.grants)


@transition(once=True)
def upgrade(turn: Turn, source: str, file: str, migrate: str | None) -> Report:
    return adding(ungranted=upgrading.upgrade(turn, source, file, migrate))


# Queries


@query
def inspect(turn: Turn, at: int | None) -> Reply:
    return views.inspection(turn if at is None else reading.at(turn, at))


@query
def identify(turn: Turn) -> Reply:
    return {"cell": turn.cell.hex, "index": turn.cell.index}


@query
def chunk(turn: Turn, particle: bytes) -> Reply:
    return {"data": turn.get(turn.cell.prefix + keys.CHUNKS + particle)}


QUERIES["history"] = reading.page
QUERIES["show"] = reading.show
QUERIES["diff"] = reading.changes
