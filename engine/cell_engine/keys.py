"""Where everything lives in a store. specs/store.md describes each row.

An *address* is a tenant, a zero byte and a cell's id. All that belongs to one cell lies under
`OWNED + address`, so export is a scan and purge is a range delete.
"""

from functools import lru_cache

from cell_model import digest

HEADS = b"H"
OWNED = b"C"
NAMES = b"A"
NONCES = b"N"
CODE = b"S"
CODE_USERS = b"U"
WAITING = b"P"
FLAGGED = b"F"
TIMERS = b"W"
LEASES = b"L"
LAST_CODE_USER = b"V"
PURGED = b"X"
ARRIVING = b"Y"
UNSCRUBBED = b"Z"

# Under `OWNED + address`:
COMMITS = b"c"
INBOX = b"i"
CHUNKS = b"k"
OUTBOX = b"m"
OPERATIONS = b"o"
REQUESTS = b"q"
OWN_CODE = b"s"
MILESTONES = b"z"

ID_BYTES = 32
NONCE_DIGEST_BYTES = 20


def number(value: int) -> bytes:
    return value.to_bytes(8)


def space(tenant: str) -> bytes:
    return tenant.encode() + b"\0"


def space_of(address: bytes) -> bytes:
    return address[:-ID_BYTES]


@lru_cache(maxsize=16)  # one event asks for its key four times
def nonce(space: bytes, origin: str, text: str) -> bytes:
    """Hashed, so that a nonce stays spent after `purge` without its text staying behind."""
    return NONCES + space + digest(f"{origin}\0{text}".encode())[:NONCE_DIGEST_BYTES]


def name(space: bytes, text: str) -> bytes:
    return NAMES + space + digest(text.encode())


def waiting(act: str, address: bytes = b"") -> bytes:
    return WAITING + act.encode() + b"\0" + address


def message(address: bytes, due: int, position: int) -> bytes:
    return OWNED + address + OUTBOX + number(due) + number(position)


def split_message(key: bytes) -> tuple[int, bytes]:
    """A message's time, and the tag of its timer."""
    return int.from_bytes(key[-16:-8]), key[-8:]


def timer(due: int, address: bytes, tag: bytes) -> bytes:
    return TIMERS + due.to_bytes(8) + address + tag


def split_timer(key: bytes) -> tuple[int, bytes]:
    """A timer's time and address."""
    return int.from_bytes(key[1:9]), key[9 : key.index(b"\0", 9) + 1 + ID_BYTES]
