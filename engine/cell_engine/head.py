"""The fields of a cell's head row, which sums its history up.

`Head` and `Invocation` are stored as the values of their fields, in the order in which `__init__` sets them.
So a new field goes last, and a row that was written without it leaves it at its default.
"""

from operator import attrgetter
from typing import Literal, NamedTuple, cast

from cell_engine.operations import OperationState
from cell_engine.outbox import OutboxStart
from cell_engine.rounds.state import Rounds
from cell_model import Noun
from cell_model.records import Event, Join, Particle, Schedule, written_by_newer_version

LIFECYCLES = ("active", "paused", "retired")
PAUSING = "pausing"  # In a lifecycle record, this keeps the cell active until the live invocation ends.

# The causes of a pause: somebody asked for it, `import` or `repair` made this cell as a copy of one that had work
# in flight, or `migrate-redb` could not bring it over in a state to go on.
REQUESTED, COPIED, MIGRATED = PAUSE_CAUSES = ("requested", "copied", "migrated")

WorkflowEnding = Literal["done", "failed", "cancelled"]
Fate = Literal["received", "unread"]  # How an event ended, if it had no invocation of its own.
GRACEFUL, FORCED = "graceful", "forced"  # A cancel runs the `undo` blocks, or skips them.


class Code(NamedTuple):
    source: Particle
    program: Particle
    file: str


class Place(NamedTuple):
    """A position in a program's source."""

    source: Particle
    file: str
    line: int
    column: int


class Span(NamedTuple):
    """Where an event's emits are: a run of commits, by the indexes of its first and its last."""

    first: int = 0
    last: int = -1
    redrive: int | None = None  # The commit whose script holds those from before the event was redriven.


class Bookmark(NamedTuple):
    """A `receive` with this matcher need not try the events before this position of the inbox."""

    matcher: Particle
    position: int


class NonceUse(NamedTuple):
    """The event that spent a nonce: its cell, and the indexes of the commits that admitted it and ended it."""

    cell: Particle
    admitted: int
    finished: int | None
    fate: Fate | None = None


class Ending(NamedTuple):
    """How an invocation ended."""

    event: Particle
    at_index: int
    code: str | None  # The code of its fault, "cancelled", or None if it gave a result.
    fault: str | None
    where: Place | None
    reply: Noun
    emits: Span | None  # The commits that hold its emits.
    dismissed: bool = False  # Its fault no longer shows in the cell's view.

    @classmethod
    def from_row(cls, row: Noun) -> "Ending":
        event, at_index, code, fault, where, reply, emits, *later = row
        return cls(event, at_index, code, fault, where and Place(*where), reply, emits and Span(*emits), *later)


class HeldBack(NamedTuple):
    """The last `MigrationFault` of a cell that has not got past it, with the index of the commit that listed it."""

    event: Particle
    version: int
    latest: int
    was_latest: bool
    reason: str
    commit: int


class Timetable(NamedTuple):
    """A schedule's terms, and how far it has come. One that has been removed has no `next`."""

    terms: Schedule
    next: int | None = None  # The time of its next occurrence.
    last: int | None = None  # The time of the last one that fired.
    fired: int = 0
    skipped: int = 0
    resumed_at: int = 0  # An occurrence up to this time fell in a pause, though no node may have seen it yet.


