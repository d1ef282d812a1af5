"""API keys and the store's signing key: rows outside history, and the commands that the holder runs on them.

A server trusts what it has read of a key for `TRUSTED_SECONDS`, which spares most requests a read. `revoke_key`
waits that long before it answers. So once it has, no server honours the key, however many share the store.
"""

import hmac
import os
import time
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from cell_engine import checks
from cell_engine.port import Change, Stale, rows
from cell_model import Chunks, digest, pack, unpack
from cell_model.errors import Invalid, NotFound

if TYPE_CHECKING:
    from cell.core.registry import Call
    from cell.core.request import Reply

API_KEYS = b"Kk"
SIGNING_KEY = b"Ks"

ROLES = ("reader", "submitter", "operator", "admin")  # each may do all that those before it may
KEY_PREFIX = "cell_"
ID_DIGITS = 12
TRUSTED_SECONDS = 0.25


class Caller(NamedTuple):
    tenant: str
    role: str
    credential: str  # names it in history and in logs, and is no secret
    expires: float = inf  # in Unix seconds

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Key(NamedTuple):
    digest: bytes
    tenant: str
    role: str
    created: int
    expires: int | None
    revoked: int | None = None

    def shown(self, id: str) -> dict[str, Any]:
        return {"id": id, **{name: fact for name, fact in self._asdict().items() if name != "digest"}}


def check_role(role: str) -> None:
    if role not in ROLES:
        raise Invalid(f"there is no role {role!r}; choose from {', '.join(ROLES)}")


def mint() -> str:
    """It has 256 random bits besides its id, so a fast hash keeps it safe."""
    return f"{KEY_PREFIX}{os.urandom(ID_DIGITS // 2).hex()}_{os.urandom(32).hex()}"


def id_of(key: str) -> str:
    """Of a whole key, or of an id."""
    return key.removeprefix(KEY_PREFIX).partition("_")[0][: ID_DIGITS + 1]


def fingerprint(key: str) -> dict[str, Any]:
    """All that the store ever learns of a key."""
    return {"id": id_of(key), "hashed": digest(key.encode())}


def _read(call: "Call", id: str) -> Key | None:
    row = call.core.store.get(API_KEYS + checks.text(id, "a key's id").encode())
    return None if row is None else Key(*unpack(row, Chunks()))


def create_key(call: "Call", id: str, hashed: bytes, role: str, seconds: int | None) -> "Reply":
    check_role(role)
    now = call.core.clock()
    expires = None if seconds is None else now + 1000 * checks.count(seconds, "a key's lifetime", 1)
    key = Key(hashed, call.request.tenant, role, now, expires)
    call.core.write({API_KEYS + id.encode(): pack(key)})
    return key.shown(id)


def list_keys(call: "Call") -> "Reply":
    found = rows(call.core.store, API_KEYS)
    return {"keys": [Key(*unpack(row, Chunks())).shown(place[len(API_KEYS) :].decode()) for place, row in found]}


def revoke_key(call: "Call", id: str) -> "Reply":
    if (key := _read(call, id)) is None:
        raise NotFound(f"there is no key {id!r}. `cell key list` shows them all")
    key = key._replace(revoked=key.revoked or call.core.clock())
    call.core.write({API_KEYS + id.encode(): pack(key)})
    call.core.store.sync()
    time.sleep(TRUSTED_SECONDS)
    return key.shown(id)


def find_key(call: "Call", id: str, hashed: bytes) -> "Reply":
    key = _read(call, id)
    return key.shown(id) if key and hmac.compare_digest(key.digest, hashed) and not key.revoked else {}


def signing_key(call: "Call", make: bool) -> "Reply":
    """The seed of the store's Ed25519 key, which its first server makes."""
    store = call.core.store
    while (seed := store.get(SIGNING_KEY)) is None and make:
        with suppress(Stale):
            store.commit(Change({SIGNING_KEY: None}, {SIGNING_KEY: os.urandom(32)}))
    return {"seed": seed}
