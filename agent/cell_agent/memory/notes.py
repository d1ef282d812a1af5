"""Notes: they take their owner from their sources, and a correction takes what it made untrue out of prompts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cell
from cell import Part
from cell_agent.memory import hot
from cell_agent.memory.entities import NOTE
from cell_agent.memory.ledger import Ledger, Moment, Written, batches
from cell_agent.memory.origins import ids_of_person, notes_derived_from, rows_named, source_rows
from cell_agent.memory.owners import DEFAULT_NAMESPACE, Owner, Stored, inherit
from cell_agent.memory.tables import Table


class Notes(Table):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger, NOTE)

    def add_many(self, notes: Iterable[Mapping[str, Any]]) -> list[str]:
        return [id for batch in batches(map(NOTE.new, notes)) for id in self._add_batch(batch)]

    def _add_batch(self, notes: list[Stored]) -> list[str]:
        if any(note["supersedes"] for note in notes):
            return [self.add(**note).id for note in notes]
        return list(self.put(notes).answer)

    def put(self, notes: list[Stored]) -> Written:
        """Add checked notes in one commit. One whose `id` is known replaces that note's fields."""

        def plan(now: Moment) -> Stored:
            known = ((now.state["notes"][note["id"]].value, note) for note in notes if "id" in note)
            rewritten = [old for old, note in known if old and old["content"] != note["content"]]
            placed = [place(now.state, note) for note in notes]
            return {"op": "import", "notes": placed, "withdraw": withdrawal(now.state, rewritten)}

        return self._ledger.change(plan)

    def _adding(self, state: Part, fields: Stored) -> Stored:
        if fields["supersedes"] is None:
            return {"fields": place(state, fields)}
        old = self._find(state, fields["supersedes"], Owner.of(inherit(fields, [])), changing=True)
        new = place(state, inherit(fields, [old]))
        Owner.of(new).require_own(old)
        # If it was corrected before, that correction is replaced too, so that one version stands.
        replaced = [*_versions_from(state, old)]
        untrue = withdrawal(state, [note for note in replaced if note["content"] != new["content"]], written_too=True)
        untrue["notes"] += [{"id": note["id"], "cause": None} for note in replaced[-1:]]
        return {"fields": new, "withdraw": untrue}

    def _consequences(self, state: Part, old: Stored, changes: Stored | None) -> Stored:
        sources = source_rows(state, changes.get("sources", ())) if changes else []
        if changes and Owner.of(inherit(old | changes, sources)) != Owner.of(old):
            raise cell.Denied("those sources or that namespace would change the note's owner; add a new note")
        if changes is not None and changes.get("content", old["content"]) == old["content"]:
            return {}
        return {"withdraw": withdrawal(state, [old])}


def place(state: Part, note: Stored) -> Stored:
    """The note with its owner and its namespace."""
    placed = inherit(note, source_rows(state, note["sources"]))
    return placed | {"namespace": placed["namespace"] or DEFAULT_NAMESPACE}


def _versions_from(state: Part, note: Stored) -> Iterator[Stored]:
    """The note, and then each that corrected the one before."""
    yield note
    seen = {note["id"]}
    while (later := state["notes"][note.get("superseded_by", "")].value) and later["id"] not in seen:
        if later.get("supersedes") is None or Owner.of(later) != Owner.of(note):
            return
        seen.add(later["id"])
        yield (note := later)


def restates(summary: Stored, note: Stored) -> bool:
    """Whether compaction wrote the note's words into a summary of the same scope too."""
    return (
        summary["abstraction_level"] > note["abstraction_level"]
        and not {*scopes_of(summary)}.isdisjoint(scopes_of(note))
        and Owner.of(summary) == Owner.of(note)
        and hot.quotes(summary["content"], note["content"])
    )


def scopes_of(note: Stored) -> list[str]:
    return [source for source in note["sources"] if source.startswith("scope_")]


def withdrawal(state: Part, notes: list[Stored], *, written_too: bool = False) -> Stored:
    """The notes and hot entries that repeat what these notes said.

    Those that compaction made are always among them. With `written_too`, so is any note that has one as a source.
    """
    untrue = {note["id"]: note for note in notes}
    causes: dict[str, str] = {}
    waiting = [*notes]
    while waiting:
        note = waiting.pop()
        derived = [other for other in notes_derived_from(state, [note["id"]]) if written_too or other.get("distilled")]
        echoes = [other for other in notes_derived_from(state, scopes_of(note)) if restates(other, note)]
        for other in derived + echoes:
            if other["id"] not in untrue:
                untrue[other["id"]], causes[other["id"]] = other, note["id"]
                waiting.append(other)
    owners = {Owner.of(note) for note in untrue.values()}
    keys = {key for user_id, _ in owners if user_id for key in ids_of_person(state, user_id, "summaries")}
    summaries = rows_named(state, sorted(keys | {owner.key for owner in owners}), "summaries")
    return {
        "notes": [{"id": id, "cause": cause} for id, cause in causes.items()],
        "entries": [
            {"summary": summary["id"], "entry": entry}
            for summary in summaries
            for entry in summary["entries"]
            if any(hot.repeats(summary, entry, note) for note in untrue.values())
        ],
    }
