"""CellState's own client, unchanged, against `cell serve`. It defaults to a hosted address, so each is given ours."""

import asyncio

import httpx
import pytest
from cellstate import CellstateClient, SimpleMemory, models
from cellstate.http import AuthenticationError, AuthorizationError, CellstateError, NotFoundError, ValidationError


@pytest.fixture
def mended_delete(monkeypatch):
    """The client gives httpx's `delete` a `json` that it does not take, so it fails before it sends anything."""
    monkeypatch.setattr(httpx.AsyncClient, "delete", lambda self, url, json: self.request("DELETE", url, json=json))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def connect(served, user, run):
    clients = []

    def client(address="", key=user.key, tenant=user.tenant):
        clients.append(CellstateClient(api_key=key, tenant_id=tenant, base_url=served.url + address))
        return clients[-1]

    def simple(address="", **owner):
        memory = SimpleMemory(api_key=user.key, base_url=served.url + address, **owner)
        clients.append(memory._client)
        return memory

    client.simple = simple
    yield client
    for one in clients:
        run(one.close())


def fill(run, client, text, **task_fields):
    task = run(client.trajectories.create("Fix the login", **task_fields))["trajectory_id"]
    scope = run(client.scopes.create(task, "chat", purpose="debugging"))["scope_id"]
    turn = run(client.turns.create(scope, "User", text, tool_calls={"name": "grep"}))["turn_id"]
    artifact = run(client.artifacts.create(task, scope, "Code", "patch", text, 0, confidence=0.9))["artifact_id"]
    note = run(client.notes.create("Insight", "Quokka", text, [task], [artifact], metadata={"title": 1}))["note_id"]
    return task, scope, turn, artifact, note


def test_agents(run, connect, mended_delete):
    agents = connect().agents
    agent = models.AgentResponse(**run(agents.register("coder", ["python"], metadata={"team": "a"})))
    run(agents.register("reviewer"))
    assert run(agents.update(agent.agent_id, status="Active"))["capabilities"] == ["python"]
    assert models.HeartbeatResponse(**run(agents.heartbeat(agent.agent_id))).last_heartbeat > agent.last_heartbeat
    assert run(agents.get(agent.agent_id))["metadata"] == {"team": "a"}
    assert [one.agent_type for one in models.ListAgentsResponse(**run(agents.list(status="Active"))).agents] == [
        "coder"
    ]
    second = run(agents.list(limit=1, offset=1))
    assert second["total"] == 2 and [one["agent_type"] for one in second["agents"]] == ["reviewer"]
    run(agents.unregister(agent.agent_id))
    assert run(agents.list())["total"] == 1


def test_a_task_from_start_to_end(run, connect, user, mended_delete):
    client = connect()
    agent = run(client.agents.register("coder"))["agent_id"]
    task, scope, turn, artifact, note = fill(run, client, "Retry the login once", agent_id=agent)
    child = run(client.trajectories.create("Test it", parent_trajectory_id=task))["trajectory_id"]
    assert run(client.trajectories.update(task, description="soon"))["name"] == "Fix the login"
    assert models.TrajectoryResponse(**run(client.trajectories.get(task))).description == "soon"
    assert models.ListTrajectoriesResponse(**run(client.trajectories.list(agent_id=agent))).total == 1
    assert [one["trajectory_id"] for one in run(client.trajectories.list_children(task))["trajectories"]] == [child]

    assert run(client.scopes.update(scope, token_budget=99))["purpose"] == "debugging"
    run(client.scopes.checkpoint(scope, "half way"))
    assert models.ScopeResponse(**run(client.scopes.get(scope))).checkpoint.context_state == "half way"
    assert [one["name"] for one in run(client.trajectories.list_scopes(task))] == ["chat"]
    assert run(client.turns.create(scope, "Assistant", "Done", token_count=7))["sequence"] == 1
    assert models.TurnResponse(**run(client.turns.get(turn))).tool_calls == {"name": "grep"}
    assert [one["role"] for one in run(client.scopes.list_turns(scope))] == ["User", "Assistant"]

    assert run(client.artifacts.update(artifact, name="fix"))["content"] == "Retry the login once"
    assert models.ArtifactResponse(**run(client.artifacts.get(artifact))).provenance.confidence == 0.9
    assert models.ListArtifactsResponse(**run(client.artifacts.list(scope_id=scope, artifact_type="Code"))).total == 1
    assert [one["name"] for one in run(client.scopes.list_artifacts(scope))] == ["fix"]
    assert run(client.notes.update(note, content="Retry the login twice"))["metadata"] == {"title": 1}
    read = models.NoteResponse(**run(client.notes.get(note)))
    assert (read.note_type, read.title, read.source_artifact_ids) == ("Insight", "Quokka", [artifact])
    assert [models.ListNotesResponse(**run(client.notes.list(kind))).total for kind in ("Insight", "Fact")] == [1, 0]

    assert models.SearchResponse(**run(client.notes.search("quokka", min_score=0.5))).results[0].note.note_id == note
    assert models.SearchResponse(**run(client.artifacts.search("login", task))).results[0].artifact.name == "fix"
    assert {found["id"] for found in run(client.search.search("login"))["results"]} >= {turn, artifact, note}
    assert [found["id"] for found in run(client.search.search("login", ["Note"]))["results"]] == [note]
    gathered = run(client.assemble_context(task, relevance_query="login", max_turns=1))
    assert gathered["meta"]["total_items"] == 3 and gathered["turns"][0]["content"] == "Done"
    assert run(client.assemble_context(child, include_hierarchy=True))["parent_trajectories"][0]["agent_id"] == agent
    whole, short = (run(client.context.assemble(task, scope, "login", most)) for most in (None, 9))
    assert whole["context"].split("\n\n")[::3] == ["Retry the login twice", "Assistant: Done"]
    assert (short["context"], short["truncated"], whole["truncated"]) == ("Assistant: Done", True, False)
    assert user.post("/search", query="twice")["results"][0]["id"] == note

    assert not run(client.scopes.close(scope))["is_active"] and not run(client.scopes.list_turns(scope))
    ended = run(client.trajectories.report_outcome(task, {"status": "Success", "summary": "Fixed"}))
    assert (ended["status"], models.TrajectoryResponse(**ended).outcome.summary) == ("Completed", "Fixed")
    for manager, id in ((client.notes, note), (client.artifacts, artifact), (client.trajectories, task)):
        run(manager.delete(id))
        with pytest.raises(NotFoundError):
            run(manager.get(id))


