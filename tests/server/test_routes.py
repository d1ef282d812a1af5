"""The API as a program in another language meets it."""

import json
import re
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import cell
from cell.server import receipts
from cell.server.host import REQUESTS_AT_ONCE
from cell_engine.commands.tenants import AllowActs
from support import COUNTER, TOOL, eventually


def test_a_cells_whole_life_and_a_receipt_for_each_write(served, user):
    def write(path, **body):
        answer = user.post(path, **body)
        signed = receipts.verify(answer, served.public_key)
        assert (signed["cell"], signed["commit"]) == (answer["cell"], answer.get("head", {}).get("commit"))
        return answer

    here, credential = "/cells/a%2Fb%20%C3%A9", user.get("/me")["credential"]
    assert write("/cells", source=TOOL, initial=10, ask=["host"], name="a/b é")["created"]
    refused = write(f"{here}/events", event=0)["operation"]
    assert "no" in write(f"{here}/operations/{refused}/deny", reason="no")["fault"]
    operation = f"{here}/operations/{write(f'{here}/events', event=1)['operation']}"
    write(f"{operation}/approve")
    write(f"{operation}/retry", attempt=write(f"{operation}/take", taker="desk")["attempt"])
    attempt = write(f"{operation}/take")["attempt"]
    assert user.refused("POST", f"{here}/cancel") == (409, "unknown-outcome")
    assert write(f"{operation}/outcome", attempt=attempt, value=5)["state"] == 15
    records = [record for commit in user.get(f"{here}/history")["history"] for record in commit["records"]]
    named = [record.get("by") or record["taker"] for record in records if record["kind"] in ("approval", "attempt")]
    assert named == [credential, f"{credential}/desk", credential]
    assert user.get(f"{here}/records/{attempt[:8]}")["kind"] == "attempt"
    assert user.get(f"{here}/diff", **{"from": 0, "to": user.get(here)["head"]["index"]})["changes"][0]["after"] == 15
    assert user.get(here, at=0)["state"] == 10 and "state" not in user.get(here, states="false")
    assert "receipt" not in user.post(f"{here}/upgrade", source=COUNTER, dry_run=True)
    write(f"{here}/upgrade", source=COUNTER)
    assert write(f"{here}/batches", events=[1, 2], nonce="n", queue_only=True)["admitted"] == 2
    assert write(f"{here}/run")["state"] == write(f"{here}/fork")["state"] == 18
    assert write(f"{here}/grant", act="emit")["grants"] != write(f"{here}/revoke", act="emit")["grants"]
    assert user.post(f"{here}/verify")["ok"]
    lifecycles = [write(f"{here}/{step}")["lifecycle"] for step in ("pause", "resume", "cancel", "dismiss", "retire")]
    assert lifecycles == ["paused", "active", "active", "active", "retired"]
    assert write(f"{here}/purge")["purged"]


def test_listings_come_in_pages_and_settle_signs_each_cell(user):
    for _ in range(3):
        view = user.post(f"/cells/{user.post('/cells', source=TOOL, allow=['host'])['cell']}/events", event=1)
        user.post(f"/cells/{view['cell']}/operations/{view['operation']}/take")
    for name in ("cells", "operations"):
        first = user.get(f"/{name}", limit=2)
        second = user.get(f"/{name}", limit=2, after=first["next"])
        assert (len(first[name]), len(second[name]), second["next"]) == (2, 1, None)
    rows = [row | {"value": 2} for row in user.get("/operations", status="unknown-outcome")["operations"]]
    answer = user.post("/settle", rows=[*rows, 7])
    assert (answer["settled"], len(answer["refused"]), len(answer["receipts"])) == (3, 1, 3)


def test_many_cells_take_one_command_and_each_has_a_receipt(user):
    for number in range(3):
        user.post("/cells", source=COUNTER, initial=number, name=f"counter {number}")
    assert user.post("/pause", where="~mem > 0", dry_run=True)["matched"] == 2
    answer = user.post("/pause", where="~mem > 0")
    assert (answer["done"], len(answer["receipts"])) == (2, 2)
    assert [row["name"] for row in user.get("/cells", status="paused", search="R 2")["cells"]] == ["counter 2"]
    assert user.get("/status")["lifecycles"] == {"active": 1, "paused": 2}
    assert re.search(r'cell_cells{.*status="idle".*} 3.0', user.send("GET", "/metrics").text)
    user.post("/cells/counter 2/retire")
    assert [receipt["commit"] for receipt in user.post("/purge", where="true")["receipts"]] == [None]


def test_the_idempotency_key_is_the_nonce_and_a_fault_has_a_receipt(served, user):
    user.post("/cells", source=COUNTER, name="counter")

    def submit(event, key):
        return user.send("POST", "/cells/counter/events", {"idempotency-key": key.encode()}, json={"event": event})

    assert submit(1, "").json()["code"] == "invalid"

    assert [submit(1, "é").json()["duplicate"] for _ in range(2)] == [False, True]
    assert user.post("/cells/counter/events", event=1, nonce="é")["duplicate"]
    assert submit(1.0, "é").json()["code"] == "conflict"
    faulted = submit("text", "other")
    assert (faulted.status_code, faulted.json()["code"]) == (422, "faulted")
    assert receipts.verify(faulted.json(), served.public_key)["index"] == 2


