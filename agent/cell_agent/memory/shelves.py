"""One owner's notes and artifacts, ready to be searched.

A write does nothing for search. A search takes in the rows that differ from those that it last saw, and only for the
owners that it asks as. They stay in this process, in front of the owner's shared index, until enough have gathered to
be worth one of tantivy's commits. Most people have too few rows to need an index at all.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from cell_agent.memory import index_files
from cell_agent.memory.copies import copies_of
from cell_agent.memory.entities import ENTITIES
from cell_agent.memory.index import Index, Update
from cell_agent.memory.ledger import NOTHING, Ledger, Moment
from cell_agent.memory.listings import FEWEST_INDEXED, MOST_UNINDEXED, Listing, changed_keys, listing_of, needs_index
from cell_agent.memory.owners import Owner, Stored
from cell_agent.memory.ranking import Entries, Entry, Found, Query, entry_of, key_of

if TYPE_CHECKING:
    from cell_agent.memory.vectors import Vectors

VERSION_DIGITS = 15


def _version(digest: str) -> int:
    return int(digest[:VERSION_DIGITS], 16)


def _current_row(now: Moment, listing: Listing, key: str, copies: Mapping[str, Stored] = {}) -> Stored | None:
    """A corrected note counts as gone, and so does a card's id that another owner has taken."""
    kind, _, id = key.partition(" ")
    if (digest := listing[kind][id].value) is None:
        return None
    row: Stored = copies.get(digest) or now.state[ENTITIES[kind].table][id].value
    return None if "superseded_by" in row else row


def _updates(now: Moment, listing: Listing, keys: Iterable[str], copies: Mapping[str, Stored] = {}) -> Iterator[Update]:
    for key in keys:
        kind, _, id = key.partition(" ")
        row = _current_row(now, listing, key, copies)
        yield Update(key, _version(listing[kind][id].value), entry_of(kind, row)) if row else Update(key, 0, None)


class Shelf:
    def __init__(self, ledger: Ledger, owner: Owner, vectors: "Vectors | None") -> None:
        self._ledger, self._owner, self.vectors = ledger, owner, vectors
        self._commit, self._listing = NOTHING.commit, listing_of(NOTHING, owner)
        self._index: Index | None = None
        self._recent = Entries()  # These rows are newer than the index,
        self._outdated = Entries()  # and these are what the index has in their place.

    def catch_up(self, now: Moment) -> None:
        """If it raises, the shelf is of no further use."""
        if now.commit == self._commit:
            return
        cache, listing = self._ledger.node.cache_directory, listing_of(now, self._owner)
        room = MOST_UNINDEXED - len(self._recent) - len(self._outdated) if self._commit else 0
        changed = [*islice(changed_keys(self._listing, listing), max(room, 0) + 1)]
        if cache and len(changed) > room and (self._index or needs_index(listing)):
            now = self._reopen(cache, now)
            listing = listing_of(now, self._owner)
        elif changed:
            copies = copies_of(cache, now.cell, self._owner) if cache and not self._commit else {}
            self._overlay(_updates(now, listing, changed_keys(self._listing, listing), copies))
        if self.vectors and changed:
            rows = ((key, _current_row(now, listing, key)) for key in changed_keys(self._listing, listing))
            self.vectors.take_and_save(rows, self._ledger, now, self._owner)
        self._commit, self._listing = now.commit, listing

    def _reopen(self, cache: str, seen: Moment) -> Moment:
        """Start from the shared index, which another process may have moved on, and write it if it is far behind.

        Return the moment that was reached, which is a later one if the index had to be waited for.
        """
        with index_files.writing(self._ledger, cache, seen) as now:
            index = Index(index_files.owner_folder(cache, now.cell, self._owner))
            listing = listing_of(now, self._owner)
            indexed = self._ledger.read_at(now, index.mark[0]) if index.mark else NOTHING
            # After an erasure, or after a backup was put back, the index is of a commit that this ledger does not have.
            is_foreign = index.mark is not None and indexed.commit != index.mark[1]
            if is_foreign:
                keys = sorted(index.differences(_keys_by_version(listing)))
            else:
                keys = [*changed_keys(listing_of(indexed, self._owner), listing)]
            if is_foreign or len(keys) >= FEWEST_INDEXED:
                index.write(_updates(now, listing, keys), now.position, now.commit)
                keys = []
        self._index, self._recent, self._outdated = index, Entries(), Entries()
        self._overlay(_updates(now, listing, keys))
        return now

    def _overlay(self, updates: Iterable[Update]) -> None:
        for key, _, entry in updates:
            self._recent.put(key, entry)
            self._outdated.put(key, self._indexed(key))

    def _indexed(self, key: str) -> Entry | None:
        stored = self._index and self._index.stored(key)
        return entry_of(*stored) if stored else None

    def holders(self, term: str) -> int:
        indexed = self._index.holders(term) if self._index else 0
        return indexed - self._outdated.count(term) + self._recent.count(term)

    def find(self, query: Query, likeness: Mapping[str, float], limit: int) -> Iterator[Found]:
        alike = {key for key in likeness if self.vectors and key in self.vectors}
        if self._index:
            yield from self._index.best(query, limit, {*self._outdated, *alike})
        for key in self._recent.having(query.rarities) | alike:
            entry = self._recent.get(key) or self._indexed(key)
            if entry and query.admits(entry):
                yield Found((query.match(entry) + likeness.get(key, 0)) * entry.weight, entry.kind, entry.row)


def _keys_by_version(listing: Listing) -> dict[int, str]:
    return {
        _version(digest): key_of(kind, id)
        for kind, digests in listing.items()
        for id, digest in (digests.value or {}).items()
    }
