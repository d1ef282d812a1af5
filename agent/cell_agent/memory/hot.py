"""The hot tier. Each owner has a row in the table `summaries`, whose entries are the latest summaries in order."""

import re
from collections.abc import Mapping
from typing import Any

from cell import Part
from cell_agent.memory.entities import is_current
from cell_agent.memory.origins import rows_named
from cell_agent.memory.owners import Owner, Stored
from cell_agent.memory.selection import Selection, labels_of

WORD = re.compile(r"\w+")
DISTINCTIVE = 12  # A text of so many characters is not part of another by chance.
OPENING = 200  # A clipped copy of a note begins with at least so many of its characters, or is all in it.


def addition(state: Part, entry: Stored, placed: Mapping[str, Any], *, keep: bool, cap: int) -> Stored:
    """Return what the ledger needs to add an entry. `placed` has its owner, its namespace and its `sources`."""
    owner = Owner.of(placed)
    links = {"sources": placed["sources"], "notes": [id for id in placed["sources"] if id in state["notes"]]}
    return {
        "summary": {"id": owner.key, **owner._asdict()},
        "entry": entry | links | {"namespace": placed["namespace"]},
        "keep": keep,
        "cap": cap,
    }


def select(state: Part, selection: Selection, cap: int) -> list[Stored]:
    """The newest entries that fit the cap, oldest first."""
    summaries = rows_named(state, (owner.key for owner in selection.owner.visible()), "summaries")
    entries = sorted((entry for row in summaries for entry in row["entries"]), key=lambda entry: entry["serial"])
    kept: dict[str, Stored] = {}
    for entry in reversed(entries):
        notes = [state["notes"][id].value for id in entry["notes"]]
        if entry["text"] in kept or not all(note and is_current(note) for note in notes):
            continue
        described = labels_of(entry).union(*(labels_of(note, placed=False) for note in notes))
        if selection.admits(described):
            if (cap := cap - entry["tokens"]) < 0:
                break
            kept[entry["text"]] = entry
    return [*reversed(kept.values())]


def _words(text: str) -> str:
    return " ".join(WORD.findall(text.casefold()))


def quotes(text: str, quoted: str) -> bool:
    whole, part = _words(text), _words(quoted)
    return part in whole if len(part) >= DISTINCTIVE else bool(part) and f" {part} " in f" {whole} "


def repeats(summary: Stored, entry: Stored, note: Stored) -> bool:
    """Whether an entry came from a note. One that names no note is known by its words."""
    if note["id"] in entry["notes"]:
        return True
    if not Owner.of(summary).finds(note):
        return False
    opening = entry["text"][:OPENING]
    is_clipped_copy = not entry["notes"] and len(opening) >= DISTINCTIVE and _words(opening) in _words(note["content"])
    return is_clipped_copy or quotes(entry["text"], note["content"])
