"""Running a program, and running it on from a checkpoint.

Calls are Python calls. An act that must wait raises an exception, and the frames in its traceback become the
checkpoint. Resuming never rebuilds that stack: it runs the innermost frame on, hands its result or its fault to
the next one out, and so on.
"""

from collections.abc import Container, Iterator
from functools import cached_property

from cell_model import Chunks, Noun
from cell_model.errors import Corrupt, Faulted, Limit
from cell_rune import checkpoint as checkpoints
from cell_rune import undoing
from cell_rune.checkpoint import Frame, Loaded, Receiving
from cell_rune.flow import Piece
from cell_rune.library.acts import BATCH_ACTS, EFFECTS, LONGEST_WAIT, Suspension, perform
from cell_rune.library.waits import RECEIVE
from cell_rune.linker import Linker
from cell_rune.matcher import Matcher
from cell_rune.outside import Outside
from cell_rune.program import Program, instructions
from cell_rune.run import FuelSpent, Run
from cell_rune.stops import Answer, Done, Fault, FaultCause, OutOfFuel, Position, Send, Stop, Subject, Suspended
from cell_rune.values import LISTS, MAPS, TEXTS, ActFailure, Closure, Failure, ProgramError, Value

_STOPPING = (Suspension, Failure, FuelSpent, Limit, Faulted, NameError, RecursionError)
_CAUSES: dict[type, FaultCause] = {Failure: "fail", ActFailure: "act"}


