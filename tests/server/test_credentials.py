"""Who gets in."""

import json
import re
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.exceptions import ConnectionClosed, InvalidStatus

import cell
from cell.server.issuer import Issuer
from cell.server.keys import id_of, mint
from cell.server.refusals import Unauthenticated
from cell_engine.commands.tenants import AllowActs
from cell_engine.roles import ROLES
from support import COUNTER, TOOL


@pytest.fixture(scope="module")
def routes(served):
    """Each row of the running server's route table, those of extensions too, with its role."""
    paths = served.http.get(f"{served.url}/openapi.json").json()["paths"]
    return [
        (method, re.sub(r"{\w+}", "x", path.removeprefix("/api/v1")), re.search("`(.*)`", about["description"])[1])
        for path, methods in paths.items()
        for method, about in methods.items()
    ]


@pytest.fixture(scope="module")
def strangers(served):
    revoked, valid, expired = served.user(), served.user(), served.user(seconds=1)
    expired_by = time.time() + 1
    assert expired.get("/me") and revoked.get("/me")
    served.shell("key", "revoke", id_of(revoked.key))
    assert revoked.refused("GET", "/me") == (401, "denied")
    time.sleep(max(0, expired_by - time.time()))
    return [expired, revoked, *map(served.bearing, (None, mint(), valid.key[:-1] + "x", "a.b.c"))]


def test_every_route_refuses_a_missing_wrong_revoked_or_expired_key(routes, strangers):
    assert ("post", "/tallies/x", "submitter") in routes
    for method, path, _ in routes:
        assert {stranger.refused(method, path) for stranger in strangers} == {(401, "denied")}, path


def test_every_route_needs_its_role_and_no_higher_one(served, routes):
    users = [served.user(role=role) for role in ROLES]
    for method, path, role in routes:
        denied = [user.send(method, path).status_code == 403 for user in users]
        assert denied == [rank < ROLES.index(role) for rank in range(len(ROLES))], path


def test_a_reader_has_no_route_that_writes(routes):
    reads = {
        "identify",
        "inspect",
        "show",
        "diff",
        "history",
        "cells",
        "pending",
        "chunk",
        "watch",
        "tenants",
        "count_faults",
        "changes",
        "cell_faults",
        "faults",
        "feed",
        "follow_feed",
        "programs",
        "schedules",
        "status",
        "timers",
    }
    posts = {path for method, path, role in routes if role == "reader" and method != "get"}
    assert {path for path in posts if path.startswith(("/cells", "/commands"))} == {f"/commands/{r}" for r in reads}


def test_a_submitter_cannot_take_by_bringing_a_taker(served):
    taker = [["w", False], {"host": [1, 0]}, 1]
    assert served.user(role="submitter").refused("POST", "/commands/run", id="0" * 32, cell="x", taker=taker)[0] == 403


def test_the_stream_refuses_them_too(served, strangers):
    for stranger in strangers:
        if stranger.key:
            with pytest.raises(InvalidStatus, match="401"), stranger.stream():
                pass
        with stranger.stream(f"token={served.user().key}", header=False) as socket:
            socket.send(json.dumps({"token": stranger.key}))
            with pytest.raises(ConnectionClosed, match="4401"):
                socket.recv(10)


def test_a_revoked_key_gets_nothing_more_on_an_open_stream(served, user):
    reader = served.user(user.tenant, "reader")
    user.post("/cells", source=COUNTER, name="counter")
    with reader.stream() as socket:
        assert json.loads(socket.recv(10))["index"] == 0
        served.shell("key", "revoke", id_of(reader.key))
        user.post("/cells/counter/events", event=1)
        with pytest.raises(ConnectionClosed, match="4401"):
            socket.recv(10)


def test_a_key_is_shown_once_and_only_its_hash_is_kept(sh):
    made = sh("key", "create", "--tenant", "acme", "--role", "reader")
    (listed,) = sh("key", "list")["keys"]
    assert (made["tenant_id"], listed["id"], listed["role"]) == ("acme", made["id"], "reader")
    secret = made["key"][-64:]
    files = [path.read_bytes() for path in sh.directory.rglob("*") if path.is_file()]
    assert not any(secret.encode() in data or bytes.fromhex(secret) in data for data in files)
    assert secret not in str(listed)


