"""The records that a history is made of, and the commits that hold them.

A record packs as its tag and then its fields in order; specs/store.md is the normative table.
A field of type `Particle` links to another record, a commit, a cell or a piece of code.
A record that was carried over from another runtime has its `former` id, and goes by that.

To give a record a new field, put it last, with a default, and leave its row in `LAYOUTS` as it is. The field is then
left out of the bytes and the id while it holds that default, so every record that is stored keeps both.
"""

from typing import NamedTuple, TypeAlias

from cell_model import Chunks, Noun, digest, pack, unpack
from cell_model.errors import Corrupt, Storage

Particle: TypeAlias = bytes

FORMAT = 2  # The format of stores and bundles that this version writes. It reads all earlier ones.


# A cell, its events, and the runs of its code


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
    version: int | None = None  # The cell is a deployed program's, and its name is PROGRAM/KEY.
    workflow: bool = False


class Event(NamedTuple):
    origin: str
    nonce: str
    value: Noun
    context: str | None
    call: bool  # The origin is a cell that waits for the reply.
    former: Particle | None = None
    hops: int = 0  # How many messages led to it, itself included, since the last outside cause or pause.
    chain: str | None = None  # A name for that cause or pause, which all the messages that came of it share.


class Trace(NamedTuple):
    """The trace of the event before it. It is a record of its own, so that an event's id does not depend on it."""

    event: Particle
    parent: str  # A W3C `traceparent`.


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
    keeps_batch: bool = False  # A redrive has come to the operations that were open, and waits for those.


class Round(NamedTuple):
    """A worker has run Python code until it had to wait. What the code asked for follows in the same commit."""

    event: Particle
    number: int
    id: str  # This is random. That of an invocation's first round seeds its random numbers.
    now: int
    answers: list[Particle]  # The operations whose answers the code was given, in that order.
    cancelled: bool  # It was told of a cancel after them.
    withdrawn: list[Particle]  # The operations for which it has stopped waiting.
    patches: list[str]
    file: str | None
    line: int | None


class Resumption(NamedTuple):
    """A stuck invocation of Python code may have its next round."""

    event: Particle
    loose: bool  # The rounds so far are from now on matched by their acts alone.
    after: Particle


# Operations, and what becomes of them


class Operation(NamedTuple):
    event: Particle
    number: int
    act: str
    arguments: Noun
    target: str | None
    deadline: int | None
    ask: bool
    salt: str  # This is random, so that no copy of the cell ever makes the same id.
    former: Particle | None = None
    window: int | None = None  # At most this many children of its batch run at once.


class Approval(NamedTuple):
    operation: Particle
    by: str


class Attempt(NamedTuple):
    operation: Particle
    number: int
    taker: str
    request: str
    backoff: int | None  # For an idempotent adapter, the milliseconds from a doubt to the automatic retry.
    former: Particle | None = None
    settle_after: int | None = None  # For an adapter with a lookup, the milliseconds from a doubt to the inquiry.


class Doubt(NamedTuple):
    operation: Particle
    attempt: Particle
    reason: str
    final: bool  # No automatic retry follows, whatever the attempt said.
    after: int | None = None  # The milliseconds to the retry or the inquiry, in place of what the attempt said.
    running: bool = False  # The adapter may still be at work, so the time to the inquiry does not count yet.


class Deferral(NamedTuple):
    """The attempt's effect did not happen, and the operation is to be offered again."""

    operation: Particle
    attempt: Particle
    reason: str
    until: int


class Inquiry(NamedTuple):
    """It is time to ask the adapter's lookup about an attempt whose outcome is unknown."""

    operation: Particle
    attempt: Particle
    number: int


class Lookup(NamedTuple):
    """A worker has taken an inquiry on."""

    operation: Particle
    attempt: Particle
    number: int
    taker: str
    until: int  # Without an answer by then, there is another inquiry.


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


class Look(NamedTuple):
    """A `receive` has searched the inbox. `guards` and `patterns` name its matcher, for later ones that share it."""

    operation: Particle
    before: int  # It wants no event before this position.
    guards: Particle | None
    patterns: Particle
    first_fit: int  # No event before this position even fits its patterns.


class Reception(NamedTuple):
    """A `receive` has taken an event from the inbox, and that event's value is its outcome."""

    operation: Particle
    event: Particle
    position: int


class Progress(NamedTuple):
    event: Particle
    value: Noun


class Observation(NamedTuple):
    """What a run learned that could differ on another day or machine. It is the first record of that run."""

    event: Particle
    seed: str  # Its `random()` and `uuid()` follow from this.
    drawn: dict[str, int]  # How often it called each of the two.
    offsets: Noun  # The answer to each question that it asked of a time zone.


class Denial(NamedTuple):
    event: Particle
    act: str
    operation: Particle | None


# Messages between cells


