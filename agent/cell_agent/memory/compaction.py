"""From a conversation's turns to a summary and notes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cell
from cell_agent.memory import words
from cell_agent.memory.entities import NOTE

# Given a transcript, it gives a summary, or {"summary": text, "notes": [text or a note's fields, …]}.
Summariser = Callable[[str], str | Mapping[str, Any]]
Turn = Mapping[str, Any]

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
SUMMARY_SENTENCES, MOST_NOTES, LONGEST_SENTENCE = 5, 20, 400
CUES = {
    "decision": re.compile(r"\b(decided?|decision|agreed|chose|going with|(we|i)('ll| will) use|let's use)\b", re.I),
    "lesson": re.compile(r"\b(learned|learnt|lesson|turn(s|ed) out|root cause|next time|never|always)\b", re.I),
    "fact": re.compile(r"\b(remember|note that|keep in mind|prefers?|my \w+ is)\b", re.I),
}


def _said(turn: Turn, text: str) -> str:
    return f"{turn['name'] or turn['role']}: {text}"


def extract(turns: Sequence[Turn]) -> dict[str, Any]:
    """With no model: the sentences that cover most of what was talked about, and those that state a conclusion."""
    sentences = {
        _said(turn, text): (text, {*words.telling_terms(text)})
        for turn in turns
        for sentence in SENTENCE_END.split(turn["content"])
        if (text := sentence.strip()[:LONGEST_SENTENCE])
    }
    uncovered = Counter(term for _, terms in sentences.values() for term in terms)

    def worth(line: str) -> float:
        terms = sentences[line][1]
        return math.fsum(math.log1p(uncovered[term]) for term in terms) / math.sqrt(len(terms) + 5)

    chosen: set[str] = set()
    while len(chosen) < min(SUMMARY_SENTENCES, len(sentences)):
        chosen.add(best := max((line for line in sentences if line not in chosen), key=worth))
        for term in sentences[best][1]:
            del uncovered[term]
    notes = [
        {"content": line, "type": kind}
        for line, (text, _) in sentences.items()
        if not text.endswith("?") and (kind := next((kind for kind, cue in CUES.items() if cue.search(text)), None))
    ]
    return {"summary": "\n".join(line for line in sentences if line in chosen), "notes": notes[-MOST_NOTES:]}


def condense(scope: Turn, turns: Sequence[Turn], summarise: Summariser | None) -> tuple[str, list[dict[str, Any]]]:
    """The summary, and the notes to add: the summary itself at level 1, then the others."""
    try:
        made = summarise("\n".join(_said(turn, turn["content"]) for turn in turns)) if summarise else extract(turns)
        summary, others = (made, []) if isinstance(made, str) else (made["summary"], made.get("notes", []))
        notes = [{"content": note} if isinstance(note, str) else dict(note) for note in others]
        if summary or summarise:
            notes.insert(0, {"content": summary, "type": "semantic", "abstraction_level": 1})
        return summary, [NOTE.new({"sources": [scope["trajectory_id"], scope["id"]], **note}) for note in notes]
    except Exception as error:
        raise cell.Faulted(
            f"the scope {scope['id']!r} was not compacted, and its turns stay: {str(error) or repr(error)}"
        ) from error
