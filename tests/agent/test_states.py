import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

import cell
from cell_agent import Memory
from cell_agent.runs import Run
from cell_agent.states import States
from support import eventually

BLIND = 'name = "blind"\nidentity = "You cannot read."\ntools.builtin = ["recall"]'


def situation(agent):
    with cell.open(agent.store) as node:
        memory = Memory(node)
        return States(node).pack().name, sorted(note.content for note in memory.notes), memory.hot()


def remember(agent, text):
    with cell.open(agent.store) as node:
        Memory(node).notes.add(content=text)
        Memory(node).set_hot(text)


def names(states):
    return [state["name"] for state in states.overview()["states"]]


def test_a_deploy_keeps_memory_and_changes_what_the_agent_is_told(agent, model):
    def told():
        agent("agent", "run", "what of the heron?")
        request = model.requests[-1]
        return str(request["messages"]), [tool["function"]["name"] for tool in request["tools"]]

    model.script = lambda request: "nothing"
    remember(agent, "The heron nests in Oslo")
    backup = agent("agent", "deploy", agent.write("blind.toml", BLIND))["backup"]
    system, tools = told()
    assert "Oslo" in system and "You cannot read." in system and tools == ["recall"]
    agent("agent", "deploy", backup)
    system, tools = told()
    assert "Oslo" in system and "You cannot read." not in system and "read_file" in tools


def test_a_restore_keeps_code_and_is_undone_from_its_backup(agent):
    remember(agent, "old")
    saved = agent("agent", "save", "then")
    assert (saved["pack"], saved["notes"], len(saved["particle"])) == ("reader", 1, 64)
    assert agent("agent", "save", "again")["particle"] == saved["particle"]
    remember(agent, "new")
    agent("agent", "deploy", "coder")
    backup = agent("agent", "restore", "then")["backup"]
    assert situation(agent) == ("coder", ["old"], "old")
    agent.refused("denied", "agent", "restore", "--empty")
    agent("agent", "restore", "--empty", "--yes")
    assert situation(agent) == ("coder", [], "")
    agent("agent", "restore", backup)
    assert situation(agent) == ("coder", ["new", "old"], "new")
    agent.refused("invalid", "agent", "deploy", backup)


@pytest.mark.parametrize("swap", [("deploy", "blind.toml"), ("restore", "then")], ids=["deploy", "restore"])
@pytest.mark.soak
def test_a_kill_after_any_write_leaves_the_old_or_the_new(agent, swap):
    agent.write("blind.toml", BLIND)
    remember(agent, "old")
    agent("agent", "save", "then")
    remember(agent, "new")
    before, seen = situation(agent), []
    for writes in count(1):
        assert agent.run("agent", *swap, die_after=writes).returncode == -signal.SIGKILL
        if (after := situation(agent)) != before:
            break
        seen.append(after)
    assert seen and after == (("blind", *before[1:]) if swap[0] == "deploy" else ("reader", ["old"], "old"))
    agent("agent", swap[0], agent("agent", "states")["states"][0]["name"])
    assert situation(agent) == before


def test_only_automatic_backups_expire_or_make_room():
    node = cell.testing.Node()
    states = States(node)
    states.keep(quota=3, retention_days=7)
    states.save("mine")
    for _ in range(3):
        states.deploy("coder")
    assert names(states) == ["backup-3", "backup-2", "mine"]
    with pytest.raises(cell.Limit, match="quota"):
        states.save("more")
    with pytest.raises(cell.Conflict):
        states.save("mine")
    node.advance(days=8)
    states.save("more")
    assert names(states) == ["more", "backup-3", "mine"]
    states.forget("backup-3")
    states.save("most")
    states.deploy("reader")
    assert sorted(names(states)) == ["backup-4", "mine", "more", "most"]


@pytest.mark.parametrize("name", ["", "reader", "backup-9", "a/b", "a.toml", "x" * 65])
def test_a_name_that_could_mean_something_else_is_refused(name):
    with pytest.raises(cell.Invalid):
        States(cell.testing.Node()).save(name)


def test_a_swap_lets_running_work_finish(tmp_path, model):
    release = threading.Event()
    model.script = lambda request: release.wait(60) and "late"
    with cell.open(tmp_path / "store") as node, ThreadPoolExecutor() as pool:
        running = pool.submit(Run.start(node, "go", tmp_path, model.options()).advance)
        eventually(lambda: model.requests)
        with pytest.raises(cell.Busy):
            States(node).deploy("coder", wait=0)
        emptying = pool.submit(States(node).restore, None)
        release.set()
        assert running.result()["answer"] == "late" and emptying.result()["notes"] == 0
        overview = States(node).overview()
        assert (overview["notes"], overview["states"][0]["notes"]) == (0, 1)