class Send(NamedTuple):
    event: Particle
    number: int
    target: str
    value: Noun
    due: int  # This is 0 for a message that leaves at once.
    starts: bool = False  # It is a spawn: the target is a workflow, which it starts.


class Join(NamedTuple):
    """A cell waits for the result of this workflow, which something else has started."""

    origin: str
    operation: Particle


class Delivery(NamedTuple):
    message: Particle
    due: int
    number: int
    oldest: bool = False  # Nothing was before it in its part of the outbox, so readers can start after it.


class Bounce(NamedTuple):
    message: Particle
    due: int
    number: int
    reason: str
    oldest: bool = False


# How an invocation ends, and what an operator does about that


class Dismissal(NamedTuple):
    after: Particle
    event: Particle | None = None  # Without one, all of the cell's faults are dismissed.
    commits: list[int] | None = None  # The indexes of the commits that listed this event's.


class Redrive(NamedTuple):
    """An event runs again from the top, on the cell's current code. Its script answers what it has asked before."""

    event: Particle
    admitted: int  # The index of the commit that holds the event.
    script: Noun
    loose: bool
    counted: int  # The event's emits, operations and sends are numbered on from here.
    acted: bool  # An effect of the event has happened.
    after: Particle
    rounds: Noun = None  # Python code is given its earlier rounds in place of the script's waits.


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
    cause: str | None = None  # Why the machine stopped: "error", "fail", "act" or "difference".
    file: str | None = None  # Python code is not stored, so its file is named here.


class CancelRequest(NamedTuple):
    """The invocation is to end as cancelled, once its attempts are settled and, without `force`, it has undone."""

    event: Particle
    force: bool


class Undone(NamedTuple):
    """The invocation has run its `undo` blocks, and ends with the next record."""

    event: Particle
    blocks: int
    failures: str | None  # Why some of them failed.
    kept_line: int = 0  # The line of an effect whose outcome came with the cancel, and which has no block.


class Cancel(NamedTuple):
    event: Particle


# The cell's own terms


class Lifecycle(NamedTuple):
    lifecycle: str
    reason: str | None
    held: bool  # Messages stay in the outbox too.
    after: Particle  # The previous commit, which gives each pause an id of its own.
    stranded: bool = False  # Its code cannot go on, so `resume` waits for an upgrade.
    cause: str | None = None  # What paused it, for programs to read. A person reads `reason`.


class Grant(NamedTuple):
    act: str
    mode: str | None  # It is "allow" or "ask", or None to revoke the grant.
    after: Particle


class Upgrade(NamedTuple):
    source: Particle
    program: Particle
    file: str
    migration_source: Particle | None
    migration_program: Particle | None
    state: Noun
    after: Particle
    # A deployed program's cell takes these terms along with the code.
    version: int | None = None
    grants: dict[str, str] | None = None
    steps: int | None = None
    migration_steps: int | None = None  # The limit that the migration had, if that was not `steps`.


class MigrationFault(NamedTuple):
    """The cell could not take a version of its program. It keeps its state, and its events wait."""

    event: Particle  # The one at the front of the inbox.
    version: int
    latest: int  # The program's latest version at the time. The cell tries again once there is a later one.
    was_latest: bool  # No later version had been deployed when this migration first faulted on the cell.
    reason: str
    after: Particle


class Schedule(NamedTuple):
    """The cell is a schedule with these terms, in place of any that it had."""

    cron: str
    zone: str
    target: str
    starts: bool  # The target is a workflow program, and not a cell.
    value: Noun
    next: int  # The time of its first occurrence.
    after: Particle


class Occurrence(NamedTuple):
    """A schedule's time has come."""

    time: int
    target: str | None  # The cell to which its value is sent, or None if this occurrence is skipped too.
    skipped: int
    next: int | None


class Unschedule(NamedTuple):
    after: Particle


class Carried(NamedTuple):
    """Another runtime decided what this commit records, so there is no run to replay."""

    former_commit: Particle
    note: str


# How records are stored and named

Record: TypeAlias = (
    Birth | Event | Reservation | Emit | Checkpoint | Operation | Approval | Attempt | Doubt | Retry | Outcome
    | Failure | Denial | Send | Delivery | Bounce | Dismissal | Result | Fault | Cancel | Lifecycle | Grant | Upgrade
    | MigrationFault | Carried
    | Schedule | Occurrence | Unschedule
    | Join | Look | Reception | Progress | CancelRequest | Undone | Redrive | Observation
    | Round | Resumption | Trace
    | Deferral | Inquiry | Lookup
)  # fmt: skip


class Layout(NamedTuple):
    tag: str
    always_written: int  # How many fields the record had when it was first released. This never changes.


