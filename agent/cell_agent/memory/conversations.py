"""The score of a turn.

An answer seldom repeats the question's words, so a turn also scores for what is said around it. Each term counts once,
from the turn that gives it the most, so a passage with all the query's terms beats one that repeats a single term.
The weights were fitted as docs/guides/memory.md describes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cell_agent.memory import cues, words
from cell_agent.memory.dates import Period
from cell_agent.memory.ranking import STRESS, Entry, Query

REACH, FADING = 6, 0.8  # A term counts for so many turns on either side, and by this factor less at each step.
NEARNESS = [(offset, FADING ** abs(offset)) for offset in range(-REACH, REACH + 1)]
MEANING = ""  # An embedder's likeness counts as one more term, under this name.

# These are shares of a match: the turn's own, that of a question just before it, that of the same speaker's turn
# before, and the best in its scope.
OWN, QUESTION_BEFORE, TWO_BEFORE, BEST_IN_SCOPE = 0.35, 0.45, 0.15, 0.5
SCALE = 1 + OWN + BEST_IN_SCOPE  # Dividing by it makes a lone turn's match count as much as a note's.

# These are shares of the best match of any turn.
NAMED_SPEAKER, NAMED_PERIOD = 0.6, 1.4
TELLS_WHEN = 0.05
ANSWERS = {cues.TIME: 0.5, cues.NUMBER: 0.4, cues.NAME: 0.5}  # The turn has the kind of thing that is asked for.
NEWS = 0.1  # This is multiplied by the logarithm of how many words the turn is the first to use.
ENDS_IN_QUESTION = -0.15
OPENING, OPENING_TURNS = 0.15, 4  # People bring their news first. The bonus is halved after so many turns.


class Scope(NamedTuple):
    turns: Sequence[Entry]
    likeness: dict[int, float]  # It has the position of each turn with a term, a meaning or a date of the query.
    news: Mapping[str, int]  # For each turn's key, this has how many terms no earlier turn has.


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
    asked = cues.asked_by(text)
    for scope, found, own in zip(scopes, matches, totals, strict=True):
        in_period = {at for at in scope.likeness if period and period.is_near(scope.turns[at].speech.day)}
        scores = dict.fromkeys(in_period, 0.0) | _in_context(scope.turns, found, own)
        topic = BEST_IN_SCOPE * max(own.values(), default=0)
        for at, score in scores.items():
            turn = scope.turns[at]
            bonus = (
                NAMED_SPEAKER * (not turn.speech.speaker.isdisjoint(query.rarities))
                + NAMED_PERIOD * (at in in_period)
                + _informativeness(scope, at, asked)
            )
            yield (score + topic + bonus * best) / SCALE, turn


def _informativeness(scope: Scope, at: int, asked: set[str]) -> float:
    """Return the bonus for how likely a turn is to hold an answer, whatever words it shares with the query."""
    turn = scope.turns[at]
    told = turn.speech.tells | {cues.NAME} if cues.NAME in asked and _tells_name(scope.turns, at) else turn.speech.tells
    bonus = (
        math.fsum(ANSWERS[kind] for kind in asked & told)
        + TELLS_WHEN * (cues.TIME in told)
        + NEWS * math.log1p(scope.news[turn.key])
        + ENDS_IN_QUESTION * turn.speech.ends_in_question
        + OPENING / (1 + at / OPENING_TURNS)
    )
    return max(bonus, 0)


def _tells_name(turns: Sequence[Entry], at: int) -> bool:
    """The name of someone who is talking, or its short form, is only a greeting."""
    speakers = [term for turn in turns[max(at - 1, 0) : at + 2] for term in turn.speech.speaker]
    return any(not any(speaker.startswith(name) for speaker in speakers) for name in turns[at].speech.names)


def _speakers(scope: Scope) -> set[str]:
    """In their own conversation, people's names are mostly greetings."""
    return {term for at in scope.likeness for term in scope.turns[at].speech.speaker}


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
        + (QUESTION_BEFORE * own.get(at - 1, 0) if turns[at - 1].speech.has_question else 0)
        for at, score in _totals(nearby).items()
        if 0 <= at < len(turns)
    }
