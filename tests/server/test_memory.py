"""Agent memory over HTTP."""

import json

import jsonschema

import cell
from cell_agent import Memory

SECRET = "xq7zvk9w"


def test_a_closed_scope_leaves_what_was_extracted_and_none_of_its_text(served, user):
    def holders():
        files = (file for file in (served.shell.directory / "store").rglob("*") if file.is_file())
        return [file for file in files if SECRET.encode() in file.read_bytes()]

    task = user.post("/trajectories", title="Fix the login", tenant_id=user.tenant)["trajectory_id"]
    scope = user.post("/scopes", trajectory_id=task, token_budget=5)["scope_id"]
    turn = user.post("/turns", scope_id=scope, role="user", name=SECRET, content=f"My login token is {SECRET}")
    user.answer("PATCH", f"/turns/{turn['id']}", json={"content": f"The login token is {SECRET}"})
    artifact = user.post("/artifacts", trajectory_id=task, type="code", title="Login fix", content="retry once")
    note = user.post("/notes", content="Login errors need a retry", abstraction_level=2, sources=[artifact["id"]])
    assert user.post("/search", query=SECRET)["results"][0]["id"] == turn["id"] and holders()
    assert user.get(f"/scopes/{scope}")["tokens_used"] > 5

    closed = user.answer("POST", f"/scopes/{scope}/close")
    found = user.post("/search", query=f"login {SECRET}", limit=10)
    assert {row["id"] for row in found["results"]} == {artifact["id"], note["id"]} and found["total"] == 2
    assert not holders() and user.refused("GET", f"/turns/{turn['id']}") == (404, "not-found")
    assert user.refused("POST", "/turns", scope_id=scope, role="user", content="late") == (409, "lifecycle")
    assert served.shell("verify", "--receipt", served.shell.write("closed.json", json.dumps(closed)))["ok"]


def test_memory_keeps_to_tenants_roles_and_nonces(served, user):
    stranger, reader = served.user(), served.user(user.tenant, "reader")
    once = {"json": {"content": "quokka"}, "headers": {"Idempotency-Key": "once"}}
    id = user.answer("POST", "/notes", **once)["id"]
    assert user.answer("POST", "/notes", **once)["id"] == id
    assert [note["id"] for note in reader.get("/notes", limit=5)["notes"]] == [id]
    assert reader.get("/memory", query="quokka")["warm"][0]["id"] == id
    assert reader.refused("DELETE", f"/notes/{id}") == (403, "denied")
    assert stranger.post("/search", query="quokka") == {"results": [], "total": 0}
    assert stranger.refused("POST", "/search", query="quokka", tenant_id=user.tenant) == (403, "denied")
    assert stranger.refused("GET", f"/notes/{id}") == stranger.refused("DELETE", f"/notes/{id}") == (404, "not-found")
    assert user.refused("POST", "/notes", content="x", importance=2) == (400, "invalid")
    assert user.answer("DELETE", f"/notes/{id}")["receipt"]["signature"]


def test_a_cell_that_has_the_memorys_name_is_a_conflict(user):
    for name, route in (("agent memory", "/notes"), ("agent states", "/states")):
        user.post("/cells", source="~mem", name=name)
        assert user.refused("GET", route) == (409, "conflict")


def test_a_remote_node_knows_its_keys_tenant(user, monkeypatch):
    monkeypatch.setenv("CELL_API_KEY", user.key)
    with cell.open(user.served.url) as node:
        assert node.tenant_id == user.tenant


def test_a_write_to_memory_passes_the_deployed_packs_policy(served, user, sh):
    manifest = sh.directory / sh.write("agent.toml", 'name = "fixed"\n[policy]\nwritable = ["agents"]')
    served.shell("agent", "deploy", manifest, "--tenant", user.tenant)
    assert user.refused("POST", "/notes", content="x") == user.refused("POST", "/memory/compact") == (403, "denied")
    assert user.post("/agents", name="a")["receipt"] and user.get("/notes")["notes"] == []