def test_bodies_are_nouns(user):
    user.post("/cells", source="event", name="echo", initial=None)

    def echo(text):
        return user.send("POST", "/cells/echo/events", content=b'\xef\xbb\xbf{"event": %s}' % text)

    deep = b"[" * 200 + b"]" * 200
    for text in (b"%d" % (2**256 - 1), b"1.0", b"null", b'{"a":1,"b":"\\u00e9"}', b'"%s"' % (b"x" * 99_999), deep):
        assert b'"state":%s,' % text in echo(text).content
    for text in (b"NaN", b"1e999", b'{"a":1,"a":2}', b'"\\ud800"', b'"\xff"', b'1, "extra": 2', b""):
        assert echo(text).json()["code"] == "invalid"
    for text in (b"%d" % 2**256, b"[%s]" % deep, b"[" * 100_000):
        assert echo(text).json()["code"] == "limit"


def test_a_state_too_large_for_json_is_named_instead(user):
    source = "let x = [0]; for i in range(27) { rebind x = [x, x]; } x"
    view = user.post(f"/cells/{user.post('/cells', source=source)['cell']}/events", event=0)
    for shown in (view, user.get(f"/cells/{view['cell']}"), *user.get("/cells")["cells"]):
        assert "state" not in shown and shown["large_state"]["bytes"] > 2**27


def test_callers_who_wait_leave_room_for_the_answer(user):
    user.post("/cells", source=TOOL, allow=["host"], name="tool")
    operation = f"/cells/tool/operations/{user.post('/cells/tool/events', event=1)['operation']}"
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        waits = [pool.submit(user.post, "/cells/tool/run", wait=20) for _ in range(REQUESTS_AT_ONCE)]
        eventually(lambda: f"cell_waiting {REQUESTS_AT_ONCE}" in user.send("GET", "/metrics").text)
        user.post(f"{operation}/outcome", attempt=user.post(f"{operation}/take")["attempt"], value=3)
        assert {wait.result()["state"] for wait in waits} == {3}


def test_a_receipt_verifies_with_the_public_key_alone(served, user, sh):
    answer = user.post("/cells", source=COUNTER)
    receipt, pinned = answer["receipt"], ("--public-key", served.public_key)
    signed = json.dumps([receipt[name] for name in ("cell", "commit", "index", "public_key", "tenant")])
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(served.public_key))
    key.verify(bytes.fromhex(receipt["signature"]), f"cell receipt 1\n{signed.replace(' ', '')}".encode())
    assert sh("verify", "--receipt", sh.write("good", json.dumps(answer)), *pinned)["key_checked"]
    forged = receipts.Signer(bytes(32)).receipt(user.tenant, answer["cell"], answer["head"])
    sh.refused("corrupt", "verify", "--receipt", sh.write("forged", json.dumps(forged)), *pinned)
    assert "--public-key" in sh.refused("invalid", "verify", "--receipt", "forged")["error"]
    assert not (sh.directory / "store").exists()
    assert served.shell("verify", "--receipt", sh.directory / "good")["key_checked"]
    served.shell.refused("corrupt", "verify", "--receipt", sh.directory / "forged")
    with pytest.raises(cell.Corrupt, match="another cell or commit"):
        receipts.verify(answer | {"head": {"index": 1, "commit": "0" * 64}}, served.public_key)
    with pytest.raises(cell.Corrupt, match="another cell or commit"):
        receipts.verify({"view": {"cell": "0" * 64}, "receipt": receipt}, served.public_key)
    for name, value in receipt.items():
        for other in (None, False, 0.0, "0" * len(str(value))):
            with pytest.raises(cell.Corrupt):
                receipts.verify(receipt | {name: other}, served.public_key)
    with pytest.raises(cell.Invalid):
        receipts.verify(receipt | {"state": 1}, served.public_key)


def test_a_database_says_which_key_to_expect_once_it_has_one(sh, serve, database):
    sh.store = database
    cell.open(database).close()
    forged = sh.write("forged", json.dumps(receipts.Signer(bytes(32)).receipt("local", "0" * 64, None)))
    sh.refused("invalid", "verify", "--receipt", forged)
    answer = serve().user().post("/cells", source=COUNTER)
    assert sh("verify", "--receipt", sh.write("good", json.dumps(answer)))["ok"]
    sh.refused("corrupt", "verify", "--receipt", forged)


def test_an_added_route_gets_fields_receipts_and_errors(served, user):
    answer = user.post("/tallies/visits", by=2)
    signed = receipts.verify(answer, served.public_key)
    assert (answer["total"], answer["tenant"], signed["index"]) == (2, user.tenant, 1)
    assert user.refused("POST", "/tallies/visits", by="two") == (400, "invalid")
    failed = user.send("POST", "/tallies/visits", json={"by": 13})
    assert failed.status_code == 500 and "ValueError" in served.log.read_text()
    assert "a payload" not in failed.text + served.log.read_text()


