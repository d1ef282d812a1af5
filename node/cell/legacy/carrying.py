"""Writing a story as a history: one carried commit for each of the original's, at the same index.

What the original left half done is then finished in ordinary commits.
"""

from collections.abc import Callable
from itertools import islice

from cell.holder.holder import Holder, wall_clock
from cell.legacy import replay
from cell.legacy.graph import decode_noun
from cell.legacy.parser import Unfaithful
from cell.legacy.story import Effect, Entry, Input, Story
from cell.legacy.translation import stand_in, translate
from cell_engine import keys
from cell_engine.acts import EMIT
from cell_engine.code import install
from cell_engine.head import MIGRATED
from cell_engine.history.fold import record
from cell_engine.rules import lifecycle
from cell_engine.turn import Turn, load
from cell_model import Noun, freeze
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_rune import Machine, Suspended

LOCAL, TAKER = "local", "the original cell"
BUDGET_FAULT = "runtime budget exhausted"
COMMITS_PER_CHANGE = 256


class Carrier:
    def __init__(self, holder: Holder, story: Story) -> None:
        self.store, self.story = holder.store, story
        self.turn = Turn(load(keys.space(LOCAL) + story.id, holder.store), holder.store, wall_clock())
        self.cell = self.turn.cell
        self.problem: str | None = None  # Why the cell has no translation.
        # An emit that has been answered. As in rune, it is recorded only when its invocation runs on.
        self.emitting: Effect | None = None
        try:
            self.translation = translate(story.source)
            limit = self.translation.step_limit(story.step_limit)
            self.steps = replay.check(Machine(self.translation.compiled.program), story, limit)
        except Unfaithful as problem:
            self.problem = str(problem)
            self.translation = stand_in(story.source, self.problem)
            self.steps = self.translation.step_limit(story.step_limit)

    def carry(self, progress: Callable[[int], None]) -> None:
        """`progress` is told how many of the original's commits are written."""
        turn, story, compiled = self.turn, self.story, self.translation.compiled
        install(turn, compiled)
        grants, state = dict.fromkeys(story.acts, "allow"), self._noun(story.initial)
        record(turn, r.Birth(LOCAL, None, story.nonce, *compiled.code, state, grants, self.steps, None, story.id))
        record(turn, r.Carried(story.id, "birth"))
        for index, entry in enumerate(story.entries, 1):
            turn.seal()
            if index % COMMITS_PER_CHANGE == 0:
                self._flush()
                progress(index)
            self._record_entry(entry)
            record(turn, r.Carried(entry.commit, f"{entry.kind}: {entry.remark}" if entry.remark else entry.kind))
        turn.seal()
        self._answer_emit()
        self._settle_lifecycle()
        self._flush()
        progress(len(story.entries) + 1)

    def _flush(self) -> None:
        self.store.commit(self.turn.change())
        self.cell.chunks.fresh.clear()

    def _noun(self, data: bytes) -> Noun:
        return freeze(decode_noun(data), self.cell.chunks)

    def _record_lifecycle(self, stage: str, reason: str | None = None, stranded: bool = False) -> None:
        cause = MIGRATED if reason else None  # A pause that the original recorded has no reason.
        record(self.turn, r.Lifecycle(stage, reason, False, self.cell.commit, stranded, cause))

    def _record_entry(self, entry: Entry) -> None:
        turn = self.turn
        match entry.kind, entry.input, entry.effect:
            case "active" | "paused" | "retired", _, _:
                self._record_lifecycle(entry.kind)
            case "retiring", _, _:
                self._record_lifecycle("paused", "it was being retired")
            case "main", Input() as input, _:
                if turn.get(keys.nonce(self.cell.space, LOCAL, input.nonce)) is not None:
                    raise Corrupt(f"the nonce {input.nonce} is used twice")
                record(turn, r.Event(LOCAL, input.nonce, self._noun(input.value), input.context, False, input.id))
            case "$act", Input() as input, Effect() as effect:
                number = self._record_pending_emit(input)
                record(turn, self._checkpoint(input, effect))
                argument = self._noun(effect.argument)
                record(turn, r.Operation(input.id, number, effect.act, argument, None, None, False, "", effect.id))
            case "$denied", Input() as input, Effect() as effect if input is not self.story.live and not effect.attempt:
                record(turn, r.Denial(input.id, effect.act, effect.id))  # In a live one it would close the operation.
            case "$attempt", _, Effect() as effect:
                record(turn, r.Attempt(effect.id, 1, TAKER, "", None, effect.attempt))
            case "$outcome", _, Effect(value=bytes() as value) as effect:
                record(turn, r.Outcome(effect.id, effect.attempt, self._noun(value)))
                self.emitting = effect if effect.act == EMIT else None
            case "$outcome", _, Effect(failure=str() as reason) as effect:
                record(turn, r.Failure(effect.id, effect.attempt, reason))
            case "$complete", Input(result=bytes() as result) as input, _:
                self._record_pending_emit(input)
                record(turn, r.Result(input.id, self._noun(result), None, 0))
            case "$fault", Input(fault=str() as reason) as input, _:
                self._record_pending_emit(input)
                record(turn, r.Fault(input.id, "limit" if reason == BUDGET_FAULT else "faulted", reason, None, None))

    def _record_pending_emit(self, input: Input) -> int:
        """Record the emit that the invocation waited at, if any. Return the number of its next act."""
        current = self.cell.current
        assert current
        if self.emitting:
            record(self.turn, r.Emit(input.id, current.counted, self._noun(self.emitting.argument)))
            self.emitting = None
        return current.counted

    def _checkpoint(self, input: Input, effect: Effect) -> r.Checkpoint:
        """Only the place where a live invocation waits will be resumed, so only that one has frames."""
        if input is not self.story.live or effect is not input.effects[-1]:
            return r.Checkpoint(input.id, 0, 1, 1, False, None)
        run = replay.stops(Machine(self.translation.compiled.program), input, self.steps, self.cell.chunks)
        stop = next(islice(run, 0 if self.problem else len(input.effects) - 1, None))
        assert isinstance(stop, Suspended)
        return r.Checkpoint(input.id, stop.steps, stop.line, stop.column, False, stop.checkpoint)

    def _answer_emit(self) -> None:
        """The original took an `emit` itself on its next run, and here nobody can take one."""
        for operation in list(self.cell.open.values()):
            if operation.record.act == EMIT and not operation.attempts:
                denial = r.Denial(operation.record.event, EMIT, operation.id)
                record(self.turn, r.Outcome(operation.id, None, None) if EMIT in self.cell.grants else denial)
                self.turn.seal()

    def _settle_lifecycle(self) -> None:
        unsettled = any(operation.unsettled for operation in self.cell.open.values())
        if self.story.lifecycle in ("retiring", "retired") and not unsettled:
            lifecycle.retire(self.turn)
        elif self.problem:
            self._record_lifecycle("paused", f"it could not be migrated faithfully: {self.problem}", stranded=True)
        elif self.story.lifecycle == "installed":
            self._record_lifecycle("paused", "the original was interrupted while creating it")
