"""Files that redb itself wrote, against what the original saw in them and did next."""

import gzip
import json

import pytest

import cell
from cell.legacy import migrate


def noun(printed):
    return json.loads(printed.replace(" ", ","))


@pytest.fixture
def unpacked(shared, tmp_path):
    def unpack(name):
        (path := tmp_path / f"{name}.redb").write_bytes(gzip.decompress(shared(f"legacy/{name}.redb.gz").read_bytes()))
        return path

    return unpack


def test_an_empty_store(unpacked, sh):
    assert sh("migrate-redb", unpacked("empty"), "new")["cells"] == sh("list", "--store", "new")["cells"] == []
    assert sh("verify", "--store", "new")["ok"]


@pytest.mark.parametrize(("name", "expectations"), [("cell", "expected.json"), ("edge", "edge.expected.json")])
def test_every_cell_arrives_as_it_stood_and_goes_on(name, expectations, unpacked, shared, tmp_path):
    store = tmp_path / "new"
    expected = json.loads(shared(f"legacy/{expectations}").read_text())["cells"]
    report = migrate(unpacked(name), store)
    assert [(each["cell"], each["problem"]) for each in report["cells"]] == [(old["cell"], None) for old in expected]
    with cell.open(store) as node:
        assert node.verify().ok
        for old in expected:
            handle = node.cell(old["cell"])
            compare(handle, old)
            drive(handle, old["then"])
            repeat_finished_events(handle, old)
        assert node.verify().ok


def compare(handle, old):
    view, history = handle.inspect(), handle.history(limit=4096).history
    assert (view.lifecycle, view.state, view.fault) == (old["lifecycle"], noun(old["state"]), old["fault"])
    assert sorted(view.grants) == sorted(old["allowed_acts"])
    assert old["source"] in handle.show(view.code).source
    assert [commit.records[-1].former_commit for commit in history] == [each["commit"] for each in old["history"]]

    def found(kind, **fields):
        records = (record for commit in history for record in commit.records if record.kind == kind)
        return [record for record in records if all(getattr(record, name) == fields[name] for name in fields)]

    assert found("birth", id=old["cell"], nonce=old["birth_nonce"], state=noun(old["initial_state"]))
    for event in old["events"]:
        assert history[event["index"]].records[0].id == event["event"]
        assert found("event", id=event["event"], nonce=event["nonce"], value=noun(event["input"]))
        endings = [each.state for each in found("result", event=event["event"])]
        endings += [each.reason for each in found("fault", event=event["event"])]
        assert endings == ([noun(event["result"])] if event["result"] else [event["fault"]] if event["fault"] else [])
    for each in old["operations"]:
        id, outcome = each["operation"], each["outcome"] or {}
        assert found("operation", id=id, event=each["event"], act=each["act"], arguments=noun(each["arguments"]))
        assert [attempt.id for attempt in found("attempt", operation=id)] == [each["attempt"]] * bool(each["attempt"])
        assert "value" not in outcome or found("outcome", operation=id, value=noun(outcome["value"]))
        assert "reason" not in outcome or found("failure", operation=id, reason=outcome["reason"])
        assert each["act"] != "emit" or len(found("emit", event=each["event"])) == 1
    pending = (old["invocation"] or {}).get("pending")
    is_open = pending and pending["stage"] != "resolved"
    assert (view.operation, view.attempt) == ((pending["operation"], pending["attempt"]) if is_open else (None, None))


def drive(handle, then):
    for step in then["steps"]:
        view = handle.inspect()
        ids = {"take": [view.operation], "outcome": [view.operation, view.attempt]}.get(step["command"], [])
        try:
            getattr(handle, step["command"])(*ids, *([noun(step["value"])] if "value" in step else []))
        except cell.Error:
            assert not step["ok"], step
        else:
            assert step["ok"], step
    assert handle.inspect().state == noun(then["state"])


def repeat_finished_events(handle, old):
    head = handle.inspect().head.index
    for event in old["events"]:
        if event["result"]:
            again = handle.submit(noun(event["input"]), nonce=event["nonce"], context=event["context"])
            assert (again.duplicate, again.event, again.state) == (True, event["event"], noun(event["result"]))
    assert handle.inspect().head.index == head
