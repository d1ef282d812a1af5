"""The score, as a function of memory's rows alone.

    score = (match + likeness) * weight

The match adds up the rarity of the query's terms that a row has. The weight holds all that does not depend on the
query: length, importance, namespace and age. That is BM25 with the term's frequency cut to "once" or "more", which
lets it be written as this product. The library's own BM25 will not do: it counts deleted rows until their segment is
merged, so two indexes of the same memory would disagree.

Rarity is counted among the rows that the asker can find, so a score tells nothing of what other owners have.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

from cell_agent.memory import cues, dates, words
from cell_agent.memory.entities import created_at, expiry, parse_time
from cell_agent.memory.selection import Selection, labels_of

EVERY_ROW = "*"  # No text has this term, and every row is given it, so that an owner's rows can be counted.
GRAIN = 256  # Rarities are multiples of its inverse, so their sum is exact in any order, in 32 bits too.
MOST_TERMS = 32
STRESS = 0.25  # A term adds this share if it is repeated, or is in a tag or the title.
FRAGMENT = 0.25  # A single character of a script without spaces counts for this share of its rarity.
USUAL_LENGTH, LENGTH_EFFECT, LONG_FLOOR = 30, 0.15, 0.5
NAMESPACES = {"user": 1.1, "project": 1.1, "team": 1.0, "org": 0.9}
YEARLY_GAIN, FIRST_YEAR, LAST_YEAR = 1.03, -20, 40  # Years are counted from `BASE_YEAR`.
BASE_YEAR, YEAR_SECONDS = 2025, 31_557_600
WRITE_GAIN = 2e-7  # Of two equal rows the later wins, by more than is lost in a score of 32 bits.
LIGHTEST, HEAVIEST = 1 / 8, 15
QUESTION_MARKS = ("?", "\uff1f")


class Speech(NamedTuple):
    """What search knows of a turn alone."""

    day: date = date.min
    speaker: frozenset[str] = frozenset()
    tells: frozenset[str] = frozenset()  # These are kinds of answer, as in cues.py.
    names: frozenset[str] = frozenset()
    has_question: bool = False
    ends_in_question: bool = False


class Entry(NamedTuple):
    """A row as search sees it."""

    key: str
    kind: str
    row: Mapping[str, Any]
    terms: frozenset[str]
    stressed: frozenset[str]
    labels: frozenset[str]  # It can be filtered by these.
    weight: float
    expiry: float | None
    speech: Speech


class Found(NamedTuple):
    score: float
    kind: str
    row: Mapping[str, Any]


class Entries(dict[str, Entry]):
    """Entries by key, which can also be found by their terms."""

    def __init__(self) -> None:
        self._holders: dict[str, set[str]] = {}

    def put(self, key: str, entry: Entry | None) -> None:
        if old := self.pop(key, None):
            for term in old.terms:
                self._holders[term].remove(key)
                if not self._holders[term]:
                    del self._holders[term]
        if entry:
            self[key] = entry
            for term in entry.terms:
                self._holders.setdefault(term, set()).add(key)

    def count(self, term: str) -> int:
        return len(self._holders.get(term, ()))

    def having(self, terms: Iterable[str]) -> set[str]:
        return set().union(*(self._holders.get(term, ()) for term in terms))


def key_of(kind: str, id: str) -> str:
    return f"{kind} {id}"


def title_of(row: Mapping[str, Any]) -> str:
    """A note has its card's title in its metadata."""
    title = row.get("title") or ("abstraction_level" in row and row["metadata"].get("title"))
    return str(title) if title else ""


def entry_of(kind: str, row: Mapping[str, Any]) -> Entry:
    body = words.terms(row["content"])
    heading = words.terms(" ".join([title_of(row), *row.get("tags", ())]))
    repeated = [term for term, count in Counter(body).items() if count > 1]
    made = parse_time(created_at(row))
    terms, speech = [EVERY_ROW, *body, *heading], Speech()
    if kind == "turn":
        speech = _speech_of(row, made.date())
        terms += [*speech.speaker, dates.month_term(made.month)]
        terms += words.terms(words.spell_date(made)) if row["created_at"] else []
    return Entry(
        key=key_of(kind, row["id"]),
        kind=kind,
        row=row,
        terms=frozenset(terms),
        stressed=frozenset([*repeated, *heading]),
        labels=frozenset([f"kind {kind}", *labels_of(row)]),
        weight=_weight_of(row, len(body), made),
        expiry=expiry(row),
        speech=speech,
    )


def _speech_of(turn: Mapping[str, Any], day: date) -> Speech:
    text = turn["content"]
    return Speech(
        day=day,
        speaker=frozenset(words.terms(turn["name"] or "")),
        tells=cues.told_by(text),
        names=cues.names_in(text),
        has_question=any(mark in text for mark in QUESTION_MARKS),
        ends_in_question=text.rstrip().endswith(QUESTION_MARKS),
    )


def _weight_of(row: Mapping[str, Any], length: int, made: datetime) -> float:
    years = min(max(made.timestamp() / YEAR_SECONDS + 1970 - BASE_YEAR, FIRST_YEAR), LAST_YEAR)
    weight: float = (
        max(LONG_FLOOR, 1 / (1 + LENGTH_EFFECT * (length / USUAL_LENGTH - 1)))
        * (0.75 + row.get("importance", 0.5) / 2)
        * NAMESPACES.get((row.get("namespace") or "").partition("/")[0], 1.0)
        * YEARLY_GAIN**years
        * (1 + WRITE_GAIN * row["serial"])
    )
    return min(max(weight, LIGHTEST), HEAVIEST)


class Query(NamedTuple):
    rarities: dict[str, float]
    selection: Selection
    now: float

    def match(self, entry: Entry) -> float:
        found = self.rarities.keys() & entry.terms
        return sum(self.rarities[term] * (1 + STRESS * (term in entry.stressed)) for term in found)

    def admits(self, entry: Entry) -> bool:
        alive = entry.expiry is None or entry.expiry > self.now
        return alive and self.selection.owner.finds(entry.row) and self.selection.admits(entry.labels)


def rarities(holders: Mapping[str, int], rows: int) -> dict[str, float]:
    """Return the rarity of the rarest terms, given how many rows have each."""
    found = {}
    for count, term in sorted((count, term) for term, count in holders.items() if count)[:MOST_TERMS]:
        rarity = math.log(1 + (rows - count + 0.5) / (count + 0.5)) * (FRAGMENT if words.is_fragment(term) else 1)
        found[term] = math.ceil(rarity * GRAIN / 8) * 8 / GRAIN  # So that its stress is a multiple too.
    return found