LAYOUTS: dict[type[Record], Layout] = {
    Birth: Layout("birth", 11),
    Event: Layout("event", 6),
    Trace: Layout("trace", 2),
    Reservation: Layout("reservation", 3),
    Emit: Layout("emit", 3),
    Checkpoint: Layout("checkpoint", 6),
    Round: Layout("round", 10),
    Resumption: Layout("resumption", 3),
    Operation: Layout("operation", 9),
    Approval: Layout("approval", 2),
    Attempt: Layout("attempt", 6),
    Doubt: Layout("doubt", 4),
    Deferral: Layout("deferral", 4),
    Inquiry: Layout("inquiry", 3),
    Lookup: Layout("lookup", 5),
    Retry: Layout("retry", 3),
    Outcome: Layout("outcome", 3),
    Failure: Layout("failure", 3),
    Look: Layout("look", 5),
    Reception: Layout("reception", 3),
    Progress: Layout("progress", 2),
    Observation: Layout("observation", 4),
    Denial: Layout("denial", 3),
    Send: Layout("send", 5),
    Join: Layout("join", 2),
    Delivery: Layout("delivery", 3),
    Bounce: Layout("bounce", 4),
    Dismissal: Layout("dismissal", 1),
    Redrive: Layout("redrive", 7),
    Result: Layout("result", 4),
    Fault: Layout("fault", 5),
    CancelRequest: Layout("cancel_request", 2),
    Undone: Layout("undone", 3),
    Cancel: Layout("cancel", 1),
    Lifecycle: Layout("lifecycle", 5),
    Grant: Layout("grant", 3),
    Upgrade: Layout("upgrade", 7),
    MigrationFault: Layout("migration_fault", 6),
    Schedule: Layout("schedule", 7),
    Occurrence: Layout("occurrence", 4),
    Unschedule: Layout("unschedule", 1),
    Carried: Layout("carried", 2),
}
TAGS: dict[type, str] = {kind: layout.tag for kind, layout in LAYOUTS.items()}
KINDS: dict[str, type[Record]] = {layout.tag: kind for kind, layout in LAYOUTS.items()}
# Most kinds have gained no field. They are written whole, without the cost of a call to `_trimmed`.
# The others are here, each with the defaults of the fields that it has gained.
_GROWN = {
    kind: tuple(kind._field_defaults[name] for name in kind._fields[layout.always_written :])
    for kind, layout in LAYOUTS.items()
    if len(kind._fields) > layout.always_written
}


class Commit(NamedTuple):
    parent: Particle | None
    number: int  # Its index in the history.
    at: int
    records: list[Record]


def _trimmed(record: Record) -> tuple[Noun, ...]:
    """The tag and the fields, without the later additions that hold their defaults."""
    tag, always_written = LAYOUTS[type(record)]
    if record[always_written:] == _GROWN[type(record)]:
        return (tag, *record[:always_written])
    length = len(record)
    while length > always_written:
        value, default = record[length - 1], record._field_defaults[record._fields[length - 1]]
        if type(value) is not type(default) or value != default:  # To Python, 0 equals False.
            break
        length -= 1
    return (tag, *record[:length])


def record_id(cell: Particle, record: Record) -> Particle:
    """A record's particle. The cell is hashed in rather than stored, which saves 32 bytes a record."""
    kind = type(record)
    row = (cell, *_trimmed(record)) if kind in _GROWN else (cell, TAGS[kind], *record)
    return getattr(record, "former", None) or digest(pack(row))


def cell_id(birth: Birth) -> Particle:
    """The source stands for the code, so an id does not change with the compiler."""
    if birth.version is not None:
        return program_cell_id(birth.tenant, birth.name or "")
    terms = ("cell", birth.tenant, birth.source, birth.state, birth.grants, birth.name, birth.nonce)
    return birth.former or digest(pack(terms))


def program_cell_id(tenant: str, name: str) -> Particle:
    """The id of the cell named PROGRAM/KEY, which no deploy changes."""
    return digest(pack(("program cell", tenant, name)))


def encode_commit(parent: Particle | None, index: int, at: int, records: list[Record]) -> bytes:
    rows = [_trimmed(record) if type(record) in _GROWN else (TAGS[type(record)], *record) for record in records]
    return pack((parent, index, at, rows))


def decode_commit(data: bytes, chunks: Chunks) -> Commit:
    try:
        parent, index, at, rows = unpack(data, chunks)
        return Commit(parent, index, at, list(map(_from_row, rows)))
    except (TypeError, ValueError, LookupError) as error:
        raise Corrupt("a commit is malformed") from error


def _from_row(row: list[Noun]) -> Record:
    tag = row[0]
    if type(tag) is not str:
        raise TypeError("a tag is text")
    kind = KINDS.get(tag)
    if kind is None or len(row) - 1 > len(kind._fields):
        raise written_by_newer_version(f"a record of the kind {tag[:40]!r}")
    return kind(*row[1:])


def written_by_newer_version(what: str) -> Storage:
    return Storage(f"{what} was written by a newer version of cell; upgrade cell to read it")
