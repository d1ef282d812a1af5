"""Where everything lives in a store. specs/store.md describes each row.

An *address* is a tenant, a zero byte and a cell's id. All that belongs to one cell lies under
`OWNED + address`, so export is a scan and purge is a range delete.
"""

from functools import lru_cache

from cell_model import digest

HEADS = b"H"
OWNED = b"C"  # The rows that belong to one cell alone.
NAMES = b"A"
NONCES = b"N"
CODE = b"S"
CODE_USERS = b"U"
WAITING = b"P"  # The cells that wait, by the act that they wait for.
MEMBERS = b"M"  # Cells and operations, in groups of their like. See lists/groups.py.
COUNTS = b"O"  # How many members each group has.
FORMAT_1_FLAGS = b"F"  # The upgrade deletes these rows.
FAULT_INDEX = b"E"  # What went wrong, by time.
TIMERS = b"W"
LEASES = b"L"
THROTTLES = b"J"  # What counts against an act's `concurrency` and `rate`.
PROGRAMS = b"G"  # A copy of each program's latest version.
VERSIONS = b"R"
PROGRAM_CODE = b"Q"  # The code that programs use. Their cells have no rows of `CODE_USERS` or `OWN_CODE`.
LAST_CODE_USER = b"V"  # A row that a create and a purge of the same code both write, so that one of them is stale.
PURGED = b"X"
IMPORTING = b"Y"  # The cells whose history an import is writing, and which have no head yet.
UNSCRUBBED = b"Z"  # What a purge has deleted and not yet removed from the store's files.

TERMS = b"T"  # What each tenant may grant.
API_KEYS = b"Kk"
SIGNING_KEY = b"Ks"

# The store itself writes the feed's rows. PostgreSQL's functions know their layout too.
FEED_IDENTITY = b"d"
FEED_END = b"e"
FEED = b"f"
FEED_BLOCKS = b"g"
FEED_BLOCK_BYTES = 7  # A block is a position without its last byte.

# These follow `OWNED + address`.
ATTEMPTS = b"a"  # The attempts for which their operation's row has no more room.
COMMITS = b"c"
FAULTS = b"f"
INBOX = b"i"
CHUNKS = b"k"
OUTBOX = b"m"
OPERATIONS = b"o"
REQUESTS = b"q"  # The requests that were applied and must not be applied again.
OWN_CODE = b"s"
MILESTONES = b"z"  # Copies of the head, from which a past moment is folded.

DEFAULT_TENANT = "local"
ID_BYTES = 32
NONCE_DIGEST_BYTES = 20
FAULT_PLACE_BYTES = 2 * (8 + ID_BYTES)


def number(value: int) -> bytes:
    return value.to_bytes(8)


def space(tenant: str) -> bytes:
    return tenant.encode() + b"\0"


def tenant_of(address: bytes) -> str:
    return address[: -ID_BYTES - 1].decode()


def space_of(address: bytes) -> bytes:
    return address[:-ID_BYTES]


@lru_cache(maxsize=16)  # One event asks for its key four times.
def nonce(space: bytes, origin: str, text: str) -> bytes:
    """A nonce is hashed, so that it stays spent after `purge` without its text staying behind."""
    return NONCES + space + digest(f"{origin}\0{text}".encode())[:NONCE_DIGEST_BYTES]


def name(space: bytes, text: str) -> bytes:
    return NAMES + space + digest(text.encode())


def program(space: bytes, name: str) -> bytes:
    return PROGRAMS + space + name.encode()


def versions(space: bytes, program: str) -> bytes:
    return VERSIONS + space + program.encode() + b"\0"


def version(space: bytes, program: str, position: int) -> bytes:
    return versions(space, program) + number(position)


def program_code(space: bytes, particle: bytes, program: str = "") -> bytes:
    return PROGRAM_CODE + space + particle + program.encode()


def throttle(pool: str, act: str) -> bytes:
    return THROTTLES + space(pool) + act.encode()


def waiting(act: str, address: bytes = b"") -> bytes:
    return WAITING + act.encode() + b"\0" + address


def fault(address: bytes, event: bytes, commit: int) -> bytes:
    return OWNED + address + FAULTS + event + number(commit)


def faults_of(space: bytes, program: str | None) -> bytes:
    """Where the index lists a program's faults, or all of the tenant's."""
    return FAULT_INDEX + space + (program or "").encode() + b"\0"


def fault_place(at: int, cell: bytes, commit: int, event: bytes) -> bytes:
    return number(at) + cell + number(commit) + event


def split_fault_place(place: bytes) -> tuple[bytes, int, bytes]:
    """Return the cell's id, the commit's index and the event's id."""
    return place[8 : 8 + ID_BYTES], int.from_bytes(place[8 + ID_BYTES : -ID_BYTES]), place[-ID_BYTES:]


def message(address: bytes, due: int, position: int) -> bytes:
    return OWNED + address + OUTBOX + number(due) + number(position)


def split_message(key: bytes) -> tuple[int, bytes]:
    """Return a message's time, and the tag of its timer."""
    return int.from_bytes(key[-16:-8]), key[-8:]


def commit(address: bytes, index: int) -> bytes:
    return OWNED + address + COMMITS + index.to_bytes(8)


def feed_entry(space: bytes, position: int) -> bytes:
    return FEED + space + number(position)


def feed_position(key: bytes) -> int:
    return int.from_bytes(key[-8:])


def timer(due: int, address: bytes, tag: bytes) -> bytes:
    return TIMERS + due.to_bytes(8) + address + tag


def split_timer(key: bytes) -> tuple[int, bytes]:
    """Return a timer's time, and the address of its cell."""
    return int.from_bytes(key[1:9]), key[9 : key.index(b"\0", 9) + 1 + ID_BYTES]
