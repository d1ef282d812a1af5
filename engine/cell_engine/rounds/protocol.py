"""What a holder and a worker tell each other about a round."""

from typing import Literal, NamedTuple

from cell_model import Noun

CANCEL = -1  # In place of an output's number, this says that the invocation is cancelled.


class Output(NamedTuple):
    """Something that the code asked for: an operation, an emit or a send."""

    number: int
    act: str
    arguments: Noun
    target: str | None = None
    wait_ms: int | None = None  # An operation's time-out, or a send's delay.


class Given(NamedTuple):
    """The answer to the output with this number."""

    number: int
    ok: bool
    value: Noun


class Start(NamedTuple):
    """What an invocation's code starts from."""

    cell: str
    program: str
    key: str
    event: str
    value: Noun
    state: Noun
    earlier: Noun = None  # If the event is redriven, this is its `Earlier`, as a noun.


class Task(NamedTuple):
    """The round that is to be run next."""

    start: Start
    number: int
    previous: str  # The id of the round before, by which a worker knows that its coroutine is the right one.
    now: int
    answers: list[Given]

    @classmethod
    def from_row(cls, row: Noun) -> "Task":
        task = cls(*row)
        return task._replace(start=Start(*task.start), answers=[Given(*each) for each in task.answers])


class PastRound(NamedTuple):
    """A round as it was recorded."""

    id: str
    event: str
    number: int
    now: int
    answers: list[Given]
    outputs: list[Output]
    withdrawn: list[int]
    patches: list[str]

    @classmethod
    def from_row(cls, row: Noun) -> "PastRound":
        past = cls(*row)
        return past._replace(
            answers=[Given(*each) for each in past.answers], outputs=[Output(*each) for each in past.outputs]
        )


class Earlier(NamedTuple):
    """What an event had been through when it ended. After a redrive, the code goes through that again first."""

    # Their outputs are only those that stand. The code may ask for more, and does so afresh in its first new round.
    rounds: list[PastRound]
    answers: list[Given]  # These came after the last of the rounds.
    counted: int  # New outputs are numbered on from here.
    loose: bool

    def to_noun(self) -> Noun:
        rounds = [
            [*past._replace(answers=[*map(list, past.answers)], outputs=[*map(list, past.outputs)])]  # type: ignore[list-item]
            for past in self.rounds
        ]
        return [rounds, [*map(list, self.answers)], self.counted, self.loose]

    @classmethod
    def from_noun(cls, noun: Noun) -> "Earlier":
        rounds, answers, counted, loose = noun
        return cls([*map(PastRound.from_row, rounds)], [Given(*each) for each in answers], counted, loose)


class Where(NamedTuple):
    file: str
    line: int


class Ending(NamedTuple):
    """How the code ended. A `bug` and a `difference` leave the round unrecorded, so that other code can run it."""

    how: Literal["done", "refused", "failed", "cancelled", "bug", "difference"]
    state: Noun = None
    reply: Noun = None
    reason: str = ""
    compensated: bool = False


class Stop(NamedTuple):
    """What a round did."""

    id: str
    event: str
    number: int
    now: int
    answers: int  # How many operations' answers it was given.
    cancelled: bool  # It was told of a cancel after them.
    outputs: list[Output]
    withdrawn: list[int]
    patches: list[str]
    progress: list[Noun]  # It holds what was last published, if anything was.
    where: Where | None
    ending: Ending | None
