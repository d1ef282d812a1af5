"""One command's work on one cell: the records so far, and the rows that they change."""

from typing import NamedTuple

from cell_engine import keys
from cell_engine.feed import commits_entry
from cell_engine.head import Ending, Invocation
from cell_engine.lists.filing import members_of, refile
from cell_engine.operations import OperationState
from cell_engine.port import Change, Notice, Reader, get_many, rows
from cell_engine.state import Cell
from cell_model import Noun, digest, pack, unpack
from cell_model.errors import Corrupt
from cell_model.records import Commit, Operation, Particle, Record, decode_commit, encode_commit, record_id

# A copy of the head is kept about this often, so any past moment is a short fold away.
MILESTONE_COMMITS = 32
FIRST_SLICE_STEPS = 100_000  # A turn has done its share once it has spent this many.


class TracedEvent(NamedTuple):
    """An event with a trace, which has ended."""

    parent: str
    cell: str
    program: str | None
    id: str
    admitted_at: int
    ended_at: int
    error: str | None


class Turn:
    """Reads see the store with this turn's own writes on top. Nothing leaves until `change` is committed."""

    __slots__ = (
        "cell",
        "emitted",
        "expect",
        "faults",
        "fed",
        "fetched",
        "may_guess",
        "now",
        "reader",
        "records",
        "request",
        "reserved",
        "spent",
        "throttled",
        "timers",
        "trace",
        "traced",
        "unfinished",
        "version_checked",
        "writes",
    )  # fmt: skip

    def __init__(self, cell: Cell, reader: Reader, now: int, request: str = "", may_guess: bool = False) -> None:
        self.cell = cell
        self.reader = reader
        self.now = now
        self.request = request  # The request's id, which is random, and the same when a client has to ask again.
        # A first try may skip a read whose answer is nearly always the same, such as that a nonce is new. The commit
        # is conditional on the guess.
        self.may_guess = may_guess
        self.trace: str | None = None  # The events that it admits belong to this trace.

        # What the next change will hold.
        self.records: list[Record] = []  # The records of the commit that is being made.
        self.writes: dict[bytes, bytes | None] = {}
        self.expect: dict[bytes, bytes | None] = {}
        self.fed = cell.index  # The last commit that an earlier change has put in the feed.
        self.timers: list[int] = []  # The times for which this turn has set timers.
        self.throttled = False  # It freed a place under an act's limits, or was turned away for the lack of one.
        self.fetched: dict[bytes, bytes | None] = {}  # Rows that were read ahead for a batch, or assumed.

        # How far the machine has run.
        self.spent = 0  # The steps that it has taken since the last change.
        self.unfinished = False  # It has done its share, and events are left that could run now.
        self.reserved = False  # This turn holds the reservation that lets it run long.
        self.version_checked = False  # It has looked for newer versions of the cell's program.

        # What the caller is told.
        self.emitted: list[Noun] = []
        self.faults: list[Ending] = []  # The invocations that faulted in this turn.
        self.traced: tuple[tuple[Invocation, str | None], ...] = ()  # Those with a trace that ended, and their codes.

    def get(self, key: bytes) -> bytes | None:
        writes = self.writes
        return writes[key] if key in writes else self.fetched[key] if key in self.fetched else self.reader.get(key)

    def need(self, key: bytes, what: str) -> bytes:
        """Read a row that must exist."""
        data = self.get(key)
        if data is None:
            raise Corrupt(f"{what} of cell {self.cell.hex} is missing. `cell repair DESTINATION` salvages the rest")
        return data

    def outbox_keys(self) -> set[bytes]:
        prefix = self.cell.prefix + keys.OUTBOX
        known = {key for key, _ in rows(self.reader, prefix)} | {key for key in self.writes if key.startswith(prefix)}
        return {key for key in known if self.get(key) is not None}

    def commit_at(self, index: int) -> Commit:
        """A stored commit, or the one that this turn is making."""
        cell = self.cell
        if index > cell.index:
            return Commit(cell.commit, index, self.now, self.records)
        return decode_commit(self.need(keys.commit(cell.address, index), f"commit {index}"), cell.chunks)

    def operation(self, id: Particle) -> OperationState | None:
        cell = self.cell
        if id in cell.batch:
            return cell.batch[id]
        row = self.get(cell.prefix + keys.OPERATIONS + id)
        return None if row is None else OperationState.from_row(unpack(row, cell.chunks))

    def code(self, particle: Particle) -> bytes:
        data = self.need(keys.CODE + self.cell.space + particle, "the code")
        if digest(data) != particle:
            raise Corrupt(f"the code {particle.hex()} of cell {self.cell.hex} is damaged")
        return data

    def traced_events(self) -> list[TracedEvent]:
        """Call it once the turn's change is committed, since it may read commits of that change."""
        cell, found = self.cell, []
        for ended, code in self.traced:
            began = self.commit_at(ended.admitted).at
            found.append(TracedEvent(ended.trace or "", cell.hex, cell.program, ended.id.hex(), began, self.now, code))
        return found

    def set_timer(self, due: int, tag: bytes) -> None:
        self.writes[keys.timer(due, self.cell.address, tag)] = b""
        self.timers.append(due)

    def seal(self, data: bytes | None = None) -> None:
        """Close the records so far into a commit. Replay passes the bytes that they were read from."""
        if not self.records:
            return
        cell = self.cell
        index = cell.index = cell.index + 1
        data = data or encode_commit(cell.commit or None, index, self.now, self.records)
        cell.commit, cell.changed_at = digest(data), self.now
        cell.unrun_at = (cell.unrun_at or self.now) if cell.current and not cell.open else None
        self.writes[cell.prefix + keys.COMMITS + index.to_bytes(8)] = data
        self.records = []
        if index // MILESTONE_COMMITS > cell.milestone and len(cell.batch) <= 1:
            cell.milestone = index // MILESTONE_COMMITS
            row = pack((cell.head(), list(cell.batch.values())))
            self.writes[cell.prefix + keys.MILESTONES + keys.number(cell.milestone)] = row

    def change(self, rewrite_head: bool = False, lent: bool = False, midway: bool = False) -> Change:
        """Hand over all that this turn has written so far, conditional on the head that it started from.

        A turn that has written nothing leaves the head and the indexes alone, unless `rewrite_head` is set.
        `lent` and `midway` are for the change's `Notice`.
        """
        self.seal()
        cell, writes, expect = self.cell, self.writes, self.expect
        expect[keys.HEADS + cell.address] = cell.stored
        if writes or rewrite_head:
            if (act := cell.waiting_on) != cell.indexed:
                if cell.indexed is not None:
                    writes[keys.waiting(cell.indexed, cell.address)] = None
                if act is not None:
                    writes[keys.waiting(act, cell.address)] = b""
                cell.indexed = act
            refile(cell, writes)
            for particle, chunk in cell.chunks.fresh.items():
                writes[cell.prefix + keys.CHUNKS + particle] = chunk
            cell.stored = writes[keys.HEADS + cell.address] = cell.head()
        notice = Notice(cell.address, cell.offered, self.timers, self.throttled, lent, midway)
        self.writes, self.expect, self.fetched, self.timers, self.spent = {}, {}, {}, [], 0
        feed = (commits_entry(cell.address, self.fed + 1, cell.index),) if cell.index > self.fed else ()
        self.fed = cell.index
        return Change(expect, writes, (), notice, feed)


