"""Search, kept level with the ledger.

A write does nothing for search. A search first reads the ledger's head, and takes in the rows that differ from the
state that it last saw. They stay in this process, in front of the shared index, until enough have gathered to be
worth one of tantivy's commits. Turns stay here for good: no file of any machine's index ever has their text.
"""

import heapq
import threading
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import cell
from cell_agent.memory import ranking, words
from cell_agent.memory.conversations import Scope, score_turns
from cell_agent.memory.dates import Period
from cell_agent.memory.embeddings import Embedder
from cell_agent.memory.entities import ENTITIES
from cell_agent.memory.index import Index, explaining, locked, remove_indexes
from cell_agent.memory.ledger import NOTHING, Ledger, Moment
from cell_agent.memory.ranking import EVERY_ROW, Entry, Query, entry_of, shelf_of
from cell_agent.memory.selection import Selection
from cell_agent.memory.tables import Turns

if TYPE_CHECKING:
    from cell_agent.memory.vectors import Vectors

MOST_UNINDEXED = 256
QUERY_CHARACTERS = 4000  # the rest of a query is not read

_key = attrgetter("key")


class Found(NamedTuple):
    score: float
    kind: str
    row: Mapping[str, Any]


class Entries(dict[str, Entry]):
    """Entries by key, which can also be found by shelf and term."""

    def __init__(self) -> None:
        self.holders: dict[tuple[str, str], set[str]] = {}

    def put(self, key: str, entry: Entry | None) -> None:
        if old := self.pop(key, None):
            for term in old.terms:
                self.holders[old.shelf, term].remove(key)
                if not self.holders[old.shelf, term]:
                    del self.holders[old.shelf, term]
        if entry:
            self[key] = entry
            for term in entry.terms:
                self.holders.setdefault((entry.shelf, term), set()).add(key)

    def count(self, shelf: str, term: str) -> int:
        return len(self.holders.get((shelf, term), ()))

    def matching(self, query: Query) -> set[str]:
        return self.having(query.shelves, query.rarities)

    def having(self, shelves: Iterable[str], terms: Collection[str]) -> set[str]:
        return set().union(*(self.holders.get((shelf, term), ()) for shelf in shelves for term in terms))


def _changed_rows(before: Moment, after: Moment) -> Iterator[tuple[str, str, Mapping[str, Any] | None]]:
    """The key, kind and new row of each note and artifact that differs. A corrected note counts as gone."""
    for kind in ("note", "artifact"):
        old, new = (moment.state[ENTITIES[kind].table] for moment in (before, after))
        for id in new.changed_since(old):
            row = new[id].value
            yield f"{kind} {id}", kind, row if row and "superseded_by" not in row else None


def _changes(before: Moment, after: Moment) -> Iterator[tuple[str, Entry | None]]:
    return ((key, entry_of(kind, row) if row else None) for key, kind, row in _changed_rows(before, after))


