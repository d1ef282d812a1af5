"""From a bearer token to who is calling."""

import asyncio
import time
from math import inf

from cell.server import keys
from cell.server.host import Host
from cell.server.issuer import Issuer
from cell.server.keys import Caller
from cell.server.refusals import TooOften, Unauthenticated
from cell_model.errors import Denied

LONGEST_TOKEN = 16 * 1024
TOKENS_KEPT = 4096
LOOKUPS_AT_ONCE = 16  # so that a flood of wrong tokens cannot take all the threads


def bearer(header: str) -> str:
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Credentials:
    def __init__(self, host: Host, issuer: Issuer | None) -> None:
        self._host, self._issuer = host, issuer
        self._known: dict[str, tuple[float, asyncio.Task[Caller]]] = {}
        self._room = asyncio.Semaphore(LOOKUPS_AT_ONCE)

    def admit(self, caller: Caller, role: str) -> None:
        """Let a request in, if its tenant is within its rate and its caller has the role."""
        if not self._host.tenant(caller.tenant).is_within_rate():
            raise TooOften(f"the tenant is past its limit of {self._host.limits.rate:,} requests a second; slow down")
        require(caller, role)

    async def identify(self, token: str) -> Caller:
        if not (0 < len(token) <= LONGEST_TOKEN and token.isascii()):
            raise Unauthenticated(
                "send `Authorization: Bearer KEY`. The store's owner makes one with `cell key create`"
            )
        now = time.monotonic()
        trusted_until, lookup = self._known.get(token, (0, None))
        if lookup is None or trusted_until <= now:
            if len(self._known) >= TOKENS_KEPT:
                self._known.clear()
            lookup = asyncio.create_task(self._look_up(token))
            self._known[token] = now + keys.TRUSTED_SECONDS, lookup  # counted from before the read
        caller = await asyncio.shield(lookup)
        if caller.expires <= time.time():
            raise Unauthenticated("the credential has expired; get a new one")
        return caller

    async def _look_up(self, token: str) -> Caller:
        async with self._room:
            if self._issuer and not token.startswith(keys.KEY_PREFIX):
                return await self._host.aside(self._issuer.identify, token)
            key = await self._host.aside(lambda: self._host.ask("find_key", **keys.fingerprint(token)))
        if not key:
            raise Unauthenticated("the key is unknown or revoked. The store's owner makes one with `cell key create`")
        return Caller(key["tenant"], key["role"], f"key:{key['id']}", (key["expires"] or inf) / 1000)


def require(caller: Caller, role: str) -> None:
    if not caller.may(role):
        raise Denied(f"this needs the role `{role}`, and the credential has `{caller.role}`")
