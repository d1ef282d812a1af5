"""Turns, ready to be searched. They are held in this process alone, so that no index file ever has their text."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import TYPE_CHECKING

from cell_agent.memory.conversations import Scope
from cell_agent.memory.dates import Period
from cell_agent.memory.ranking import Entries, Entry, Query
from cell_agent.memory.words import STOP_TERMS

if TYPE_CHECKING:
    from cell_agent.memory.vectors import Vectors

_key = attrgetter("key")


class OpenTurns:
    """The turns of one owner's open scopes."""

    def __init__(self, vectors: "Vectors | None") -> None:
        self.entries, self.vectors = Entries(), vectors
        self.speakers: Counter[str] = Counter()
        self._conversations: dict[str, list[Entry]] = defaultdict(list)
        self._news: dict[str, int] = {}  # This has how many terms each turn is the first to use, oldest turn first.
        self._heard: set[str] = set()

    def add(self, entry: Entry) -> None:
        self.entries.put(entry.key, entry)
        if entry.key < next(reversed(self._news), ""):
            self._news, self._heard = {}, set()
        insort(self._conversations[entry.row["scope_id"]], entry, key=_key)
        self.speakers.update(entry.speech.speaker)
        if self.vectors:
            self.vectors.put(entry.key, entry.row)

    def remove(self, key: str) -> None:
        if old := self.entries.get(key):
            self.entries.put(key, None)
            self._news, self._heard = {}, set()
            conversation = self._conversations[old.row["scope_id"]]
            del conversation[bisect_left(conversation, key, key=_key)]
            if not conversation:
                del self._conversations[old.row["scope_id"]]
            self.speakers.subtract(old.speech.speaker)
            if self.vectors:
                self.vectors.drop(key)

    def _count_news(self) -> None:
        if len(self._news) < len(self.entries):
            for key in sorted(self.entries.keys() - self._news.keys()):
                new = self.entries[key].terms - self._heard
                self._news[key] = len(new - STOP_TERMS)
                self._heard |= new

    def matching_scopes(self, query: Query, period: Period | None, likeness: Mapping[str, float]) -> list[Scope]:
        self._count_news()
        keys = self.entries.having(query.rarities) | (likeness.keys() & self.entries.keys())
        if period:
            in_months = self.entries.having(period.month_terms())
            keys |= {key for key in in_months if period.is_near(self.entries[key].speech.day)}
        scopes: dict[str, Scope] = {}
        for key in keys:
            if query.admits(entry := self.entries[key]):
                if (id := entry.row["scope_id"]) not in scopes:
                    scopes[id] = Scope(self._conversations[id], {}, self._news)
                scopes[id].likeness[bisect_left(scopes[id].turns, key, key=_key)] = likeness.get(key, 0)
        return [*scopes.values()]
