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
