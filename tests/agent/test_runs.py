"""Runs, end to end: through the command line or `Run`, the real SDK and a scripted model."""

import json
import os
import pty
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import cell
from cell_agent import Memory
from cell_agent.briefs import estimate_tokens
from cell_agent.packs import read_pack
from cell_agent.runs import Run
from cell_agent.states import States
from scripted import Calls, CutOff, Status, call, results
from support import eventually

RUNS = int(os.environ.get("AGENT_TEST_RUNS", 30))  # enough to overfill the prompt; try 200
KEY = "sk-dummy-4f9a1c77b20e"
COMMANDS = 'name = "shell"\ntools.confine = false\n[[policy.allow]]\ntool = ["run_command", "remember"]\n'


def go(node, model, task, workspace):
    return Run.start(node, task, workspace, model.options()).advance()


def echo_after(*calls):
    """Makes the calls, and then answers with their results."""
    return lambda request: json.dumps(found) if (found := results(request)) else Calls(*calls)


def test_with_no_model_it_says_how_to_set_one(agent, model):
    del agent.environment["CELL_MODEL"]
    assert "--model" in agent.refused("invalid", "agent", "run", "hello")["error"]
    assert model.requests == agent("list")["cells"] == []


@pytest.mark.soak
def test_killed_after_each_step_in_turn_it_repeats_nothing(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS))
    agent.write("a.txt", "alpha")
    steps = [call("read_file", path="a.txt"), call("run_command", command="echo ran >> log; echo beta")]
    model.script = lambda request: steps[len(found)] if len(found := results(request)) < 2 else "|".join(found)
    expected = agent("agent", "run", "look")["answer"]
    assert "alpha" in expected and "beta" in expected

    assert agent.run("agent", "run", "look", die_after=1).returncode == -signal.SIGKILL
    kills = 1
    for later in range(2, 100, 2):  # so that nothing waits for a back-off
        done = agent.run("agent", "run", "--continue", die_after=1, counting=["report_outcome"], later=later)
        if done.returncode == -signal.SIGKILL:
            kills += 1
        elif (view := json.loads(done.stdout))["status"] == "done":
            break
        else:  # the command was taken, and the kill came before it began
            assert (view["status"], view["arguments"]["tool"]) == ("unknown-outcome", "run_command")
            agent("retry", view["cell"], view["operation"], view["attempt"], later=later)
    assert (view["answer"], kills) == (expected, 13)
    assert len(model.requests) == 2 * 3
    assert (agent.directory / "log").read_text() == "ran\n" * 2
    assert agent("agent", "states")["notes"] == 1  # Both runs learned the same.
    assert agent("verify")["ok"]


def test_a_command_cut_off_midway_waits_for_a_person(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS))
    model.script = echo_after(("run_command", {"command": "echo ran >> log; until [ -e stop ]; do sleep 0.05; done"}))
    child = agent.start("agent", "run", "work")
    eventually((agent.directory / "log").exists)
    child.kill()
    child.wait()
    agent.write("stop", "")
    waiting = agent("agent", "run", "--continue")
    assert waiting["status"] == "unknown-outcome"
    agent("outcome", waiting["cell"], waiting["operation"], waiting["attempt"], '"checked by hand"')
    assert agent("agent", "run", "--continue", waiting["run"])["answer"] == '["checked by hand"]'
    assert (agent.directory / "log").read_text() == "ran\n"
    assert len(model.requests) == 2


def test_the_default_policy_refuses_and_names_its_rule(agent, model, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "private"
    outside.write_text("hidden words")
    (agent.directory / "link").symlink_to(outside)
    agent.write(".env", "hidden words")
    agent("agent", "init")
    rules = {
        os.path.relpath(outside, agent.directory): "default:outside-workspace",
        "link": "default:outside-workspace",
        ".env": "guard:secret-file",
        "store/journal": "guard:protected",
    }
    widen = ("write_file", {"path": "agent.toml", "content": COMMANDS})
    model.script = echo_after(*(("read_file", {"path": path}) for path in rules), widen)
    told = json.loads(agent("agent", "run", "pry")["answer"])
    for result, rule in zip(told, [*rules.values(), "guard:protected"], strict=True):
        assert f"refused by the rule {rule}" in result and "hidden words" not in result


def test_approvals_come_from_another_process_later(agent, model):
    wanted = [
        ("write_file", {"path": "out", "content": "x"}),
        ("run_command", {"command": "touch ran"}),
        ("fetch_url", {"url": "https://docs.example/"}),
    ]
    model.script = echo_after(*wanted)
    view = agent("agent", "run", "change things")
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS))  # the run keeps its own pack
    for (tool, arguments), verb in zip(wanted, ["approve", "deny", "deny"], strict=True):
        assert view["status"] == "awaiting-approval"
        assert view["arguments"].items() >= {"tool": tool, "arguments": arguments, "rule": "default:ask"}.items()
        assert (agent.directory / "out").exists() == (tool != "write_file")
        agent(verb, view["cell"], view["operation"])
        view = agent("agent", "run", "--continue")
    assert ["refused" in result for result in json.loads(view["answer"])] == [False, True, True]
    assert not (agent.directory / "ran").exists()