def load(address: bytes, reader: Reader, head: bytes | None = None) -> Cell:
    """The cell at `address`. One that does not exist yet has no `stored` head."""
    cell = Cell(address, reader)
    if head := head or reader.get(keys.HEADS + address):
        cell.restore(head)
        if cell.current and cell.current.commits_with_operations:
            _load_operations(reader, [Turn(cell, reader, 0)])
        cell.indexed = cell.waiting_on
        members_of(cell)
    return cell


def load_head(address: bytes, reader: Reader) -> Cell:
    """The cell at `address`, with the fields of its head and without its operations."""
    cell = Cell(address, reader)
    if head := reader.get(keys.HEADS + address):
        cell.restore(head)
    return cell


def read_many(reader: Reader, heads: dict[bytes, bytes], now: int, operations: bool = True) -> list[Turn]:
    """Turns for reading only, on the cells with these addresses and heads. All of them share a few round trips.

    A cell's closed operations may be left out of its batch.
    """
    turns = [Turn(Cell(address, reader), reader, now) for address in heads]
    for turn in turns:
        turn.cell.restore(heads[turn.cell.address])
    if operations:
        # Most cells wait for one operation, which their head names. Only for the others is a commit read to find them.
        named = {turn: current.only_open for turn in turns if (current := turn.cell.current) and current.only_open}
        _read_operations(reader, {turn.cell.prefix + keys.OPERATIONS + id: turn for turn, id in named.items()})
        _load_operations(reader, [turn for turn in turns if turn not in named])
    return turns


def _load_operations(reader: Reader, turns: list[Turn]) -> None:
    suspended = [
        (turn, index) for turn in turns if (current := turn.cell.current) for index in current.commits_with_operations
    ]
    fetched = get_many(reader, [keys.commit(turn.cell.address, index) for turn, index in suspended])
    wanted: dict[bytes, Turn] = {}
    for turn, index in suspended:
        cell, turn.fetched = turn.cell, fetched
        for record in turn.commit_at(index).records:
            if type(record) is Operation:
                wanted[cell.prefix + keys.OPERATIONS + record_id(cell.id, record)] = turn
    _read_operations(reader, wanted)
    for cell in (turn.cell for turn in turns):
        if cell.current and cell.current.rounds:  # The code has no more use for the answers that it has been given.
            wanted_still = {*cell.open, *cell.current.rounds.answered}
            cell.batch = {id: operation for id, operation in cell.batch.items() if id in wanted_still}


def _read_operations(reader: Reader, wanted: dict[bytes, Turn]) -> None:
    """Give each of these rows of an operation to its turn's cell."""
    fetched = get_many(reader, list(wanted))
    for key, turn in wanted.items():
        turn.fetched = fetched
        row = turn.need(key, "an operation")
        turn.cell.keep(OperationState.from_row(unpack(row, turn.cell.chunks)), len(row))
