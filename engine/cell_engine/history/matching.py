"""Matching what code asks for against what an invocation once asked for, and was answered.

Nothing here knows what language the code is in, or runs it. Whoever does run it gives each of its questions to a
`ScriptReader`, and goes on with the wait that comes back. Once none comes, `difference` says whether going on live
would skip or change something that happened.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from cell_engine.acts import EMIT, INBOX_ACTS, SEND
from cell_engine.operations import Settlement
from cell_model import Noun, measure, pack, plain
from cell_model.jsontext import to_json
from cell_rune import NOTHING_OBSERVED, Observed

SHOWN_CHARACTERS = 300
SHOWN_BYTES = 64 * 1024  # A larger value is not written out at all.


class Matching(Enum):
    STRICT = auto()  # The same acts with the same arguments, in the same order, with none left out.
    EXACT = auto()  # The same, but a wait that changed nothing, such as a sleep, may be left out.
    LOOSE = auto()  # The act's name alone decides, in any order.


class Question(NamedTuple):
    """What code asks for when it stops to wait."""

    act: str
    arguments: list[Noun]  # One for each operation.
    target: str | list[str | None] | None  # It is a list if the operations are for different cells.

    @classmethod
    def of(cls, act: str, arguments: list[Noun], targets: list[str | None]) -> "Question":
        return cls(act, arguments, targets[0] if len(set(targets)) == 1 else targets)


class Wait(NamedTuple):
    """One question that an invocation asked, and what came of it."""

    question: Question
    operations: list[str]  # Their ids, in hex.
    answers: list[Settlement | None]  # None stands for an operation that was never settled.
    happened: bool  # It changed the world or took an event, or may be doing so now.
    resumed_at: int | None  # The time at which the invocation went on.
    cancelled: bool = False  # The invocation was told of a cancel along with these answers.

    @property
    def is_answered(self) -> bool:
        return None not in self.answers


class Script(NamedTuple):
    """All that an invocation was given, and all that left it before its end."""

    started_at: int
    waits: list[Wait]
    emitted: list[Noun]
    sent: list[Noun]  # Each is a target and a value.
    observed: Observed = NOTHING_OBSERVED

    def to_noun(self) -> Noun:
        waits = [
            [list(question), operations, [answer and list(answer) for answer in answers], *rest]
            for question, operations, answers, *rest in self.waits
        ]
        return [self.started_at, waits, self.emitted, self.sent, list(self.observed)]

    @classmethod
    def from_noun(cls, noun: Noun) -> "Script":
        started_at, waits, emitted, sent, observed = noun
        past = [_wait_from(*wait) for wait in waits]
        return cls(started_at, past, list(emitted), list(map(list, sent)), Observed(*plain(observed)))


def _wait_from(question: Noun, operations: Noun, answers: Noun, happened: bool, at: int | None, cancel: bool) -> Wait:
    act, arguments, target = question
    settled = [None if answer is None else Settlement(*answer) for answer in answers]
    return Wait(Question(act, list(arguments), target), list(operations), settled, happened, at, cancel)


class Difference(NamedTuple):
    """Something that happened, and that the code does not ask for."""

    happened: Question
    recorded: Question  # What the invocation asked for at the point where the code parts from it.
    asked: Question | None  # What the code asks for there. It is None if the code ends.

    def __str__(self) -> str:
        instead = "does not ask for it" if self.asked is None else f"asks for {spell(self.asked)}"
        parting = f"where the event asked for {spell(self.recorded)}, the code now {instead}"
        if self.happened is self.recorded:
            return f"the code would skip or change something that happened: {parting}"
        return f"the code would skip {spell(self.happened)}, which happened: {parting}"


def spell(question: Question) -> str:
    """A question as one would write it in a program, cut short if it is long."""
    if question.act in INBOX_ACTS and question.arguments[0] is None:
        return "a `receive` that does not take that"
    values: list[Noun] = [] if question.target is None else [question.target]
    values += question.arguments if len(question.arguments) == 1 else [question.arguments]
    text = ", ".join("…" if measure(value)[0] > SHOWN_BYTES else to_json(plain(value)) for value in values)
    return f"{question.act}({text[:SHOWN_CHARACTERS]}{'…' * (len(text) > SHOWN_CHARACTERS)})"


def _as_shown(wait: Wait) -> Question:
    """A `receive` is known by the event that it took, if it took one."""
    if wait.question.act not in INBOX_ACTS:
        return wait.question
    return Question("receive", [answer.value for answer in wait.answers if answer and answer.ok], None)


def describe(question: Question) -> dict[str, Noun]:
    target = {} if question.target is None else {"target": question.target}
    return {"act": question.act, "arguments": question.arguments, **target}


class _Departed:
    """The emits or the sends that have left. Each can stand for one that the code makes again."""

    def __init__(self, questions: list[Question], is_loose: bool) -> None:
        self._questions, self._is_loose = questions, is_loose
        self._unmatched = Counter(map(self._key, questions))
        self.first_new: Question | None = None

    def _key(self, question: Question) -> bytes:
        return b"" if self._is_loose else pack(question)

    def take(self, question: Question) -> bool:
        if self._unmatched[key := self._key(question)]:
            self._unmatched[key] -= 1
            return True
        self.first_new = self.first_new or question
        return False

    def difference(self) -> Difference | None:
        for question in reversed(self._questions):
            if self._unmatched[self._key(question)]:
                return Difference(question, question, self.first_new)
        return None


class ScriptReader:
    """One pass of some code over a script. Each wait, emit and send of the script is given out at most once."""

    def __init__(self, script: Script, matching: Matching) -> None:
        self._matching = matching
        self._unasked = dict(enumerate(script.waits))
        # The positions of the waits that can still be given out. Loose matching has a queue for each act.
        self._queues: defaultdict[str, deque[int]] = defaultdict(deque)
        for position, wait in self._unasked.items():
            self._queue_for(wait.question).append(position)
        self._last_given = -1
        is_loose = matching is Matching.LOOSE
        self._emits = _Departed([Question(EMIT, [value], None) for value in script.emitted], is_loose)
        self._sends = _Departed([Question(SEND, [value], target) for target, value in script.sent], is_loose)

    def _queue_for(self, question: Question) -> deque[int]:
        return self._queues[question.act if self._matching is Matching.LOOSE else ""]

    def answer(self, question: Question, accepts: Callable[[Wait], bool] = lambda wait: True) -> Wait | None:
        """The recorded wait for a question. `accepts` can turn one down, as a `receive` does an event that misfits."""
        queue = self._queue_for(question)
        for passed_over, position in enumerate(queue):
            wait = self._unasked[position]
            if self._is_same(wait.question, question) and accepts(wait):
                for _ in range(passed_over + 1):
                    queue.popleft()
                self._last_given = position
                return self._unasked.pop(position)
            if wait.happened or self._matching is Matching.STRICT:
                break
        return None

    def _is_same(self, recorded: Question, asked: Question) -> bool:
        if self._matching is Matching.LOOSE:
            return len(recorded.arguments) == len(asked.arguments)
        return pack(recorded) == pack(asked)

    def was_emitted(self, value: Noun) -> bool:
        return self._emits.take(Question(EMIT, [value], None))

    def was_sent(self, target: str, value: Noun) -> bool:
        return self._sends.take(Question(SEND, [value], target))

    @property
    def unasked(self) -> Sequence[Wait]:
        return list(self._unasked.values())

    def difference(self, asked: Question | None) -> Difference | None:
        """What would be skipped or changed if the code went on live from here, where it asks for `asked`."""
        for wait in self._unasked.values():
            if wait.happened:
                parting, happened = self._unasked.get(self._last_given + 1, wait), _as_shown(wait)
                return Difference(happened, happened if parting is wait else _as_shown(parting), asked)
        # Nothing depends on an emit, so code that is matched loosely may drop one.
        return self._sends.difference() or (None if self._matching is Matching.LOOSE else self._emits.difference())
