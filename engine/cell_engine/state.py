"""A cell as its history leaves it: its head, the operations that it waits on, and what follows from those."""

from collections.abc import Mapping
from functools import partial
from itertools import takewhile

from cell_engine import keys
from cell_engine.acts import CHILD, INBOX_ACTS, RUNTIME_ACTS, act_named, grant_for
from cell_engine.head import (
    COPIED,
    FORCED,
    HEAD_FIELDS,
    Bookmark,
    Code,
    Ending,
    Head,
    HeldBack,
    Invocation,
    Timetable,
    head_values,
    set_fields,
)
from cell_engine.lists.groups import Filed
from cell_engine.operations import OperationIndex, OperationState
from cell_engine.outbox import (
    OutboxStart,
)
from cell_engine.port import Reader
from cell_engine.rounds.acts import run_act
from cell_model import Chunks, Noun, pack, unpack
from cell_model.errors import Corrupt, NotFound
from cell_model.records import FORMAT, Join, Particle, Schedule, written_by_newer_version

READY = ""  # In place of an act, this says that the cell waits only to be run.

FORMAT_1_HEAD_FIELDS = 20

# What `Cell.size` counts for a cell and for an operation, and for each stored byte once it is Python objects.
CELL_BYTES, OPERATION_BYTES, BYTES_PER_STORED_BYTE = 3800, 1600, 6


def read_chunk(reader: Reader, address: bytes, particle: bytes) -> bytes | None:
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
        self.chunks = Chunks(partial(read_chunk, reader, address))

        # What the store holds for this cell, as of the last change.
        self.stored: bytes | None = None  # The head row.
        self.stored_format = FORMAT
        self.indexed: str | None = None  # The act under which the index of waiting cells lists it.
        self.filed = Filed()  # Its members of groups.
        self.up_to_date_if: Mapping[bytes, bytes | None] = {}  # Its program's row, as when it last had nothing newer.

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
        return pack((FORMAT, head_values(self), current and current.row()))

    def restore(self, head: bytes) -> None:
        """Take on the fields of a head row. The operations are in rows of their own, which `load` reads."""
        try:
            row = unpack(head, self.chunks)
            if len(row) == FORMAT_1_HEAD_FIELDS:  # It had no version, and the current invocation was its last field.
                row = [1, row[:-1], row[-1]]
            if row[0] > FORMAT:
                raise written_by_newer_version(f"the head of cell {self.hex}")
            self.stored_format, fields, current = row
            set_fields(self, HEAD_FIELDS, fields)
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

    @property
    def denied_child(self) -> OperationState | None:
        """The next child of a window, if the grant has gone and all that were started have ended."""
        if not (self.windowed and self.open) or self.is_granted(CHILD):
            return None
        first = next(iter(self.open.values()))
        return first if self.waits_for_window(first) else None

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
    def _must_deny_child(self) -> bool:
        return self.lifecycle == "active" and self.denied_child is not None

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
        if self.open and not (self.receives and self.must_search) and not (self.windowed and self._must_deny_child):
            for operation in self.batch.values():  # Nothing is removed from `batch`, so its first entry is at hand.
                return operation.record.act
        if self.current and self.lifecycle == "active" and not (self.held_back or self.current.stuck):
            return READY
        return None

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