def test_a_state_can_be_named_in_any_script(tmp_path):
    with cell.open(tmp_path / "store") as node:
        for name in ("सहेजें", "cafe\u0301", "क्\u200dष"):
            assert States(node).save(name)["name"] == name
        with pytest.raises(cell.Invalid):
            States(node).save("\u0301a")


def test_over_http_a_key_swaps_saved_states_and_cannot_bring_a_pack(agent):
    agent("agent", "deploy", agent.write("blind.toml", BLIND))
    url = json.loads(agent.start("serve", "--port", 0).stdout.readline())["url"]

    def client(tenant, role):
        key = agent("key", "create", "--tenant", tenant, "--role", role)["key"]
        return httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {key}"}, timeout=60)

    with client("local", "admin") as admin, client("local", "operator") as operator, client("acme", "admin") as other:
        assert "signature" in operator.post("/states", json={"name": "first"}).json()["receipt"]
        assert operator.post("/states/deploy", json={"name": "coder"}).status_code == 403
        assert admin.post("/states/deploy", json={"name": "coder"}).json()["deployed"] == "coder"
        assert admin.post("/states/deploy", json={"name": "blind.toml"}).status_code == 404
        assert admin.post("/states/deploy", json={"name": "first"}).json()["deployed"] == "blind"
        assert admin.post("/states/restore", json={}).status_code == 400
        assert "receipt" in admin.post("/states/restore", json={"name": "first"}).json()
        assert admin.get("/states").json() == agent("agent", "states")
        assert other.get("/states").json()["states"] == []

        own = admin.post("/cells", json={"source": "~mem", "initial": {"name": "own"}}).json()["cell"]
        forged = {"event": {"op": "deploy", "pack": {"name": "own", "cell": own}}, "origin": "admin:states"}
        assert operator.post("/cells/agent states/events", json=forged).status_code == 403
        assert admin.post("/cells/agent states/events", json=forged).status_code == 200
        agent.refused("denied", "agent", "run", "go")


def test_deploys_do_not_push_out_the_last_backup_of_the_memory():
    states = States(cell.testing.Node())
    states.keep(quota=3)
    undo = states.restore(None)["backup"]
    for _ in range(4):
        states.deploy("coder")
    assert undo in names(states) and len(names(states)) == 3


def test_a_cell_that_is_only_named_like_a_run_holds_up_no_swap():
    node = cell.testing.Node()
    node.create("sleep(60000); 1", allow=["sleep"], name="run-nightly").submit(1, wait=0)
    assert [row.status for row in node.pending()] == ["sleeping"]
    assert States(node).deploy("coder", wait=0)["deployed"] == "coder"


def test_a_memory_state_is_all_that_search_finds_and_each_agent_has_its_own():
    node = cell.testing.Node()
    memory, shop = Memory(node), States(node, "shop")
    for name in ("shop", "help"):
        task = memory.trajectories.add(title="task", agent_id=name).id
        scope = memory.scopes.add(trajectory_id=task).id
        memory.turns.add(scope_id=scope, role="user", content="heron turn")
        memory.artifacts.add(trajectory_id=task, type="text", title="t", content="heron artifact")
        memory.add_hot("heron lately", sources=[memory.notes.add(content="heron note", sources=[task]).id])

    def found(name):
        (scope,) = memory.scopes.list(agent_id=name).scopes
        return (
            sorted(row.kind for row in memory.search("heron", agent_id=name)),
            memory.hot(agent_id=name),
            scope.tokens_used,
        )

    whole = found("shop")
    shop.deploy("coder")
    backup = shop.restore(None)["backup"]
    assert (found("shop"), found("help"), whole[0]) == (([], "", 0), whole, ["artifact", "note", "turn"])
    assert [States(node, name).pack().name for name in ("shop", "help", None)] == ["coder", "reader", "reader"]
    assert names(States(node, "help")) == []
    shop.restore(backup)
    assert found("shop") == whole
    memory.trajectories.delete(memory.trajectories.list(agent_id="shop").trajectories[0].id)
    shop.restore(backup)
    assert sorted(row.kind for row in memory.search("heron", agent_id="shop")) == ["artifact", "note"]


@pytest.mark.parametrize(
    "pack", ["absent", 7, {"name": "a", "budgets": {"step": 1}}, 'name = "a"\ntools.builtin = ["x"]']
)
def test_a_deployments_pack_is_checked(pack):
    memory = Memory(cell.testing.Node())
    made = memory.deployments.add(agent_id=memory.agents.add(name="a").id, pack="coder")
    with pytest.raises(cell.Invalid, match="pack"):
        memory.deployments.update(made.id, pack=pack)
