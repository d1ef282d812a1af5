"""`where`: a rune expression that says of each cell whether it is wanted."""

from functools import lru_cache

from cell_engine import checks
from cell_model import Chunks, Noun, limits
from cell_model.errors import Invalid, Limit
from cell_rune import Done, Machine, OutOfFuel, Outside, Subject

FILE = "<where>"
SOURCE_BYTES = 16 * 1024
# The machine has no place for a cell's progress, so it is passed as the event, and given its name here.
PRELUDE = "let progress = event;"


class Where:
    def __init__(self, source: str) -> None:
        if not checks.text(source, "`where`", SOURCE_BYTES).strip():
            # An unset shell variable gives this, and it must not pass for a choice of every cell.
            raise Invalid("`where` is empty; give a rune expression such as `~mem.total > 100`")
        self._machine = _compile(source)
        self.steps = 0  # How many it has spent, on all cells.

    def holds(self, cell: str, state: Noun, key: str | None, progress: Noun, now: int, chunks: Chunks) -> bool:
        """Whether it gives `true`. A cell for which it faults does not match."""
        stop = self._machine.start(
            Subject(state, progress, cell, None, None, now, key), limits.DEFAULT_STEPS, (), chunks, Outside(str(now))
        )
        self.steps += stop.steps
        if type(stop) is OutOfFuel:
            raise Limit(f"`where` took more than {limits.DEFAULT_STEPS:,} steps for cell {cell}; make it simpler")
        return type(stop) is Done and stop.state is True


@lru_cache(maxsize=16)  # Each page of a list asks for it again.
def _compile(source: str) -> Machine:
    from cell_rune.compiler import compile_source  # lark is slow to import, and most lists have no expression.

    program = compile_source(source, FILE, PRELUDE)
    if program.acts:
        raise Invalid(f"`where` only looks at a cell, so it cannot use `{program.acts[0]}`")
    return Machine(program)