class Machine:
    """One program, ready to run. Cells and threads can share it."""

    def __init__(self, program: Program) -> None:
        self.acts = program.acts
        self.adapter_acts = program.adapter_acts
        self.initial = program.initial
        self._program = program
        self._linker = Linker(program)
        self._is_workflow = program.is_workflow

    @cached_property
    def can_undo(self) -> bool:
        return any(each.op == "undo" for function in self._program.functions for each in instructions(function))

    @cached_property
    def _functions_read_clock(self) -> bool:
        code = (each for function in self._program.functions[1:] for each in instructions(function))
        return any(each.op == "subject" and Subject._fields[each.links[0]] == "now" for each in code)

    def start(
        self, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks, outside: Outside | None = None
    ) -> Stop:
        """Run from the top. `emit` and `send` suspend like other acts unless they are in `direct`."""
        run = Run(subject, fuel, direct, chunks, outside)
        try:
            return _done(run, self._linker.function(0)(run, 0, None))
        except _STOPPING as cause:
            return self._stop(run, cause, [], self._linker.position(cause, (1, 1)))

    def resume(
        self,
        checkpoint: Noun,
        answer: Answer,
        subject: Subject,
        fuel: int,
        direct: Container[str],
        chunks: Chunks,
        outside: Outside | None = None,
    ) -> Stop:
        """Run on from a `Suspended`, with the answer to its act."""
        run = Run(subject, fuel, direct, chunks, outside)
        frames, deferred, receiving = self._load(run, checkpoint)
        ok, value, position = answer.ok, answer.value, self._waiting_at(frames, (1, 1))
        run.cancelled = answer.cancel and not run.undoing
        if run.cancelled and not ok:
            frames = []  # No `catch` sees a cancel.
        elif receiving:
            ok, value = self._answer_receive(run, receiving, frames[-1], answer)
            run.error_at = position if answer.ok and not ok else None
        elif ok and deferred is not None:
            perform(run, deferred)
            value = None
        elif ok and self._is_effect(frames[-1], value):
            self._flag_effect(frames)
            run.late_effect_line = position[0] if run.cancelled else 0
        failing: type[Failure] = ProgramError if run.error_at else ActFailure
        while frames:
            frame = frames.pop()
            if not ok and self._piece(frame).handler is None:
                continue
            try:
                ok, value = True, self._enter(run, frame, len(frames), ok, value)
            except _STOPPING as cause:
                position = self._linker.position(cause, self._waiting_at([*frames, frame], position))
                if not isinstance(cause, Failure):
                    return self._stop(run, cause, frames, position)
                ok, value, failing = False, cause.args[0], type(cause)
                run.error_at = position if isinstance(cause, ProgramError) else None
        if not ok:
            return self._stop(run, failing(value), [], position)
        if run.undoing or undoing.begins(run, None, position, self._is_workflow):
            return self._undo(run)
        return _done(run, value)

    def matcher(self, checkpoint: Noun, subject: Subject, chunks: Chunks) -> Matcher:
        """The patterns and guards of the `receive` at which a checkpoint waits."""
        run = Run(subject, 0, (), chunks)
        receiving = self._load(run, checkpoint).receiving
        if receiving is None:
            raise Corrupt("a checkpoint does not fit its operation: it does not wait at a `receive`")
        return self._matcher(run, receiving)

    def _matcher(self, run: Run, receiving: Receiving) -> Matcher:
        closure, began, captures_function = receiving
        inputs = None if captures_function else [closure.captured, began if self._functions_read_clock else None]
        return Matcher(self._linker, closure, run.subject._replace(now=began), inputs, run.chunks)

    def _answer_receive(self, run: Run, receiving: Receiving, frame: Frame, answer: Answer) -> tuple[bool, Value]:
        """Whether the `receive` has a value, and that value or else the reason for its fault."""
        if not answer.ok:
            has_after = len(self._piece(frame).instructions[-1].operands) > 1
            return has_after, None if has_after else answer.value
        choice = self._matcher(run, receiving).choose(answer.value)
        run.fuel -= choice.steps
        if choice.arm is None:
            return False, f"error: {choice.error or 'no arm of this `receive` takes the event that it was given'}"
        return True, [choice.arm, answer.value]

    def _undo(self, run: Run) -> Stop:
        """Run the `undo` blocks that are left, each as the outermost frame, and then end the invocation."""
        while (block := undoing.next_block(run)) is not None:
            try:
                closure = self._closure(*block)
            except (TypeError, ValueError, LookupError):
                raise Corrupt("a checkpoint does not fit its program: an `undo` block is malformed") from None
            try:
                self._linker.call(run, closure)
            except _STOPPING as cause:
                position = self._linker.position(cause, (1, 1))
                if not undoing.block_failed(run, cause, position):
                    return self._stop(run, cause, [], position)
        undone, steps = run.undoing, run.initial_fuel - run.fuel
        assert undone
        if run.fuel < 0:
            return OutOfFuel(run.initial_fuel, run.emitted, undone.line, undone.column)
        code = "faulted" if undone.cause else "cancelled"
        fault = Fault(steps, run.emitted, code, undone.reason, undone.line, undone.column, undone.cause or "fail")
        return fault._replace(sends=list(map(_send, run.sends)), published=run.published, undone=undone)

    def _is_effect(self, waiting: Frame, outcome: Noun) -> bool:
        op = self._piece(waiting).instructions[-1].op
        return op in EFFECTS and (op not in BATCH_ACTS or _any_succeeded(outcome))

    def _flag_effect(self, frames: list[Frame]) -> None:
        """Tell each `try` that is under way, in whichever frame, that an effect has happened."""
        for frame in frames:
            for register in frame.registers.keys() & self._linker.flow(frame.function).effect_flags:
                frame.registers[register] = True

    def _enter(self, run: Run, frame: Frame, depth: int, ok: bool, value: Value) -> Value:
        """Run a frame on, from the call or act that now has a value or has failed."""
        flow, piece = self._linker.flow(frame.function), self._piece(frame)
        pc, registers = piece.successors[0] if ok else piece.handler, frame.registers
        if ok:
            registers[piece.instructions[-1].target or 0] = value
        else:
            run.reason = value
        blanks = [None] * (flow.function.arity + 1)
        return self._linker.function(frame.function)(
            run, depth, *blanks, resumed=[pc, *map(registers.get, flow.carried)]
        )

    def _load(self, run: Run, checkpoint: Noun) -> Loaded:
        """Generated code trusts the types that it inferred, so a checkpoint must prove them."""
        try:
            frames, deferred, _ = loaded = checkpoints.load(run, checkpoint, self._closure)
            if [frame.function == 0 for frame in frames] != [not run.undoing] + [False] * (len(frames) - 1):
                raise ValueError("it does not begin at the top level")
            for function, site, registers in frames:
                flow = self._linker.flow(function)
                if function < 0 or list(registers) != flow.live_at(flow.sites[site]):
                    raise ValueError("it has other registers")
                if any(flow.type_of(each) not in (None, type(value)) for each, value in registers.items()):
                    raise ValueError("a register has another type")
            if type(run.sends) not in LISTS or not (deferred is None or type(deferred) in LISTS):
                raise ValueError("its sends are not a list")
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise Corrupt(f"a checkpoint does not fit its program: {error}") from None
        return loaded

    def _closure(self, function: int, captured: Value) -> Closure:
        if function < 1:
            raise ValueError("it names no function")
        return Closure(function, self._linker.entries[function], captured)

    def _piece(self, frame: Frame) -> Piece:
        flow = self._linker.flow(frame.function)
        return flow.pieces[flow.sites[frame.site]]

    def _waiting_at(self, frames: list[Frame], position: Position) -> Position:
        for frame in reversed(frames):
            if (waiting := self._piece(frame).instructions[-1]).line:
                return waiting.line, waiting.column
        return position

    def _stop(self, run: Run, cause: BaseException, outer: list[Frame], position: Position) -> Stop:
        if isinstance(cause, NameError):
            raise Corrupt("a stored program is damaged: it reads a register that it never wrote") from None
        if isinstance(cause, RecursionError):
            cause = Limit("calls and values together are nested deeper than Python's recursion limit")
        if undoing.begins(run, cause, position, self._is_workflow) or undoing.block_failed(run, cause, position):
            run.matcher = None
            return self._undo(run)
        if isinstance(cause, Suspension):
            sends = []
            if self._is_workflow or cause.act == RECEIVE:  # What it waits for may be the answer to one of them.
                sends, run.sends = list(map(_send, run.sends)), []
            try:
                saved = checkpoints.save(run, [*outer, *self._frames(cause)], cause.deferred)
            except (FuelSpent, Limit) as refusal:
                return self._stop(run, refusal, outer, position)
            steps = run.initial_fuel - run.fuel
            asked = cause.act, cause.arguments, cause.many, cause.options
            return Suspended(steps, run.emitted, saved, *asked, *position, sends, run.published)
        if run.fuel < 0:
            return OutOfFuel(run.initial_fuel, run.emitted, *position)
        if isinstance(cause, Faulted):
            position = cause.details.get("position", position)
        code = "limit" if isinstance(cause, Limit) else "faulted"
        steps, why = run.initial_fuel - run.fuel, _CAUSES.get(type(cause), "error")
        return Fault(steps, run.emitted, code, str(cause), *position, why, published=run.published)

    def _frames(self, suspension: Suspension) -> Iterator[Frame]:
        for frame, origin in self._linker.frames_left_by(suspension):
            site = self._linker.flow(origin.function).pieces[origin.piece].site
            assert site is not None
            yield Frame(origin.function, site, self._linker.registers(frame, origin))


def _any_succeeded(outcomes: Noun) -> bool:
    return type(outcomes) in LISTS and any(type(each) in MAPS and "ok" in each for each in outcomes)


def _done(run: Run, state: Noun) -> Done:
    return Done(run.initial_fuel - run.fuel, run.emitted, state, run.reply, list(map(_send, run.sends)), run.published)


def _send(fields: Noun) -> Send:
    """A send may have come through a checkpoint, which is not read whole when it is loaded."""
    target, value, after, *starts = fields if type(fields) in LISTS and len(fields) in (3, 4) else [None] * 3
    if type(target) not in TEXTS or type(after) is not int or not 0 <= after <= LONGEST_WAIT:
        raise Corrupt("a checkpoint does not fit its program: a send is malformed")
    return Send(str(target), value, after, bool(starts))
