"""From a bearer token to who is calling."""

import asyncio
import time
from math import inf
from typing import NamedTuple

from cell.server import keys
from cell.server.host import Host
from cell.server.issuer import Issuer
from cell.server.refusals import TooOften, Unauthenticated
from cell_engine.commands.access import TRUSTED_SECONDS, FindKey
from cell_engine.roles import Caller

LONGEST_TOKEN = 16 * 1024
TOKENS_KEPT = 4096
LOOKUPS_AT_ONCE = 16  # A flood of wrong tokens must not take all the threads.


def bearer(header: str) -> str:
    """Return the token in an Authorization header, or "" if it has none."""
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class _Lookup(NamedTuple):
    """The search for a token's holder, which all requests that bring the token share for a moment."""

    task: asyncio.Task[Caller]
    trusted_until: float


class Credentials:
    def __init__(self, host: Host, issuer: Issuer | None) -> None:
        self._host, self._issuer = host, issuer
        self._lookups: dict[str, _Lookup] = {}
        self._room = asyncio.Semaphore(LOOKUPS_AT_ONCE)

    def admit(self, caller: Caller, role: str) -> None:
        """Let a request in, if its tenant is within its rate and its caller has the role."""
        if not self._host.tenant(caller.tenant).is_within_rate():
            raise TooOften(f"the tenant is past its limit of {self._host.limits.rate:,} requests a second; slow down")
        caller.require(role)

    async def identify(self, token: str) -> Caller:
        if not (0 < len(token) <= LONGEST_TOKEN and token.isascii()):
            raise Unauthenticated(
                "send `Authorization: Bearer KEY`. The store's owner makes one with `cell key create`"
            )
        now = time.monotonic()
        lookup = self._lookups.get(token)
        if lookup is None or lookup.trusted_until <= now:
            if len(self._lookups) >= TOKENS_KEPT:
                self._lookups.clear()
            # Trust is counted from before the read, so that a slow read cannot outlast a revocation.
            lookup = _Lookup(asyncio.create_task(self._look_up(token)), now + TRUSTED_SECONDS)
            self._lookups[token] = lookup
        caller = await asyncio.shield(lookup.task)  # One request that goes away must not cancel it for the others.
        if caller.expires <= time.time():
            raise Unauthenticated("the credential has expired; get a new one")
        return caller

    async def _look_up(self, token: str) -> Caller:
        async with self._room:
            if self._issuer and not token.startswith(keys.KEY_PREFIX):
                return await self._host.aside(self._issuer.identify, token)
            key = (await self._host.ask(FindKey(keys.id_of(token), keys.hash_of(token)))).key
        if key is None:
            raise Unauthenticated("the key is unknown or revoked. The store's owner makes one with `cell key create`")
        return Caller(key.tenant, key.role, f"key:{key.id}", (key.expires or inf) / 1000)
