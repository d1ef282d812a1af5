"""Search, kept level with the ledger. Each owner's rows are kept apart, and only the asker's are read."""

import heapq
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cell_agent.memory import copies, index_files, ranking, words
from cell_agent.memory.conversations import score_turns
from cell_agent.memory.dates import Period
from cell_agent.memory.embeddings import Embedder
from cell_agent.memory.ledger import NOTHING, Ledger, Moment
from cell_agent.memory.listings import listing_of, needs_index
from cell_agent.memory.open_turns import OpenTurns
from cell_agent.memory.owners import Owner
from cell_agent.memory.ranking import EVERY_ROW, Found, Query, entry_of, key_of
from cell_agent.memory.selection import Selection
from cell_agent.memory.shelves import Shelf
from cell_agent.memory.tables import Turns

if TYPE_CHECKING:
    from cell_agent.memory.vectors import Vectors

MOST_SHELVES = 256  # A process keeps those of the owners who were last asked as.
QUERY_CHARACTERS = 4000  # The rest of a query is not read.


class Search:
    def __init__(self, ledger: Ledger, turns: Turns, embedder: Embedder | None) -> None:
        self._ledger, self._turn_table, self._embedder = ledger, turns, embedder
        self._lock = threading.Lock()
        self._seen = NOTHING
        self._copied = 0
        self._shelves: OrderedDict[Owner, Shelf] = OrderedDict()  # The one that was used last comes last.
        self._turns: dict[Owner, OpenTurns] = {}

    # Keeping level

    def refresh(self) -> None:
        """Do now what would make an owner's next search slow."""

        def catch_up_all(now: Moment) -> None:
            owned = now.state["owned"]
            owners = {
                Owner(user or None, agent or None)
                for agent in owned
                for table in ("notes", "artifacts")
                for user in owned[agent][table]
            }
            self._catch_up(now, [])
            for owner in owners:
                if self._embedder or needs_index(listing_of(now, owner)):
                    self._catch_up(now, [owner])

        with self._working():
            self._ledger.reading(catch_up_all)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock, index_files.explaining(self._ledger.node.cache_directory):
            yield

    def _start_over(self) -> None:
        self._seen, self._copied = NOTHING, 0
        self._shelves.clear()
        self._turns.clear()

    def _catch_up(self, now: Moment, owners: Sequence[Owner]) -> list[Shelf]:
        try:
            if now.cell != self._seen.cell:
                self._start_over()
                if now.state["erased"].value:  # The erasure may have run on a machine with another cache.
                    index_files.remove(self._ledger.node.cache_directory, self._ledger.replaced())
            if now.commit != self._seen.commit:
                self._take_turns(now)
                if cache := self._ledger.node.cache_directory:
                    self._copied = copies.keep_level(self._ledger, cache, now, self._copied)
                self._seen = now
            return [self._shelf(now, owner) for owner in owners]
        except BaseException:
            self._start_over()
            raise

    def _shelf(self, now: Moment, owner: Owner) -> Shelf:
        shelf = self._shelves.pop(owner, None) or Shelf(self._ledger, owner, self._new_vectors())
        shelf.catch_up(now)
        self._shelves[owner] = shelf
        if len(self._shelves) > MOST_SHELVES:
            self._shelves.popitem(last=False)
        return shelf

    def _take_turns(self, now: Moment) -> None:
        before, table = self._seen.state["turns"], now.state["turns"]
        changed = [*table.changed_since(before)]
        for old in filter(None, (before[id].value for id in changed)):
            if turns := self._turns.get(Owner.of(old)):
                turns.remove(key_of("turn", old["id"]))
                if not turns.entries:
                    del self._turns[Owner.of(old)]
        rows = sorted(filter(None, (table[id].value for id in changed)), key=lambda row: row["scope_id"])
        for row in self._turn_table.complete(rows):
            if Owner.of(row) not in self._turns:
                self._turns[Owner.of(row)] = OpenTurns(self._new_vectors())
            trajectory = now.state["scopes"][row["scope_id"]]["trajectory_id"].value
            self._turns[Owner.of(row)].add(entry_of("turn", row | {"trajectory_id": trajectory}))

    def _new_vectors(self) -> "Vectors | None":
        if not self._embedder:
            return None
        from cell_agent.memory.vectors import Vectors  # It needs numpy, which comes with an embedder.

        return Vectors(self._embedder)

    # Finding

    def find(self, text: str, limit: int, selection: Selection) -> list[Found]:
        text, owners = text[:QUERY_CHARACTERS], selection.owner.visible()
        terms = words.telling_terms(text) or words.terms(text)
        with self._working():
            shelves = self._ledger.reading(lambda now: self._catch_up(now, owners))
            turns = [self._turns[owner] for owner in owners if owner in self._turns]

            def holders(term: str) -> int:
                return sum(shelf.holders(term) for shelf in shelves) + sum(one.entries.count(term) for one in turns)

            rows = holders(EVERY_ROW)
            if not (rows and terms):
                return []
            query = Query(ranking.rarities({term: holders(term) for term in {*terms}}, rows), selection, time.time())
            likeness, period = self._likeness(text, shelves, turns, rows), Period.named_in(text)
            found = [one for shelf in shelves for one in shelf.find(query, likeness, limit)]
            scopes = [scope for one in turns for scope in one.matching_scopes(query, period, likeness)]
            for score, entry in score_turns(query, text, period, scopes):
                if query.admits(entry):  # A filter may leave out the neighbour of a match.
                    found.append(Found(score, "turn", entry.row))
        return heapq.nsmallest(limit, found, key=lambda one: (-one.score, one.kind, one.row["id"]))

    def _likeness(self, text: str, shelves: list[Shelf], turns: list[OpenTurns], rows: int) -> dict[str, float]:
        if not self._embedder:
            return {}
        from cell_agent.memory.vectors import likeness

        # A name pulls a query's vector towards every greeting, and the speaker's bonus has it covered.
        speakers = {term for one in turns for term in +one.speakers}
        unnamed = " ".join(word for word in text.split() if speakers.isdisjoint(words.terms(word)))
        among = [shelf.vectors for shelf in shelves] + [one.vectors for one in turns]
        return likeness(self._embedder, unnamed or text, [*filter(None, among)], rows)
