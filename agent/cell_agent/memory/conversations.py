"""The score of a turn.

An answer seldom repeats the question's words, so a turn also scores for what is said around it. Each term counts once,
from the turn that gives it the most, so a passage with all the query's terms beats one that repeats a single term.
The weights were fitted as docs/guides/memory.md describes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cell_agent.memory import words
from cell_agent.memory.dates import ASKS_WHEN, Period
from cell_agent.memory.ranking import STRESS, Entry, Query

REACH, FADING = 6, 0.8  # A term counts for so many turns on either side, and by this factor less at each step.
NEARNESS = [(offset, FADING ** abs(offset)) for offset in range(-REACH, REACH + 1)]
MEANING = ""  # An embedder's likeness counts as one more term, under this name.

# These are shares of a match: the turn's own, that of a question just before it, that of the same speaker's turn
# before, and the best in its scope.
OWN, QUESTION_BEFORE, TWO_BEFORE, BEST_IN_SCOPE = 0.4, 0.5, 0.17, 0.4
SCALE = 1 + OWN + BEST_IN_SCOPE  # Dividing by it makes a lone turn's match count as much as a note's.

# These are shares of the best match of any turn.
NAMED_SPEAKER, NAMED_PERIOD = 0.6, 1.25
TELLS_WHEN, TELLS_WHEN_IF_ASKED = 0.1, 0.6
OPENING, OPENING_TURNS = 0.2, 4  # People bring their news first. The bonus is halved after so many turns.


class Scope(NamedTuple):
    turns: Sequence[Entry]
    likeness: dict[int, float]  # It has the position of each turn with a term, a meaning or a date of the query.


Matches = dict[str, dict[int, float]]  # For each term, this gives its score in each turn that has it, by position.


def score_turns(
    query: Query, text: str, period: Period | None, scopes: Sequence[Scope]
) -> Iterator[tuple[float, Entry]]:
    dated = {*words.terms(period.spelling)} if period else set()
    matches = [_matches(query, scope, dated | _speakers(scope)) for scope in scopes]
    if not any(matches):  # The query has only names and dates, so they are what it is about.
        matches = [_matches(query, scope, set()) for scope in scopes]
    totals = [_totals(found) for found in matches]
    best = max((score for own in totals for score in own.values()), default=1.0)
    tells_when = TELLS_WHEN_IF_ASKED if ASKS_WHEN.match(text) else TELLS_WHEN
    for scope, found, own in zip(scopes, matches, totals, strict=True):
        in_period = {at for at in scope.likeness if period and period.is_near(scope.turns[at].day)}
        scores = dict.fromkeys(in_period, 0.0) | _in_context(scope.turns, found, own)
        topic = BEST_IN_SCOPE * max(own.values(), default=0)
        for at, score in scores.items():
            turn = scope.turns[at]
            bonus = (
                NAMED_SPEAKER * (not turn.speaker.isdisjoint(query.rarities))
                + NAMED_PERIOD * (at in in_period)
                + tells_when * turn.tells_when
                + OPENING / (1 + at / OPENING_TURNS)
            )
            yield (score + topic + bonus * best) / SCALE, turn


def _speakers(scope: Scope) -> set[str]:
    """In their own conversation, people's names are mostly greetings."""
    return {term for at in scope.likeness for term in scope.turns[at].speaker}


def _matches(query: Query, scope: Scope, ignored: set[str]) -> Matches:
    found: Matches = defaultdict(dict)
    terms = query.rarities.keys() - ignored
    for at, likeness in scope.likeness.items():
        turn = scope.turns[at]
        for term in terms & turn.terms:
            found[term][at] = query.rarities[term] * (1 + STRESS * (term in turn.stressed)) * turn.weight
        if likeness:
            found[MEANING][at] = likeness * turn.weight
    return dict(sorted(found.items()))  # Sums are then taken in the same order in every process.


def _totals(matches: Matches) -> dict[int, float]:
    totals: dict[int, float] = defaultdict(float)
    for scores in matches.values():
        for at, score in scores.items():
            totals[at] += score
    return totals


def _in_context(turns: Sequence[Entry], matches: Matches, own: Mapping[int, float]) -> dict[int, float]:
    nearby: Matches = {term: {} for term in matches}
    for term, scores in matches.items():
        reached = nearby[term]
        for at, score in scores.items():
            for offset, share in NEARNESS:
                if share * score > reached.get(at + offset, 0):
                    reached[at + offset] = share * score
    return {
        at: score
        + OWN * own.get(at, 0)
        + TWO_BEFORE * own.get(at - 2, 0)
        + (QUESTION_BEFORE * own.get(at - 1, 0) if turns[at - 1].asks else 0)
        for at, score in _totals(nearby).items()
        if 0 <= at < len(turns)
    }
