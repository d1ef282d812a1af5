"""Proving that a program always says what its next state is.

Some forms give a value that nobody wrote: an `if` without `else` gives null, and so does `reply(x)`. That is harmless
until the value is stored as the state, where it would replace the cell's data. So lowering notes where each value
goes: to the state, to a variable, or to a function's caller. At the end, no such value may have a way to the state.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from cell_rune.compiler.syntax import CompileError, Node, Place, show

NEEDS_STATE = "every path must end in the next state, `return` or `fail`; write `~mem` to keep the state as it is"


class Omission(NamedTuple):
    """A place that gives a value which its author did not write."""

    at: Place
    cause: str
    advice: str = ""


@dataclass(slots=True, eq=False)
class Destination:
    """Where the value of an expression goes: the state, a variable, or the result of a function or a loop."""

    requirement: str | None = None  # If there is one, a block that gives no value is refused at once with these words.
    omission: Omission | None = None  # The first one that arrives here directly.
    sources: list[tuple[Node, "Destination"]] = field(default_factory=list)  # Each with the node that reads it.
    examined: bool = False  # The program looks at this variable, so it may well deal with a null in it.


def check_state(state: Destination) -> None:
    """Refuse the program if an omission can reach the state."""
    seen = {state}
    work: list[tuple[Destination, Node | None]] = [(state, None)]
    while work:
        destination, through = work.pop()
        if omission := destination.omission:
            raise CompileError(omission.at, f"{omission.cause}{_route(through)}, but {NEEDS_STATE}{omission.advice}")
        for reader, source in reversed(destination.sources):
            if source not in seen and not source.examined:
                seen.add(source)
                work.append((source, reader if reader.kind == "name" else through))


def _route(name: Node | None) -> str:
    return f", and that becomes the state through {show(name.parts[0])} on line {name.line}" if name else ""
