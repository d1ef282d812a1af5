"""Rows, their lifetimes, tiers, compaction and snapshots."""

import json
import time
from pathlib import Path

import pytest

import cell
from cell_agent import Memory
from cell_agent.memory.tiers import Caps


@pytest.fixture
def memory():
    return Memory(cell.testing.Node())


def talk(memory, *lines, **scope):
    trajectory = memory.trajectories.add(title="task")
    made = memory.scopes.add(trajectory_id=trajectory.id, **scope)
    for line in lines:
        memory.turns.add(scope_id=made.id, role="user", content=line)
    return made


def contents(rows):
    return [row.content for row in rows]


def test_every_entity_can_be_added_read_listed_changed_and_deleted(node):
    memory = Memory(node)
    agent, scope = memory.agents.add(name="first"), talk(memory)
    task = {"trajectory_id": scope.trajectory_id}
    for table, fields, change in [
        (memory.agents, {"name": "a"}, {"name": "b"}),
        (memory.deployments, {"agent_id": agent.id, "pack": {"name": "m"}}, {"settings": {"steps": 3}}),
        (memory.trajectories, {"title": "a"}, {"title": "b"}),
        (memory.scopes, {**task, "token_budget": 10}, {"token_budget": 20}),
        (memory.turns, {"scope_id": scope.id, "role": "user", "content": "a"}, {"content": "b"}),
        (memory.artifacts, {**task, "type": "code", "title": "t", "content": "a"}, {"content": "b"}),
        (memory.notes, {"content": "a", "tags": ["x"]}, {"importance": 1.0}),
    ]:
        row = table.add(**fields, nonce=table.entity.kind)
        assert row.id == row[f"{table.entity.kind}_id"] == table.add(**fields, nonce=table.entity.kind).id
        assert table.update(row.id, **change).receipt["index"] > row.receipt["index"]
        assert table.get(row.id).items() >= (fields | change).items()
        assert table.list()[table.entity.table][-1] == table.get(row.id)
        assert table.delete(row.id).deleted
        with pytest.raises(cell.NotFound):
            table.delete(row.id)
    assert memory.scopes.get(scope.id).tokens_used == 0
    assert node.verify().ok and not node.list(faulted=True)


def test_pages_give_each_row_once_and_in_order(memory):
    ids = memory.add_notes({"content": f"note {n}"} for n in range(200))
    seen, after = [], None
    while (page := memory.notes.list(after=after, limit=37)).next:
        seen, after = seen + page.notes, page.next
    assert [note.id for note in seen + page.notes] == ids
    talk(memory, "elsewhere")
    assert contents(memory.turns.list(scope_id=talk(memory, "a", "b").id).turns) == ["a", "b"]


@pytest.mark.parametrize(
    "fields",
    [{"content": " "}, {"content": 7}, {"content": "\ud800"}, {"type": "rumour"}, {"importance": float("nan")},
     {"abstraction_level": 3}, {"tags": "one"}, {"created_at": "yesterday"}, {"colour": "red"}],
    ids=ascii,
)  # fmt: skip
def test_a_bad_note_is_refused_with_the_name_of_its_field(memory, fields):
    with pytest.raises(cell.Invalid, match=next(iter(fields))):
        memory.notes.add(**{"content": "fine", **fields})


def test_a_nonce_binds_one_write(memory):
    memory.notes.add(content="one", nonce="n")
    with pytest.raises(cell.Conflict):
        memory.notes.add(content="two", nonce="n")


def test_closing_a_trajectory_closes_its_scopes_and_deleting_it_takes_its_artifacts(memory):
    scope = talk(memory, "quokka turn")
    task = scope.trajectory_id
    memory.artifacts.add(trajectory_id=task, type="text", title="t", content="quokka artifact")
    memory.notes.add(content="quokka note")
    assert memory.close_trajectory(task).status == memory.scopes.get(scope.id).status == "closed"
    assert {row.kind for row in memory.search("quokka")} == {"artifact", "note"}
    with pytest.raises(cell.Lifecycle):
        memory.turns.add(scope_id=scope.id, role="user", content="late")
    with pytest.raises(cell.Lifecycle):
        memory.scopes.add(trajectory_id=task)
    memory.trajectories.delete(task)
    assert contents(memory.search("quokka")) == ["quokka note"] and not memory.scopes.list().scopes


