"""A cell as its history leaves it: the head row, and the operations that it waits on.

`Head` and `Invocation` are stored as the values of their fields, in the order in which `__init__` sets them.
So a new field goes last, and a row that was written without it leaves it at its default.
"""

from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple, cast

from cell_engine import keys
from cell_engine.acts import INBOX_ACTS, RUNTIME_ACTS, act_named, grant_for
from cell_engine.groups import Filed
from cell_engine.operations import OperationIndex, OperationState
from cell_engine.port import Reader
from cell_engine.rounds.acts import run_act
from cell_engine.rounds.state import Rounds
from cell_model import Chunks, Noun, pack, unpack
from cell_model.errors import Corrupt, NotFound
from cell_model.records import FORMAT, Event, Join, Particle, Schedule, written_by_newer_version

LIFECYCLES = ("active", "paused", "retired")
PAUSING = "pausing"  # In a lifecycle record, this keeps the cell active until the live invocation ends.
READY = ""  # In place of an act, this says that the cell waits only to be run.

# The causes of a pause: somebody asked for it, `import` or `repair` made this cell as a copy of one that had work
# in flight, or `migrate-redb` could not bring it over in a state to go on.
REQUESTED, COPIED, MIGRATED = PAUSE_CAUSES = ("requested", "copied", "migrated")

WorkflowEnding = Literal["done", "failed", "cancelled"]
Fate = Literal["received", "unread"]  # How an event ended, if it had no invocation of its own.
GRACEFUL, FORCED = "graceful", "forced"  # A cancel runs the `undo` blocks, or skips them.

FORMAT_1_HEAD_FIELDS = 20

# What `Cell.size` counts for a cell and for an operation, and for each stored byte once it is Python objects.
CELL_BYTES, OPERATION_BYTES, BYTES_PER_STORED_BYTE = 3000, 600, 6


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


MessageKind = Literal["send", "call", "reply", "refusal", "child", "spawn", "cancel", "tick"]
ONE_WAY: MessageKind = "send"
REQUEST: MessageKind = "call"
REPLY: MessageKind = "reply"
REFUSAL: MessageKind = "refusal"
START_CHILD: MessageKind = "child"  # It starts a workflow, and is answered as a request is.
START_ALONE: MessageKind = "spawn"
CANCEL: MessageKind = "cancel"  # Its sender no longer waits for the child.
TICK: MessageKind = "tick"  # A schedule sends it to itself, for the time of its next occurrence.


class Message(NamedTuple):
    """A row of the outbox. A request is answered by a reply or by a refusal."""

    kind: MessageKind
    id: Particle  # The id of the send, or of the operation that made the request.
    target: str
    value: Noun
    due: int  # This is 0 for a message that leaves at once.
    number: int
    event: Particle | None = None  # The event whose invocation sent it.
    hops: int = 0  # How many messages led to it, itself included, since the last outside cause or pause.
    trace: str | None = None


class OutboxStart(NamedTuple):
    """Where a reader of the outbox begins. Every message before that is delivered.

    A store keeps a marker for each deleted row for some time, and a scan has to step over those.
    Messages that leave at once sort before the delayed ones, so each group has a start of its own.
    """

    immediate: int = 0  # A message's number.
    delayed: tuple[int, int] = (1, 0)  # A message's time and number.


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

    @property
    def commits_with_operations(self) -> list[int]:
        if self.rounds:
            return [batch.commit for batch in self.rounds.batches]
        return [] if self.batch is None else [self.batch]

    def commit_of(self, operation: OperationState) -> int:
        """The index of the commit that holds one of its open operations."""
        return self.rounds.batch_of(operation.record.number).commit if self.rounds else self.batch or 0

    def row(self) -> list[Noun]:
        values = [*_invocation_values(self)]
        values[_ROUNDS_POSITION] = self.rounds and self.rounds.row()
        return values

    @classmethod
    def from_row(cls, row: Noun) -> "Invocation":
        event, id, admitted, *_ = row
        self = cls(event := Event(*event), id, admitted)
        _set_fields(self, _INVOCATION_FIELDS, row)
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
_HEAD_FIELDS = tuple(vars(Head()))
_INVOCATION_FIELDS = tuple(vars(Invocation(Event("", "", None, None, False), b"", 0)))
_ROUNDS_POSITION = _INVOCATION_FIELDS.index("rounds")
_head_values, _invocation_values = attrgetter(*_HEAD_FIELDS), attrgetter(*_INVOCATION_FIELDS)