def test_rows_from_cells_own_routes_fit_the_clients_models(run, connect, user):
    client, task = connect(), user.post("/trajectories", title="Plan")["id"]
    scope = user.post("/scopes", trajectory_id=task)["id"]
    user.post("/agents", name="planner")
    user.post("/turns", scope_id=scope, role="user", content="Hello")
    user.post("/artifacts", trajectory_id=task, type="code", title="A plan", content="Go")
    user.post("/notes", content="Plans change", type="lesson", metadata={"cellstate": 3})
    assert models.ListAgentsResponse(**run(client.agents.list())).agents[0].agent_type == "planner"
    assert models.TrajectoryResponse(**run(client.trajectories.get(task))).status == "Active"
    assert models.ScopeResponse(**run(client.scopes.get(scope))).is_active
    assert models.TurnResponse(**run(client.scopes.list_turns(scope))[0]).role == "User"
    assert models.SearchResponse(**run(client.search.search("plan"))).total == 2


def test_simple_memory(run, connect, mended_delete):
    memory = connect.simple()
    added = run(memory.add("The user prefers dark mode"))
    run(memory.add("Deploys are frozen on Fridays"))
    assert len(added.receipt) == 64 and memory.history()[0].receipt == added.receipt
    assert [(found.id, found.level) for found in run(memory.recall("dark mode"))] == [(added.id, "raw")]
    assert run(memory.search("deploy"))[0].content == "Deploys are frozen on Fridays"
    assert run(memory.context("what does the user prefer?")).text == "The user prefers dark mode"
    assert len(run(memory.get_all())) == 2
    run(memory.forget(added.id))
    assert run(memory.forget_all("Fridays")).count == 1 and not run(memory.get_all())


def test_simple_memory_keeps_people_apart(run, connect, user):
    ann, bob = (connect.simple(f"/users/{name}", user_id=name) for name in ("ann", "bob"))
    run(ann.add("My PIN is 1234"))
    run(bob.add("My PIN is 9876"))
    for memory, text in ((ann, "My PIN is 1234"), (bob, "My PIN is 9876")):
        assert [found.content for found in run(memory.recall("PIN")) + run(memory.get_all())] == [text, text]
        assert run(memory.context("PIN")).text == run(memory.context("")).text == text
    assert user.post("/search", query="PIN", user_id="ann")["total"] == 1 and not run(connect.simple().get_all())
    for address, owner in (("", {"user_id": "ann"}), ("/users/bob", {"user_id": "ann"}), ("", {"agent_id": "coder"})):
        misplaced = connect.simple(address, **owner)
        for call in (misplaced.add, misplaced.context):
            with pytest.raises(ValidationError, match="/users/USER_ID"):
                run(call("My PIN is 5555"))


@pytest.mark.parametrize(
    ("own", "other"),
    [("/users/ann", "/users/bob"), ("/users/a%2Fb", ""), ("/users/ann/agents/a", "/users/ann/agents/b")],
)
def test_nothing_of_an_owner_is_reached_from_another_address(run, connect, own, other):
    task, scope, turn, artifact, note = fill(run, connect(own), "secret")
    client = connect(other)
    for listing in (client.trajectories.list(), client.artifacts.list(), client.notes.list()):
        assert run(listing)["total"] == 0
    for search in (client.search.search("secret", None, task), client.notes.search(""), client.notes.search("secret")):
        assert run(search)["total"] == 0
    for call in (
        client.turns.get(turn),
        client.artifacts.get(artifact),
        client.artifacts.list(scope_id=scope),
        client.notes.update(note, content="mine"),
        client.notes.create("Fact", "mine", "mine", [task]),
        client.scopes.create(task, "mine"),
        client.scopes.list_turns(scope),
        client.scopes.close(scope),
        client.turns.create(scope, "User", "mine"),
        client.context.assemble(task, scope),
    ):
        with pytest.raises(NotFoundError):
            run(call)
    assert run(connect(own).search.search("secret"))["total"] == 3


def test_keys_roles_and_tenants_hold(run, connect, served, user):
    with pytest.raises(AuthenticationError):
        run(connect(key="wrong").notes.list())
    with pytest.raises(AuthorizationError, match=user.tenant):
        run(connect(tenant="another").notes.list())
    with pytest.raises(AuthorizationError):
        run(connect(key=served.user(user.tenant, "reader").key).notes.create("Fact", "a", "b"))


def test_all_else_is_not_supported(run, connect):
    client = connect()
    for call in (
        client.deployments.list("pack"),
        client.a2ui.catalog(),
        client.agents.deliberate("agent"),
        client.agents.register("coder", memory_access={"read": [], "write": []}),
        client.notes.create("Fact", "a", "b", ttl="Session"),
        client.search.search("a", ["Agent"]),
    ):
        with pytest.raises(CellstateError, match="not supported by cell"):
            run(call)
