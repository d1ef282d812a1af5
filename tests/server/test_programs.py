"""Programs over HTTP, and within a tenant's terms."""

from urllib.parse import quote

import pytest

import cell
from cell_engine.commands.tenants import WithdrawActs


def test_deploy_start_and_submit_with_keys_that_hold_slashes(served, user):
    deployed = user.post("/programs", name="order", source="workflow; sleep(event); ~key", allow=["sleep"])
    assert (deployed["version"], user.get("/programs")["programs"][0]["kind"]) == (1, "workflow")
    submitter = served.user(user.tenant, "submitter")
    assert submitter.refused("POST", "/programs", name="order", source="workflow; 1") == (403, "denied")

    started = submitter.post("/programs/order/start", key="eu/1?a=%2F", value=50)
    assert (started["ending"], started["receipt"]["cell"]) == (None, started["cell"])
    ended = submitter.get(f"/cells/{quote('order/eu/1?a=%2F', safe='')}/result", wait=30)
    assert (ended["ending"], ended["state"]) == ("done", "eu/1?a=%2F")
    assert submitter.post("/programs/order/start", key="2", value=1, wait=30)["state"] == "2"
    assert submitter.refused("POST", "/programs/order/start", key="2", value=2) == (409, "conflict")
    assert served.user().refused("POST", "/programs/order/start", key="2", value=1) == (404, "not-found")

    user.post("/programs", name="sum", source="~mem + event")
    assert user.refused("GET", "/cells/sum%2Fa%2Fb") == (404, "not-found")
    assert submitter.post("/cells/sum%2Fa%2Fb/events", event=2)["key"] == "a/b"
    assert user.post("/programs", name="sum", source="~mem", dry_run=True)["different"] == 1


def test_the_python_client_and_a_tenants_terms(served, user, tmp_path):
    with cell.open(served.url, key=user.key, adapters=[cell.adapter("host")(lambda effect: "shipped")]) as node:
        for terms in ({"allow": ["owners"]}, {"steps": 10**9}, {"allow": ["owners"], "dry_run": True}):
            with pytest.raises(cell.Denied):
                node.deploy("workflow; host(1)", name="order", **terms)
        assert node.programs() == []
        node.deploy("workflow; host(1)", name="order", allow=["host"])
        assert node.execute("order", "1") == node.start("order", "2").result(timeout=30) == "shipped"
        node.deploy("host(event)", name="tool", allow=["host", "emit"])
        assert node.cell("tool/old").submit(1).state == "shipped"
        node.export(tmp_path / "all")

        served.own(WithdrawActs(["host"]), user.tenant)
        assert [row.grants for row in node.programs()] == [{}, {"emit": "allow"}]
        for name in ("tool/old", "tool/new"):
            with pytest.raises(cell.Denied):
                node.cell(name).submit(1)


def test_a_bundle_brings_no_program_beyond_the_terms(served, user, tmp_path):
    with cell.open(tmp_path / "own", tenant=user.tenant) as own:
        own.deploy("host::owners(1)", name="tool", allow=["owners"])
        own.export(tmp_path / "bundle")
    with cell.open(served.url, key=user.key) as node:
        with pytest.raises(cell.Denied, match="owners"):
            node.import_(tmp_path / "bundle")
        assert node.programs() == []


def test_a_tenant_keeps_schedules_and_starts_children_but_reaches_no_adapter_of_that_name(served, user):
    user.post("/programs", name="item", source="workflow; event")
    user.post("/programs", name="batch", source='workflow; child("item/1", 7)', allow=["child"])
    assert user.post("/programs/batch/start", key="1", value=None, wait=30)["state"] == 7
    assert user.refused("POST", "/programs", name="other", source="host::child(1)", allow=["child"]) == (403, "denied")

    operator = served.user(user.tenant, "operator")
    terms = {"name": "new year", "cron": "@yearly", "target": "item", "value": [1]}
    assert operator.refused("POST", "/schedules", **terms) == (403, "denied")
    added = user.post("/schedules", **terms)
    assert operator.post("/schedules/new%20year/pause")["paused"]
    assert [row["value"] for row in user.get("/schedules")["schedules"]] == [[1]]
    assert [row["due"] for row in user.get("/timers")["timers"]] == [added["next_at"]]
    assert served.user().get("/timers")["timers"] == []
    assert user.post("/schedules/new%20year/remove")["next_at"] is None


def test_imports_come_in_the_request_and_never_from_the_servers_disk(user, tmp_path):
    source = 'import "money.rune" as money; money.double(event)'
    imports = {"money.rune": "fn double(x) { 2 * x }"}
    user.post("/programs", name="double", source=source, imports=imports)
    assert user.post("/cells/double%2F1/events", event=4)["state"] == 8
    made = user.post("/cells", source=source, imports=imports)["cell"]
    user.post(f"/cells/{made}/upgrade", source=source, imports={"money.rune": "fn double(x) { [x, x] }"})
    assert user.post(f"/cells/{made}/events", event=4)["state"] == [4, 4]

    (tmp_path / "money.rune").write_text(imports["money.rune"])
    (tmp_path / "main.rune").write_text(source)
    assert user.refused("POST", "/cells", source=source, file=str(tmp_path / "main.rune"))[1] == "syntax"
    assert user.refused("POST", "/cells", source=source, imports={"money.rune": 1}) == (400, "invalid")


@pytest.mark.parametrize(("header", "is_kept"), [(f"00-{'a1' * 16}-{'b2' * 8}-01", True), ("00-nonsense", False)])
def test_an_event_takes_the_trace_of_its_request(user, header, is_kept):
    id = user.post("/cells", source="event")["cell"]
    user.send("POST", f"/cells/{id}/events", {"traceparent": header}, json={"event": 1}).raise_for_status()
    records = [record for commit in user.get(f"/cells/{id}/history")["history"] for record in commit["records"]]
    assert [record["parent"] for record in records if record["kind"] == "trace"] == [header] * is_kept
