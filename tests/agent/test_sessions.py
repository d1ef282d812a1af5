"""Conversations: follow-ups, streaming, questions, sub-agents, summaries and the log."""

import json
import signal
from threading import Event

import pytest

import cell
from cell_agent.briefs import estimate_tokens
from cell_agent.packs import read_pack
from cell_agent.runs import Run, Watcher, allow_for_session, list_sessions, read_log
from cell_agent.states import States
from nursery import Nursery
from scripted import CUT, Calls, Ended, Stalling, Status, call, results
from support import IMPORT_FORKING, eventually, sized

APIS = {"chat": "qwen3", "responses": "gpt-5.6", "messages": "claude-opus-5-5"}
TROUBLE = ["report_retry", "report_doubt"]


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


@pytest.mark.parametrize("api", sized(["chat"], APIS))
def test_three_turns_with_kills_make_no_finished_call_again(agent, model, api):
    """The soak kills after every commit. Otherwise it is after each retry and doubt, and after a few outcomes."""
    if api == "messages":  # The usual nursery has not loaded this SDK, so each process would.
        agent.nursery = Nursery(f"{IMPORT_FORKING}; forking.warm_up('messages')")
    agent.write("a.txt", "alpha")
    agent("agent", "deploy", agent.write("agent.toml", 'name = "a"\nbudgets = {retries = 20, backoff_ms = 1}'))
    model.thinking = "Let me look."
    model.script = [Stalling(""), "reply-1", Status(500), call("read_file", path="a.txt"), CUT, "reply-2", "reply-3"]
    options = model.options(api) | {"model": APIS[api], "name": None}
    flags = [word for name, value in options.items() if value for word in (f"--{name.replace('_', '-')}", value)]
    kills = 0

    def line(turn):
        return "agent", "run", "--session", "talk", "--nonce", turn, f"ask-{turn}", *flags

    def run(turn, counting, die_after=1):
        """Return the answer, or None if the process was killed."""
        nonlocal kills
        done = agent.run(*line(turn), die_after=die_after, counting=counting, later=5 * kills)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        kills += bool(done.returncode)
        return None if done.returncode else json.loads(done.stdout)["answer"]

    def take_a_step(turn):
        if sized(True, False):
            return run(turn, TROUBLE) if turn == 2 else run(turn, ["report_outcome"], die_after=4)
        # A process first commits that its forerunner's attempt is in doubt, and a new attempt. One is killed there.
        return run(turn, ["submit", "claim"]) or run(turn, ["report_outcome", *TROUBLE])

    assert run(1, ["create"]) is None
    in_flight = agent.start(*line(1))
    eventually(lambda: model.requests)
    in_flight.kill()
    in_flight.wait()
    for turn in (1, 2, 3):
        while not (answer := take_a_step(turn)):
            assert kills < 200
        assert answer == f"reply-{turn}"
    assert kills >= sized(4, 36) and len(model.requests) == 7 and not model.script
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


def test_a_deploy_reaches_a_turn_that_is_under_way(session, model, tmp_path):
    talk = session()
    model.script = [call("write_file", path="a", content=""), call("read_file", path="b"), "done"]

    def tighten_and_approve(handle, wait):
        session('[[policy.deny]]\ntool = ["write_file", "read_file"]')
        return bool(handle.approve(wait["operation"]))

    talk.advance(watcher=Watcher(attend=tighten_and_approve), task="go")
    assert ["policy.deny[0]" in result for result in results(model.requests[-1])] == [True, True]
    assert not (tmp_path / "a").exists()


def test_a_session_follows_its_pack_to_another_model(session, model):
    talk = session()
    model.script = ["one", "two"]
    session("model.temperature = 0.5")
    talk.advance(task="first")
    session(f'model = {{name = "moved", base_url = "{model.options()["base_url"]}"}}')
    talk.advance(task="second")
    assert [(one["model"], one.get("temperature")) for one in model.requests] == [("qwen3", 0.5), ("moved", None)]


def test_an_event_can_neither_raise_the_budgets_nor_lose_the_conversation(session, model, node):
    talk = session("budgets.steps = 1")
    model.script = ["Hello.", call("list_files")]
    talk.advance(task="first")
    with pytest.raises(cell.Faulted, match="a task is text"):
        node.cell(talk.id).submit({"task": 7}, origin="admin:tenant")
    node.cell(talk.id).submit({"task": "spend", "budgets": {"steps": 99, "tokens": 10**9}}, origin="admin:tenant")
    with pytest.raises(cell.Limit) as stalled:
        talk.advance()
    node.cell(talk.id).deny(stalled.value.details["operation"])
    assert len(model.requests) == 2 and "Hello." in str(node.cell(talk.id).inspect().state["conversation"])


def test_a_message_is_refused_if_it_cannot_fit_and_said_to_be_kept_if_it_waits(session, model):
    talk = session()
    with pytest.raises(cell.Limit, match="in a file"):
        talk.advance(task="many words " * 20_000)
    model.script = [Status(401), Status(401), "one", "two"]
    with pytest.raises(cell.Faulted) as stalled:
        talk.advance(task="first")
    assert "queued" not in stalled.value.details
    with pytest.raises(cell.Faulted, match="do not send it again") as stalled:
        talk.advance(task="second")
    assert stalled.value.details["queued"] and talk.advance()["answer"] == "two"


def test_an_interrupt_ends_the_pause_before_a_retry(session, model, node):
    talk, interrupt = session(), Event()
    model.script = [Status(429, retry_after="60")]
    watcher = Watcher(lambda kind, words: kind == "failed" and interrupt.set(), interrupt=interrupt)
    assert talk.advance(watcher=watcher, task="go")["status"] == "interrupted" and len(model.requests) == 1
    retry, end = read_log(node.cell(talk.id))[-2:]
    assert (retry["kind"], end["kind"]) == ("retry", "interrupted") and end["at"] - retry["at"] < 60_000


def test_a_summary_that_spends_the_tokens_is_the_last_call(session, model):
    talk = session("budgets.tokens = 100\nbudgets.prompt = 3000\nbudgets.answer = 100\ntools.builtin = []")
    model.script = ["many words " * 2000, "A summary."]
    talk.advance(task="first")
    with pytest.raises(cell.Limit, match=r"budgets\.tokens"):
        talk.advance(task="second")
    assert len(model.requests) == 2


def test_what_is_recalled_leaves_the_start_of_the_prompt_unchanged(session, model):
    talk = session('[[policy.allow]]\ntool = "remember"')
    model.script = ["one", "two", "three"]
    for task in ("first", "second", "third"):
        talk.advance(task=task)
    *_, before, last = (request["messages"] for request in model.requests)
    assert last[:2] == before[:2] and last[-1]["content"].startswith("Recalled data")


def test_an_approval_is_for_the_diff_that_was_shown(session, model, node, tmp_path):
    talk = session()
    (tmp_path / "a").write_text("old\n")
    model.script = [call("write_file", path="a", content="new\n"), "done"]
    waiting = talk.advance(task="write")
    (tmp_path / "a").write_text("old\nand a day's work\n")
    node.cell(talk.id).approve(waiting["operation"])
    talk.advance()
    assert "has changed" in results(model.requests[-1])[0] and "work" in (tmp_path / "a").read_text()
