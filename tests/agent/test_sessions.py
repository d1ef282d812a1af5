"""Conversations: follow-ups, streaming, questions, sub-agents, summaries and the log."""

import json
import os
import pty
import signal
from threading import Event

import pytest

import cell
from cell_agent.briefs import estimate_tokens
from cell_agent.packs import read_pack
from cell_agent.runs import Run, Watcher, allow_for_session, list_sessions, read_log
from cell_agent.states import States
from scripted import Calls, Ended, Stalling, Status, call, results

APIS = {"chat": "qwen3", "responses": "gpt-5.6", "messages": "claude-opus-5-5"}
SOAK = bool(os.environ.get("CELL_SOAK"))
KILL_EVERY = 1 if SOAK else 6  # A process is killed once it has recorded this many outcomes.


@pytest.fixture
def node(tmp_path):
    with cell.open(tmp_path / "store") as node:
        yield node


@pytest.fixture
def session(node, tmp_path, model):
    def session(settings="", api="chat"):
        (tmp_path / "agent.toml").write_text(f'name = "set"\nbudgets.backoff_ms = 1\n{settings}')
        States(node).deploy(read_pack(tmp_path))
        return Run.open_session(node, "talk", tmp_path, model.options(api) | {"name": APIS[api]})

    return session


def tools_in(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


@pytest.mark.parametrize("api", APIS if SOAK else ["chat"])
def test_three_turns_with_kills_make_no_finished_call_again(agent, model, api):
    agent.write("a.txt", "alpha")
    model.thinking, model.script = "Let me look.", ["reply-1", call("read_file", path="a.txt"), "reply-2", "reply-3"]
    options = model.options(api) | {"model": APIS[api], "name": None}
    flags = [word for name, value in options.items() if value for word in (f"--{name.replace('_', '-')}", value)]
    kills = 0
    for turn in (1, 2, 3):
        line = ("agent", "run", "--session", "talk", "--nonce", turn, f"ask-{turn}", *flags)
        if SOAK:
            for command in ["create"] * (turn == 1) + ["submit"]:
                assert agent.run(*line, die_after=1, counting=[command], later=5 * kills).returncode == -signal.SIGKILL
                kills += 1
        while (done := agent.run(*line, die_after=KILL_EVERY, counting=["report_outcome"], later=5 * kills)).returncode:
            assert done.returncode == -signal.SIGKILL, done.stderr
            kills += 1
        assert json.loads(done.stdout)["answer"] == f"reply-{turn}"
    assert kills >= (20 if SOAK else 1) and len(model.requests) == 4
    last = json.dumps(model.requests[-1])
    places = [last.rindex(words) for words in ("ask-1", "reply-1", "ask-2", "alpha", "reply-2", "ask-3")]
    assert places == sorted(places)
    assert agent("verify")["ok"]


@pytest.mark.parametrize("api", APIS)
def test_an_answer_streams_and_only_a_clean_one_counts(session, model, api):
    talk, pieces = session(api=api), []
    model.thinking = "Let me look."
    model.script = [Status(500), call("list_files"), Ended(None, "Half of"), "One two three."]
    assert talk.advance(watcher=Watcher(stream=pieces.append), task="go")["answer"] == "One two three."
    assert pieces[-3:] == ["One ", "two ", "three."] and all(request["stream"] for request in model.requests)
    model.script = ["Four."]
    assert talk.advance(task="go on")["answer"] == "Four." and "One two three." in str(model.requests[-1])


def test_an_interrupted_turn_is_kept_and_runs_nothing_more(session, model, tmp_path):
    talk, interrupt = session('[[policy.allow]]\ntool = "write_file"'), Event()
    model.script = [call("write_file", path="a", content=""), Stalling("Next I "), "fine"]
    watcher = Watcher(stream=lambda words: interrupt.set(), interrupt=interrupt)
    assert talk.advance(watcher=watcher, task="first")["status"] == "interrupted"
    assert talk.advance(task="second")["answer"] == "fine"
    assert results(model.requests[-1]) == ["wrote 0 bytes to a"] and "stopped" in str(model.requests[-1]["messages"])

    model.script = [Calls(*(("write_file", {"path": name, "content": ""}) for name in "bc"))]
    watcher = Watcher(lambda kind, words: kind == "tool" and interrupt.set(), interrupt=interrupt)
    assert talk.advance(watcher=watcher, task="third")["status"] == "interrupted"
    assert (tmp_path / "b").exists() and not (tmp_path / "c").exists()


def test_the_model_asks_and_the_next_message_answers(session, model, node, tmp_path):
    talk = session(api="messages")
    model.script = [Calls(("ask_person", {"question": "Which?"}), ("list_files", {})), "Blue it is."]
    assert talk.advance(task="paint").items() >= {"status": "question", "answer": "Which?"}.items()
    assert talk.advance(task="blue")["answer"] == "Blue it is." and "not run" in results(model.requests[-1])[1]

    model.script = [call("ask_person", question="Which?"), "done"]
    Run.start(node, "nobody is there", tmp_path, model.options()).advance()
    assert "ask_person" not in tools_in(model.requests[-1]) and "call:not-offered" in results(model.requests[-1])[0]


def test_a_sub_agent_has_its_own_context_and_no_more_rights(session, model, tmp_path):
    talk = session('[[policy.allow]]\ntool = "write_file"\n[[policy.deny]]\npath = "private"')
    tries = [("write_file", {"path": "a", "content": ""}), ("read_file", {"path": "private"})]
    model.script = [
        call("delegate", task="look around", tools=["read_file", "delegate"]),
        Calls(*tries, ("delegate", {"task": "more"})),
        "found nothing",
        "done",
    ]
    assert talk.advance(task="the whole job")["steps"] == 4
    assert tools_in(model.requests[1]) == ["read_file"] and "whole job" not in str(model.requests[1])
    assert all("refused" in result for result in results(model.requests[2])) and not (tmp_path / "a").exists()
    assert results(model.requests[3]) == ["found nothing"]


def test_a_session_obeys_a_later_deploy_and_outlives_a_turn_that_is_given_up(session, model, node):
    talk = session('[[policy.allow]]\ntool = "write_file"')
    session('[[policy.deny]]\ntool = "write_file"')
    model.script = [call("write_file", path="a", content=""), Status(401), "back"]
    with pytest.raises(cell.Faulted, match="401"):
        talk.advance(task="first")
    node.cell(talk.id).deny(node.pending()[0].operation)
    assert talk.advance(task="second")["answer"] == "back" and "policy.deny[0]" in results(model.requests[-1])[0]


def test_sessions_keep_to_their_project_and_take_no_stray_event(session, model, node, tmp_path_factory, tmp_path):
    talk, other = session(), tmp_path_factory.mktemp("other")
    assert Run.open_session(node, "talk", other, model.options()).id != talk.id
    assert [row["run"] for row in list_sessions(node, tmp_path)] == [talk.name]
    with pytest.raises(cell.Faulted):
        node.cell(talk.id).submit({"task": "spend the key"})
    assert talk.advance()["status"] == "new" and not model.requests


def test_an_edit_shows_its_diff_and_can_be_allowed_for_the_session(session, model, node, tmp_path):
    talk = session()
    for name in "ab":
        (tmp_path / name).write_text("one\ntwo\n")
    edits = [("a", "two", "2"), ("a", "one", "1"), ("b", "one", "1")]
    model.script = [*(call("edit_file", path=path, old=old, new=new) for path, old, new in edits), "done"]
    assert "\n one\n-two\n+2\n" in talk.advance(task="edit")["arguments"]["diff"]
    handle = node.cell(talk.id)
    allow_for_session(handle, handle.inspect().pending[0])
    waiting = Run(node, talk.id).advance()
    assert waiting["arguments"]["arguments"]["path"] == "b" and (tmp_path / "a").read_text() == "1\n2\n"
    assert talk.advance(task="hurry").items() >= {"status": "awaiting-approval", "queued": True}.items()
    handle.deny(waiting["operation"], "not that one")
    model.script.append("hurried")
    assert talk.advance()["answer"] == "hurried"

    log = read_log(handle)
    assert [entry["rule"] for entry in log if entry["kind"] == "call"] == ["default:ask"] * 3
    assert [entry["by"] for entry in log if entry["kind"] == "approved"][1] == "allowed for the session"
    (denied,) = (entry for entry in log if entry["kind"] == "denied")
    assert denied["tool"] == "edit_file" and "not that one" in denied["reason"]
    assert read_log(handle, denied["index"] - 1)[0] == denied


@pytest.mark.soak
def test_a_hundred_steps_keep_the_first_plan_at_a_flat_cost(session, model, node, tmp_path):
    talk, steps = session("budgets.steps = 100"), []
    (tmp_path / "long").write_text("a line of some words\n" * 150)

    def script(request):
        if not tools_in(request):
            return "Many files were read."
        steps.append(request)
        read = ("read_file", {"path": "long"})
        return "done" if len(steps) == 100 else Calls(read, text="PLAN: read it all." * (len(steps) == 1))

    model.script = script
    assert talk.advance(task="the long task")["steps"] == 100
    for request in steps[1:]:
        assert "PLAN: read it all." in str(request["messages"]) and "the long task" in str(request["messages"])
    assert "Many files" in str(steps[-1]) and len(model.requests) <= 120
    texts = ("".join(turn["content"] or "" for turn in request["messages"]) for request in model.requests)
    sizes = [*map(estimate_tokens, texts)]
    assert max(sizes) <= 16_000 - 2048 and max(sizes[-30:]) <= 1.1 * max(sizes[:30])


def test_chat_goes_on_in_another_process_and_has_a_log(agent, model):
    model.script = [call("list_files"), "Hello \x1b[2J Ann.", "Still here.", "You are Ann."]
    shown = agent.run("agent", "chat", stdin="I am Ann\n\nthere?\n").stdout
    assert shown == "Hello \\x1b[2J Ann.\nStill here.\n"
    assert agent("agent", "run", "--session", "main", "who am I?")["answer"] == "You are Ann."
    assert {request["model"] for request in model.requests} == {"scripted"}
    assert {"role": "user", "content": "there?"} in model.requests[-1]["messages"]
    assert [row["session"] for row in agent("agent", "sessions")["sessions"]] == ["main"]
    kinds = [entry["kind"] for entry in agent("agent", "log", "main")["log"]]
    assert kinds[:6] == ["task", "model", "call", "result", "model", "learned"]


def test_at_a_terminal_ctrl_c_interrupts_and_an_approval_shows_a_diff(agent, model):
    agent.write("a", "one\n")
    model.script = [Stalling("Thinking hard "), call("edit_file", path="a", old="one", new="two"), "Edited."]
    leader, follower = pty.openpty()
    child = agent.start("agent", "chat", stdin=follower, stdout=follower, stderr=follower)
    os.close(follower)
    with open(leader, "r+b", buffering=0) as screen:

        def expect(words):
            shown = b""
            while words not in shown:
                shown += screen.read(1)

        expect(b"> ")
        screen.write(b"think\n")
        expect(b"Thinking hard")
        child.send_signal(signal.SIGINT)
        for words in (b"interrupted", b"> "):
            expect(words)
        screen.write(b"edit\n")
        for words in (b"-one", b"+two", b"[a]lways"):
            expect(words)
        screen.write(b"a\n")
        for words in (b"Edited.", b"> "):
            expect(words)
        screen.write(b"\x04")
        assert child.wait() == 0
    assert (agent.directory / "a").read_text() == "two\n"
