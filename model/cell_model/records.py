"""The records that a history is made of, and the commits that hold them.

A record packs as its tag and then its fields in order; specs/store.md is the normative table.
A field of type `Particle` links to another record, a commit, a cell or a piece of code.
A record that was carried over from another runtime has its `former` id, and goes by that.
"""

from typing import Any, NamedTuple, TypeAlias

from cell_model import Chunks, Noun, digest, pack, unpack
from cell_model.errors import Corrupt

Particle: TypeAlias = bytes


class Birth(NamedTuple):
    tenant: str
    name: str | None
    nonce: str
    source: Particle
    program: Particle
    file: str
    state: Noun
    grants: dict[str, str]
    steps: int
    forked_from: Particle | None
    former: Particle | None = None


class Event(NamedTuple):
    origin: str
    nonce: str
    value: Noun
    context: str | None
    call: bool  # the origin is a cell that waits for the reply
    former: Particle | None = None


class Reservation(NamedTuple):
    event: Particle
    steps: int
    number: int


class Emit(NamedTuple):
    event: Particle
    number: int
    value: Noun


class Checkpoint(NamedTuple):
    event: Particle
    steps: int
    line: int
    column: int
    many: bool
    frames: Noun


class Operation(NamedTuple):
    event: Particle
    number: int
    act: str
    arguments: Noun
    target: str | None
    deadline: int | None
    ask: bool
    salt: str  # random, so that no copy of the cell ever makes the same id
    former: Particle | None = None


class Approval(NamedTuple):
    operation: Particle
    by: str


class Attempt(NamedTuple):
    operation: Particle
    number: int
    taker: str
    request: str
    backoff: int | None  # set by an idempotent adapter: milliseconds from a doubt to the automatic retry
    former: Particle | None = None


class Doubt(NamedTuple):
    operation: Particle
    attempt: Particle
    reason: str
    final: bool  # no automatic retry follows, whatever the attempt said


class Retry(NamedTuple):
    operation: Particle
    attempt: Particle
    automatic: bool


class Outcome(NamedTuple):
    operation: Particle
    attempt: Particle | None
    value: Noun


class Failure(NamedTuple):
    operation: Particle
    attempt: Particle | None
    reason: str


class Denial(NamedTuple):
    event: Particle
    act: str
    operation: Particle | None


class Send(NamedTuple):
    event: Particle
    number: int
    target: str
    value: Noun
    due: int  # 0 for at once


class Delivery(NamedTuple):
    message: Particle
    due: int
    number: int


class Bounce(NamedTuple):
    message: Particle
    due: int
    number: int
    reason: str


class Dismissal(NamedTuple):
    after: Particle


class Result(NamedTuple):
    event: Particle
    state: Noun
    reply: Noun
    steps: int


class Fault(NamedTuple):
    event: Particle
    code: str
    reason: str
    line: int | None
    column: int | None


class Cancel(NamedTuple):
    event: Particle


class Lifecycle(NamedTuple):
    lifecycle: str
    reason: str | None
    held: bool  # messages stay in the outbox too
    after: Particle  # the commit before, which tells one pause from the next
    stranded: bool = False  # its code cannot go on, so `resume` waits for an upgrade


class Grant(NamedTuple):
    act: str
    mode: str | None  # "allow", "ask", or None to revoke
    after: Particle


class Upgrade(NamedTuple):
    source: Particle
    program: Particle
    file: str
    migration_source: Particle | None
    migration_program: Particle | None
    state: Noun
    after: Particle


class Carried(NamedTuple):
    """Another runtime decided what this commit records, so there is no run to replay."""

    former_commit: Particle
    note: str


Record: TypeAlias = (
    Birth | Event | Reservation | Emit | Checkpoint | Operation | Approval | Attempt | Doubt | Retry | Outcome
    | Failure | Denial | Send | Delivery | Bounce | Dismissal | Result | Fault | Cancel | Lifecycle | Grant | Upgrade
    | Carried
)  # fmt: skip

TAGS: dict[type, str] = {kind: kind.__name__.lower() for kind in Record.__args__}
KINDS: dict[str, Any] = {tag: kind for kind, tag in TAGS.items()}


class Commit(NamedTuple):
    parent: Particle | None
    number: int  # its index in the history
    at: int
    records: list[Record]


def record_id(cell: Particle, record: Record) -> Particle:
    """A record's particle. The cell is hashed in rather than stored, which saves 32 bytes a record."""
    return getattr(record, "former", None) or digest(pack((cell, TAGS[type(record)], *record)))


def cell_id(birth: Birth) -> Particle:
    """The source stands for the code, so an id does not change with the compiler."""
    terms = ("cell", birth.tenant, birth.source, birth.state, birth.grants, birth.name, birth.nonce)
    return birth.former or digest(pack(terms))


def encode_commit(parent: Particle | None, index: int, at: int, records: list[Record]) -> bytes:
    return pack((parent, index, at, [(TAGS[type(record)], *record) for record in records]))


def decode_commit(data: bytes, chunks: Chunks) -> Commit:
    try:
        parent, index, at, rows = unpack(data, chunks)
        return Commit(parent, index, at, [KINDS[row[0]]._make(row[1:]) for row in rows])
    except (TypeError, ValueError, LookupError) as error:
        raise Corrupt("a commit is malformed") from error