def test_at_a_terminal_it_shows_progress_and_takes_an_answer_from_here_or_elsewhere(agent, model):
    model.script = [Calls(*(("write_file", {"path": name, "content": "\x1b[2J"}) for name in "ab")), "all \x1b[2Jdone"]
    leader, follower = pty.openpty()
    child = agent.start("agent", "run", "write", stdin=follower, stdout=follower, stderr=follower)
    os.close(follower)
    shown = b""
    with open(leader, "r+b", buffering=0) as screen:
        while b"Allow it?" not in shown:
            shown += screen.read(4096)
        screen.write(b"y\n")
        while shown.count(b"Allow it?") < 2:
            shown += screen.read(4096)
        (waiting,) = agent("pending")["operations"]
        agent("approve", waiting["cell"], waiting["operation"])
        while b"done" not in shown:
            shown += screen.read(4096)
        assert child.wait() == 0
    assert b"tokens" in shown and b"default:ask" in shown and b"\x1b[2J" not in shown
    assert (agent.directory / "a").exists() and (agent.directory / "b").exists()


def test_a_key_is_in_no_record(agent, model):
    agent.environment["OPENAI_API_KEY"] = KEY
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS + "[budgets]\nbackoff_ms = 1"))
    agent.write("config", f"key: {KEY}")
    tools = [
        ("read_file", {"path": "config"}),
        ("run_command", {"command": "cat config"}),
        ("remember", {"content": KEY}),
    ]
    model.script = [Status(500, "x" * 490 + KEY), Status(429, KEY), Calls(*tools), f"it is {KEY}"]
    assert agent("agent", "run", f"is my key {KEY}?")["answer"] == "it is [secret]"
    assert set(model.keys) == {f"Bearer {KEY}"} and KEY not in json.dumps(model.requests)
    with cell.open(agent.store) as node:
        records = "".join(json.dumps(node.cell(row.cell).history(limit=4096).history) for row in node.list())
    assert "key: [secret]" in records and KEY[:10] not in records
    assert not any(KEY.encode() in file.read_bytes() for file in agent.directory.glob("store/**/*") if file.is_file())


def test_runs_at_once_keep_to_their_own_workspace_and_policy(tmp_path, model):
    together = Barrier(2, timeout=30)
    answer = echo_after(("read_file", {"path": "name"}), ("write_file", {"path": "out", "content": ""}))
    model.script = lambda request: (together.wait() if not results(request) else None, answer(request))[1]
    with cell.open(tmp_path / "store") as node, ThreadPoolExecutor() as pool:
        runs = []
        for pack in ("coder", "reader"):
            (tmp_path / pack).mkdir()
            (tmp_path / pack / "name").write_text(f"in {pack}")
            States(node).deploy(pack)
            runs.append(Run.start(node, "go", tmp_path / pack, model.options()))
        coder, reader = pool.map(Run.advance, runs)
        assert "in coder" in coder["answer"] and reader["status"] == "awaiting-approval"

        node.cell(reader["cell"]).approve(reader["operation"])
        model.script = answer
        go(node, model, "another run, while that write is on offer", tmp_path / "coder")
        assert node.cell(reader["cell"]).inspect().status == "awaiting-executor"
        assert "in reader" in runs[1].advance()["answer"] and (tmp_path / "reader" / "out").exists()


@pytest.mark.parametrize(("budget", "requests"), [("steps = 2", 2), ("tokens = 250", 3)])
def test_a_budget_pauses_a_run_until_it_is_raised(agent, model, budget, requests):
    agent("agent", "deploy", agent.write("agent.toml", f'name = "small"\n[budgets]\n{budget}'))
    model.script = [call("list_files")] * requests + ["done"]
    for line in ("loop", "--continue"):
        error = agent.refused("limit", "agent", "run", line)["error"]
        assert f"budgets.{budget.split()[0]}" in error and "--continue" in error and len(model.requests) == requests
    agent("agent", "deploy", agent.write("agent.toml", 'name = "larger"'))
    assert agent("agent", "run", "--continue")["steps"] == len(model.requests) == requests + 1


