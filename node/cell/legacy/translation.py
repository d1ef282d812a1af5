"""A source of the original as a whole program of rune, with the original text kept at its top."""

import json
from typing import NamedTuple

from cell.legacy.meaning import BASE_COST, Resolver
from cell.legacy.parser import Unfaithful, parse
from cell.legacy.prelude import needed_by
from cell.legacy.terms import statements
from cell_engine.code import Compiled, compile_code
from cell_model.errors import Limit

FILE = "migrated.rune"
LARGEST_COST = 400  # With this bound, an endless event still ends within a minute or so.
CHECKING_STEPS = 2_000_000  # This is enough to check the shape of the largest noun that the original could take.


class Translation(NamedTuple):
    compiled: Compiled
    cost: int  # The steps that it is allowed for each step of the original.

    def step_limit(self, original: int) -> int:
        return original * self.cost + CHECKING_STEPS


def translate(source: str) -> Translation:
    """Raises Unfaithful if no program can be known to mean the same."""
    resolver = Resolver()
    try:
        code = statements(resolver.program(parse(source)))
        parts = ["/// Translated from the original rune.", _quoted(source), *needed_by(code), code]
        return Translation(compile_code("\n\n".join(parts) + "\n", FILE), min(resolver.cost, LARGEST_COST))
    except (RecursionError, Limit):
        raise Unfaithful("its source is too large or too deeply nested to translate") from None


def stand_in(source: str, reason: str) -> Translation:
    """The code of a cell that has no translation. It does nothing but fault."""
    message = json.dumps(f"this event could not be finished after migration: {reason}")
    code = (
        "// No cell's id is null. This is only a place for an operation that was in flight to wait at.\n"
        f"if ~self == null {{ host(null); }}\nfail({message})\n"
    )
    parts = ["/// Not translated from the original rune. `cell upgrade` gives it new code.", _quoted(source), code]
    return Translation(compile_code("\n\n".join(parts), FILE), BASE_COST)


def _quoted(source: str) -> str:
    """The exact text in a comment: as it stands, unless it could end the comment or disturb a terminal."""
    if "*/" not in source and source.replace("\n", "").replace("\t", "").isprintable():
        return f"/* The original source:\n{source}\n*/"
    lines = (f"// {json.dumps(line)}" for line in source.split("\n"))
    return "\n".join(["// The original source, each line as JSON text:", *lines])
