"""Two people who talk with one agent, in one workspace."""

import json

import pytest

import cell
from cell_agent import Memory
from cell_agent.packs import read_pack
from cell_agent.runs import Run
from cell_agent.states import States
from scripted import Calls, call, results

PACK = """
name = "shared"
tools.builtin = ["remember", "recall", "list_notes", "show_note", "edit_note", "forget", "delegate"]
policy.allow = [{tool = "remember"}, {tool = "edit_note"}, {tool = "forget"}]
"""


def test_what_one_user_tells_reaches_no_other_and_can_be_forgotten(tmp_path, model):
    (tmp_path / "agent.toml").write_text(PACK)
    with cell.open(tmp_path / "store") as node:
        States(node).deploy(read_pack(tmp_path))
        memory = Memory(node)
        shared = memory.notes.add(content="A parcel ships on Mondays")
        memory.notes.add(content="The parcel is SECRET-added", user_id="ann")

        def requests_of(user_id, task, *script):
            model.requests.clear()
            model.script = [*script]
            Run.start(node, task, tmp_path, model.options(), user_id=user_id).advance()
            return model.requests

        keep = call("remember", content="The parcel is SECRET-kept")
        requests_of("ann", "My parcel is SECRET-told", call("delegate", task="keep it"), keep, "kept", "noted")
        kept = next(note.id for note in memory.notes if "SECRET-kept" in note.content)

        reads = [("recall", {"query": "parcel"}), ("list_notes", {}), ("show_note", {"id": kept})]
        changes = [("forget", {"id": kept}), ("forget", {"id": shared.id}), ("edit_note", {"id": kept, "content": "x"})]
        seen = json.dumps(requests_of("bob", "Which parcel?", Calls(*reads, *changes), "unknown"))
        assert "SECRET" not in seen and "Mondays" in seen
        assert "SECRET" not in json.dumps(requests_of(None, "Which parcel?", Calls(*reads), "unknown"))

        first, second = requests_of("ann", "Which parcel?", call("recall", query="parcel", limit=20), "that one")
        for text in ("SECRET-added", "SECRET-kept", "SECRET-told", "Mondays"):
            assert text in json.dumps(first) and text in results(second)[0]

        memory.forget(user_id="ann")
        assert "SECRET" not in json.dumps(requests_of("ann", "Which parcel?", Calls(*reads), "unknown"))
        assert not any("SECRET" in note.content for note in memory.notes)


def test_a_session_keeps_its_user(agent, model):
    agent("agent", "deploy", "reader")
    model.script = ["hello"]
    agent("agent", "run", "--session", "talk", "--user", "ann", "hi")
    with cell.open(agent.store) as node:
        assert Run.open_session(node, "talk", agent.directory, {}).user_id == "ann"
        with pytest.raises(cell.Conflict, match="another user"):
            Run.open_session(node, "talk", agent.directory, {}, user_id="bob")
        with pytest.raises(cell.NotFound, match="bob"):
            Run.latest(node, agent.directory, user_id="bob")
        with pytest.raises(cell.Invalid, match="user_id"):
            Run.open_session(node, "other", agent.directory, model.options(), user_id="")
