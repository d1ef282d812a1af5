"""A cell as its history leaves it: the head row, and the operations that it waits on."""

from typing import Any, NamedTuple

from cell_engine import keys
from cell_engine.port import Reader
from cell_model import Chunks, Noun, pack, unpack
from cell_model.errors import Corrupt
from cell_model.records import Event, Operation, Particle

STOCK_ACTS = frozenset({"emit", "send", "sleep", "call"})  # the runtime serves these; nobody can take them
LIFECYCLES = ("active", "paused", "retired")
PAUSING = "pausing"  # in a lifecycle record: the cell stays active until the live invocation ends
ARRIVED = "it came by"  # begins the reason of a pause that nobody asked for
READY = ""  # in place of an act: the cell waits only to be run

# An idempotent attempt's lease is first looked at after this long, so that quick effects never cost a check.
LEASE_CHECK_MS = 1000


class Code(NamedTuple):
    source: Particle
    program: Particle
    file: str


class AttemptState(NamedTuple):
    """An attempt, and what has become of it."""

    id: Particle
    taker: str
    request: str
    backoff: int | None
    at: int
    doubt: str | None = None
    retry_at: int | None = None
    retried: str | None = None  # "asked" or "automatic"
    result: Particle | None = None


class OperationState(NamedTuple):
    """An operation, and what has become of it. Its row is kept for good, since a result may come at any time."""

    id: Particle
    record: Operation
    at: int
    attempts: tuple[AttemptState, ...] = ()
    approved: bool = False
    closed: bool = False
    answer: tuple[bool, Noun] | None = None

    @property
    def unsettled(self) -> AttemptState | None:
        """The attempt whose effect may be happening, or may have happened."""
        if self.attempts and not self.closed and not self.attempts[-1].retried:
            return self.attempts[-1]
        return None

    @property
    def due(self) -> int | None:
        """When the runtime must next look at it."""
        if self.closed or (self.record.act == "sleep" and self.record.ask and not self.approved):
            return None
        if not self.attempts:
            return self.record.deadline
        attempt = self.unsettled
        if attempt is None or attempt.backoff is None:
            return None
        return attempt.at + LEASE_CHECK_MS if attempt.retry_at is None else attempt.retry_at

    @classmethod
    def of(cls, row: Any) -> "OperationState":
        id, record, at, attempts, *rest = row
        return cls(id, Operation._make(record), at, tuple(map(AttemptState._make, attempts)), *rest)


class Message(NamedTuple):
    """A row of the outbox."""

    kind: str  # "send", "call", or an answer to a call: "reply" or "refusal"
    id: Particle  # of the send, or of the call's operation
    target: str
    value: Noun
    due: int
    number: int


class Ending(NamedTuple):
    """How the last invocation ended."""

    event: Particle
    at_index: int
    code: str | None  # of its fault, or "cancelled"
    fault: str | None
    where: list[Any] | None  # the fault's source, file, line and column
    reply: Noun
    emits: list[int] | None


class Invocation:
    """The event at the front of the inbox, and how far it has come."""

    __slots__ = (  # noqa: RUF023  (the order of the stored row)
        "event", "id", "admitted", "code", "steps", "reservations", "counted",
        "emits", "frames", "line", "column", "many", "batch", "denied", "acted",
    )  # fmt: skip

    def __init__(self, event: Event, id: Particle, admitted: int) -> None:
        self.event = event
        self.id = id
        self.admitted = admitted
        self.code: Code | None = None  # set when it starts, and kept across an upgrade
        self.steps = 0
        self.reservations = 0  # since it last made progress
        self.counted = 0  # numbers its emits, operations and sends, so that equal ones have different ids
        self.emits: list[int] | None = None  # the first and the last commit that hold any
        self.frames: Noun = None
        self.line: int | None = None
        self.column: int | None = None
        self.many = False
        self.batch: int | None = None  # the commit that holds the operations it is suspended on
        self.denied: str | None = None
        self.acted = False  # an effect or a call of its has happened

    def row(self) -> list[Any]:
        return [getattr(self, field) for field in self.__slots__]

    @classmethod
    def of(cls, row: Any) -> "Invocation":
        self = cls.__new__(cls)
        for field, value in zip(cls.__slots__, row, strict=True):
            setattr(self, field, value)
        self.event = Event._make(self.event)
        self.code = self.code and Code._make(self.code)
        return self


