"""The three APIs, against a server that is strict and misbehaves."""

import json
import socket
import time

import pytest

import cell
import providers
from cell_agent import models
from cell_agent.models.tool_schemas import acceptable
from cell_agent.packs import read_pack
from cell_agent.plugins import Plugin, Tool
from cell_agent.runs import Run
from cell_agent.states import States
from scripted import CUT, Calls, CutOff, Ended, Status, call, results
from support import kinds

APIS = ("chat", "responses", "messages")


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in ("CELL_MODEL", "CELL_MODEL_URL", "CELL_MODEL_PROVIDER", *models.KEY_NAMES):
        monkeypatch.delenv(name, raising=False)
    for provider in models.PROVIDERS:
        monkeypatch.delenv(f"{provider.upper()}_BASE_URL", raising=False)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "agent.toml").write_text('name = "hasty"\n[budgets]\nbackoff_ms = 1')
    with cell.open(tmp_path / "store") as node:
        States(node).deploy(read_pack(tmp_path))
        yield lambda options: Run.start(node, "go", tmp_path, options)


@pytest.fixture
def deploy(tmp_path, start):
    def deploy(settings):
        (tmp_path / "agent.toml").write_text(f'name = "set"\nbudgets.backoff_ms = 1\n{settings}')
        with cell.open(tmp_path / "store") as node:
            States(node).deploy(read_pack(tmp_path))

    return deploy


@pytest.mark.parametrize("api", APIS)
def test_every_request_is_an_attempt_in_history(start, model, api):
    model.script = [Status(429), Status(200, "<html>"), CUT, call("list_files"), Status(500), Status(200, "{}"), "done"]
    run = start(model.options(api))
    assert run.advance().items() >= {"answer": "done", "steps": 2, "tokens": 200}.items()
    assert results(model.requests[-1]) == ["[no files]"]
    records = [record for commit in run.node.cell(run.id).history(limit=4096).history for record in commit.records]
    asked = {record.id for record in records if record.kind == "operation" and record.act.startswith("model")}
    assert sum(record.kind == "attempt" and record.operation in asked for record in records) == len(model.requests) == 7
    assert [kinds(run.node.cell(run.id)).count(kind) for kind in ("deferral", "doubt")] == [4, 1]


@pytest.mark.parametrize("api", APIS)
def test_the_model_is_told_of_its_malformed_calls(start, model, api):
    bad = ['{"path": ', "[1]", '{"path": NaN}', '{"path": "\\ud800"}', {"path": 7}, {"path": 2**300}, "[" * 5000]
    model.script = [Calls(*(("read_file", arguments) for arguments in bad), ("no such", {}), ("", {})), "sorry"]
    assert start(model.options(api)).advance()["answer"] == "sorry"
    rules = [result.partition("the rule ")[2].partition(": ")[0] for result in results(model.requests[1])]
    assert rules == ["call:arguments"] * len(bad) + ["call:unknown-tool"] * 2


@pytest.mark.parametrize("arguments", ['{"path": "."}', {"path": "."}, "", None])
def test_a_local_server_may_leave_out_what_does_not_matter(start, model, arguments):
    message = {"role": "assistant", "tool_calls": [{"function": {"name": "list_files", "arguments": arguments}}]}
    message["tool_calls"][0] |= {"id": "", "type": "function"}
    model.script = [Status(200, json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})), "done"]
    assert start(model.options()).advance()["answer"] == "done"
    assert results(model.requests[-1]) == ["[no files]"]


def test_retries_have_a_bound_and_heed_the_server(start, model):
    times = []
    model.script = lambda request: times.append(time.monotonic()) or Status(429, retry_after="1" * (len(times) == 1))
    with pytest.raises(cell.Faulted, match="429"):
        start(model.options()).advance()
    assert len(times) == 4 and times[1] - times[0] >= 0.99


def test_a_run_that_the_model_refuses_goes_on_later_and_pays_for_nothing_twice(start, model):
    model.script = [call("list_files"), Status(401), "done"]
    run = start(model.options())
    with pytest.raises(cell.Faulted, match=r"401.*continuing"):
        run.advance()
    assert run.advance()["answer"] == "done" and len(model.requests) == 3


@pytest.mark.parametrize("api", APIS)
def test_an_answer_that_was_cut_off_is_not_taken_for_whole(start, model, api):
    model.script = [CutOff("The answer is")]
    run = start(model.options(api))
    with pytest.raises(cell.Limit, match=r"budgets\.answer") as refusal:
        run.advance()
    assert refusal.value.details["answer"] == "The answer is" and States(run.node).overview()["notes"] == 0


def test_a_run_that_was_cut_off_goes_on_with_a_larger_answer(start, deploy, model):
    model.script = [call("list_files"), Ended("length", call("list_files")), CutOff(""), "whole"]
    run = start(model.options())
    for _ in range(2):
        with pytest.raises(cell.Limit, match="paused"):
            run.advance()
    deploy("budgets.answer = 4000")
    assert run.advance()["answer"] == "whole" and len(results(model.requests[-1])) == 1
    assert [request["max_tokens"] for request in model.requests] == [2048, 2048, 2048, 4000]


