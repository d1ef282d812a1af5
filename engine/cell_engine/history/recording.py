"""Taking down the script of an invocation, while its history is folded again."""

from typing import NamedTuple

from cell_engine.code import subject_of
from cell_engine.head import Invocation
from cell_engine.history.fold_faults import cause_of
from cell_engine.history.matching import Question, Script, Wait
from cell_engine.history.observations import Observer
from cell_engine.operations import OperationState
from cell_engine.rules.invocation import WITHDRAWN
from cell_engine.rules.rerunning import script_of
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import records as r
from cell_rune import NOTHING_OBSERVED, Subject


class Recording(NamedTuple):
    """One invocation, as it went."""

    event: r.Particle
    admitted: int  # The index of the commit that admitted its event.
    subject: Subject  # What its first run could see.
    script: Script
    delays: list[int]  # How long after its run each of the script's sends was due.
    denied: str | None  # The act whose missing grant ended it.
    undone: r.Undone | None
    ending: r.Result | r.Fault | r.Cancel | None  # It is None if the invocation still waits.
    cause: str | None  # That of its fault.


class Recorder:
    """It is told of each run of one invocation, and of each record, just before that is folded."""

    def __init__(self, turn: Turn, invocation: Invocation) -> None:
        self.invocation, self._turn, self._subject = invocation, turn, subject_of(turn, invocation)
        self._has_run = False
        # A redriven invocation begins with all that its event had been through before.
        self._script = None if invocation.redrive is None else script_of(turn, invocation)[0]
        self._delays = [0] * len(self._script.sent) if self._script else []
        self._observer = Observer(self._script.observed if self._script else NOTHING_OBSERVED)
        self._denied: str | None = None
        self._undone: r.Undone | None = None

    def note_run(self, subject: Subject) -> None:
        if not self._has_run:
            self._subject, self._has_run = subject, True
        if self._script is None:
            self._script = Script(self._turn.now, [], [], [])
        if wait := self._current_wait(has_resumed=not self.invocation.denied):
            if self._has(wait):
                self._script.waits.pop()
            self._script.waits.append(wait)

    def note(self, fact: r.Record) -> None:
        script = self._script
        if type(fact) is r.Denial:
            self._denied = fact.act
        elif type(fact) is r.Undone:
            self._undone = fact
        elif type(fact) is r.Observation:
            self._observer.note(fact, self._turn.now, is_rerun=self.invocation.redrive is not None)
        elif script and type(fact) is r.Emit:
            script.emitted.append(fact.value)
        elif script and type(fact) is r.Send:
            script.sent.append([fact.target, fact.value])
            self._delays.append(fact.due and fact.due - self._turn.now)
        elif script and type(fact) is r.Checkpoint and self.invocation.redrive is not None:
            # The operations that follow take the place of a wait that was not over.
            script.waits[:] = [wait for wait in script.waits if wait.is_answered]
            self._observer.go_live()

    def recording(self, ending: r.Result | r.Fault | r.Cancel | None) -> Recording | None:
        """The invocation up to now, or None if it has never run."""
        if (script := self._script) is None:
            return None
        waits = [*script.waits]
        if (wait := self._current_wait(has_resumed=False)) and not self._has(wait):
            waits.append(wait)
        script = Script(script.started_at, waits, [*script.emitted], [*script.sent], self._observer.observed())
        return Recording(
            event=self.invocation.id,
            admitted=self.invocation.admitted,
            subject=self._subject,
            script=script,
            delays=[*self._delays],
            denied=self._denied,
            undone=self._undone,
            ending=ending,
            cause=cause_of(self._turn.cell, ending) if type(ending) is r.Fault else None,
        )

    def _has(self, wait: Wait) -> bool:
        """The cancel of a stuck workflow resumes the same wait for a second time."""
        return bool(self._script and self._script.waits and self._script.waits[-1].operations == wait.operations)

    def _current_wait(self, has_resumed: bool) -> Wait | None:
        cell = self._turn.cell
        if not cell.batch or self.invocation.redrive is not None:
            return None
        operations = list(cell.batch.values())
        asked = [operation.record for operation in operations]
        cancelled = has_resumed and self.invocation.cancel is not None
        return Wait(
            question=Question.of(asked[0].act, [each.arguments for each in asked], [each.target for each in asked]),
            operations=[operation.id.hex() for operation in operations],
            answers=[operation.answer or (WITHDRAWN if cancelled else None) for operation in operations],
            happened=any(_has_happened(cell, operation) for operation in operations),
            resumed_at=self._turn.now if has_resumed else None,
            cancelled=cancelled,
        )


def _has_happened(cell: Cell, operation: OperationState) -> bool:
    """Whether it has changed the world or taken an event, or may be doing so now."""
    act = operation.act
    if act.inline or act.is_timer:
        return False
    if operation.answer:
        return operation.answer.ok
    is_under_way = bool(operation.attempts) or (act.calls_target and not cell.needs_approval(operation))
    return is_under_way and not operation.closed
