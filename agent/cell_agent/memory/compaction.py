"""From a conversation's turns to a summary and notes, and from several summaries to principles."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import cell
from cell import Part
from cell_agent.memory import words
from cell_agent.memory.entities import NOTE, created_at, is_current
from cell_agent.memory.origins import notes_derived_from
from cell_agent.memory.owners import DEFAULT_NAMESPACE, Owner, Stored, inherit

# Given a transcript, it gives a summary, or {"summary": text, "notes": [text or a note's fields, …]}.
Summariser = Callable[[str], str | Mapping[str, Any]]
Turn = Mapping[str, Any]

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
SUMMARY_SENTENCES, MOST_NOTES, LONGEST_SENTENCE = 5, 20, 400
MOST_SUMMARIES = 50  # One call of the summariser is given at most so many.
SAME_POINT = 0.6  # Two sentences make the same point if they share so much of their terms.
SPEAKER = re.compile(r"^[^:\n]{1,40}: ")
ASK_FOR_PRINCIPLES = (
    "These are summaries of separate tasks. State the general principles that several of them bear out, and no more."
)
CUES = {
    "decision": re.compile(r"\b(decided?|decision|agreed|chose|going with|(we|i)('ll| will) use|let's use)\b", re.I),
    "lesson": re.compile(r"\b(learned|learnt|lesson|turn(s|ed) out|root cause|next time|never|always)\b", re.I),
    "fact": re.compile(r"\b(remember|note that|keep in mind|prefers?|my \w+ is)\b", re.I),
}


def _said(turn: Turn, text: str) -> str:
    return f"{turn['name'] or turn['role']}: {text}"


def extract(turns: Sequence[Turn]) -> dict[str, Any]:
    """Without a model, pick the sentences that cover most of the talk, and those that state a conclusion."""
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


def _read_answer(made: str | Mapping[str, Any]) -> tuple[str, list[Stored]]:
    """A summariser's summary, and its further notes."""
    summary, notes = (made, []) if isinstance(made, str) else (made["summary"], made.get("notes", []))
    return summary, [{"content": note} if isinstance(note, str) else dict(note) for note in notes]


def _note_from(origin: Turn, sources: list[str], fields: Stored) -> Stored:
    """A summariser may echo what a user typed, so it cannot choose whose the note is or what it corrects."""
    note = NOTE.new({name: value for name, value in fields.items() if name not in (*Owner._fields, "supersedes")})
    if "/" in (origin.get("namespace") or "") or (note["namespace"] or "").startswith("user/"):
        note["namespace"] = None
    note = inherit(note | {"sources": [*dict.fromkeys([*sources, *note["sources"]])]}, [origin])
    return note | {"namespace": note["namespace"] or DEFAULT_NAMESPACE}


def _day_of(turn: Turn) -> str | None:
    """None stands for now. A note from a turn of an earlier day takes that turn's time."""
    said = created_at(turn)
    return None if said[:10] == datetime.now(UTC).date().isoformat() else said


def condense(scope: Turn, turns: Sequence[Turn], summarise: Summariser | None) -> tuple[str, list[Stored]]:
    """The summary, and the notes to add: the summary itself at level 1, then the others."""
    try:
        made = summarise("\n".join(_said(turn, turn["content"]) for turn in turns)) if summarise else extract(turns)
        summary, notes = _read_answer(made)
        if summary or summarise:
            notes.insert(0, {"content": summary, "type": "semantic", "abstraction_level": 1})
        return summary, [
            _note_from(
                scope,
                [scope["trajectory_id"], scope["id"]],
                {"created_at": turns[-1]["created_at"] or _day_of(turns[-1]), **note},
            )
            for note in notes
        ]
    except Exception as error:
        raise cell.Faulted(
            f"the scope {scope['id']!r} was not compacted, and its turns stay: {str(error) or repr(error)}"
        ) from error


# Principles


def _trajectories(summaries: Sequence[Stored]) -> set[str]:
    return {source for summary in summaries for source in summary["sources"] if source.startswith("trajectory_")}


def undistilled(state: Part) -> Iterator[list[Stored]]:
    """Summaries that no principle stands on yet, in groups of one owner and namespace and several trajectories."""
    groups: dict[tuple[Owner, str], list[Stored]] = defaultdict(list)
    trajectories = (origin for origin in state["derived"] if origin.startswith("trajectory_"))
    notes = {note["id"]: note for note in notes_derived_from(state, trajectories)}
    for id, note in sorted(notes.items()):
        is_used = any(other.get("distilled") and is_current(other) for other in notes_derived_from(state, [id]))
        if note["abstraction_level"] == 1 and is_current(note) and not is_used:
            groups[Owner.of(note), note["namespace"]].append(note)
    for group in groups.values():
        parts = (group[start : start + MOST_SUMMARIES] for start in range(0, len(group), MOST_SUMMARIES))
        yield from (part for part in parts if len(_trajectories(part)) > 1)


def _recurring(summaries: Sequence[Stored]) -> Iterator[tuple[str, list[Stored]]]:
    """Without a model, yield each point that the summaries of several trajectories make, with those summaries."""
    points: list[tuple[str, set[str], list[Stored]]] = []
    for summary in summaries:
        for sentence in SENTENCE_END.split(summary["content"]):
            text = SPEAKER.sub("", sentence).strip()
            terms = {*words.telling_terms(text)}
            if len(terms) < 3 or text.endswith("?"):
                continue
            for _, known, makers in points:
                if len(terms & known) >= SAME_POINT * len(terms | known):
                    makers.append(summary)
                    break
            else:
                points.append((text, terms, [summary]))
    return ((text, makers) for text, _, makers in points if len(_trajectories(makers)) > 1)


def distil(summaries: Sequence[Stored], summarise: Summariser | None) -> list[Stored]:
    """Level-2 notes, each with the summaries that it stands on as its sources."""
    try:
        if summarise:
            summary, notes = _read_answer(
                summarise("\n\n".join([ASK_FOR_PRINCIPLES, *(one["content"] for one in summaries)]))
            )
            found = [(note, summaries) for note in notes or [{"content": summary}]]
        else:
            found = [({"content": text}, makers) for text, makers in _recurring(summaries)]
        return [
            _note_from(summaries[0], [one["id"] for one in makers], {"type": "lesson", **note, "abstraction_level": 2})
            | {"distilled": True}
            for note, makers in found
        ]
    except Exception as error:
        raise cell.Faulted(f"no principles were made from some summaries: {str(error) or repr(error)}") from error