@pytest.mark.parametrize(
    ("api", "endings"),
    [
        ("chat", ["content_filter", "function_call", "abort", None]),
        ("responses", ["content_filter", "max_output_tokens", "cancelled"]),
        ("messages", ["refusal", "model_context_window_exceeded", "schema_enforcement_failed", "pause_turn", None]),
    ],
)
def test_only_a_clean_ending_is_acted_on_or_learned(start, deploy, model, tmp_path, api, endings):
    deploy('budgets.retries = 0\n[[policy.allow]]\ntool = "*"')
    run = start(model.options(api))
    for ending in endings:
        for answer in ("Half a sent", call("write_file", path="out", content="half")):
            model.script = [Ended(ending, answer)]
            with pytest.raises((cell.Faulted, cell.Limit)):
                run.advance()
            assert not model.script
    assert not (tmp_path / "out").exists() and States(run.node).overview()["notes"] == 0
    model.script = ["Whole."]
    assert run.advance()["answer"] == "Whole."


@pytest.mark.parametrize(
    ("api", "name"), [("chat", "qwen3"), ("responses", "gpt-5.6"), ("messages", "claude-opus-5-5")]
)
def test_reasoning_goes_back_with_its_calls_even_from_another_process(start, model, api, name):
    model.thinking = "First I will look."
    model.script = [call("list_files"), call("write_file", path="out", content=""), "done"]
    run = start(model.options(api) | {"name": name})
    waiting = run.advance()
    run.node.cell(run.id).approve(waiting["operation"])
    assert Run(run.node, run.id).advance()["answer"] == "done" and len(model.requests) == 3
    assert json.dumps(model.requests[-1]).count(providers.SIGNATURE) == 2


def test_reasoning_counts_against_the_prompt(start, model):
    model.thinking = "word " * 1500
    steps = [call("list_files")] * 12 + ["done"]
    model.script = lambda request: steps.pop(0) if "tools" in request else "A summary."
    assert start(model.options()).advance()["answer"] == "done"
    assert 1 < len(results(model.requests[-1])) < 10


def test_effort_temperature_and_caching_reach_each_api(start, deploy, model):
    def request(settings, api, name):
        deploy(f'model.provider = "{model.options(api)["provider"]}"\n{settings}')
        model.script = ["done"]
        assert start(model.options(api) | {"name": name, "api": None}).advance()["answer"] == "done"
        return model.requests[-1]

    local = request('model.effort = "low"\nmodel.temperature = 0', "chat", "qwen3")
    assert (local["reasoning_effort"], local["temperature"], local["max_tokens"]) == ("low", 0, 2048)
    assert request("", "chat", "gpt-5.2")["max_completion_tokens"] == 2048
    current = request('model.effort = "high"', "chat", "gpt-5.6")
    assert (current["reasoning"]["effort"], current["store"]) == ("high", False)
    claude = request('model.effort = "high"', "messages", "claude-opus-5-5")
    assert claude["output_config"]["effort"] == "high" and "cache_control" in json.dumps(claude)
    older = request('model.effort = "high"\nmodel.cache = false', "messages", "claude-haiku-4-5")
    assert older["thinking"]["type"] == "enabled" and "cache_control" not in json.dumps(older)
    assert request("model.temperature = 0.5", "messages", "claude-haiku-4-5")["temperature"] == 0.5


@pytest.mark.parametrize("api", APIS)
def test_awkward_schemas_are_accepted(start, deploy, model, monkeypatch, api):
    by = lambda name: {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}  # noqa: E731
    schemas = [
        {"type": "object"},
        {"type": "object", "anyOf": [by("id"), by("title")]},
        {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [by("id"), {"$ref": "#/$defs/a"}]}}},
        {"properties": {"rows": {"type": "array"}, "extra": {"type": "object"}}, "not": by("id")},
    ]
    assert [list(acceptable(schema)["properties"]) for schema in schemas[:3]] == [[], ["id", "title"], ["id"]]
    assert [acceptable(schema).get("required") for schema in schemas[:3]] == [None, None, ["id"]]
    tools = [Tool(f"tool{number}", "", schema, "read_only", str) for number, schema in enumerate(schemas)]
    monkeypatch.setattr("cell_agent.tools.plugins.load", lambda name: Plugin(1, tools))
    monkeypatch.setattr("cell_agent.tools.plugins.find", lambda name: None)
    deploy('tools.plugins = ["awkward"]')
    model.script = [call("tool1"), "done"]
    assert start(model.options(api)).advance()["answer"] == "done"
    assert "call:arguments" in results(model.requests[-1])[0]


def test_a_model_that_never_answers_leaves_the_reason_and_the_way_on(start, model):
    model.script = lambda request: CUT
    waiting = start(model.options() | {"provider": "anthropic"}).advance()
    assert "did not arrive" in waiting["doubt"] and waiting["next"].startswith("cell retry")


def test_a_server_that_is_down_is_a_definite_failure(start):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(cell.Faulted, match="cannot reach the model"):
            start({"name": "any", "base_url": f"http://127.0.0.1:{unheard.getsockname()[1]}"}).advance()


def test_options_win_over_the_environment_and_that_over_the_pack(monkeypatch):
    pack = {"name": "packed", "base_url": "http://models.example/v1", "key_env": "OWN_KEY"}
    assert models.choose(pack, {})[:4] == ("openai", "packed", pack["base_url"], "OWN_KEY")
    monkeypatch.setenv("CELL_MODEL", "set")
    assert [models.choose(pack, {"name": name}).name for name in (None, "given")] == ["set", "given"]
    with pytest.raises(cell.Invalid, match="ANTHROPIC_API_KEY"):
        models.choose(pack, {"provider": "anthropic"})


@pytest.mark.parametrize("url", ["models.example", "http://ann:hunter2@models.example", "http://[", "http://a:b"])
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(cell.Invalid, match="base URL") as refusal:
        models.choose({"name": "any"}, {"base_url": url})
    assert url not in json.dumps(str(refusal.value))