def test_only_files_of_the_console_are_public(served):
    page = served.http.get(served.url)
    assert "<title>" in page.text and "default-src 'self'" in page.headers["content-security-policy"]
    assert served.http.get(f"{served.url}/health").json() == {"ok": True}
    for path in ("/%2e%2e/keys.py", "/%00", "/" + "x" * 5000):
        assert served.http.get(served.url + path).status_code == 404


def test_an_endless_program_does_not_hold_up_other_requests(served, user):
    served.own(AllowActs([], 30_000_000), user.tenant)
    user.post("/cells", source="while true { } 0", name="endless", steps=30_000_000)
    user.post("/cells", source=COUNTER, name="counter")
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(user.refused, "POST", "/cells/endless/events", event=0)
        eventually(lambda: user.get("/cells/endless")["head"]["index"])
        assert [user.post("/cells/counter/events", event=1)["state"] for _ in range(3)] == [1, 2, 3]
        assert not endless.done()
        assert endless.result() == (422, "limit")


def test_limits_logs_and_a_graceful_stop(serve, sh):
    slow = ("--exec", "host=touch started; while [ ! -e go ]; do sleep 0.02; done; echo 5")
    server = serve("--rate", 5, "--max-body", 1, "--max-bundle", 1, "--access-log", *slow)
    greedy, user = server.user(), server.user(acts=["host"])
    for path, body in (("/cells", b" " * 2**21), ("/cells", iter([b" " * 2**20] * 2)), ("/import", b" " * 2**21)):
        assert greedy.send("POST", path, content=body).status_code == 413
    eventually(lambda: greedy.refused("GET", "/me") == (429, "limit"))
    user.post("/cells", source=TOOL, allow=["host"], name="private-name")
    with ThreadPoolExecutor() as pool, user.stream():
        under_way = pool.submit(user.post, "/cells/private-name/events", event="private-event")
        eventually((sh.directory / "started").exists)
        server.process.send_signal(signal.SIGTERM)
        threading.Timer(0.3, sh.write, ("go", "")).start()
        assert under_way.result()["state"] == 5
    assert server.process.wait(30) == 0
    log = server.log.read_text()
    assert {line.get("status") for line in map(json.loads, log.splitlines())} == {None, 200, 413, 429}
    assert "private" not in log and user.key[-64:] not in log


def test_strangers_cannot_use_up_memory_or_descriptors(serve):
    server = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (320, 320)))
    place = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    with socket.create_connection(place, 10) as endless, pytest.raises(ConnectionError):
        endless.sendall(b"GET / HTTP/1.1\r\nx: " + b"x" * 2**26)
    with ExitStack() as silent:
        for _ in range(400):
            silent.enter_context(socket.create_connection(place))
        assert server.user().post("/cells", source=COUNTER)["created"]


def test_without_the_extra_serve_says_how_to_install_it(sh):
    program = "import sys; sys.modules['uvicorn'] = None; sys.argv[1:] = ['serve']; import cell_cli.__main__"
    assert "pip install '.[server]'" in sh.python(program, fresh=True).communicate()[1]


def test_two_servers_share_a_store_and_its_keys(anywhere, serve):
    first, second = serve(), serve()
    here = first.user()
    there = second.bearing(here.key)
    assert first.public_key == second.public_key
    with there.stream() as stream:
        here.post("/cells", source=COUNTER, name="counter")
        assert [each.post("/cells/counter/events", event=1)["state"] for each in (here, there, here)] == [1, 2, 3]
        assert [json.loads(stream.recv(10))["index"] for _ in range(4)] == [0, 1, 2, 3]
        assert there.refused("POST", "/cells/counter/grant", act="host") == (403, "denied")
        first.process.kill()
        assert there.post("/cells/counter/events", event=1)["state"] == json.loads(stream.recv(10))["index"] == 4
    second.shell("key", "revoke", there.get("/me")["credential"].removeprefix("key:"))
    assert there.refused("GET", "/me") == (401, "denied")


def test_a_fault_is_listed_redriven_and_dismissed(user):
    here = f"/cells/{user.post('/cells', source='event.tpyo')['cell']}"
    for number in (1, 2, 3):
        assert user.refused("POST", f"{here}/events", event={"typo": number}) == (422, "faulted")
    page = user.get("/faults", limit=2)
    first, second = (row["event"] for row in page["faults"])
    assert len(user.get("/faults", after=page["next"])["faults"]) == 1
    assert user.refused("POST", f"{here}/redrive") == (422, "faulted")
    user.post(f"{here}/upgrade", source="event.typo")
    assert user.post(f"{here}/dismiss", event=first)["changed"]
    assert user.post(f"{here}/redrive", event=second)["state"] == 2
    assert user.post("/redrive", where="true")["done"] == 1
    assert (user.get(here)["state"], user.get("/faults")["faults"]) == (3, [])


def test_a_bare_slash_in_a_name_is_explained(user):
    refusal = user.send("POST", "/cells/account/ann/events", json={"event": 1})
    assert refusal.status_code == 404 and "%2F" in refusal.json()["error"]
