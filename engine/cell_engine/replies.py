"""The four things that a request can come back with."""

from typing import Any, NamedTuple

from cell_engine.rounds.protocol import Task
from cell_model import Noun


class Follow(NamedTuple):
    """What a caller waits for: every event admitted up to the commit `until`.

    With a `nonce`, the caller is then told of that one event. Without, it gets the cell's view.
    """

    until: int
    origin: str | None = None
    nonce: str | None = None
    duplicate: bool = False
    since: int | None = None  # The commit that admitted the first of the caller's own events, if it sent a batch.


class Effect(NamedTuple):
    """One attempt at an operation. `operation` never changes, so it serves as an idempotency key."""

    arguments: Noun
    operation: str
    attempt: str
    cell: str
    act: str
    tenant: str
    event: str  # Unlike `operation`, this is the same in a restored store that is given the event again.
    number: int  # The place of this act among the event's.
    is_lookup: bool = False  # The attempt's outcome is unknown, and is to be looked up. Nothing is carried out.
    context: str | None = None  # What the event's sender gave as its `context`.
    trace: str | None = None  # The event's W3C `traceparent`.
    round: str | None = None  # For Python code, the id of the last round that was recorded.


class Finished(NamedTuple):
    """The command is done."""

    answer: Any


class Perform(NamedTuple):
    """The caller has taken an operation, and the attempt is durable. It must now run the effect, and report."""

    effect: Effect
    follow: Follow | None
    answer: Any  # This is None for a caller who will be told of its event once that is done.

    def without_work(self) -> "Finished | Waiting":
        """The reply for a caller who leaves the effect to another."""
        return Waiting(self.effect.cell, self.follow, self.answer) if self.follow else Finished(self.answer)


class Waiting(NamedTuple):
    """The command is recorded, and the events that its caller waits for are not done."""

    cell: str
    follow: Follow
    answer: Any  # How things stand, or None if the caller was waiting already.


class RunRound(NamedTuple):
    """The caller has the cell's Python code. It must now run the round, and report. Others may be running it too."""

    task: Task
    tenant: str
    follow: Follow | None
    answer: Any  # This is None for a caller who will be told of its event once that is done.
    tells_of_step: bool = False  # Among the task's answers is one that an adapter gave.

    def without_work(self) -> Finished | Waiting:
        """The reply for a caller who leaves the round to another."""
        return Waiting(self.task.start.cell, self.follow, self.answer) if self.follow else Finished(self.answer)


Reply = Finished | Perform | RunRound | Waiting