class Invocation:
    """The event at the front of the inbox, and how far it has come."""

    def __init__(self, event: Event, id: Particle, admitted: int) -> None:
        self.event = event
        self.id = id
        self.admitted = admitted  # The index of the commit that admitted the event.
        self.code: Code | None = None  # This is set when it starts, and an upgrade of the cell does not change it.
        self.steps = 0
        self.reservations = 0  # The long runs that it has begun since it last made progress.
        self.counted = 0  # This numbers its emits, operations and sends, so that equal ones have different ids.
        self.emits: Span | None = None  # The commits that hold its emits.
        self.frames: Noun = None  # The machine's checkpoint.
        self.line: int | None = None
        self.column: int | None = None
        self.many = False  # It waits for a list of answers, as after `.all`, rather than for one.
        self.batch: int | None = None  # The commit that holds the operations on which it is suspended.
        self.denied: str | None = None  # The act whose grant was missing when an operation was taken.
        self.acted = False  # An effect or a call of this invocation has happened.
        self.compensated = False  # A compensation has run, so a failure or a cancel does not leave it half done.
        self.started: int | None = None  # The index of the commit that first ran it.
        self.stuck = False  # It is a workflow's, and has met a bug. It keeps its checkpoint and its operations.
        self.looked: dict[str, int] = {}  # The position in the inbox up to which each `receive` has searched.
        self.cancel: str | None = None  # This is `GRACEFUL` or `FORCED` once a cancel waits to end it.
        self.cancelled_batch: int | None = None  # The batch that the cancel found. Later ones are of `undo` blocks.
        self.undo_failures: str | None = None  # Why some of its `undo` blocks failed.
        self.redrive: int | None = None  # The commit whose script its next run must play, from the top.
        self.hops = event.hops  # The messages that have led to this point, since the last outside cause or pause.
        self.window_next = 0  # The number of the first operation of a `child.all` whose turn has not come.
        self.window_room = 0  # How many more of those may start now.
        self.only_open: Particle | None = None  # As of the head row, its open operation if it has just one.
        self.trace: str | None = None  # The W3C `traceparent` of its event.
        self.rounds: Rounds | None = None  # Python code has this in place of a checkpoint, from its first round on.
        self.chain = event.chain  # The chain that `hops` counts in. It means nothing while that is 0.

    @property
    def commits_with_operations(self) -> list[int]:
        if self.rounds:
            return [batch.commit for batch in self.rounds.batches]
        return [] if self.batch is None else [self.batch]

    def commit_of(self, operation: OperationState) -> int:
        """The index of the commit that holds one of its open operations."""
        return self.rounds.batch_of(operation.record.number).commit if self.rounds else self.batch or 0

    def row(self) -> Noun:
        if self.rounds is None:
            return _invocation_values(self)
        values = [*_invocation_values(self)]
        values[_ROUNDS_POSITION] = self.rounds.row()
        return values

    @classmethod
    def from_row(cls, row: Noun) -> "Invocation":
        event, id, admitted, *_ = row
        self = cls(event := Event(*event), id, admitted)
        set_fields(self, _INVOCATION_FIELDS, row)
        self.event = event
        self.code = self.code and Code(*self.code)
        self.emits = self.emits and Span(*self.emits)
        self.rounds = self.rounds and Rounds.from_row(cast(Noun, self.rounds))
        return self


class Head:
    """The fields of the head row, apart from the current invocation."""

    def __init__(self) -> None:
        self.index = -1  # The index of the last commit.
        self.commit: Particle = b""
        self.milestone = -1  # The number of the last milestone row.
        self.name: str | None = None
        self.lifecycle = "active"
        self.reason: str | None = None  # Why it is paused, in words for a person.
        self.held = False  # Its messages stay in the outbox, since the cell that it is a copy of may have sent them.
        self.code = _NO_CODE
        self.grants: dict[str, str] = {}
        self.steps = 0  # The limit for one invocation.
        self.state: Noun = None
        self.admitted = 0  # How many events have entered the inbox.
        self.finished = 0  # How many of those have left its front, which is also the position of the current one.
        self.messages_sent = 0
        self.bounced: str | None = None  # Why the last message that could not be delivered was not.
        self.half_done: list[int] = []  # The commits that left an effect done and its invocation unfinished.
        self.pausing = False  # It pauses when the live invocation ends.
        self.stranded = False  # Its code cannot go on, so it needs an upgrade before it is resumed.
        self.last: Ending | None = None
        self.pause_cause: str | None = None  # One of `PAUSE_CAUSES`, while it is paused or held.
        self.outbox_start = _WHOLE_OUTBOX
        self.faults = 0  # How many rows it has in the list of faults.
        self.created_at = 0  # The times of its first commit and of its last.
        self.changed_at = 0
        self.unrun_at: int | None = None  # Since when it has had an event to go on with, and no open operation.
        self.retired_at = 0
        self.program: str | None = None  # This, the key and the version are None for a cell that stands alone.
        self.key: str | None = None
        self.version: int | None = None
        self.is_workflow = False
        self.ending: WorkflowEnding | None = None
        self.held_back: HeldBack | None = None  # A migration faulted, so no invocation can start.
        self.taken = 0  # How many of the events behind the current one a `receive` has taken.
        self.bookmarks: list[Bookmark] = []  # The latest is last.
        self.progress: Noun = None  # What the program last published.
        self.delayed_messages = 0  # How many of the messages in its outbox wait for a time.
        self.joins: list[Join] = []  # Those who wait for this workflow, and did not start it.
        self.timetable: Timetable | None = None  # Only the cell of a schedule has one.


_NO_CODE, _WHOLE_OUTBOX = Code(b"", b"", ""), OutboxStart()
HEAD_FIELDS = tuple(vars(Head()))
_INVOCATION_FIELDS = tuple(vars(Invocation(Event("", "", None, None, False), b"", 0)))
_ROUNDS_POSITION = _INVOCATION_FIELDS.index("rounds")
head_values, _invocation_values = attrgetter(*HEAD_FIELDS), attrgetter(*_INVOCATION_FIELDS)


def set_fields(target: object, names: tuple[str, ...], values: list[Noun]) -> None:
    if len(values) > len(names):
        raise written_by_newer_version("a cell's head")
    vars(target).update(zip(names, values, strict=False))
