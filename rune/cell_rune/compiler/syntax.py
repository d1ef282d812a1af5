"""The syntax tree, and the refusal that points into it."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from cell_model.errors import Error, Syntax

MOST_CANDIDATES = 2000
LONGEST_WORD = 60


class Node(NamedTuple):
    """`kind` is a rule of the grammar, and `parts` are its children: nodes, names and constants."""

    kind: str
    line: int
    column: int
    parts: Any


class Refusal(Exception):
    """A compile error, before it is shown with its source. `at` is a node or a token."""

    def __init__(self, at: Any, problem: str, error: type[Error] = Syntax) -> None:
        self.line: int = at.line
        self.column: int = at.column
        self.problem = problem
        self.error = error


def show(word: str) -> str:
    return f"`{word[:LONGEST_WORD]}{'…' * (len(word) > LONGEST_WORD)}`"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    candidates = [each for each in islice(known, MOST_CANDIDATES) if len(each) <= LONGEST_WORD]
    close = get_close_matches(word[:LONGEST_WORD], candidates, n=1, cutoff=0.65)
    return f"; did you mean `{close[0]}`?" if close else ""
