"""What a run of the machine is given, and the four ways in which it stops."""

from typing import Literal, NamedTuple

from cell_model import Noun

Position = tuple[int, int]  # a line and a column of the source

# A fault comes from a runtime error or a limit, from `fail`, or from an act's failure that nothing caught.
FaultCause = Literal["error", "fail", "act"]


class Subject(NamedTuple):
    """What a program can see of its world, as frozen nouns. It is never part of a checkpoint."""

    mem: Noun
    event: Noun
    self: Noun
    origin: Noun
    here: Noun
    now: Noun
    key: Noun = None


class Answer(NamedTuple):
    """An act's value, or the reason for its definite failure."""

    ok: bool
    value: Noun


class Send(NamedTuple):
    target: str
    value: Noun
    after: int  # milliseconds


class Done(NamedTuple):
    steps: int
    emitted: list[Noun]
    state: Noun
    reply: Noun
    sends: list[Send]  # Those of the whole invocation, and not only of this run.


class Suspended(NamedTuple):
    steps: int
    emitted: list[Noun]
    checkpoint: Noun
    act: str
    arguments: list[Noun]  # There is one for each operation.
    many: bool
    options: dict[str, Noun]
    line: int
    column: int


class Fault(NamedTuple):
    steps: int
    emitted: list[Noun]
    code: str
    reason: str
    line: int
    column: int
    cause: FaultCause = "error"


class OutOfFuel(NamedTuple):
    steps: int
    emitted: list[Noun]
    line: int
    column: int


Stop = Done | Suspended | Fault | OutOfFuel
