"""What kind of answer a question asks for, and what kinds a turn holds. The words are English."""

import re

from cell_agent.memory import words

TIME, NUMBER, NAME = "time", "number", "name"

ASKED = {
    TIME: re.compile(r"^\s*(when|how long|(in |on )?(what|which) (year|month|day|date))\b", re.IGNORECASE),
    NUMBER: re.compile(r"\bhow (many|much|long|old|often)\b", re.IGNORECASE),
    NAME: re.compile(
        r"\b(where|which|who|whom|whose|name[sd]?|called|titles?|places?|locations?|cit(y|ies)|countr(y|ies)|states?)\b",
        re.IGNORECASE,
    ),
}
TOLD = {
    TIME: re.compile(
        r"\b(yesterday|today|tonight|tomorrow|ago|recently|last|next|since|weekend|weeks?|months?|years?"
        r"|(mon|tues|wednes|thurs|fri|satur|sun)day|(19|20)\d\d)\b",
        re.IGNORECASE,
    ),
    NUMBER: re.compile(r"\b(\d+|two|three|four|five|six|seven|eight|nine|ten|few)\b", re.IGNORECASE),
}
# A proper noun has a capital inside a sentence, or at the start of a quotation.
PROPER_NOUN = re.compile(r'(?:(?<=[a-z,] )|(?<=["\u201c]))[A-Z][a-z]+')


def asked_by(question: str) -> set[str]:
    return {kind for kind, cue in ASKED.items() if cue.search(question)}


def told_by(text: str) -> frozenset[str]:
    """Whether it tells a name depends on who is talking, so that is left to `names_in`."""
    return frozenset(kind for kind, cue in TOLD.items() if cue.search(text))


def names_in(text: str) -> frozenset[str]:
    return frozenset(words.terms(" ".join(PROPER_NOUN.findall(text))))