def test_a_jwt_needs_the_signature_issuer_audience_and_expiry(serve, issuer):
    url, key = issuer
    server = serve("--issuer", url, "--audience", "cell")

    def holder(key=key, algorithm="ES256", kid="one", **changes):
        claims = {"iss": url, "aud": "cell", "exp": time.time() + 60, "sub": "robot", "tenant": "acme"} | changes
        given = {name: value for name, value in claims.items() if value is not None}
        return server.bearing(jwt.encode(given, key, algorithm, {"kid": kid}))

    me = holder().get("/me")
    assert (me["tenant"], me["role"], me["credential"]) == ("acme", "reader", "jwt:robot")
    assert holder().refused("POST", "/cells", source=COUNTER) == (403, "denied")
    assert holder(role=["staff", "admin"]).post("/cells", source=COUNTER)["receipt"]["tenant"] == "acme"
    assert holder(iat=time.time() + 30, nbf=time.time() + 30).get("/me")
    assert holder(sub=None, client_id="billing").get("/me")["credential"] == "jwt:billing"
    account = "system:serviceaccount:payments-production:worker-"
    assert holder(sub=account).get("/me")["credential"] == f"jwt:{account}"
    operators = [holder(sub=stem + end, role="admin") for stem in (account, "é" * 250) for end in "ab"]
    assert len({operator.get("/me")["credential"] for operator in operators}) == 4
    with cell.open(server.url, key=operators[-1].key, adapters=[cell.adapter("host")(lambda effect: 2)]) as node:
        server.own(AllowActs(["host"]), "acme")
        assert node.create(TOOL, allow=["host"]).submit(1).state == 2
    for wrong in (
        {"exp": time.time() - 2}, {"nbf": time.time() + 600}, {"iss": url[:-1]}, {"sub": "a\0b"},
        {"key": ec.generate_private_key(ec.SECP256R1())}, {"key": None, "algorithm": "none"}, {"kid": "two"},
        {"key": "s" * 32, "algorithm": "HS256"}, {"iss": "https://other.example"}, {"aud": "other"}, {"aud": None},
        {"exp": 1}, {"exp": None}, {"tenant": None}, {"tenant": "a\0b"}, {"tenant": 7}, {"role": "root"},
    ):  # fmt: skip
        assert holder(**wrong).refused("GET", "/me") == (401, "denied"), wrong
    with holder(exp=int(time.time()) + 2).stream("from=now") as socket, pytest.raises(ConnectionClosed, match="4401"):
        socket.recv(10)


class KeyFile:
    """An issuer whose keys are in a file, and a clock that the test moves."""

    def __init__(self, path):
        self.path, self.now = path, 0
        self.issuer = Issuer("issuer", "cell", str(path), "tenant", "role")
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        self.publish(self.public)

    def publish(self, *keys):
        self.path.write_text(json.dumps({"keys": keys}))

    def identify(self, after=0):
        self.now += after
        claims = {"iss": "issuer", "aud": "cell", "exp": time.time() + 60, "tenant": "acme"}
        return self.issuer.identify(jwt.encode(claims, self.key, "ES256"))


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    keys = KeyFile(tmp_path / "keys.json")
    monkeypatch.setattr("cell.server.issuer.time", SimpleNamespace(monotonic=lambda: keys.now))
    return keys


@pytest.mark.parametrize("left", [[], [{"kty": "unheard-of"}], [None]])
def test_a_key_that_the_issuer_withdraws_is_refused(key_file, left):
    assert key_file.identify()
    key_file.publish(*left)
    with pytest.raises(Unauthenticated, match="no such key"):
        key_file.identify(after=301)


def test_keys_outlast_a_short_outage_of_the_issuer_but_not_a_long_one(key_file):
    assert key_file.identify()
    key_file.path.unlink()
    assert key_file.identify(after=600)
    with pytest.raises(cell.Busy):
        key_file.identify(after=301)
    key_file.publish(key_file.public)
    assert key_file.identify(after=6)


def test_a_token_without_a_key_id_may_be_signed_with_any_key(key_file):
    other = jwt.algorithms.ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP256R1()).public_key(), as_dict=True)
    key_file.publish(other, key_file.public)
    assert key_file.identify().tenant == "acme"
