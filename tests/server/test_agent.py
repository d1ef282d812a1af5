"""An agent that `cell serve` drives."""

import time

import pytest

import cell
import scripted
from cell_agent.serving.service import Service
from cell_agent.states import States
from scripted import Stalling, call
from support import WITH_SDKS, eventually

TALK = "/agent/sessions/talk"


@pytest.fixture
def model():
    with scripted.Model() as server:
        yield server


def test_the_routes_are_shut_by_default(user):
    assert user.refused("POST", f"{TALK}/messages", task="go") == (404, "not-found")


def test_a_named_tenant_talks_and_an_approval_carries_on(sh, serve, model):
    with cell.open(sh.store, tenant="acme") as node:
        States(node).deploy("reader")
    sh.environment |= model.variables()
    sh.nursery = WITH_SDKS
    server = serve("--agent", "acme:operator")
    operator = server.user("acme", "operator")
    assert server.user("acme", "submitter").refused("POST", f"{TALK}/messages", task="go") == (403, "denied")
    assert server.user("other").refused("POST", f"{TALK}/messages", task="go") == (404, "not-found")

    def reaches(status, **query):
        eventually(lambda: operator.get(TALK)["status"] == status)
        return operator.get(TALK, **query)

    model.script = [
        call("write_file", path="out", content="x"),
        "Written.",
        Stalling(""),
        call("run_command", command="true"),
    ]
    assert [operator.post(f"{TALK}/messages", task="go", nonce="1")["duplicate"] for _ in "12"] == [False, True]
    waiting = reaches("awaiting-approval")
    operator.post(f"/cells/{waiting['cell']}/operations/{waiting['operation']}/approve")
    done = reaches("idle", after=waiting["next"])
    assert (done["answer"], done["log"][0]["kind"]) == ("Written.", "approved") and (sh.directory / "out").exists()

    operator.post(f"{TALK}/messages", task="more")
    eventually(lambda: len(model.requests) == 3)
    assert operator.post(f"{TALK}/interrupt")["interrupted"] and reaches("idle")["ending"] == "interrupted"
    operator.post(f"{TALK}/messages", task="again")
    reaches("awaiting-approval")
    assert operator.post(f"{TALK}/interrupt")["interrupted"] and reaches("idle")["ending"] == "interrupted"
    assert not operator.post(f"{TALK}/interrupt")["interrupted"] and len(model.requests) == 4
    assert [row["session"] for row in operator.get("/agent/sessions")["sessions"]] == ["talk"]

    other = server.user("acme", "operator")
    assert other.refused("POST", f"{TALK}/messages", task="mine") == (409, "conflict")
    model.script = ["Nothing.", "Nothing."]
    other.post("/agent/sessions/own/messages", task="What did you do?")
    operator.post("/agent/sessions/ann/messages", task="What did you do?", user_id="ann")
    eventually(lambda: len(model.requests) == 6)
    assert "Task: go" in str(model.requests[2]) and "Written." not in str(model.requests[4:])
    assert operator.get("/agent/sessions/ann")["user_id"] == "ann" and done["user_id"].startswith("key:")
    server.process.terminate()
    assert server.process.wait() == 0


def test_a_schedule_starts_a_session_and_nothing_else_can(tmp_path, model, monkeypatch):
    for name, value in model.variables().items():
        monkeypatch.setenv(name, value)
    model.script = ["All is well."]
    with cell.open(tmp_path / "store") as node:
        States(node).deploy("reader")
        service = Service(str(tmp_path / "store"), "local", "admin", tmp_path)
        try:
            node.schedule("daily", "0 3 * * *", "agent", "Check the logs")
            with pytest.raises(cell.Faulted, match="schedule"):
                node.execute("agent", "daily@2030-01-01T03:00:00Z", "Spend the key", timeout=30)
            monkeypatch.setattr("time.time_ns", lambda now=time.time_ns: now() + 86_400 * 10**9)
            node.cell("schedule:daily").run()
            eventually(lambda: model.requests)
        finally:
            service.close()
    assert len(model.requests) == 1 and model.requests[0]["messages"][-1]["content"] == "Check the logs"
