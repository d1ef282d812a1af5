"""API keys, tenants' terms and the signing key, in a bundle. Only the store's owner moves them, and only by asking."""

from collections.abc import Iterator

import msgspec

from cell_engine import checks, keys
from cell_engine.commands.access import StoredKey
from cell_engine.commands.base import Request
from cell_engine.port import Change, Reader, rows
from cell_engine.roles import check_role
from cell_engine.rules.terms import Terms
from cell_model import pack
from cell_model.errors import Conflict, Denied, Invalid

FRAMES = ("key", "terms", "signing key")
SEED_BYTES = 32
FRESH = "Nothing was imported; use a fresh store, or leave the keys out"


def require_owner(request: Request) -> None:
    if request.confined:
        raise Denied("only the store's owner can export or import keys")
    if request.cell is not None:
        raise Invalid("keys go with a whole store or a tenant, and not with one cell")


def frames_of(reader: Reader, scope: bytes) -> Iterator[tuple[str | bytes, ...]]:
    """The signing key is the whole store's, so it does not go with one tenant."""
    for key, row in rows(reader, keys.API_KEYS):
        if keys.space(_decode_key(row).tenant).startswith(scope):
            yield "key", key[len(keys.API_KEYS) :].decode(), row
    for key, row in rows(reader, keys.TERMS + scope):
        yield "terms", key[len(keys.TERMS) : -1].decode(), row
    if not scope and (seed := reader.get(keys.SIGNING_KEY)):
        yield "signing key", seed


def _decode_key(row: bytes) -> StoredKey:
    return msgspec.msgpack.decode(row, type=StoredKey)


class StagedAccess:
    """It adds its rows and conditions to an import's last change. Nothing that the store has is ever loosened."""

    def __init__(self, store: Reader, final: Change, scope: bytes) -> None:
        self._store, self._final, self._scope = store, final, scope

    def add(self, frame: list[object]) -> None:
        """It raises `ValueError`, `DecodeError` or `Invalid` if the frame is malformed."""
        match frame:
            case ["key", str(id), bytes(row)]:
                self._add_key(checks.label(id, "a key's id"), _decode_key(row))
            case ["terms", str(tenant), bytes(row)]:
                terms = msgspec.msgpack.decode(row, type=Terms)
                checks.count(terms.steps, "the step limit", 1)
                self._put(keys.TERMS + self._space_of(tenant), pack(terms), f"the tenant {tenant!r} has other terms")
            case ["signing key", bytes(seed)] if len(seed) == SEED_BYTES:
                if self._scope:
                    raise Denied("the bundle holds the whole store's signing key; import it without naming a tenant")
                self._put(keys.SIGNING_KEY, seed, "receipts are signed with another key")
            case _:
                raise ValueError

    def _add_key(self, id: str, key: StoredKey) -> None:
        check_role(key.role)
        self._space_of(key.tenant)
        place = keys.API_KEYS + id.encode()
        if row := self._expect(place):
            here = _decode_key(row)
            if here._replace(revoked=None) != key._replace(revoked=None):
                raise Conflict(f"the id {id} belongs to another key here. {FRESH}")
            key = key._replace(revoked=here.revoked or key.revoked)
        self._final.writes[place] = pack(key)

    def _put(self, place: bytes, row: bytes, difference: str) -> None:
        if self._expect(place) not in (None, row):
            raise Conflict(f"{difference} here than in the bundle. {FRESH}")
        self._final.writes[place] = row

    def _expect(self, place: bytes) -> bytes | None:
        row = self._final.expect[place] = self._store.get(place)
        return row

    def _space_of(self, tenant: str) -> bytes:
        space = keys.space(checks.label(tenant, "a tenant"))
        if not space.startswith(self._scope):
            raise Denied(f"the bundle holds keys or terms of the tenant {tenant!r}; import it as that tenant")
        return space
