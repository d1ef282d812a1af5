"""Which rows an erasure takes. They are found through the ledger's indexes, so other owners' rows are not read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cell import Part
from cell_agent.memory import hot
from cell_agent.memory.memstate import Change
from cell_agent.memory.notes import restates, scopes_of
from cell_agent.memory.origins import SOURCE_TABLES, ids_of_person, lasting_id, origins_of, rows_named
from cell_agent.memory.owners import Owner, Stored


class Erased:
    """The rows that have the given ids or belong to the person, and all that came from them.

    `earlier` has each version of a row that a snapshot holds and `state` does not. Every process that is given the same
    arguments finds the same changes, in the same order.
    """

    def __init__(self, state: Part, earlier: Iterable[Stored], ids: list[str], person: str | None) -> None:
        self._state = state
        self._earlier_versions: dict[str, list[Stored]] = defaultdict(list)
        self._earlier_dependants: dict[str, set[str]] = defaultdict(set)
        self._notes: dict[Owner, list[Stored]] = defaultdict(list)  # Every version of each erased note is here.
        self.ids = {*ids}
        self.owners: set[Owner] = set()
        for row in earlier:
            self._earlier_versions[row["id"]].append(row)
            for origin in origins_of(row):
                self._earlier_dependants[origin].add(row["id"])
            if person and row.get("user_id") == person:
                self.ids.add(row["id"])
        if person:
            self.ids.update(id for table in (*SOURCE_TABLES, "summaries") for id in ids_of_person(state, person, table))
        waiting = [*self.ids]
        while waiting:
            further = self._take(waiting.pop()) - self.ids
            self.ids |= further
            waiting += further

    def _versions(self, id: str) -> list[Stored]:
        return rows_named(self._state, [id], *SOURCE_TABLES, "summaries") + self._earlier_versions[id]

    def _dependants(self, id: str) -> set[str]:
        return {*self._state["children"][id], *self._state["derived"][id], *self._earlier_dependants[id]}

    def _take(self, id: str) -> set[str]:
        """Note whose the row is, and return the ids that go with it."""
        found, versions = self._dependants(id), self._versions(id)
        self.owners.update(map(Owner.of, versions or [{}]))
        for note in filter(_is_note, versions):
            self._notes[Owner.of(note)].append(note)
            siblings = {other for scope in scopes_of(note) for other in self._dependants(scope)} - self.ids
            for other in siblings:
                if any(_is_note(row) and restates(row, note) for row in self._versions(other)):
                    found.add(other)
        return found

    def citable_ids(self) -> list[str]:
        """Return the ids that a later note could give as its sources. That of a summary names its owner."""
        return sorted({lasting_id(id) for id in self.ids if not any("entries" in row for row in self._versions(id))})

    def removals(self) -> Iterator[Change]:
        """Yield the changes that take all this out of the state."""
        for table in SOURCE_TABLES:
            yield from (Change(table, id, None) for id in sorted(self.ids) if id in self._state[table])
        for summary in rows_named(self._state, self._affected_summaries(), "summaries"):
            if (rest := self.rest_of(summary)) != summary:
                yield Change("summaries", summary["id"], rest)

    def _affected_summaries(self) -> Iterable[str]:
        """A person's row can be in their own summaries only, and any other row in anyone's."""
        people = {owner.user_id for owner in self.owners}
        if None in people:
            return self._state["summaries"]
        return sorted(id for person in filter(None, people) for id in ids_of_person(self._state, person, "summaries"))

    def rest_of(self, row: Stored | None) -> Stored | None:
        """Return what stays of a row. Only a hot summary can stay in part."""
        if row is None or row["id"] in self.ids:
            return None
        if "entries" not in row:
            return row
        entries = [entry for entry in row["entries"] if not self._takes_entry(row, entry)]
        return row | {"entries": entries} if entries else None

    def _takes_entry(self, summary: Stored, entry: Stored) -> bool:
        notes = (note for owner in Owner.of(summary).visible() for note in self._notes.get(owner, ()))
        is_derived = not self.ids.isdisjoint([*origins_of(entry), *entry["notes"]])
        return is_derived or any(hot.repeats(summary, entry, note) for note in notes)


def _is_note(row: Stored) -> bool:
    return "abstraction_level" in row
