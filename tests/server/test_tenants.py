"""Tenants see nothing of each other, and reach only the acts that the owner allows them."""

import json
import os

import msgpack
import pytest

import cell
from cell.holder.polling import AskForWork
from cell.stores.memory import MemoryStore
from support import COUNTER, TOOL, eventually

OWNERS = "host::owners(event)"


def command(user, name, **envelope):
    response = user.send("POST", f"/commands/{name}", json={"id": os.urandom(16).hex(), **envelope})
    assert response.status_code == 200, response.text
    reply = msgpack.unpackb(response.content)
    return reply | reply["answer"]


def test_another_tenants_cell_answers_as_an_unknown_one_on_every_route(served, user):
    other = served.user(acts=["host"])
    mine, theirs = (each.post("/cells", source=TOOL, allow=["host"], name="tool")["cell"] for each in (user, other))
    first, second = (each.post("/cells/tool/events", event=1, nonce="n") for each in (user, other))
    assert mine != theirs and not second["duplicate"]
    assert [row["cell"] for row in user.get("/cells")["cells"]] == [mine]
    assert [row["operation"] for row in user.get("/operations")["operations"]] == [first["operation"]]
    samples = {"string": "abcdef", "integer": 0, "array": [1], None: 1}
    for path, methods in served.http.get(f"{served.url}/openapi.json").json()["paths"].items():
        for method, about in methods.items() if "{cell}" in path else ():
            body = about.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            fields = {name: samples[body["properties"][name].get("type")] for name in body.get("required", ())}
            for reference in (theirs, theirs[:8]):
                answers = []
                for id in (reference, "f" * len(reference)):
                    place = path.format(cell=id, operation=second["operation"], particle=theirs)[len("/api/v1") :]
                    response = user.send(
                        method, place, {"idempotency-key": "n"}, json=fields, params={"from": 0, "to": 0, "path": "[]"}
                    )
                    answers.append((response.status_code, response.text.replace(id, "ID")))
                assert answers[0] == answers[1] and answers[0][0] == 404, path
    assert user.refused("GET", f"/export?cell={theirs}") == (404, "not-found")
    assert user.refused("POST", "/commands/inspect", id="0" * 32, cell=theirs) == (404, "not-found")
    row = {"cell": theirs, "operation": second["operation"], "attempt": "abcdef", "retry": True}
    assert [refusal["code"] for refusal in user.post("/settle", rows=[row])["refused"]] == ["not-found"]


def test_messages_streams_and_metrics_stay_within_a_tenant(served, user):
    other = served.user()
    theirs = other.post("/cells", source=COUNTER, name="target")["cell"]
    source = "send(event, 1); try { call(event, 1) } catch why { why }"
    with user.stream() as socket:
        mine = user.post("/cells", source=source, allow=["send", "call"])["cell"]
        other.post("/cells/target/events", event=0)
        for target in (theirs, "target"):
            assert "there is no cell" in user.post(f"/cells/{mine}/events", event=target)["state"]
        count = user.get(f"/cells/{mine}")["head"]["index"] + 1
        assert {json.loads(socket.recv(10))["cell"] for _ in range(count)} == {mine}
    assert other.get("/cells/target")["head"]["index"] == 1
    metrics = other.send("GET", "/metrics").text
    assert 'cell_request_seconds_count{method="POST",route="/api/v1/cells/{cell}/events",status="200"} 1.0' in metrics


def test_a_key_for_local_does_not_reach_the_whole_store(served, user):
    user.post("/cells", source=COUNTER)
    local = served.user("local")
    local.post("/cells", source=COUNTER)
    assert local.post("/verify")["cells"] == len(local.get("/cells")["cells"])
    assert user.tenant.encode() not in local.send("GET", "/export").content
    assert local.send("POST", "/import", content=user.send("GET", "/export").content).status_code == 403
    assert local.refused("POST", "/cells", source=OWNERS, allow=["owners"]) == (403, "denied")
    for name in (
        "export",
        "import_bundle",
        "confined",
        "create_key",
        "signing_key",
        "allow_acts",
        "tend",
        "deploy_python",
    ):
        assert local.refused("POST", f"/commands/{name}", id="0" * 32) == (404, "not-found")


