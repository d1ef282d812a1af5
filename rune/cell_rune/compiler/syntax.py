"""The syntax tree, and the refusal that points into it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any, Protocol

from cell_model.errors import Error, Syntax

MOST_CANDIDATES = 2000
LONGEST_WORD = 60


@dataclass(slots=True)
class Token:
    type: str  # A terminal of the grammar.
    value: str  # The text as it is written.
    line: int
    column: int
    previous: str = ""  # The text of the token before it.


@dataclass(slots=True, eq=False)
class Node:
    """`kind` is a rule of the grammar, and `parts` are its children: nodes, names and constants."""

    kind: str
    line: int
    column: int
    parts: Any


class Place(Protocol):
    """Anything that has a position in the source."""

    @property
    def line(self) -> int: ...

    @property
    def column(self) -> int: ...


class Template(str):
    """A text literal with `${name}` in it. It is a mistake if the name is in scope, which only lowering knows."""

    token: Token
    placeholders: dict[str, str]  # This maps what each `${…}` holds to the first name in it.


class CompileError(Exception):
    """A compile error, before it is shown with its source."""

    def __init__(self, at: Place, problem: str, error: type[Error] = Syntax) -> None:
        self.line = at.line
        self.column = at.column
        self.problem = problem
        self.error = error


def show(word: str) -> str:
    return f"`{word[:LONGEST_WORD]}{'…' * (len(word) > LONGEST_WORD)}`"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    candidates = [each for each in islice(known, MOST_CANDIDATES) if len(each) <= LONGEST_WORD]
    close = get_close_matches(word[:LONGEST_WORD], candidates, n=1, cutoff=0.65)
    return f"; did you mean `{close[0]}`?" if close else ""
