"""Running a program, and running it on from a checkpoint.

Calls are Python calls. An act that must wait raises an exception, and the frames in its traceback become the
checkpoint. Resuming never rebuilds that stack: it runs the innermost frame on, hands its result or its fault to
the next one out, and so on.
"""

from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

from cell_model import Chunks, Noun
from cell_model.errors import Corrupt, Faulted, Limit
from cell_rune import checkpoint as checkpoints
from cell_rune.checkpoint import Frame
from cell_rune.flow import Flow, Piece, suspending_functions
from cell_rune.generator import Generator, Origin
from cell_rune.library import OPERATIONS
from cell_rune.library.acts import Suspension, finish, perform
from cell_rune.library.control import cannot_enter, uncallable
from cell_rune.library.numbers import overflow
from cell_rune.library.texts import joining_steps
from cell_rune.program import Program
from cell_rune.run import Run, Spent
from cell_rune.statements import NAMES, name
from cell_rune.stops import Answer, Done, Fault, OutOfFuel, Send, Stop, Subject, Suspended
from cell_rune.values import LISTS, MAPS, TEXTS, Closure, Failure, Value

_HELPERS: tuple[Any, ...] = (
    bool, dict, float, int, len, list, repr, str, type,
    Closure, Failure, Spent, cannot_enter, finish, joining_steps, overflow, uncallable,
)  # fmt: skip

# All that generated code can reach, beside its own constants and functions.
_NAMESPACE = {
    "__builtins__": {},
    "SIZED": LISTS | MAPS | TEXTS,
    **{helper.__name__: helper for helper in _HELPERS},
    **{NAMES[op]: operation.function for op, operation in OPERATIONS.items()},
}

_STOPPING = (Suspension, Failure, Spent, Limit, Faulted, NameError)

Position = tuple[int, int]


class Machine:
    """One program, ready to run. It never changes, so cells and threads can share it."""

    def __init__(self, program: Program) -> None:
        suspending = suspending_functions(program)
        self._flows = [Flow(program, function, suspending) for function in program.functions]
        generated = Generator(self._flows)
        self._origins = generated.origins
        families: dict[int, dict[int, Callable[..., Value]]] = {}
        self._entries = [families.setdefault(function.family, {}) for function in program.functions]
        self._namespace: dict[str, Any] = {
            **_NAMESPACE,
            **{name(~number): constant for number, constant in enumerate(program.constants)},
            "entries": self._entries,
            "catch": self._catch,
        }
        exec(compile("\n".join(generated.lines), "<rune>", "exec"), self._namespace)
        self._functions = [self._namespace[f"f{number}"] for number in range(len(program.functions))]
        for number, function in enumerate(program.functions[1:], 1):
            self._entries[number][function.arity] = self._functions[number]

    def start(self, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks) -> Stop:
        """Run from the top. `emit` and `send` suspend like other acts unless they are in `direct`."""
        run = Run(subject, fuel, direct, chunks)
        try:
            return _done(run, self._functions[0](run, 0, None))
        except _STOPPING as cause:
            return self._stop(run, cause, [], self._position(cause, (1, 1)))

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
        position = self._waiting_at(frames, (1, 1))
        while frames:
            frame = frames.pop()
            if not ok and self._piece(frame).handler is None:
                continue
            try:
                ok, value = True, self._enter(run, frame, len(frames), ok, value)
            except _STOPPING as cause:
                position = self._position(cause, self._waiting_at([*frames, frame], position))
                if not isinstance(cause, Failure):
                    return self._stop(run, cause, frames, position)
                ok, value = False, cause.args[0]
        return _done(run, value) if ok else self._stop(run, Failure(value), [], position)

    def _enter(self, run: Run, frame: Frame, depth: int, ok: bool, value: Value) -> Value:
        """Run a frame on, from the call or act that now has a value or has failed."""
        flow, piece = self._flows[frame.function], self._piece(frame)
        pc, registers = piece.successors[0] if ok else piece.handler, frame.registers
        if ok:
            registers[piece.instructions[-1].target or 0] = value
        else:
            run.reason = value
        blanks = [None] * (flow.function.arity + 1)
        return self._functions[frame.function](run, depth, *blanks, [pc, *map(registers.get, flow.carried)])

    def _load(self, run: Run, checkpoint: Noun) -> tuple[list[Frame], Noun]:
        """Generated code trusts the types that it inferred, so a checkpoint must prove them."""
        try:
            frames, deferred = checkpoints.load(run, checkpoint, self._closure)
            if [frame.function == 0 for frame in frames] != [True] + [False] * (len(frames) - 1):
                raise ValueError("it does not begin at the top level")
            for function, site, registers in frames:
                flow = self._flows[function]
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
        return Closure(function, self._entries[function], captured)

    def _piece(self, frame: Frame) -> Piece:
        flow = self._flows[frame.function]
        return flow.pieces[flow.sites[frame.site]]

    def _catch(self, run: Run, failure: Failure) -> int | None:
        """The handler for a fault in the function that is asking, if it has one there."""
        _, origin = next(self._unwound(failure))
        handler = self._flows[origin.function].pieces[origin.piece].handler
        if handler is not None:
            run.reason = failure.args[0]
            run.spend(0)
        return handler

    def _unwound(self, cause: BaseException) -> Iterator[tuple[FrameType, Origin]]:
        """The generated frames that an exception has left, outermost first, and where each one was."""
        trace = cause.__traceback__
        while trace:
            if trace.tb_frame.f_globals is self._namespace:
                yield trace.tb_frame, self._origins[trace.tb_lineno - 1]
            trace = trace.tb_next

    def _position(self, cause: BaseException, position: Position) -> Position:
        for _, origin in self._unwound(cause):
            if origin.instruction.line:
                position = origin.instruction.line, origin.instruction.column
        return position

    def _waiting_at(self, frames: list[Frame], position: Position) -> Position:
        waiting = (self._piece(frame).instructions[-1] for frame in reversed(frames))
        return next(((each.line, each.column) for each in waiting if each.line), position)

    def _stop(self, run: Run, cause: BaseException, outer: list[Frame], position: Position) -> Stop:
        if isinstance(cause, NameError):
            raise Corrupt("a stored program is damaged: it reads a register that it never wrote") from None
        if isinstance(cause, Suspension):
            try:
                saved = checkpoints.save(run, [*outer, *self._frames(cause)], cause.deferred)
            except (Spent, Limit) as refusal:
                return self._stop(run, refusal, outer, position)
            steps = run.granted - run.fuel
            return Suspended(
                steps, run.emitted, saved, cause.act, cause.arguments, cause.many, cause.options, *position
            )
        if run.fuel < 0:
            return OutOfFuel(run.granted, run.emitted, *position)
        code = "limit" if isinstance(cause, Limit) else "faulted"
        return Fault(run.granted - run.fuel, run.emitted, code, str(cause), *position)

    def _frames(self, suspension: Suspension) -> Iterator[Frame]:
        for frame, (function, at, _) in self._unwound(suspension):
            flow, variables = self._flows[function], frame.f_locals
            site = flow.pieces[at].site
            assert site is not None
            yield Frame(function, site, {register: variables.get(name(register)) for register in flow.live_at(at)})


def _done(run: Run, state: Noun) -> Done:
    sends = [Send(str(target), value, after) for target, value, after in run.sends] if run.sends else []
    return Done(run.granted - run.fuel, run.emitted, state, run.reply, sends)
