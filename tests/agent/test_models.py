"""Both providers' SDKs, against a server that misbehaves."""

import json
import socket
import time

import pytest

import cell
from cell_agent import models
from cell_agent.packs import read_pack
from cell_agent.runs import Run
from cell_agent.states import States
from scripted import CUT, Calls, CutOff, Status, call, results
from support import kinds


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


@pytest.mark.parametrize("provider", models.PROVIDERS)
def test_every_request_is_an_attempt_in_history(start, model, provider):
    model.script = [Status(429), CUT, Status(500), Status(200, "<html>"), call("list_files"), Status(200, "{}"), "done"]
    run = start(model.options(provider))
    assert run.advance().items() >= {"answer": "done", "steps": 2, "tokens": 200}.items()
    assert results(model.requests[-1]) == ["[no files]"]
    records = [record for commit in run.node.cell(run.id).history(limit=4096).history for record in commit.records]
    asked = {record.id for record in records if record.kind == "operation" and record.act.startswith("model")}
    assert sum(record.kind == "attempt" and record.operation in asked for record in records) == len(model.requests) == 7
    assert [kinds(run.node.cell(run.id)).count(kind) for kind in ("failure", "doubt")] == [4, 1]


@pytest.mark.parametrize("provider", models.PROVIDERS)
def test_the_model_is_told_of_its_malformed_calls(start, model, provider):
    bad = ['{"path": ', "[1]", '{"path": NaN}', '{"path": "\\ud800"}', {"path": 7}, {"path": 2**300}, "[" * 5000]
    model.script = [Calls(*(("read_file", arguments) for arguments in bad), ("no such", {}), (None, {})), "sorry"]
    assert start(model.options(provider)).advance()["answer"] == "sorry"
    rules = [result.partition("the rule ")[2].partition(": ")[0] for result in results(model.requests[1])]
    assert rules == ["call:arguments"] * len(bad) + ["call:unknown-tool"] * 2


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


@pytest.mark.parametrize("provider", models.PROVIDERS)
def test_an_answer_that_was_cut_off_is_not_taken_for_whole(start, model, provider):
    model.script = [CutOff("The answer is")]
    run = start(model.options(provider))
    with pytest.raises(cell.Limit, match=r"budgets\.answer") as refusal:
        run.advance()
    assert refusal.value.details["answer"] == "The answer is" and States(run.node).overview()["notes"] == 0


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
