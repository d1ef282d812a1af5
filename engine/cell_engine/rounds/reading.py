"""Reading an invocation's rounds back from history, for a worker that has to rebuild its coroutine."""

from collections.abc import Iterator
from itertools import islice

from cell_engine import keys
from cell_engine.acts import EMIT, SEND, SPAWN
from cell_engine.history.chain import stored_commits
from cell_engine.history.fold_attempts import recorded_operation
from cell_engine.port import get_many
from cell_engine.rounds.protocol import CANCEL, Given, Output, PastRound
from cell_engine.rounds.rules import given
from cell_engine.turn import Turn
from cell_model import records as r

COMMITS_AT_ONCE = 256


def commits_from(turn: Turn, first: int) -> list[r.Commit]:
    """A page of commits, none of which is later than the turn's head."""
    cell = turn.cell
    commits = list(islice(stored_commits(turn.reader, cell, first, cell.index), COMMITS_AT_ONCE))
    named = (fact.answers + fact.withdrawn for commit in commits for fact in commit.records if type(fact) is r.Round)
    turn.fetched = get_many(turn.reader, [cell.prefix + keys.OPERATIONS + id for ids in named for id in ids])
    return commits


def round_in(turn: Turn, commit: r.Commit) -> PastRound | None:
    for position, fact in enumerate(commit.records):
        if type(fact) is r.Round:
            answers = [given(recorded_operation(turn, id)) for id in fact.answers]
            return PastRound(
                id=fact.id,
                event=fact.event.hex(),
                number=fact.number,
                now=fact.now,
                answers=[*answers, Given(CANCEL, False, None)] if fact.cancelled else answers,
                outputs=[*_outputs(commit.records[position:])],
                withdrawn=[recorded_operation(turn, id).record.number for id in fact.withdrawn],
                patches=fact.patches,
            )
    return None


def _outputs(records: list[r.Record]) -> Iterator[Output]:
    """Their time-outs and delays are left out, since code may change those under an invocation that waits."""
    for fact in records:
        if type(fact) is r.Emit:
            yield Output(fact.number, EMIT, fact.value)
        elif type(fact) is r.Send:
            yield Output(fact.number, SPAWN if fact.starts else SEND, fact.value, fact.target)
        elif type(fact) is r.Operation:
            yield Output(fact.number, fact.act, fact.arguments, fact.target)
