"""What a redrive keeps of an event whose Python code has ended, so that nothing that happened is done again.

It keeps the rounds up to the last that asked for anything. The code did nothing about what it heard after that, so
the failures and the cancel among those answers are left out, and the operations are asked for afresh.
"""

from cell_engine.head import Invocation
from cell_engine.history.chain import stored_commits
from cell_engine.history.fold_attempts import recorded_operation
from cell_engine.history.fold_faults import ACT
from cell_engine.operations import OperationState
from cell_engine.rounds.protocol import Earlier, Given, PastRound
from cell_engine.rounds.reading import round_in
from cell_engine.rounds.rules import earlier_of
from cell_engine.rules.repeated_calls import require_known, require_safe_to_call_again
from cell_engine.turn import Turn
from cell_model import Noun
from cell_model import records as r


def what_it_did(stored: Turn, past: Invocation, first: int, last: int, loose: bool) -> tuple[Earlier, bool]:
    """It reads the commits from `first` to `last`, and also returns whether an effect of the event has happened."""
    before = Earlier.from_noun(noun) if (noun := earlier_of(stored, past)) else Earlier([], [], past.counted, False)
    run = _Run(stored, past.id, first, last)
    loose = loose or before.loose or run.was_loosened
    if not run.rounds:
        return before._replace(loose=loose), past.acted
    rounds = [run.rounds[0]._replace(answers=before.answers + run.rounds[0].answers), *run.rounds[1:]]
    length = max((position + 1 for position, each in enumerate(rounds) if each.outputs), default=0)
    kept = [*before.rounds, *rounds[:length]]

    answered = {given.number for each in kept for given in each.answers}
    heard_later = [given for each in rounds[length:] for given in each.answers]
    answers = [given for given in heard_later if given.ok and given.number not in run.operations]  # Of an earlier run.
    for number in dict.fromkeys([*(given.number for given in heard_later), *run.operations]):
        if number in run.operations and number not in answered:
            answers += run.outcome_of(number)
    afresh = run.operations.keys() - answered - {given.number for given in answers}
    for operation in (run.operations[number] for number in sorted(afresh)):
        if operation.answer is None:
            require_known(stored, operation)
        require_safe_to_call_again(stored, operation.record.act, operation.record.target, operation.id.hex())

    standing = [
        each._replace(outputs=[output for output in each.outputs if output.number not in afresh], withdrawn=[])
        for each in kept
    ]
    counted = before.counted + sum(len(each.outputs) for each in rounds)
    return Earlier(standing, answers, counted, loose), past.acted or run.has_effect


class _Run:
    """The records of one invocation."""

    def __init__(self, stored: Turn, event: r.Particle, first: int, last: int) -> None:
        cell = stored.cell
        self.rounds: list[PastRound] = []
        self.operations: dict[int, OperationState] = {}  # These are by number.
        self.was_loosened = False
        self._outcomes: dict[r.Particle, Noun] = {}  # These are by operation, and include those that came late.
        self._has_timed_out = False
        for commit in stored_commits(stored.reader, cell, first, last):
            if (found := round_in(stored, commit)) and found.event == event.hex():
                self.rounds.append(found)
            for fact in commit.records:
                if type(fact) is r.Outcome:
                    self._outcomes[fact.operation] = fact.value
                elif type(fact) is r.Operation and fact.event == event:
                    self.operations[fact.number] = recorded_operation(stored, r.record_id(cell.id, fact))
                elif type(fact) is r.Resumption and fact.event == event:
                    self.was_loosened |= fact.loose
                elif type(fact) is r.Fault and fact.event == event:
                    self._has_timed_out = fact.cause == ACT and fact.reason.startswith("timeout: ")

    @property
    def has_effect(self) -> bool:
        effects = (each for each in self.operations.values() if each.attempts or each.act.calls_target)
        return any(each.id in self._outcomes for each in effects)

    def outcome_of(self, number: int) -> list[Given]:
        """The answer that the operation keeps, or none if it is to be asked for afresh."""
        operation = self.operations[number]
        if operation.act.is_timer and self._has_timed_out:
            return []  # It is taken for the timer of an `asyncio.timeout`, which would only end the event again.
        if operation.answer and operation.answer.ok:
            return [Given(number, True, operation.answer.value)]
        return [Given(number, True, self._outcomes[operation.id])] if operation.id in self._outcomes else []