class Search:
    def __init__(self, ledger: Ledger, turns: Turns, embedder: Embedder | None) -> None:
        self._ledger, self._turn_table, self._embedder = ledger, turns, embedder
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._seen = NOTHING
        self._index = Index(None)
        self._recent = Entries()  # notes and artifacts that are newer than the index
        self._outdated = Entries()  # and what the index has in their place
        self._turns = Entries()
        self._conversations: dict[str, list[Entry]] = defaultdict(list)
        self._speakers: Counter[tuple[str, str]] = Counter()  # by shelf and term
        self._vectors: Vectors | None = None

    # Keeping level

    def refresh(self) -> None:
        with self._lock, explaining(self._ledger.node.cache_directory):
            self._ledger.reading(self._catch_up)

    def _catch_up(self, now: Moment) -> None:
        if now.commit == self._seen.commit:
            return
        try:
            if now.cell != self._seen.cell:
                self._forget()
                if now.state["erased"].value:  # The erasure may have run on a machine with another cache.
                    remove_indexes(self._ledger.node.cache_directory, self._ledger.replaced())
            now = self._take_lasting(now)
            self._take_turns(now)
            if self._embedder:
                self._take_vectors(self._embedder, now)
            self._seen = now
        except BaseException:
            self._forget()
            raise

    def _take_lasting(self, now: Moment) -> Moment:
        """Gives the moment that was reached, which is a later one if the index had to be waited for."""
        cache, room = self._ledger.node.cache_directory, MOST_UNINDEXED - len(self._recent) - len(self._outdated)
        if not (cache and now.cell):
            self._overlay(_changes(self._seen, now))
        elif self._seen.cell and len(changes := [*islice(_changes(self._seen, now), max(room, 0) + 1)]) <= room:
            self._overlay(changes)
        else:
            now = self._reopen(cache, now.cell)
        return now

    def _reopen(self, cache: str, ledger: str) -> Moment:
        """Start from the shared index, which another process may have moved on, and write it if it is far behind."""
        with locked(cache, ledger) as folder:
            index, now = Index(folder), self._ledger.read()
            if now.cell != ledger:
                raise cell.Conflict("an erasure has replaced the ledger")
            indexed = self._ledger.read_at(now, index.mark[0]) if index.mark else NOTHING
            if index.mark and indexed.commit != index.mark[1]:  # of another history, as after a backup is put back
                index.clear()
                indexed = NOTHING
            changes = [*islice(_changes(indexed, now), MOST_UNINDEXED // 4)]
            if len(changes) == MOST_UNINDEXED // 4:
                index.write(_changes(indexed, now), now.position, now.commit)
                changes = []
        self._index, self._recent, self._outdated = index, Entries(), Entries()
        self._overlay(changes)
        return now

    def _overlay(self, changes: Iterable[tuple[str, Entry | None]]) -> None:
        for key, entry in changes:
            self._recent.put(key, entry)
            self._outdated.put(key, self._indexed(key))

    def _indexed(self, key: str) -> Entry | None:
        stored = self._index.stored(key)
        return entry_of(*stored) if stored else None

    def _take_turns(self, now: Moment) -> None:
        table = now.state["turns"]
        changed = [*table.changed_since(self._seen.state["turns"])]
        for key in (f"turn {id}" for id in changed):
            if old := self._turns.get(key):
                self._turns.put(key, None)
                conversation = self._conversations[old.row["scope_id"]]
                del conversation[bisect_left(conversation, key, key=_key)]
                self._speakers.subtract((old.shelf, term) for term in old.speaker)
                if not conversation:
                    del self._conversations[old.row["scope_id"]]
        rows = sorted(filter(None, (table[id].value for id in changed)), key=lambda row: row["scope_id"])
        for row in self._turn_table.complete(rows):
            trajectory = now.state["scopes"][row["scope_id"]]["trajectory_id"].value
            entry = entry_of("turn", row | {"trajectory_id": trajectory})
            self._turns.put(entry.key, entry)
            insort(self._conversations[row["scope_id"]], entry, key=_key)
            self._speakers.update((entry.shelf, term) for term in entry.speaker)

    def _take_vectors(self, embedder: Embedder, now: Moment) -> None:
        from cell_agent.memory.vectors import Vectors

        self._vectors = self._vectors or Vectors(embedder)
        lasting = ((key, row) for key, _, row in _changed_rows(self._seen, now))
        self._vectors.take(lasting, self._ledger.node.cache_directory, now.cell)
        turns = (f"turn {id}" for id in now.state["turns"].changed_since(self._seen.state["turns"]))
        self._vectors.take(
            ((key, self._turns[key].row if key in self._turns else None) for key in turns), None, now.cell
        )

    # Finding

    def find(self, text: str, limit: int, selection: Selection) -> list[Found]:
        text = text[:QUERY_CHARACTERS]
        terms = words.telling_terms(text) or words.terms(text)
        with self._lock, explaining(self._ledger.node.cache_directory):
            self._ledger.reading(self._catch_up)
            sizes = {shelf: self._holders(shelf, EVERY_ROW) for shelf in map(shelf_of, selection.owner.visible())}
            shelves, rows = [shelf for shelf, size in sizes.items() if size], sum(sizes.values())
            if not (shelves and terms):
                return []
            holders = {term: sum(self._holders(shelf, term) for shelf in shelves) for term in {*terms}}
            query = Query(ranking.rarities(holders, rows), shelves, selection, time.time())
            likeness = (
                self._vectors.likeness(self._without_speakers(text, shelves), shelves, rows) if self._vectors else {}
            )
            found = [*self._find_lasting(query, likeness, limit), *self._find_turns(query, text, likeness)]
        return heapq.nsmallest(limit, found, key=lambda one: (-one.score, one.kind, one.row["id"]))

    def _holders(self, shelf: str, term: str) -> int:
        indexed = self._index.holders(shelf, term) - self._outdated.count(shelf, term)
        return indexed + self._recent.count(shelf, term) + self._turns.count(shelf, term)

    def _find_lasting(self, query: Query, likeness: Mapping[str, float], limit: int) -> Iterator[Found]:
        alike = {key for key in likeness if key not in self._turns}
        yield from map(Found._make, self._index.best(query, limit, {*self._outdated, *alike}))
        for key in self._recent.matching(query) | alike:
            entry = self._recent.get(key) or self._indexed(key)
            if entry and query.admits(entry):
                yield Found((query.match(entry) + likeness.get(key, 0)) * entry.weight, entry.kind, entry.row)

    def _find_turns(self, query: Query, text: str, likeness: Mapping[str, float]) -> Iterator[Found]:
        period = Period.named_in(text)
        keys = self._turns.matching(query) | (likeness.keys() & self._turns.keys())
        if period:
            in_months = self._turns.having(query.shelves, period.month_terms())
            keys |= {key for key in in_months if period.is_near(self._turns[key].day)}
        scopes: dict[str, Scope] = {}
        for key in keys:
            if query.admits(entry := self._turns[key]):
                if (id := entry.row["scope_id"]) not in scopes:
                    scopes[id] = Scope(self._conversations[id], {})
                scopes[id].likeness[bisect_left(scopes[id].turns, key, key=_key)] = likeness.get(key, 0)
        for score, entry in score_turns(query, text, period, [*scopes.values()]):
            if query.admits(entry):  # A filter may leave out the neighbour of a match.
                yield Found(score, "turn", entry.row)

    def _without_speakers(self, text: str, shelves: list[str]) -> str:
        """A name pulls a query's vector towards every greeting, and the speaker's bonus has it covered."""
        kept = [
            word
            for word in text.split()
            if not any(self._speakers[shelf, term] for term in words.terms(word) for shelf in shelves)
        ]
        return " ".join(kept) or text
