"""JWTs from an OAuth or OIDC issuer."""

import json
import threading
import time
from contextlib import closing
from http.client import HTTPException
from math import inf
from pathlib import Path
from typing import Any

import jwt

from cell.log import log
from cell.remote.address import Address
from cell.server.keys import ROLES, Caller
from cell.server.refusals import Unauthenticated
from cell_engine import checks
from cell_model import limits
from cell_model.errors import Busy, Error

# No shared-secret algorithm: the issuer's keys are public, so anyone could sign with one of those.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
KEYS_FRESH_SECONDS = 300
FETCH_AGAIN_SECONDS = 5  # at the soonest, whatever keys the tokens name
FETCH_SECONDS = 10
SUBJECT_LENGTH = 40


class Issuer:
    """`jwks` is the address or the file of its keys. Without it, the issuer is asked where they are."""

    def __init__(self, name: str, audience: str, jwks: str | None, tenant_claim: str, role_claim: str) -> None:
        self._name, self._audience, self._jwks = name, audience, jwks
        self._tenant_claim, self._role_claim = tenant_claim, role_claim
        self._lock = threading.Lock()
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -inf
        if jwks is None or "://" in jwks:
            Address(jwks or name)  # refuses plain HTTP now, and not at the first token

    def identify(self, token: str) -> Caller:
        try:
            header = jwt.get_unverified_header(token)
            claims = jwt.decode(
                token, self._key(header.get("kid")).key, ALGORITHMS, {"require": ["exp", "iss", "aud"]},
                audience=self._audience, issuer=self._name,
            )  # fmt: skip
            tenant = checks.label(claims.get(self._tenant_claim), f"its claim `{self._tenant_claim}`")
            subject = checks.label(claims.get("sub", "anonymous")[:SUBJECT_LENGTH], "its subject")
            expires = float(claims["exp"])
        except Busy:
            raise
        except (jwt.PyJWTError, Error, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Unauthenticated(f"the token is refused: {error}") from None
        claimed = claims.get(self._role_claim, ROLES[0])
        roles = [role for role in ROLES if role in (claimed if isinstance(claimed, list) else [claimed])]
        if not roles:
            raise Unauthenticated(f"the token's claim `{self._role_claim}` names none of {', '.join(ROLES)}")
        return Caller(tenant, roles[-1], f"jwt:{subject}", expires)

    def _key(self, id: str | None) -> jwt.PyJWK:
        def matching() -> list[jwt.PyJWK]:
            return [key for key in self._keys if id in (None, key.key_id) and key.public_key_use in (None, "sig")]

        with self._lock:
            if time.monotonic() - self._fetched_at > (KEYS_FRESH_SECONDS if matching() else FETCH_AGAIN_SECONDS):
                try:
                    self._keys = jwt.PyJWKSet.from_dict(self._key_set()).keys
                except (OSError, HTTPException, ValueError, LookupError, TypeError, jwt.PyJWTError, Error) as error:
                    log().error("cannot get the keys of the issuer %s: %s", self._name, error)
                self._fetched_at = time.monotonic()
            if not self._keys:
                raise Busy("the server cannot get the issuer's keys; try again later")
            if found := matching():
                return found[0]
        raise jwt.InvalidTokenError("the issuer has no such key")

    def _key_set(self) -> Any:
        if self._jwks is None:
            return _fetch(_fetch(f"{self._name.rstrip('/')}/.well-known/openid-configuration")["jwks_uri"])
        return _fetch(self._jwks) if "://" in self._jwks else json.loads(Path(self._jwks).read_bytes())


def _fetch(url: str) -> Any:
    address = Address(url)
    with closing(address.connection(FETCH_SECONDS)) as connection:
        connection.request("GET", address.target)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{url} answered with the status {response.status}")
        return json.loads(response.read(limits.MIB))