def test_a_paused_run_can_be_given_up(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", 'name = "small"\nbudgets.steps = 1'))
    model.script = [call("list_files")]
    agent.refused("limit", "agent", "run", "loop")
    (waiting,) = agent("pending")["operations"]
    agent("deny", waiting["cell"], waiting["operation"])
    assert "new run" in agent.refused("limit", "agent", "run", "--continue")["error"]


def test_a_result_too_large_for_the_prompt_is_cut_and_not_dropped(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", 'name = "small"\n[budgets]\nprompt = 2500\nanswer = 100'))
    agent.write("long", "start " + "漢字 " * 2000)
    model.script = echo_after(("read_file", {"path": "long"}))
    (result,) = json.loads(agent("agent", "run", "read")["answer"])
    assert "start" in result and result.endswith("[cut to fit the prompt]")


@pytest.mark.soak
def test_later_runs_recall_and_prompts_stay_within_budget(tmp_path, model):
    (tmp_path / "agent.toml").write_text(COMMANDS + "[budgets]\nprompt = 4450\nanswer = 500")
    with cell.open(tmp_path / "store") as node:
        States(node).deploy(read_pack(tmp_path))
        model.script = [call("remember", content="The staging password rotates on Tuesdays"), "The heron nests in Oslo"]
        go(node, model, "Where does the heron nest?", tmp_path)
        model.script = lambda request: f"Report {len(model.requests)}: " + "the service is fine, " * 20
        for number in range(RUNS):
            go(node, model, f"Check service {number}", tmp_path)
        go(node, model, "Tell me about the heron, and staging", tmp_path)
    shown = model.requests[-1]["messages"][0]["content"]
    assert "Oslo" in shown and "Tuesdays" in shown and f"Check service {RUNS - 1}" in shown
    sizes = [
        estimate_tokens("".join(turn["content"] or "" for turn in request["messages"])) for request in model.requests
    ]
    assert 1500 < max(sizes) <= 2000  # The tools take the rest.


def test_a_note_that_memory_refuses_is_explained_to_the_model(agent, model):
    model.script = lambda request: results(request)[0] if results(request) else call("remember", content=" ")
    assert "empty" in agent("agent", "run", "note it")["answer"]


def test_compaction_uses_the_model_where_one_is_set(agent, model):
    with cell.open(agent.store) as node:
        memory = Memory(node)
        scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="t").id, token_budget=1000)
        memory.turns.add(scope_id=scope.id, role="user", content="We ship on Tuesdays.")
    model.script = [CutOff("Shipping"), "Shipping day was settled."]
    assert "cut off" in agent.refused("faulted", "memory", "compact")["error"]
    agent("memory", "compact")
    assert "Tuesdays" in str(model.requests[0]["messages"])
    assert agent("memory", "search", "shipping day")["results"][0]["content"] == "Shipping day was settled."


def test_a_long_conversation_is_summarised_in_parts(agent, model):
    with cell.open(agent.store) as node:
        memory = Memory(node)
        scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="t").id)
        for number in range(40):
            memory.turns.add(scope_id=scope.id, role="user", content=f"turn-{number}. " + "many words " * 300)
    model.script = lambda request: "Part."
    agent("memory", "compact")
    assert len(model.requests) > 1 and all(f"turn-{number}." in str(model.requests) for number in range(40))


def test_a_call_too_large_for_the_prompt_is_not_forgotten_and_made_again(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS))
    model.script = echo_after(("run_command", {"command": "echo ran >> log # " + "1," * 20_000}))
    assert agent("agent", "run", "append")["steps"] == 2
    assert (agent.directory / "log").read_text() == "ran\n"


def test_an_approval_is_for_the_path_that_was_shown(agent, model):
    (agent.directory / "link").symlink_to("shown")
    model.script = echo_after(("write_file", {"path": "link/file", "content": ""}))
    waiting = agent("agent", "run", "write")
    (agent.directory / "link").unlink()
    (agent.directory / "link").symlink_to("other")
    agent("approve", waiting["cell"], waiting["operation"])
    assert "ask again" in agent("agent", "run", "--continue")["answer"] and not (agent.directory / "other").exists()


def test_a_run_says_when_its_manifest_has_been_edited(agent, model):
    model.script = lambda request: "done"
    agent("agent", "deploy", agent.write("agent.toml", COMMANDS))
    assert "undeployed" not in agent("agent", "run", "one")
    agent.write("agent.toml", 'name = "stricter"')
    assert agent("agent", "run", "two")["undeployed"].endswith("agent.toml")


def test_a_prompt_too_small_for_the_tools_is_refused(agent, model):
    agent("agent", "deploy", agent.write("agent.toml", 'name = "tiny"\n[budgets]\nprompt = 300\nanswer = 100'))
    assert "budgets.prompt" in agent.refused("faulted", "agent", "run", "read")["error"] and not model.requests
    agent("agent", "deploy", agent.write("agent.toml", 'name = "roomy"'))
    model.script = ["done"]
    assert agent("agent", "run", "--continue")["answer"] == "done"