class Cell:
    """Changed in place by `fold`. After a turn that did not commit, throw it away and load it again."""

    def __init__(self, address: bytes, reader: Reader) -> None:
        self.address = address
        self.id = address[-keys.ID_BYTES :]
        self.hex = self.id.hex()
        self.space = keys.space_of(address)
        self.prefix = keys.OWNED + address
        chunk_prefix = self.prefix + keys.CHUNKS
        self.chunks = Chunks(lambda particle: reader.get(chunk_prefix + particle))
        self.stored: bytes | None = None  # the head row that the store holds
        self.indexed: str | None = None  # the act under which the store's waiting index lists it
        self.flagged = False  # whether the store's index of paused and faulted cells does

        self.index = -1
        self.commit: Particle = b""
        self.milestone = -1
        self.name: str | None = None
        self.lifecycle = "active"
        self.reason: str | None = None
        self.pausing = False  # it pauses when the live invocation ends
        self.held = False
        self.stranded = False
        self.code = Code(b"", b"", "")
        self.grants: dict[str, str] = {}
        self.steps = 0
        self.state: Noun = None
        self.admitted = 0
        self.finished = 0
        self.messages_sent = 0
        self.bounced: str | None = None
        self.half_done: list[int] = []  # the commits at which an invocation faulted after it had acted
        self.last: Ending | None = None
        self.current: Invocation | None = None

        self.batch: dict[Particle, OperationState] = {}  # the operations that `current` is suspended on, in order
        self.open: dict[Particle, OperationState] = {}  # those of them that are not settled

    def head(self) -> bytes:
        return pack((
            self.index, self.commit, self.milestone, self.name, self.lifecycle, self.reason, self.held, self.code,
            self.grants, self.steps, self.state, self.admitted, self.finished, self.messages_sent, self.bounced,
            self.half_done, self.pausing, self.stranded, self.last, self.current and self.current.row(),
        ))  # fmt: skip

    def restore(self, head: bytes) -> None:
        try:
            (
                self.index, self.commit, self.milestone, self.name, self.lifecycle, self.reason, self.held, code,
                self.grants, self.steps, self.state, self.admitted, self.finished, self.messages_sent, self.bounced,
                self.half_done, self.pausing, self.stranded, last, current,
            ) = unpack(head, self.chunks)  # fmt: skip
            self.code = Code._make(code)
            self.last = last and Ending._make(last)
            self.current = current and Invocation.of(current)
        except (TypeError, ValueError) as error:
            raise Corrupt(f"the head of cell {self.hex} is malformed") from error
        self.stored = head

    def keep(self, operation: OperationState) -> None:
        self.batch[operation.id] = operation
        if operation.closed:
            self.open.pop(operation.id, None)
        else:
            self.open[operation.id] = operation

    @property
    def live(self) -> Invocation | None:
        """The invocation that has started and not ended."""
        return self.current if self.current and self.current.code else None

    @property
    def queued(self) -> int:
        return self.admitted - self.finished - (self.live is not None)

    @property
    def fault(self) -> str | None:
        """The last invocation's, or a bounce. It stays while an event that was already waiting runs, to be seen."""
        last = self.last
        if last and last.fault is not None and not (self.live and self.live.admitted > last.at_index):
            return last.fault
        return self.bounced

    @property
    def imported(self) -> bool:
        """Whether it is held up only by having come as a copy."""
        return self.held and (self.reason or "").startswith(ARRIVED)

    @property
    def needs_attention(self) -> bool:
        return self.lifecycle == "paused" or self.held or self.fault is not None or bool(self.half_done)

    @property
    def waiting_on(self) -> str | None:
        """The act that its open operations share, `READY`, or None."""
        for operation in self.open.values():
            return operation.record.act
        return READY if self.current and self.lifecycle == "active" else None

    @property
    def offered(self) -> str | None:
        """The same, if a worker can do something about it now."""
        if self.open and not (self.lifecycle == "active" and any(map(self.is_offered, self.open.values()))):
            return None
        return self.indexed

    def is_done_with(self, index: int) -> bool:
        """Whether every event admitted up to that commit has ended."""
        return self.current is None or self.current.admitted > index

    def needs_approval(self, operation: OperationState) -> bool:
        act = operation.record.act
        asked = operation.record.ask or (act not in STOCK_ACTS and self.grants.get(act) == "ask")
        return asked and not operation.approved

    def is_offered(self, operation: OperationState) -> bool:
        """Whether an adapter may take it."""
        return not (operation.unsettled or operation.record.act in STOCK_ACTS or self.needs_approval(operation))
