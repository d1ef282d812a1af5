"""JWTs from an OAuth or OIDC issuer."""

import json
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException
from math import inf
from pathlib import Path
from typing import Any

import jwt

from cell.log import log
from cell.server.refusals import Unauthenticated
from cell.transport.http.address import Address
from cell_engine import checks
from cell_engine.roles import ROLES, Caller
from cell_model import digest, limits
from cell_model.errors import Busy, Error

# There is no shared-secret algorithm here: the issuer's keys are public, so anyone could sign with one of those.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
KEYS_FRESH_SECONDS = 300  # Keys older than this are fetched again.
KEYS_TRUSTED_SECONDS = 900  # If that keeps failing, they are dropped at this age: the issuer may have withdrawn them.
FETCH_AGAIN_SECONDS = 5  # Fetches are at least this far apart, whatever keys the tokens name.
FETCH_TIMEOUT_SECONDS = 10
CLOCK_SKEW_SECONDS = 60  # The issuer's clock may be this far ahead of ours.
# A name in history holds 256 bytes, which the subject shares with the name of a worker or an approver.
LONGEST_SUBJECT_BYTES = 128


class Issuer:
    """Checks tokens. `jwks` is the address or the file of the issuer's keys; without it, the issuer is asked."""

    def __init__(self, name: str, audience: str, jwks: str | None, tenant_claim: str, role_claim: str) -> None:
        self._name = name
        self._audience = audience
        self._tenant_claim = tenant_claim
        self._role_claim = role_claim
        self._keys = SigningKeys(name, jwks)

    def identify(self, token: str) -> Caller:
        """Say whose token this is. The caller must refuse it once it `expires`, for which no skew is allowed."""
        try:
            claims = self._verified_claims(token)
            tenant = checks.label(claims.get(self._tenant_claim), f"its claim `{self._tenant_claim}`")
            return Caller(tenant, self._role(claims), f"jwt:{_subject(claims)}", float(claims["exp"]))
        except Busy:
            raise
        except (jwt.PyJWTError, Error, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Unauthenticated(f"the token is refused: {error}") from None

    def _verified_claims(self, token: str) -> dict[str, Any]:
        refusal: Exception = jwt.InvalidTokenError("the issuer has no such key")
        # A token without a `kid` may have been signed with any of the keys.
        for key in self._keys.find(jwt.get_unverified_header(token).get("kid")):
            try:
                return jwt.decode(
                    token,
                    key.key,
                    algorithms=ALGORITHMS,
                    options={"require": ["exp", "iss", "aud"]},
                    audience=self._audience,
                    issuer=self._name,
                    leeway=CLOCK_SKEW_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError) as error:
                refusal = error  # The last two mean that the key is for another algorithm.
        raise refusal

    def _role(self, claims: dict[str, Any]) -> str:
        """Return the highest role that the token claims."""
        claimed = claims.get(self._role_claim, ROLES[0])
        for role in reversed(ROLES):
            if role in (claimed if isinstance(claimed, list) else [claimed]):
                return role
        raise jwt.InvalidTokenError(f"its claim `{self._role_claim}` names none of {', '.join(ROLES)}")


def _subject(claims: dict[str, Any]) -> str:
    """Return the holder's name for history, which differs for any two subjects."""
    # A token that a client got for itself may name only the client.
    named = claims.get("sub", claims.get("client_id", claims.get("azp", "anonymous")))
    encoded = checks.text(named, "its subject").encode()
    if len(encoded) > LONGEST_SUBJECT_BYTES:
        # This is longer than any subject that is kept whole, so it cannot be the same as one.
        named = f"{encoded[:100].decode(errors='ignore')}…{digest(encoded).hex()[:32]}"
    return checks.label(named, "its subject")


class SigningKeys:
    """The public keys that an issuer publishes, kept fresh."""

    def __init__(self, issuer: str, jwks: str | None) -> None:
        self._issuer = issuer
        self._jwks = jwks
        self._fetching = threading.Lock()
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -inf
        self._tried_at = -inf
        if jwks is None or "://" in jwks:
            Address(jwks or issuer)  # This refuses plain HTTP now, rather than at the first token.

    def find(self, key_id: str | None) -> list[jwt.PyJWK]:
        """Return the keys with this id, or all of them for None."""
        known = self._trusted(key_id)
        # While one thread waits for a slow issuer, the others go on if they have a key that is still trusted.
        if (not known or self._age() > KEYS_FRESH_SECONDS) and self._fetching.acquire(blocking=not known):
            try:
                self._refresh()
            finally:
                self._fetching.release()
        if self._age() > KEYS_TRUSTED_SECONDS:
            raise Busy("the server cannot get the issuer's keys; try again later")
        return self._trusted(key_id)

    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _trusted(self, key_id: str | None) -> list[jwt.PyJWK]:
        if self._age() > KEYS_TRUSTED_SECONDS:
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    def _refresh(self) -> None:
        if time.monotonic() - self._tried_at < FETCH_AGAIN_SECONDS:
            return
        try:
            self._keys = _usable_keys(self._fetch_key_set())
            self._fetched_at = time.monotonic()
        except (OSError, HTTPException, ValueError, LookupError, TypeError, Error) as error:
            log().error("cannot get the keys of the issuer %s: %s", self._issuer, error)
        self._tried_at = time.monotonic()

    def _fetch_key_set(self) -> Any:
        if self._jwks is None:
            configuration = _fetch_json(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            return _fetch_json(configuration["jwks_uri"])
        return _fetch_json(self._jwks) if "://" in self._jwks else json.loads(Path(self._jwks).read_bytes())


def _usable_keys(key_set: Any) -> list[jwt.PyJWK]:
    """A set with no usable key is still the issuer's word: it has withdrawn those that it had before."""
    usable = []
    for published in key_set["keys"]:
        with suppress(jwt.PyJWTError, ValueError, LookupError, TypeError, AttributeError):
            if published.get("use", "sig") == "sig":
                usable.append(jwt.PyJWK(published))
    return usable


def _fetch_json(url: str) -> Any:
    address = Address(url)
    with closing(address.connection(FETCH_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", address.target)
        response = connection.getresponse()
        if response.status != 200:
            raise HTTPException(f"{url} answered with the status {response.status}")
        return json.loads(response.read(limits.MIB))
