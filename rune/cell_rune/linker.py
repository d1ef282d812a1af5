"""A program's functions as Python functions. Each is generated when it is first called, so unused code is free."""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from operator import attrgetter
from types import FrameType
from typing import Any

from cell_model import limits
from cell_rune.flow import Flow, suspending_functions
from cell_rune.generator import FAST_PATH_INSTRUCTIONS, Generator, LineOrigin
from cell_rune.library import OPERATIONS
from cell_rune.library.acts import finish
from cell_rune.library.control import refuse_arguments, refuse_call
from cell_rune.library.numbers import overflow
from cell_rune.library.texts import joining_steps
from cell_rune.program import Program
from cell_rune.run import FuelSpent, Run
from cell_rune.statements import NAMES, local
from cell_rune.stops import Position
from cell_rune.values import LISTS, MAPS, TEXTS, Closure, Failure, ProgramError, Value

_HELPERS: tuple[Any, ...] = (
    abs, bool, dict, float, int, len, list, repr, str, type,
    Closure, Failure, FuelSpent, refuse_call, finish, joining_steps, overflow,
)  # fmt: skip

# All that generated code can reach, beside its own constants and functions.
_NAMESPACE = {
    "__builtins__": {},
    "SIZED": LISTS | MAPS | TEXTS,
    **{helper.__name__: helper for helper in _HELPERS},
    **{NAMES[op]: operation.function for op, operation in OPERATIONS.items()},
}

Code = Callable[..., Value]

_start_of = attrgetter("start")


class Linker:
    """Compiles a program's generated code, and maps that code's frames back to the program."""

    def __init__(self, program: Program) -> None:
        self._functions = functions = program.functions
        suspending = suspending_functions(program)
        self.flow = cache(lambda number: Flow(program, functions[number], suspending))
        self.function = cache(self._generate)
        # This has each function's number, by its family and then by its arity.
        self._families: dict[int, dict[int, int]] = defaultdict(dict)
        for number, function in enumerate(functions[1:], 1):
            self._families[function.family][function.arity] = number
        called: dict[int, dict[int, Code]] = defaultdict(dict)
        self.entries = [called[function.family] for function in functions]
        self._origins: dict[str, list[LineOrigin]] = {}  # These are by the file name of the generated code.
        self._fast_path_budget = dict(FAST_PATH_INSTRUCTIONS)
        self._writing = threading.Lock()
        self._namespace: dict[str, Any] = {
            **_NAMESPACE,
            **{local(~number): constant for number, constant in enumerate(program.constants)},
            **{f"f{number}": None for number in range(len(functions))},
            "entries": self.entries,
            "generate": self.function,
            "entry": self._entry,
            "catch": self._catch,
        }

    def frames_left_by(self, cause: BaseException) -> Iterator[tuple[FrameType, LineOrigin]]:
        """The generated frames that an exception has left, outermost first, and where each one was."""
        trace = cause.__traceback__
        while trace:
            frame = trace.tb_frame
            if frame.f_globals is self._namespace:
                yield frame, self._origins[frame.f_code.co_filename][trace.tb_lineno - 1]
            trace = trace.tb_next

    def position(self, cause: BaseException, default: Position) -> Position:
        """The innermost place in the source that an exception has left. Built-ins have no place of their own."""
        for _, origin in self.frames_left_by(cause):
            if origin.instruction.line:
                default = origin.instruction.line, origin.instruction.column
        return default

    def registers(self, frame: FrameType, origin: LineOrigin) -> dict[int, Value]:
        """What a suspended frame may still read."""
        flow, variables = self.flow(origin.function), frame.f_locals
        return {
            register: variables.get(local(register)) if flow.whole else variables["r"][flow.places[register]]
            for register in flow.live_at(origin.piece)
        }

    def call(self, run: Run, callee: Closure, *arguments: Value) -> Value:
        """Call a function value from outside the program."""
        code = callee.entries.get(len(arguments)) or self._entry(callee, len(arguments))
        return code(run, 0, callee.captured, *arguments)

    def _generate(self, number: int) -> Code:
        flow = self.flow(number)
        build = partial(self._compile, Generator(number, flow, self._fast_path_budget))
        code = self._namespace[f"f{number}"] = build(0) if flow.whole else _by_regions(flow, cache(build))
        return code

    def _compile(self, generator: Generator, region: int) -> Code:
        defined: dict[str, Code] = {}
        with self._writing:
            file = f"<rune {len(self._origins)}>"
            source, self._origins[file] = generator.write(generator.flow.regions[region])
        exec(compile(source, file, "exec"), self._namespace, defined)
        return defined["f"]

    def _entry(self, callee: Value, given: int) -> Code:
        """The code of a function value that was not yet called with this many arguments."""
        family = self._families[self._functions[callee.function].family] if type(callee) is Closure else {}
        if given not in family:
            refuse_arguments(callee, list(family), given)
        code = callee.entries[given] = self.function(family[given])
        return code

    def _catch(self, run: Run, failure: Failure) -> int | None:
        """The handler for a fault in the function that is asking, if it has one there."""
        _, origin = next(self.frames_left_by(failure))
        handler = self.flow(origin.function).pieces[origin.piece].handler
        if handler is not None:
            run.reason = failure.args[0]
            run.error_at = self.position(failure, (1, 1)) if isinstance(failure, ProgramError) else None
            run.spend(0)
        return handler


def _by_regions(flow: Flow, region: Callable[[int], Code]) -> Code:
    """A long function, which is called as any other is."""

    def function(run: Run, depth: int, *arguments: Value, resumed: list[Value] | None = None) -> Value:
        if depth > limits.CALL_DEPTH or run.fuel < 0:
            refuse_call(run)
        state: list[Value] = resumed or [0] + [None] * len(flow.carried)
        pc, *registers = state
        for register, argument in enumerate(() if resumed else arguments):
            if register in flow.places:
                registers[flow.places[register]] = argument
        owners: dict[int, type | None] = defaultdict(type(None))
        while type(pc) is int:
            pc = region(bisect_right(flow.regions, pc, key=_start_of) - 1)(run, depth, registers, owners, pc)
        return pc[0]

    return function
