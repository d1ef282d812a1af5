"""The part of the fold that follows an invocation from round to round. Only `fold` calls it."""

from cell_engine.head import Invocation
from cell_engine.history.fold_attempts import update_operation
from cell_engine.rounds.state import Rounds
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Corrupt


def fold_round(turn: Turn, current: Invocation, fact: r.Round) -> None:
    cell, rounds = turn.cell, current.rounds or Rounds()
    if fact.number != rounds.count or fact.answers != rounds.answered[: len(fact.answers)]:
        raise Corrupt("a round does not follow the one before it")
    current.rounds, current.line, current.redrive = rounds, fact.line, None
    rounds.count, rounds.last, rounds.file = rounds.count + 1, fact.id, fact.file
    rounds.cancel_given = rounds.cancel_given or fact.cancelled
    del rounds.answered[: len(fact.answers)]
    for id in fact.answers:
        rounds.forget(cell.batch.pop(id).record.number)
    for id in fact.withdrawn:
        if (operation := cell.open.get(id)) is None:
            raise Corrupt("a round withdraws an operation that is not open")
        if operation.unsettled:  # Its effect may be happening, so it stays open until that is known.
            rounds.abandoned.append(id)
        else:
            update_operation(turn, operation, operation._replace(closed=True))
    if not cell.batch:
        cell.end_batch()


def fold_resumption(current: Invocation, fact: r.Resumption) -> None:
    current.stuck, current.denied = False, None
    if rounds := current.rounds:
        rounds.differs = False
        rounds.loose_before = rounds.count if fact.loose else rounds.loose_before