def test_an_erasure_that_was_cut_short_is_finished_by_the_next_process(tmp_path, monkeypatch):
    def holders():
        return [path for path in Path(tmp_path).rglob("*") if path.is_file() and b"xq7zvk" in path.read_bytes()]

    with cell.open(tmp_path) as node, monkeypatch.context() as patch:
        scope = talk(memory := Memory(node), "xq7zvk")
        patch.setattr(cell.Handle, "purge", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            memory.close_scope(scope.id)
        assert holders()
    with cell.open(tmp_path) as node:
        Memory(node)
        assert not holders()


def test_what_has_outlived_its_time_is_hidden_and_then_collected(node, monkeypatch):
    memory = Memory(node)
    memory.add_notes({"content": f"quokka {n}", "ttl_seconds": 60} for n in range(40))
    assert len(memory.search("quokka")) == 10
    brief, kept = memory.notes.add(content="quokka", ttl_seconds=60), memory.notes.add(content="quokka")
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert [row.id for row in memory.search("quokka")] == [row.id for row in memory.notes] == [kept.id]
    with pytest.raises(cell.NotFound):
        memory.notes.get(brief.id)
    assert (memory.gc().notes, memory.gc().notes) == (41, 0)


def test_tenants_share_nothing(node, store):
    with cell.open(store, tenant="a") as first, cell.open(store, tenant="b") as second:
        mine, theirs = Memory(first), Memory(second)
        ids, scope = mine.add_notes({"content": f"quokka {n}"} for n in range(40)), talk(mine, "quokka")
        theirs.notes.add(content="wombat")
        assert len(mine.search("quokka wombat", 1000)) == 41
        assert contents(theirs.search("quokka wombat")) == ["wombat"] and not Memory(node).search("quokka")
        for reach in (lambda: theirs.notes.get(ids[0]), lambda: theirs.close_scope(scope.id)):
            with pytest.raises(cell.NotFound):
                reach()


def test_tiers_keep_to_their_caps(tmp_path):
    with cell.open(tmp_path) as node:
        memory = Memory(node, count_tokens=len, caps=Caps(bootstrap=30, hot=30))
        memory.set_bootstrap("policies", "Ask first.")
        memory.set_bootstrap("identity", "A helper.")
        with pytest.raises(cell.Limit):
            memory.set_bootstrap("project_brief", "Far too long to fit.")
        assert memory.bootstrap() == "A helper.\n\nAsk first."
        for word in ("first", "second", "third"):
            talk(memory, word)
            memory.compact(lambda transcript: transcript)
        assert memory.hot() == "user: second\n\nuser: third"
        memory.set_hot("x" * 100)
        assert memory.hot() == "x" * 28
        memory.notes.add(content="retry retry", importance=1)
        memory.notes.add(content="retry rule", abstraction_level=2)
        assert contents(memory.warm("retry")) == ["retry retry", "retry rule"]
        assert contents(memory.warm("retry", 15)) == ["retry rule"]


def test_compaction_by_extraction_takes_each_turn_once(memory):
    scope = talk(memory, "Which database? We decided to use PostgreSQL.", "Fine.")
    assert memory.compact().scopes == [scope.id] and not memory.compact().scopes
    memory.close_scope(scope.id)
    summary, decision = memory.notes
    assert (summary.abstraction_level, summary.sources) == (1, [scope.trajectory_id, scope.id])
    assert (decision.type, decision.content) == ("decision", "user: We decided to use PostgreSQL.")
    assert "PostgreSQL" in memory.hot()


def test_automatic_compaction_keeps_the_turns_while_the_model_fails(tmp_path):
    answers = [None, None, {"summary": "short", "notes": [{"content": "be brief", "abstraction_level": 2}]}, "end"]
    with cell.open(tmp_path) as node:
        memory = Memory(node, summarise=lambda transcript: answers.pop(0), count_tokens=len)
        scope = talk(memory, "under", "and now over", token_budget=10, auto_compact=True)
        with pytest.raises(cell.Faulted):
            memory.close_scope(scope.id)
        assert len(memory.turns.list().turns) == 2 and not memory.hot()
        for line in ("again", "last"):
            memory.turns.add(scope_id=scope.id, role="user", content=line)
        memory.close_scope(scope.id)
        assert contents(memory.notes) == ["short", "be brief", "end"] and memory.hot() == "short\n\nend"


def test_a_snapshot_is_restored_whole_and_that_can_be_undone(node, monkeypatch):
    monkeypatch.setattr("cell_agent.memory.ledger.BATCH_ROWS", 25)  # A restore then takes several events.
    memory = Memory(node)
    empty = memory.snapshot()
    ids = memory.add_notes({"content": f"old {n}"} for n in range(60))
    memory.set_hot("before")
    saved, found = json.loads(json.dumps(memory.snapshot())), memory.search("old 5")
    memory.notes.delete(ids[5])
    memory.notes.add(content="new")
    memory.set_hot("after")
    undo = memory.restore(None).previous
    assert (memory.snapshot().particle, memory.hot(), memory.search("old new")) == (empty.particle, "", [])
    memory.restore(saved)
    assert (memory.snapshot().particle, saved["notes"], memory.hot()) == (saved["particle"], 60, "before")
    assert memory.search("old 5") == found
    memory.restore(undo)
    assert (contents(memory.search("new 5")), memory.hot()) == (["new"], "after")
    with pytest.raises(cell.NotFound):
        memory.restore(saved | {"particle": "0" * 64})


def test_a_principle_is_not_crowded_out_by_observations(memory):
    memory.add_notes({"content": f"deploy friday {number}"} for number in range(60))
    rule = memory.notes.add(content="deploy friday rule: always have a plan to roll back", abstraction_level=2)
    assert rule.id in [note.id for note in memory.warm("deploy friday", 60)]