@pytest.mark.parametrize("beyond", [{"allow": ["owners"]}, {"ask": ["owners"]}, {"steps": 10_000_001}])
def test_there_is_no_way_to_more_than_the_owner_allows(served, user, beyond, tmp_path):
    assert user.refused("POST", "/cells", source=OWNERS, **beyond) == (403, "denied")
    with cell.open(MemoryStore(), tenant=user.tenant) as elsewhere:
        elsewhere.create(OWNERS, **beyond).export(tmp_path / "bundle")
    assert user.send("POST", "/import", content=(tmp_path / "bundle").read_bytes()).status_code == 403
    assert user.get("/cells")["cells"] == []
    with cell.open(served.shell.store, tenant=user.tenant) as owner:
        owner.create("0", name="given", **beyond)
    assert user.refused("POST", "/cells/given/fork") == (403, "denied")
    assert user.refused("POST", "/cells/given/upgrade", source=OWNERS) == (403, "denied")


def test_an_act_reaches_the_owners_adapter_only_while_it_is_allowed(served, user):
    sh, source = served.shell, "if event { sleep(event); } host::owners(0)"
    user.post("/cells", source=source, allow=["sleep"], name="one")
    assert user.refused("POST", "/cells/one/grant", act="owners") == (403, "denied")
    assert user.refused("POST", "/tallies/x", allow=["owners"]) == (403, "denied")
    assert user.refused("POST", "/cells/one/events", event=False) == (422, "denied")
    assert "owners" in sh("tenant", "allow", user.tenant, "owners")["acts"]
    user.post("/cells/one/grant", act="owners")
    assert user.post("/cells/one/events", event=False)["state"] == f"{user.tenant} reached it"
    user.post("/cells", source=OWNERS, ask=["owners"], name="two")
    operation = user.post("/cells/two/events", event=0)["operation"]
    assert sh("tenant", "revoke", user.tenant, "owners")["cells"] == 2
    assert user.refused("POST", "/cells/one/events", event=False) == (422, "denied")
    user.send("POST", f"/cells/two/operations/{operation}/approve")
    assert "not granted" in eventually(lambda: user.get("/cells/two")["fault"])
    assert user.post("/verify")["ok"]
    listed = {"tenant": user.tenant, "acts": ["call", "emit", "host", "send", "sleep"], "steps": 10_000_000}
    assert listed in sh("tenant", "list")["tenants"]


def test_a_remote_worker_is_offered_only_its_tenants_work_and_hides_none(served, user):
    other = served.user(acts=["host"])
    mine, theirs = (each.post("/cells", source=TOOL, allow=["host"], name="tool")["cell"] for each in (user, other))
    for each in (user, other):
        each.post("/cells/tool/events", event=1)
    asking = {"acts": ["host"], "most": 100, "seconds": 0}
    for each, offered in ((user, mine), (other, theirs)):
        assert command(each, "offers", arguments=asking | {"worker": "a"})["offers"] == [
            {"tenant": each.tenant, "cell": offered}
        ]
    offers = served.own(AskForWork("a", ["host"], 1000, 0), None).answer.offers
    owners = [[offer.tenant, offer.cell] for offer in offers]
    assert {mine, theirs} <= {id for _, id in owners}
    local = served.user("local")
    assert command(local, "offers", arguments=asking | {"worker": "a"})["offers"] == []
    assert command(other, "claim", cell="tool", taker=[["w", False], {"host": [1, 0]}, 1])["effect"]
    assert [command(each, "idle", arguments={"acts": {"host": [1, 0]}})["idle"] for each in (user, other)] == [0, 1]
    for lease in ("w", other.get("/cells/tool")["pending"][0]["taker"]):
        command(user, "renew", arguments={"alive": False}, taker=[[lease, False], {}, 0])
    assert other.get("/cells/tool")["status"] == "running"
