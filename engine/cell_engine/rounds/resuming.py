"""`redrive` for Python code. A round that faults is not recorded, so a stuck invocation only has to be let go on.

An event that has ended gets a new invocation, whose code first goes through what the event did before.
"""

from cell_engine.acts import EMIT
from cell_engine.head import Invocation
from cell_engine.history import reading
from cell_engine.history.fold import record
from cell_engine.history.fold_faults import Entry
from cell_engine.history.matching import Script
from cell_engine.inbox import admission_of
from cell_engine.rounds.earlier import what_it_did
from cell_engine.rounds.protocol import Stop
from cell_engine.rules import faults
from cell_engine.rules.repeated_calls import UNCHANGED
from cell_engine.turn import Turn
from cell_model import freeze, limits
from cell_model import records as r
from cell_model.errors import Conflict
from cell_model.freezing import WRAPPED_NESTING


def resume(turn: Turn, current: Invocation, loose: bool) -> None:
    turn.seal()
    record(turn, r.Resumption(current.id, loose, turn.cell.commit))
    _unlist(turn, current.id, faults.listed_by_event(turn, current.id.hex()).get(current.id, []))
    turn.seal()


def resume_if_matched(turn: Turn, stop: Stop) -> None:
    """A worker that has run the round on which an invocation is stuck has code that matches.

    The resumption and the round are one change. Otherwise a worker with other code could be first each time.
    """
    current = turn.cell.current
    if not (current and current.rounds and current.rounds.differs) or (stop.ending and stop.ending.how == "difference"):
        return
    if (stop.event, stop.number) == (current.id.hex(), current.rounds.count):
        resume(turn, current, loose=False)


def went_in_rounds(stored: Turn, started: int) -> bool:
    """Whether the invocation that began at that commit was of Python code."""
    return stored.cell.program is not None and reading.at(stored, started - 1).cell.goes_in_rounds


def redrive(turn: Turn, stored: Turn, started: int, listed: list[Entry], loose: bool) -> None:
    cell, past = turn.cell, reading.at(stored, started - 1).cell.current
    assert past
    current = cell.current if cell.current and cell.current.id == past.id else None
    if current and (current.rounds or current.redrive is None):
        return resume(turn, current, loose)
    if cell.code.program:
        raise Conflict(f"the event ran on Python code, and the program is now written in rune. {UNCHANGED}")
    last = max((entry.commit for entry in listed), default=started)
    earlier, acted = what_it_did(stored, past, started, last, loose)
    emitted = [each.arguments for round in earlier.rounds for each in round.outputs if each.act == EMIT]
    script, rounds = (
        freeze(noun, cell.chunks, limits.STATE_BYTES, "what the event was given", WRAPPED_NESTING)
        for noun in (Script(turn.now, [], emitted, []).to_noun(), earlier.to_noun())
    )
    admitted = admission_of(stored, past.admitted)
    turn.seal()
    record(turn, r.Redrive(past.id, admitted, script, loose, earlier.counted, acted, cell.commit, rounds))
    _unlist(turn, past.id, listed)
    turn.seal()


def _unlist(turn: Turn, event: r.Particle, listed: list[Entry]) -> None:
    """The code may not be waiting for a late outcome even now, so such an entry stays, as a bounce does."""
    faults.unlist(turn, event, [entry for entry in listed if entry.started is not None])
