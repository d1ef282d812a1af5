"""Correcting, forgetting and erasing."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import cell
from cell_agent import BriefBuilder, Memory
from cell_agent.briefs import Recall, to_text
from cell_agent.states import States
from cell_agent.workspace import open_toolbox

MARKER = "xq7zvk9wj"
PERSON = "annq3v8zk"


@pytest.fixture
def memory():
    return Memory(cell.testing.Node())


def prompt(memory, question, **who):
    brief = BriefBuilder().source(Recall(memory, **who), timeout=60).build(question)
    assert not brief.receipt.failures
    return to_text(brief)


def talk(memory, *lines, **owner):
    scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="task", **owner).id)
    for line in lines:
        memory.turns.add(scope_id=scope.id, role="user", content=line)
    return scope


def contents(rows):
    return sorted(row.content for row in rows)


def holders(folder, text):
    return [path for path in Path(folder).rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def in_history(node, text):
    """Files may be compressed, so the text is also looked for through the store."""
    return any(text in json.dumps(dict(node.cell(row.cell).history(limit=4096))) for row in node.list(states=False))


def test_a_correction_replaces_the_old_fact_and_what_came_from_it(memory):
    old = memory.notes.add(content="The database is db-old", created_at="2024-05-08T10:00:00Z")
    assert memory.notes.add(content="The database is db-old", created_at="2024-05-08T10:00:00Z").id == old.id
    memory.notes.add(content="Back up the database db-old nightly", sources=[old.id])
    memory.add_hot("We said that the database is db-old.")
    assert f"[{old.id}, 2024-05-08] The database is db-old" in prompt(memory, "which database?")
    new = memory.notes.add(content="The database is db-new", supersedes=old.id)
    assert "db-old" not in prompt(memory, "which database?") and memory.notes.get(old.id).superseded_by == new.id
    assert (contents(memory.notes), len(memory.notes.list(superseded=True).notes)) == ([new.content], 3)
    for content in ("The database is db-newer", "The database is db-old", "The database is db-old"):
        memory.notes.add(content=content, supersedes=old.id)
        assert contents(memory.search("database")) == [content]


@pytest.mark.parametrize("way", ["delete", "edit", "forget"])
def test_a_note_that_goes_leaves_no_echo_in_a_summary(memory, way):
    memory.add_hot("Lunch is at noon.")
    talk(memory, "Remember that the database is db-old.", "Fine.")
    _, fact = memory.compact().notes
    if way == "edit":
        memory.notes.update(fact, content="The database is db-new")
    else:
        (memory.forget if way == "forget" else memory.notes.delete)(fact)
    assert "db-old" not in prompt(memory, "which database?") and memory.hot() == "Lunch is at noon."


@pytest.mark.parametrize("way", ["delete", "edit", "correct"])
def test_forgetting_a_note_that_has_gone_erases_what_quoted_it(way):
    memory = Memory(node := cell.testing.Node())
    scope = talk(memory, f"Remember that the pin is {MARKER}.", f"My code is {PERSON}.")
    _, pin, code = memory.compact().notes
    memory.close_scope(scope.id)
    memory.notes.delete(code)  # This hides the summary first.
    if way == "delete":
        memory.notes.delete(pin)
    elif way == "edit":
        memory.notes.update(pin, content="There is no pin")
    else:
        memory.notes.add(content="There is no pin", supersedes=pin)
    memory.forget(pin)
    assert not in_history(node, MARKER)


def test_what_was_derived_goes_though_the_rows_between_are_gone(memory):
    first = memory.notes.add(content="first")
    second = memory.notes.add(content="second", sources=[first.id])
    memory.notes.add(content="third", sources=[second.id])
    memory.notes.delete(second.id)
    scope = talk(memory, "said")
    (turn,) = memory.turns
    memory.add_hot("heard", sources=[turn.id])
    memory.scopes.delete(scope.id)
    memory.notes.add(content="learned", sources=[turn.id])
    memory.notes.add(content="unrelated")
    memory.forget(first.id, scope.trajectory_id)
    assert (contents(memory.notes), memory.hot()) == (["unrelated"], "")


def test_nothing_can_be_derived_from_what_was_forgotten(memory):
    note, _ = memory.notes.add(content="hers", user_id="ann"), talk(memory, "said", user_id="ann")
    (turn,) = memory.turns
    memory.forget(user_id="ann")
    for source in (note.id, turn.id):
        with pytest.raises(cell.Invalid, match="forgotten"):
            memory.notes.add(content="her pin", sources=[source])
        with pytest.raises(cell.Invalid, match="forgotten"):
            memory.add_hot("her pin", sources=[source])


@pytest.mark.parametrize("nothing", [None, [], [None]])
def test_a_look_up_that_found_nothing_does_not_erase_a_person(memory, nothing):
    memory.notes.add(content="hers", user_id="ann")
    with pytest.raises(cell.Invalid):
        memory.forget(nothing, user_id="ann")
    assert contents(memory.notes) == ["hers"]


def test_an_erasure_leaves_the_other_owners_indexes_and_they_catch_up(tmp_path):
    with cell.open(tmp_path) as node:
        memory = Memory(node)
        ids = memory.add_notes({"content": f"heron {number}"} for number in range(40))
        memory.search("heron")
        (store,) = Path(node.cache_directory).rglob("*.store")
        memory.notes.update(ids[0], content="egret")
        memory.notes.delete(ids[1])
        memory.notes.add(content="heron, late")
        memory.forget(user_id="ann")
        found = memory.search("heron egret", 100)
        assert sorted(row.id for row in found) == [note.id for note in memory.notes]
        assert found[0].content == "egret" and any(Path(node.cache_directory).rglob(store.name))


def test_a_small_owners_copied_rows_are_checked_against_the_ledger_and_erased(tmp_path, monkeypatch):
    monkeypatch.setattr("cell_agent.memory.copies.MOST_UNINDEXED", 10)
    with cell.open(tmp_path) as node:
        memory = Memory(node)
        old, gone = memory.add_notes({"content": f"heron {word}", "user_id": "ann"} for word in (MARKER, "gone"))
        memory.add_notes({"content": "heron", "user_id": f"user {number}"} for number in range(70, 80))
        assert not memory.search("heron") and holders(node.cache_directory, MARKER)
        memory.notes.update(old, content="heron new", user_id="ann")
        memory.notes.delete(gone, user_id="ann")
        assert contents(Memory(node).search("heron", user_id="ann")) == ["heron new"]
        (damaged,) = holders(node.cache_directory, "user 77")
        damaged.write_bytes(damaged.read_bytes().replace(b"heron", b"egret"))
        memory.forget(old, user_id="ann")
        assert not holders(tmp_path, MARKER) and holders(node.cache_directory, "user 78")
        assert contents(memory.search("heron", user_id="user 77")) == ["heron"]


@pytest.mark.parametrize("way", ["forget", "empty"])
def test_what_goes_while_it_is_being_summarised_does_not_come_back(way):
    memory = Memory(node := cell.testing.Node())
    talk(memory, MARKER, user_id="ann")

    def summarise(transcript):
        memory.forget(user_id="ann") if way == "forget" else memory.restore(None)
        return transcript

    assert not memory.compact(summarise).notes and not prompt(memory, MARKER, user_id="ann")
    assert way == "empty" or not in_history(node, MARKER)


def test_principles_stand_on_several_trajectories_of_one_owner_and_go_with_them(memory):
    for user, line in [
        ("ann", "Run the tests before a deploy."),
        ("ann", "Run tests before each deploy."),
        ("bob", "Run the tests before a deploy."),
    ]:
        talk(memory, line, user_id=user)
    assert len(memory.compact(principles=True).notes) == 4 and not memory.compact(principles=True).notes
    (principle,) = [note for note in memory.notes if note.abstraction_level == 2]
    summaries = [memory.notes.get(id, user_id="ann") for id in principle.sources]
    assert (principle.user_id, [summary.abstraction_level for summary in summaries]) == ("ann", [1, 1])
    memory.forget(summaries[0].sources[0], user_id="ann")
    assert [note.id for note in memory.notes.list(user_id="ann").notes] == [summaries[1].id]


def fill(node):
    """The marker is in each kind of row, in the index, in history, and in saved states alone."""
    memory, states = Memory(node), States(node)
    memory.add_notes({"content": f"heron {number}", "user_id": "bob"} for number in range(40))
    memory.add_notes({"content": f"egret {number}", "user_id": PERSON} for number in range(32))  # She has an index.
    gone = memory.notes.add(content=f"deleted {MARKER}", user_id=PERSON)
    edited = memory.notes.add(content=f"edited {MARKER}", tags=[MARKER], user_id=PERSON, nonce="hers")
    scope = talk(memory, f"Remember that my pin is {MARKER}.", user_id=PERSON, metadata={"pin": MARKER})
    memory.artifacts.add(trajectory_id=scope.trajectory_id, type="text", title=MARKER, content=MARKER)
    memory.compact()
    talk(memory, "a heron spoke", user_id="bob")
    memory.add_hot("herons lately", user_id="bob")
    assert len(memory.search(MARKER, user_id=PERSON)) == 6 and memory.search("heron", user_id="bob")
    states.save("before")
    memory.notes.delete(gone.id, user_id=PERSON)
    memory.notes.update(edited.id, content="harmless", user_id=PERSON)
    memory.notes.add(content="the last heron", user_id="bob", nonce="his")


def check_erased(node):
    memory = Memory(node)
    assert not in_history(node, MARKER) and not in_history(node, PERSON)
    assert len(memory.search("heron", 100, user_id="bob")) == 42
    States(node).restore("before")
    assert len(memory.search("heron", 100, user_id="bob")) == 41 and memory.hot(user_id="bob") == "herons lately"
    assert not memory.search(MARKER, user_id=PERSON) and not prompt(memory, MARKER, user_id=PERSON)


def test_a_person_is_erased_from_files_index_and_saved_states_and_others_keep_all(store, tmp_path):
    with cell.open(store) as node:
        fill(node)
        memory, bystander = Memory(node), Memory(node)
        snapshot, his = memory.snapshot(), memory.notes.add(content="the last heron", user_id="bob", nonce="his")
        assert bystander.search(MARKER, user_id=PERSON) and holders(node.cache_directory, MARKER)
        assert memory.forget(user_id=PERSON).forgotten["notes"] == 35
        assert not [*holders(tmp_path, MARKER), *holders(tmp_path, PERSON), *holders(node.cache_directory, MARKER)]
        assert not bystander.search(MARKER, user_id=PERSON)

        assert memory.notes.add(content="the last heron", user_id="bob", nonce="his").id == his.id
        with pytest.raises(cell.NotFound, match="applied before"):
            memory.notes.add(content=f"edited {MARKER}", tags=[MARKER], user_id=PERSON, nonce="hers")
        memory.forget(user_id="nobody")
        check_erased(node)
        memory.restore(snapshot)
        assert memory.notes.get(his.id, user_id="bob") and node.verify().ok and not node.list(faulted=True)


@pytest.mark.soak
def test_a_kill_during_an_erasure_is_made_good_by_the_next_process(agent, tmp_path):
    with cell.open(tmp_path / "whole") as node:
        fill(node)
    writes = ("submit", "fork", "retire", "purge")
    for last in count(1, int(os.environ.get("KILL_STRIDE", 5))):
        shutil.rmtree(agent.store, ignore_errors=True)
        shutil.copytree(tmp_path / "whole", agent.store)
        ended = agent.run("memory", "forget", "--user", PERSON, "--yes", die_after=last, counting=writes).returncode
        with cell.open(agent.store) as node:
            Memory(node)
            assert not holders(agent.store, MARKER)
            check_erased(node)
        if ended != -signal.SIGKILL:
            break
    assert ended == 0 and last > 10


@pytest.mark.soak
def test_others_go_on_writing_and_reading_during_erasures(tmp_path):
    with cell.open(tmp_path / "store") as node, ThreadPoolExecutor() as pool:
        Memory(node).add_notes({"content": f"filler {number}"} for number in range(100))
        Memory(node).snapshot()

        def work(user):
            memory = Memory(node)
            for number in range(12):
                memory.notes.add(content=f"heron {number}", user_id=user)
                assert len(memory.search("heron", 100, user_id=user)) == number + 1
                if number % 6 == 3:
                    memory.forget(memory.notes.add(content=MARKER, user_id=user).id, user_id=user)

        [*pool.map(work, ["ann", "bob", "cy"])]
        assert len([*Memory(node).notes]) == 136 and not holders(tmp_path, MARKER)


def test_a_note_that_was_deleted_in_the_first_format_is_erased_by_its_id(tmp_path):
    with cell.open(shutil.copytree(Path(__file__).parents[1] / "formats/agent-1", tmp_path / "store")) as node:
        ledger = node.cell("agent memory")
        (note,) = ledger.inspect().state["notes"].values()
        ledger.submit({"op": "delete", "table": "notes", "id": note["id"]}, origin="admin:memory")
        Memory(node).forget(user_id="nobody")
        (run,) = [row.cell for row in node.list(states=False) if (row.name or "").startswith("run-")]
        node.cell(run).retire()
        node.cell(run).purge()  # It recalled the note.
        assert in_history(node, note["content"])  # The saved state has it.
        Memory(node).forget(note["id"])
        assert not in_history(node, note["content"]) and States(node).restore("one note")["notes"] == 0


def test_what_the_first_format_stored_can_be_forgotten_and_its_saved_state_still_restores(tmp_path):
    with cell.open(shutil.copytree(Path(__file__).parents[1] / "formats/agent-1", tmp_path / "store")) as node:
        memory = Memory(node)
        (note,), before = memory.notes.list().notes, memory.search("heron")
        (artifact,) = memory.artifacts.list().artifacts
        memory.forget(artifact.id)
        assert {row.id for row in memory.search("heron")} == {row.id for row in before} - {artifact.id}
        assert (memory.bootstrap(), memory.hot()) == ("A helper.", "Lately.")
        States(node).restore(None)
        assert States(node).restore("one note")["notes"] == 1 and memory.notes.get(note.id) == note
        assert not memory.artifacts.list().artifacts


@pytest.mark.soak
def test_the_commands(agent):
    hers = ("--user", "ann")
    old = agent("memory", "add", f"The database is {MARKER}", *hers, "--namespace", "project/shop")["id"]
    new = agent("memory", "add", "The database is db-new", *hers, "--supersedes", old)
    assert new["namespace"] == "project/shop" and agent("memory", "search", "database")["total"] == 0
    assert agent("memory", "edit", new["id"], "The database is db-2", *hers)["content"] == "The database is db-2"
    assert [note["id"] for note in agent("memory", "list", "--all-owners")["notes"]] == [new["id"]]
    assert agent("memory", "show", old, *hers)["superseded_by"] == new["id"]
    agent.refused("not-found", "memory", "show", old)
    agent.refused("invalid", "memory", "forget", *hers)
    assert agent("memory", "forget", old, *hers)["forgotten"]["notes"] == 1 and not holders(agent.store, MARKER)
    assert agent("memory", "search", "database", *hers)["total"] == 1


def test_the_tools(tmp_path):
    from cell_agent.packs import read_pack

    names = ["remember", "recall", "list_notes", "show_note", "edit_note", "forget"]
    (tmp_path / "agent.toml").write_text(f'name = "keeper"\ntools.builtin = {json.dumps(names)}')
    node, operations = cell.testing.Node(), map(str, count())
    hers = Memory(node).notes.add(content="her database", user_id="ann").id
    with open_toolbox(node, tmp_path, read_pack(tmp_path)) as box:

        def use(tool, **arguments):
            return box.run(tool, arguments, True, next(operations))

        def recalled():
            (line,) = use("recall", query="database").splitlines()
            return line[3:].partition(",")[0], line.partition("] ")[2]

        use("remember", content="The database is db-old")
        use("remember", content="The database is db-new", supersedes=recalled()[0])
        use("edit_note", id=recalled()[0], content="The database is db-2")
        id, content = recalled()
        assert json.loads(use("show_note", id=id))["content"] == content == "The database is db-2"
        assert box.decide("forget", {"id": id}).verdict == "ask"
        for tool in ("show_note", "forget"):
            with pytest.raises(cell.Failed, match="no note"):
                use(tool, id=hers)
        use("forget", id=id)
        assert json.loads(use("list_notes"))["notes"] == []
