"""API keys and the store's signing key: rows outside history, which only the store's owner can reach.

A server trusts what it has read of a key for `TRUSTED_SECONDS`, which spares most requests a read. `cell key revoke`
waits that long before it answers. So once it has, no server honours the key, however many share the store.
"""

import hmac
from contextlib import suppress
from typing import NamedTuple

from cell_engine import checks, keys
from cell_engine.answers import Answer, Row
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand
from cell_engine.port import Change, Reader, Stale, rows
from cell_engine.roles import check_role
from cell_model import Chunks, pack, unpack
from cell_model.errors import NotFound

TRUSTED_SECONDS = 0.25


class KeyRow(Row):
    """An API key, without its secret. Times are Unix milliseconds."""

    id: str
    tenant: str
    role: str
    created: int
    expires: int | None
    revoked: int | None


class StoredKey(NamedTuple):
    digest: bytes
    tenant: str
    role: str
    created: int
    expires: int | None
    revoked: int | None = None

    def shown(self, id: str) -> KeyRow:
        return KeyRow(
            id=id, tenant=self.tenant, role=self.role, created=self.created, expires=self.expires, revoked=self.revoked
        )


class KeyAnswer(Answer):
    """One key, or None if there is no such live key."""

    key: KeyRow | None


def _read(store: Reader, id: str) -> StoredKey | None:
    row = store.get(keys.API_KEYS + checks.text(id, "a key's id").encode())
    return None if row is None else StoredKey(*unpack(row, Chunks()))


def _write(holder: Holder, id: str, key: StoredKey) -> KeyAnswer:
    holder.store.commit(Change({}, {keys.API_KEYS + id.encode(): pack(key)}))
    return KeyAnswer(key=key.shown(id))


def all_keys(store: Reader) -> list[KeyRow]:
    found = rows(store, keys.API_KEYS)
    return [StoredKey(*unpack(row, Chunks())).shown(place[len(keys.API_KEYS) :].decode()) for place, row in found]


class CreateKey(StoreCommand[KeyAnswer], name="create_key"):
    """Keep a new key of the request's tenant. The store learns only its id and its hash."""

    id: str
    hashed: bytes
    key_role: str
    seconds: int | None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> KeyAnswer:
        check_role(self.key_role)
        now = holder.clock()
        expires = None if self.seconds is None else now + 1000 * checks.count(self.seconds, "a key's lifetime", 1)
        return _write(holder, self.id, StoredKey(self.hashed, request.tenant, self.key_role, now, expires))


class RevokeKey(StoreCommand[KeyAnswer], name="revoke_key"):
    """Revoke a key, for good."""

    id: str

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> KeyAnswer:
        if (key := _read(holder.store, self.id)) is None:
            raise NotFound(f"there is no key {self.id!r}. `cell key list` shows them all")
        return _write(holder, self.id, key._replace(revoked=key.revoked or holder.clock()))


class FindKey(StoreCommand[KeyAnswer], name="find_key"):
    """The key with this id, if it has this hash and is not revoked."""

    id: str
    hashed: bytes

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> KeyAnswer:
        key = _read(holder.store, self.id)
        if key and hmac.compare_digest(key.digest, self.hashed) and not key.revoked:
            return KeyAnswer(key=key.shown(self.id))
        return KeyAnswer(key=None)


class KeyList(Answer):
    """Every tenant's keys."""

    api_keys: list[KeyRow]


class ListKeys(StoreCommand[KeyList], name="list_keys"):
    """Every tenant's keys."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> KeyList:
        return KeyList(api_keys=all_keys(holder.store))


class SigningSeed(Answer):
    """The seed of the store's Ed25519 key, or None if it has none yet."""

    seed: bytes | None


class SigningKey(StoreCommand[SigningSeed], name="signing_key"):
    """The store's signing key. A server offers a `new_seed`, which is kept if the store has none."""

    new_seed: bytes | None = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> SigningSeed:
        if self.new_seed and holder.store.get(keys.SIGNING_KEY) is None:
            with suppress(Stale):
                holder.store.commit(Change({keys.SIGNING_KEY: None}, {keys.SIGNING_KEY: self.new_seed}))
        return SigningSeed(seed=holder.store.get(keys.SIGNING_KEY))
