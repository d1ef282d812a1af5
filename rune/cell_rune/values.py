"""Values while a program runs: nouns, plain or as trees, and functions. Also the faults that name them."""

from collections.abc import Callable
from typing import Any

from cell_model import TreeList, TreeMap, TreeText

Value = Any


class Closure:
    """A function of the program, with a map of the values that it captured."""

    __slots__ = ("captured", "entries", "function")

    def __init__(self, function: int, entries: dict[int, Callable[..., Value]], captured: Value) -> None:
        self.function = function
        self.entries = entries  # This has the code that is generated so far, by the number of arguments.
        self.captured = captured


NUMBERS = frozenset({int, float})
TEXTS = frozenset({str, TreeText})
LISTS = frozenset({list, TreeList})
MAPS = frozenset({dict, TreeMap})

TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    int: "int",
    float: "float",
    Closure: "function",
    **dict.fromkeys(TEXTS, "text"),
    **dict.fromkeys(LISTS, "list"),
    **dict.fromkeys(MAPS, "map"),
}

_QUOTED_CODE_POINTS = 40


class Failure(Exception):
    """A fault that `try` can catch. Its one argument is the reason."""


class ProgramError(Failure):
    """A mistake of the program's own, such as a missing key, as opposed to `fail` or the failure of an act."""


class ActFailure(Failure):
    """The definite failure of an act."""


def fault(problem: str) -> Failure:
    return ProgramError(f"error: {problem}")


def wrong_type(who: str, wanted: str, *found: Value) -> Failure:
    """Here and in the library, `who` is how a message names the operation, such as "`len`"."""
    return fault(f"{who} needs {wanted}, but got {' and '.join(map(describe, found))}")


def describe(value: Value) -> str:
    """A few words for a value of any size."""
    name = TYPE_NAMES[type(value)]
    if value is None or name == "bool":
        return "null" if value is None else str(value).lower()
    if name == "text":
        return f"the text {quote(value)}"
    if name in ("list", "map"):
        return f"a {name} of {counted(len(value), 'item' if name == 'list' else 'key')}"
    return "a function" if name == "function" else f"the {name} {value}"


def quote(text: str | TreeText) -> str:
    start = cut(text, 0, _QUOTED_CODE_POINTS).replace("\n", "\\n")
    return f'"{start}{"…" * (len(text) > _QUOTED_CODE_POINTS)}"'


def cut(text: str | TreeText, start: int, stop: int) -> str:
    return text[start:stop] if isinstance(text, str) else text.slice(start, stop)


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"
