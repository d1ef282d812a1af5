"""`redrive` for Python code. A round that faults is not recorded, so a stuck invocation only has to be let go on."""

from cell_engine import faults, keys
from cell_engine.head import Invocation
from cell_engine.history import reading
from cell_engine.history.fold import record
from cell_engine.history.fold_faults import Entry
from cell_engine.history.matching import Script
from cell_engine.port import rows
from cell_engine.repeated_calls import require_safe_to_call_again
from cell_engine.rounds.protocol import Stop
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Conflict

# After one of these, an invocation cannot start afresh without doing something twice, or missing an event.
IRREVERSIBLE = (r.Outcome, r.Doubt, r.Reception, r.Send)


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
    if cell.current and cell.current.id == past.id:
        return resume(turn, cell.current, loose)
    _require_nothing_done(stored, past, started, listed)
    first = stored.commit_at(past.admitted).records[0]
    admitted = first.admitted if type(first) is r.Redrive else past.admitted
    turn.seal()
    record(turn, r.Redrive(past.id, admitted, Script(turn.now, [], [], []).to_noun(), loose, 0, False, cell.commit))
    _unlist(turn, past.id, listed)
    turn.seal()


def _require_nothing_done(stored: Turn, past: Invocation, started: int, listed: list[Entry]) -> None:
    cell, end = stored.cell, max(entry.commit for entry in listed) + 1
    commits = rows(stored.reader, cell.prefix + keys.COMMITS, keys.number(started), keys.number(end))
    facts = [fact for _, data in commits for fact in r.decode_commit(data, cell.chunks).records]
    if any(entry.half_done for entry in listed) or any(isinstance(fact, IRREVERSIBLE) for fact in facts):
        raise Conflict(
            f"the event {past.id.hex()} has ended after a step, a message or a wait, and Python code that has ended "
            f"can only start afresh. Nothing has changed. `cell history {cell.hex}` shows what it did; once that is "
            f"dealt with, run `cell dismiss {cell.hex}`"
        )
    for fact in facts:
        if type(fact) is r.Operation:
            require_safe_to_call_again(stored, fact.act, fact.target, r.record_id(cell.id, fact).hex())


def _unlist(turn: Turn, event: r.Particle, listed: list[Entry]) -> None:
    """Python code is never given a late outcome, so such an entry stays, as a bounce does."""
    faults.unlist(turn, event, [entry for entry in listed if entry.started is not None])
