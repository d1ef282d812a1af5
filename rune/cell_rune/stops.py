"""What a run of the machine is given, and the four ways in which it stops."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from cell_model import Noun

Position = tuple[int, int]  # It is a line and a column of the source.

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
    cancel: bool = False  # The invocation has been cancelled, so it must undo and end.


class Send(NamedTuple):
    target: str
    value: Noun
    after: int  # The delay is in milliseconds.
    starts: bool = False  # It is a `spawn`: the target is a workflow, which it starts.


class Undoing(NamedTuple):
    """Why an invocation is running its `undo` blocks, and how far it has come."""

    cause: FaultCause | None  # This is None after a cancel.
    reason: str
    line: int
    column: int
    started: int = 0  # How many blocks it has started.
    failures: str = ""  # Why some of them failed.
    kept_line: int = 0  # The line of an effect whose outcome came with the cancel, if no `undo` followed it.


class Done(NamedTuple):
    steps: int
    emitted: list[Noun]
    state: Noun
    reply: Noun
    sends: Sequence[Send]  # Those that leave now, whichever run of the invocation made them.
    published: Sequence[Noun] = ()  # The last value that this run published, if there is one.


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
    sends: Sequence[Send] = ()
    published: Sequence[Noun] = ()

    @property
    def targets(self) -> list[str | None]:
        """The cell that each operation is for, if the act has one."""
        return self.options.get("targets") or [self.options.get("target")] * len(self.arguments)


class Fault(NamedTuple):
    steps: int
    emitted: list[Noun]
    code: str
    reason: str
    line: int
    column: int
    cause: FaultCause = "error"
    sends: Sequence[Send] = ()  # A fault has these only if its invocation has run its `undo` blocks.
    published: Sequence[Noun] = ()
    undone: Undoing | None = None


class OutOfFuel(NamedTuple):
    steps: int
    emitted: list[Noun]
    line: int
    column: int
    sends: Sequence[Send] = ()
    published: Sequence[Noun] = ()


Stop = Done | Suspended | Fault | OutOfFuel
