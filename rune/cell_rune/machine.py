"""Running a program, and running it on from a checkpoint.

Calls are Python calls. An act that must wait raises an exception, and the frames in its traceback become the
checkpoint. Resuming never rebuilds that stack: it runs the innermost frame on, hands its result or its fault to
the next one out, and so on.
"""

from collections.abc import Container, Iterator

from cell_model import Chunks, Noun
from cell_model.errors import Corrupt, Faulted, Limit
from cell_rune import checkpoint as checkpoints
from cell_rune.checkpoint import Frame
from cell_rune.flow import Piece
from cell_rune.library.acts import EFFECTS, LONGEST_WAIT, Suspension, perform
from cell_rune.linker import Linker
from cell_rune.program import Program
from cell_rune.run import FuelSpent, Run
from cell_rune.stops import Answer, Done, Fault, FaultCause, OutOfFuel, Position, Send, Stop, Subject, Suspended
from cell_rune.values import LISTS, MAPS, TEXTS, ActFailure, Closure, Failure, ProgramError, Value

_STOPPING = (Suspension, Failure, FuelSpent, Limit, Faulted, NameError, RecursionError)
_CAUSES: dict[type, FaultCause] = {Failure: "fail", ActFailure: "act"}


class Machine:
    """One program, ready to run. Cells and threads can share it."""

    def __init__(self, program: Program) -> None:
        self.acts = program.acts
        self.initial = program.initial
        self._linker = Linker(program)

    def start(self, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks) -> Stop:
        """Run from the top. `emit` and `send` suspend like other acts unless they are in `direct`."""
        run = Run(subject, fuel, direct, chunks)
        try:
            return _done(run, self._linker.function(0)(run, 0, None))
        except _STOPPING as cause:
            return self._stop(run, cause, [], self._linker.position(cause, (1, 1)))

    def resume(
        self, checkpoint: Noun, answer: Answer, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks
    ) -> Stop:
        """Run on from a `Suspended`, with the answer to its act."""
        run = Run(subject, fuel, direct, chunks)
        frames, deferred = self._load(run, checkpoint)
        ok, value = answer
        if ok and deferred is not None:
            perform(run, deferred)
            value = None
        elif ok:
            self._flag_effect(frames, value)
        position = self._waiting_at(frames, (1, 1))
        failing: type[Failure] = ActFailure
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
        return _done(run, value) if ok else self._stop(run, failing(value), [], position)

    def _flag_effect(self, frames: list[Frame], outcome: Noun) -> None:
        """If an act's outcome is that of an effect, tell each `try` that is under way, in whichever frame."""
        op = self._piece(frames[-1]).instructions[-1].op
        if op not in EFFECTS or (op == "host_all" and not _any_succeeded(outcome)):
            return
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

    def _load(self, run: Run, checkpoint: Noun) -> tuple[list[Frame], Noun]:
        """Generated code trusts the types that it inferred, so a checkpoint must prove them."""
        try:
            frames, deferred = checkpoints.load(run, checkpoint, self._closure)
            if [frame.function == 0 for frame in frames] != [True] + [False] * (len(frames) - 1):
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
        return frames, deferred

    def _closure(self, function: int, captured: Value) -> Closure:
        if function < 1:
            raise ValueError("it names no function")
        return Closure(function, self._linker.entries[function], captured)

    def _piece(self, frame: Frame) -> Piece:
        flow = self._linker.flow(frame.function)
        return flow.pieces[flow.sites[frame.site]]

    def _waiting_at(self, frames: list[Frame], position: Position) -> Position:
        waiting = (self._piece(frame).instructions[-1] for frame in reversed(frames))
        return next(((each.line, each.column) for each in waiting if each.line), position)

    def _stop(self, run: Run, cause: BaseException, outer: list[Frame], position: Position) -> Stop:
        if isinstance(cause, NameError):
            raise Corrupt("a stored program is damaged: it reads a register that it never wrote") from None
        if isinstance(cause, RecursionError):
            cause = Limit("calls and values together are nested deeper than Python's recursion limit")
        if isinstance(cause, Suspension):
            try:
                saved = checkpoints.save(run, [*outer, *self._frames(cause)], cause.deferred)
            except (FuelSpent, Limit) as refusal:
                return self._stop(run, refusal, outer, position)
            steps = run.initial_fuel - run.fuel
            return Suspended(
                steps, run.emitted, saved, cause.act, cause.arguments, cause.many, cause.options, *position
            )
        if run.fuel < 0:
            return OutOfFuel(run.initial_fuel, run.emitted, *position)
        if isinstance(cause, Faulted):
            position = cause.details.get("position", position)
        code = "limit" if isinstance(cause, Limit) else "faulted"
        return Fault(
            run.initial_fuel - run.fuel, run.emitted, code, str(cause), *position, _CAUSES.get(type(cause), "error")
        )

    def _frames(self, suspension: Suspension) -> Iterator[Frame]:
        for frame, origin in self._linker.frames_left_by(suspension):
            site = self._linker.flow(origin.function).pieces[origin.piece].site
            assert site is not None
            yield Frame(origin.function, site, self._linker.registers(frame, origin))


def _any_succeeded(outcomes: Noun) -> bool:
    return type(outcomes) in LISTS and any(type(each) in MAPS and "ok" in each for each in outcomes)


def _done(run: Run, state: Noun) -> Done:
    return Done(run.initial_fuel - run.fuel, run.emitted, state, run.reply, list(map(_send, run.sends)))


def _send(fields: Noun) -> Send:
    """A send may have come through a checkpoint, which is not read whole when it is loaded."""
    target, value, after = fields if type(fields) in LISTS and len(fields) == 3 else [None] * 3
    if type(target) not in TEXTS or type(after) is not int or not 0 <= after <= LONGEST_WAIT:
        raise Corrupt("a checkpoint does not fit its program: a send is malformed")
    return Send(str(target), value, after)