def _set_fields(target: object, names: tuple[str, ...], values: list[Noun]) -> None:
    if len(values) > len(names):
        raise written_by_newer_version("a cell's head")
    vars(target).update(zip(names, values, strict=False))


def _read_chunk(reader: Reader, address: bytes, particle: bytes) -> bytes | None:
    """A large value is loaded as it is read, so a purge can come in between. That is no damage to the store."""
    data = reader.get(keys.OWNED + address + keys.CHUNKS + particle)
    if data is None and reader.get(keys.PURGED + address) is not None:
        raise NotFound(f"cell {address[-keys.ID_BYTES :].hex()} was purged")
    return data


class Cell(Head):
    """The fold changes a cell in place. After a turn that did not commit, throw it away and load it again."""

    def __init__(self, address: bytes, reader: Reader) -> None:
        super().__init__()
        self.current: Invocation | None = None

        self.address = address
        self.id = address[-keys.ID_BYTES :]
        self.hex = self.id.hex()
        self.space = keys.space_of(address)
        self.prefix = keys.OWNED + address
        self.chunks = Chunks(partial(_read_chunk, reader, address))

        # What the store holds for this cell, as of the last change.
        self.stored: bytes | None = None  # The head row.
        self.stored_format = FORMAT
        self.indexed: str | None = None  # The act under which the index of waiting cells lists it.
        self.filed = Filed()  # Its members of groups.

        # The operations on which the current invocation is suspended.
        self.batch: dict[Particle, OperationState] = {}  # All of them, in the order in which the program made them.
        self.open: dict[Particle, OperationState] = {}  # Those that are not closed.
        self.receives: dict[Particle, OperationState] = {}  # Those of them that wait for an event.
        self.windowed: dict[int, Particle] = {}  # The ids of those that a window lets through, by their numbers.
        self.operations = OperationIndex()
        self._longest_operation_row = 0

    # The head row

    def head(self) -> bytes:
        if current := self.current:
            current.only_open = next(iter(self.open)) if len(self.open) == 1 else None
        row = current and (current.row() if current.rounds else _invocation_values(current))
        return pack((FORMAT, _head_values(self), row))

    def restore(self, head: bytes) -> None:
        """Take on the fields of a head row. The operations are in rows of their own, which `load` reads."""
        try:
            row = unpack(head, self.chunks)
            if len(row) == FORMAT_1_HEAD_FIELDS:  # It had no version, and the current invocation was its last field.
                row = [1, row[:-1], row[-1]]
            if row[0] > FORMAT:
                raise written_by_newer_version(f"the head of cell {self.hex}")
            self.stored_format, fields, current = row
            _set_fields(self, _HEAD_FIELDS, fields)
            self.code = Code(*self.code)
            self.last = self.last and Ending.from_row(self.last)
            self.held_back = self.held_back and HeldBack(*self.held_back)
            immediate, (due, number) = self.outbox_start
            self.outbox_start = OutboxStart(immediate, (due, number))
            self.bookmarks = [Bookmark(*bookmark) for bookmark in self.bookmarks]
            self.joins = [Join(*join) for join in self.joins]
            if self.timetable:
                terms, *progress = list[Noun](self.timetable)
                self.timetable = Timetable(Schedule(*terms), *progress)
            self.current = current and Invocation.from_row(current)
        except (TypeError, ValueError, LookupError) as error:
            raise Corrupt(f"the head of cell {self.hex} is malformed") from error
        self.stored = head

    @property
    def size(self) -> int:
        """Roughly how many bytes of memory this cell keeps alive. It is cheap enough to ask after every turn."""
        stored_bytes = len(self.stored or b"") + len(self.batch) * self._longest_operation_row + self.chunks.held_bytes
        return CELL_BYTES + OPERATION_BYTES * len(self.batch) + BYTES_PER_STORED_BYTE * stored_bytes

    # The operations on which the current invocation is suspended

    def end_batch(self) -> None:
        """Forget the operations, which must all be closed."""
        self.batch, self._longest_operation_row = {}, 0
        self.windowed.clear()
        self.operations.forget_closed()

    def adopt_batch(self, other: "Cell") -> None:
        """Take over the operations of another copy of this cell, and what it knows of their rows."""
        self.batch, self.open, self.windowed = other.batch, other.open, other.windowed
        self.operations, self.filed = other.operations, other.filed
        self._longest_operation_row = other._longest_operation_row

    def keep(self, operation: OperationState, row_bytes: int = 0) -> None:
        """Add an operation to the batch, or replace it with its new state."""
        self.batch[operation.id] = operation
        if operation.record.window is not None:
            self.windowed[operation.record.number] = operation.id
        if self.filed.grants is not None:
            self.filed.touched[operation.id] = None
        if operation.closed:
            self.open.pop(operation.id, None)
            self.receives.pop(operation.id, None)
            self.operations.update(operation, may_be_offered=False)
        else:
            self.open[operation.id] = operation
            if operation.record.act in INBOX_ACTS:
                self.receives[operation.id] = operation
            withheld = operation.record.act in RUNTIME_ACTS or self.needs_approval(operation)
            self.operations.update(operation, may_be_offered=not withheld)
        if row_bytes > self._longest_operation_row:
            self._longest_operation_row = row_bytes

    def is_granted(self, act: str) -> bool:
        return grant_for(act) in self.grants or not act_named(act).needs_grant

    def waits_for_window(self, operation: OperationState) -> bool:
        """Whether it is a child that will start only when others have ended."""
        asked = operation.record
        return asked.window is not None and self.current is not None and asked.number >= self.current.window_next

    def is_shown(self, operation: OperationState) -> bool:
        """Views and lists leave out the children whose turn has not come. If none has, the next stands for them."""
        return not self.waits_for_window(operation) or operation.id == next(iter(self.open))

    def under_way(self) -> list[OperationState]:
        return list(takewhile(self.is_shown, self.open.values()))

    def needs_approval(self, operation: OperationState) -> bool:
        """An adapter's act also needs it if the grant was tightened after the operation was made."""
        act = operation.record.act
        asked = operation.record.ask or (self.grants.get(act) == "ask" and act not in RUNTIME_ACTS)
        return asked and not operation.approved

    def is_offered(self, operation: OperationState) -> bool:
        """Whether an adapter may take it."""
        return not (
            operation.closed
            or operation.unsettled
            or operation.deferred
            or operation.record.act in RUNTIME_ACTS
            or self.needs_approval(operation)
        )

    def has_unseen_events(self, receive: OperationState) -> bool:
        """Whether the inbox holds events that this open `receive` has not tried."""
        looked = self.current.looked.get(receive.id.hex(), 0) if self.current else 0
        return self.queued > 0 and looked < self.admitted

    @property
    def must_search(self) -> bool:
        """Whether running the cell would try events on a `receive`."""
        return (
            self.lifecycle == "active" and self.may_receive and any(map(self.has_unseen_events, self.receives.values()))
        )

    @property
    def may_receive(self) -> bool:
        """Python code must first hear all that has happened, since it may then no longer want an event."""
        current = self.current
        if not (current and current.rounds):
            return True
        return not (current.rounds.answered or current.stuck or current.denied or self.is_cancel_pending)

    @property
    def waiting_on(self) -> str | None:
        """The act that its open operations share, `READY` if it can run, and otherwise None."""
        if self.current and self.goes_in_rounds:
            return self._waiting_in_rounds(self.current)
        if self.open and not (self.receives and self.must_search):
            for operation in self.batch.values():  # Nothing is removed from `batch`, so its first entry is at hand.
                return operation.record.act
        return (
            READY
            if self.current and self.lifecycle == "active" and not (self.held_back or self.current.stuck)
            else None
        )

    @property
    def offered(self) -> str | None:
        """The act that a worker could take now, `READY` if a worker could run the cell, and otherwise None."""
        if not self.open or self.indexed == READY:
            return self.indexed
        if self.goes_in_rounds:
            return self.indexed if self.is_round_due or self.next_offer else None
        has_offers = self.operations.offered or self.operations.offered_if_idempotent or self.operations.to_look_up
        return self.indexed if has_offers and self.lifecycle == "active" else None

    # Python code, which a worker runs in rounds

    @property
    def goes_in_rounds(self) -> bool:
        code = (self.current and self.current.code) or self.code
        return not code.program and self.program is not None

    @property
    def is_cancel_pending(self) -> bool:
        """Whether there is a cancel of which the code has not been told."""
        current = self.current
        return bool(current and current.cancel and not (current.rounds and current.rounds.cancel_given))

    @property
    def is_cancel_due(self) -> bool:
        """The code is told of a cancel only once it can know what became of all its attempts."""
        is_held_up = self.operations.unsettled or (self.is_workflow and self.operations.offered_if_idempotent)
        return not is_held_up and self.is_cancel_pending

    @property
    def is_round_due(self) -> bool:
        current = self.current
        if not (current and self.goes_in_rounds and self._may_go_on(current)):
            return False
        return current.rounds is None or bool(current.rounds.answered) or not self.open or self.is_cancel_due

    @property
    def next_offer(self) -> OperationState | None:
        """The operation that is taken next. Those of one round may be of many acts, and a cell is listed under one."""
        current, operations = self.current, self.operations
        if not (current and self._may_go_on(current)) or self.is_round_due:
            return None
        untried = {} if self.is_cancel_pending else operations.offered
        return self._first_open(untried or operations.offered_if_idempotent or operations.to_look_up)

    def _may_go_on(self, current: Invocation) -> bool:
        is_stopped = self.held_back or current.stuck or current.denied or current.cancel == FORCED
        return self.lifecycle == "active" and not is_stopped

    def _first_open(self, among: Mapping[Particle, OperationState]) -> OperationState | None:
        """It goes by the order in which they were made, which is the same in a cell that has just been loaded."""
        return next(each for id, each in self.open.items() if id in among) if among else None

    def _waiting_in_rounds(self, current: Invocation) -> str | None:
        if self.is_round_due:
            return run_act(self.program or "")
        must_end = (current.denied or current.cancel == FORCED) and not (current.stuck or self.operations.unsettled)
        if (must_end and self.lifecycle == "active") or self.must_search:
            return READY
        operation = self.next_offer or self._first_open(self.operations.unsettled or self.open)
        return operation.record.act if operation else None

    # Events

    @property
    def live(self) -> Invocation | None:
        """The invocation that has started and not ended."""
        return self.current if self.current and self.current.code else None

    @property
    def stuck(self) -> bool:
        """Whether it is a workflow that has met a bug, and waits for `redrive` or `cancel`."""
        return self.current is not None and self.current.stuck

    @property
    def queued(self) -> int:
        return self.admitted - self.finished - self.taken - (self.live is not None)

    def is_done_with(self, index: int) -> bool:
        """Whether every event admitted up to that commit has ended."""
        return self.current is None or self.current.admitted > index

    # What an operator should know

    @property
    def fault(self) -> str | None:
        """The last invocation's fault, or else the reason for a bounce.

        A fault stays in view while an event that was already queued runs, or nobody would have time to see it.
        """
        if self.held_back:
            return self.held_back.reason
        last = self.last
        if last and last.fault is not None and not last.dismissed:
            return self.bounced if self.live and self.live.admitted > last.at_index else last.fault
        return self.bounced

    @property
    def may_expire(self) -> bool:
        """Whether its program's `keep` applies to it."""
        return self.lifecycle == "retired" and self.program is not None and not (self.faults or self.held)

    @property
    def imported(self) -> bool:
        """Whether it is held up only because it is a copy."""
        return self.pause_cause == COPIED

    @property
    def is_faulted(self) -> bool:
        """Whether `list --faulted` shows it."""
        return bool(self.faults or self.half_done or self.fault is not None)


class Glance(NamedTuple):
    """What a search of many cells reads from each head."""

    name: str | None
    state: Noun
    key: str | None
    progress: Noun
    chunks: Chunks


_glanced_at = itemgetter(*map(_HEAD_FIELDS.index, Glance._fields[:-1]))


def glance(address: bytes, reader: Reader, head: bytes) -> Glance:
    """It takes a fraction of the time that making a `Cell` does."""
    chunks = Chunks(partial(_read_chunk, reader, address))
    row = unpack(head, chunks)
    try:
        if row[0] == FORMAT and len(row[1]) == len(_HEAD_FIELDS):
            return Glance._make((*_glanced_at(row[1]), chunks))
    except (TypeError, LookupError):
        pass  # It is of another format, or is damaged, and `restore` knows what to do about either.
    cell = Cell(address, reader)
    cell.restore(head)
    return Glance(cell.name, cell.state, cell.key, cell.progress, cell.chunks)
