"""Groups: the index from which lists are read in order, and counted without being read.

Each cell, and each thing that waits, is a *member* of a group of its like. A member is a row whose key is the group
and then a time, so a scan gives the oldest first. The store keeps a count for each group: see `count_changes`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from typing import NamedTuple

from msgpack import Unpacker

from cell_engine import keys
from cell_engine.port import Reader, Writes, past, rows_between
from cell_model import Chunks, digest, pack, unpack

# The kinds of group.
MADE = 0  # All the cells of one program, by when they were made. A cell never leaves this group.
CELLS = 1  # The cells that are alike now, by when they were made. An active, idle cell with no fault is in none.
WAITS = 2  # Open operations, and cells that wait to be run, by when they began to wait.
RETIRED = 3  # A program's cells that retention may purge, by when they were retired.

# A member's key ends with a time, a cell's id, and an operation's number and the start of its id.
NUMBER_BYTES, SHORT_ID_BYTES = 4, 8
POSITION_BYTES = 8 + keys.ID_BYTES + NUMBER_BYTES + SHORT_ID_BYTES
COUNT_BYTES = 8
TAKER_DIGEST_BYTES = 8
ALL_ROWS = 1 << 62
FEWEST_SCANNED = 16


class Group(NamedTuple):
    kind: int
    program: str | None
    # For a cell this is None if it depends on leases in some other way than `taker` says. Only the cell can then tell.
    status: str | None = None
    # The digest of a taker's name. While that worker's lease is live, the members' status is `running` instead.
    taker: bytes | None = None
    act: str | None = None
    lifecycle: str | None = None
    ending: str | None = None
    imported: bool = False
    faulted: bool = False  # `list --faulted` shows the cell.
    has_faults: bool = False  # It is stuck, or `faults` has an entry for it.
    has_lookup: bool = False  # The operation's outcome is unknown, and its adapter's lookup may still settle it.

    def prefix(self, space: bytes) -> bytes:
        """What its members' keys begin with. Fields at the end that hold their default are left out."""
        fields = list(self)
        while len(fields) > 2 and not fields[-1]:
            fields.pop()
        return keys.MEMBERS + space + pack(fields)


class Member(NamedTuple):
    position: bytes
    operation: bytes  # Its id, or empty for a cell.

    @property
    def time(self) -> int:
        return int.from_bytes(self.position[:8])

    @property
    def cell(self) -> bytes:
        return self.position[8 : 8 + keys.ID_BYTES]


def taker_digest(name: str) -> bytes:
    return digest(name.encode())[:TAKER_DIGEST_BYTES]


def count_changes(writes: Mapping[bytes, bytes | None]) -> dict[bytes, int]:
    """What a store must add to its counts as it commits these writes, by the key of each count.

    A member is written only if it is absent, and deleted only if it is there, so nothing has to be read.
    """
    changes: dict[bytes, int] = {}
    table = keys.MEMBERS[0]
    for key in writes:
        if key[0] == table:
            count = keys.COUNTS + key[1:-POSITION_BYTES]
            changes[count] = changes.get(count, 0) + (-1 if writes[key] is None else 1)
    return changes


def counted(reader: Reader, writes: Writes) -> Writes:
    """The writes, with the counts that they lead to. It is for a store that commits one change at a time."""
    if changes := count_changes(writes):
        writes = writes.copy()
        for key, change in changes.items():
            total = int.from_bytes(reader.get(key) or b"", signed=True) + change
            writes[key] = total.to_bytes(COUNT_BYTES, signed=True) if total else None
    return writes


def stored_counts(reader: Reader, scope: bytes) -> dict[bytes, int]:
    """The counts that are not zero, by their group's prefix.

    A store with many writers keeps a count in parts, each with a suffix. One scan sees them as of one moment.
    """
    totals: Counter[bytes] = Counter()
    for key, value in reader.scan(keys.COUNTS + scope, past(keys.COUNTS + scope), ALL_ROWS):
        start, unpacker = key.index(b"\0") + 1, Unpacker()
        unpacker.feed(key[start:])
        unpacker.skip()
        totals[keys.MEMBERS + key[1 : start + unpacker.tell()]] += int.from_bytes(value, signed=True)
    return {prefix: total for prefix, total in totals.items() if total}


def group_of(prefix: bytes) -> Group:
    return Group(*unpack(prefix.partition(b"\0")[2], Chunks()))


def groups_in(reader: Reader, space: bytes) -> dict[Group, int]:
    """A tenant's groups that have members, and how many."""
    return {group_of(prefix): count for prefix, count in stored_counts(reader, space).items()}


def members(reader: Reader, space: bytes, groups: Iterable[Group], after: bytes, expected: int) -> Iterator[Member]:
    """The members of these groups that come after a position, in order. About `expected` of them will be read."""
    prefixes = [group.prefix(space) for group in groups]
    at_once = max(expected // max(len(prefixes), 1), FEWEST_SCANNED)
    last = None
    for member in merge(*(_members_of(reader, prefix, after, at_once) for prefix in prefixes)):
        if member != last:  # One that has just moved may be seen in both of its groups.
            yield (last := member)


def first_member(reader: Reader, space: bytes, group: Group) -> Member | None:
    return next(_members_of(reader, group.prefix(space), b"", 1), None)


def _members_of(reader: Reader, prefix: bytes, after: bytes, at_once: int) -> Iterator[Member]:
    start = prefix + after + b"\0" if after else prefix
    for key, value in rows_between(reader, start, past(prefix), at_once):
        yield Member(key[-POSITION_BYTES:], value)


class Filed:
    """The members that the store holds for one cell. `filing.refile` keeps it up to date."""

    __slots__ = ("cell", "grants", "is_made", "operations", "retired", "touched", "unrun", "waits")

    def __init__(self) -> None:
        self.is_made = False
        self.cell: bytes | None = None  # The key of its member of a `CELLS` group.
        self.unrun: bytes | None = None  # The key that says since when it has waited to be run.
        self.retired: bytes | None = None  # The key of its member of a `RETIRED` group.
        self.operations: dict[bytes, tuple[bytes, Standing]] = {}  # The key and standing of each, by id.
        self.waits: dict[Standing, int] = {}  # How many of them have each standing.
        # While it has several operations, a turn looks only at those that it has touched, unless a grant has changed.
        self.touched: dict[bytes, None] = {}
        self.grants: dict[str, str] | None = None


# An operation's status, and the name of the taker whose live lease would make it `running` instead.
Standing = tuple[str, str | None]
