"""Keeping text within a number of tokens."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cell import Row

Counter = Callable[[str], int]

SECTIONS = ("identity", "policies", "project_brief")
LEVEL_ADVANTAGE = 2  # Under a tight budget, each level multiplies a note's score by this.


class Caps(NamedTuple):
    """The most tokens that each tier may hold."""

    bootstrap: int = 2000
    hot: int = 1500
    warm: int = 2500


def entry(text: str, count: Counter) -> dict[str, Any]:
    """A piece of a tier, charged for the blank line that joins it to the next."""
    return {"text": text, "tokens": count(text + "\n\n") if text else 0}


def join(entries: Iterable[dict[str, Any]]) -> str:
    return "\n\n".join(entry["text"] for entry in entries if entry["text"])


def clipped_entry(text: str, cap: int, count: Counter) -> dict[str, Any]:
    """Return an entry with the longest start of the text that fits the cap."""
    length = bisect_right(range(1, len(text) + 1), cap, key=lambda length: entry(text[:length], count)["tokens"])
    return entry(text[:length], count)


def fit(notes: list[Row], tokens: int, count: Counter) -> list[Row]:
    """Return the best notes that fit in `tokens`, in the order given."""
    kept = set()
    for note in sorted(notes, key=lambda note: -note.score * LEVEL_ADVANTAGE**note.abstraction_level):
        if (cost := count(note.content)) <= tokens:
            tokens -= cost
            kept.add(note.id)
    return [note for note in notes if note.id in kept]