def test_owners_corrections_and_erasure(served, user):
    reader, operator = (served.user(user.tenant, role) for role in ("reader", "operator"))
    task = user.post("/trajectories", title="chat", user_id="ann")["id"]
    scope = user.post("/scopes", trajectory_id=task, auto_compact=True, token_budget=1)["id"]
    user.post("/turns", scope_id=scope, role="user", content="My pin is k4j8w2qz")
    old = user.post("/notes", content="The pin pad is old", user_id="bob", metadata={"site": "a"})["id"]
    new = user.post("/notes", content="The pin pad is new", user_id="bob", metadata={"site": "a"}, supersedes=old)["id"]
    assert "k4j8w2qz" in reader.get("/memory", query="pin", user_id="ann")["hot"]
    his = reader.get("/memory", query="pin", user_id="bob", metadata='{"site": "a"}')
    assert (his["hot"], [note["id"] for note in his["warm"]]) == ("", [new])
    assert reader.post("/search", query="pin")["total"] == 0 and reader.get(f"/notes/{new}", user_id="bob")
    assert (
        reader.refused("GET", f"/notes/{new}")
        == reader.refused("GET", f"/turns?scope_id={scope}")
        == (404, "not-found")
    )
    assert operator.refused("GET", "/notes?all_owners") == (403, "denied")
    for nothing in ([], None):
        assert operator.refused("POST", "/memory/forget", ids=nothing, user_id="bob") == (400, "invalid")
    assert operator.post("/memory/forget", ids=[old], user_id="bob")["forgotten"]["notes"] == 1
    user.post("/states", name="kept")
    assert operator.post("/memory/forget", user_id="ann")["receipt"]["signature"]
    assert user.post("/states/restore", name="kept") and user.get("/states", agent_id="other")["states"] == []
    assert [note["id"] for note in user.get("/notes", all_owners=True)["notes"]] == [new]
    files = (file for file in (served.shell.directory / "store").rglob("*") if file.is_file())
    assert not any(b"k4j8w2qz" in file.read_bytes() for file in files)


def test_an_erasure_from_a_remote_node_reaches_the_servers_index(served, user):
    with cell.open(served.url, key=user.key) as node:
        memory = Memory(node)
        memory.add_notes({"content": f"m3n7c1vx {number}", "user_id": "ann"} for number in range(70))
        kept, snapshot = memory.notes.add(content="kept", user_id="bob"), memory.snapshot()
        assert user.post("/search", query="m3n7c1vx", user_id="ann")["total"] == 10
        memory.forget(user_id="ann")
        files = (file for file in (served.shell.directory / "store").rglob("*") if file.is_file())
        assert not any(b"m3n7c1vx" in file.read_bytes() for file in files)
        memory.restore(snapshot)
    assert [note["id"] for note in user.get("/notes", all_owners=True)["notes"]] == [kept.id]


def test_answers_keep_to_their_schemas(served, user):
    document = served.http.get(f"{served.url}/openapi.json").json()

    def check(method, path, id=None, **body):
        answer = user.answer(method, path.format(id=id), json=body or None)
        content = document["paths"]["/api/v1" + path][method.lower()]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"]
        assert "$ref" in schema
        jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(answer)
        return answer.get("id")

    check("POST", "/deployments", agent_id=check("POST", "/agents", name="coder"), pack="reader")
    task = check("POST", "/trajectories", title="Plan")
    scope = check("POST", "/scopes", trajectory_id=task)
    check("GET", "/turns/{id}", check("POST", "/turns", scope_id=scope, role="user", content="We plan it"))
    check(
        "DELETE", "/artifacts/{id}", check("POST", "/artifacts", trajectory_id=task, type="a", title="b", content="c")
    )
    check("PATCH", "/notes/{id}", check("POST", "/notes", content="A plan"), importance=1)
    check("POST", "/search", query="plan")
    check("POST", "/memory/compact")
    check("POST", "/memory/bootstrap", section="identity", text="A planner")
    check("POST", "/scopes/{id}/close", scope)
    check("POST", "/memory/gc")
    check("POST", "/memory/forget", user_id="ann")
    for path in ("/states", "/states/deploy", "/states/restore", "/states/forget"):
        check("POST", path, name="first")
    for path in ("/notes", "/memory", "/states"):
        check("GET", path)
