"""Nothing crosses between owners."""

import asyncio
import json
import re
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cell
from cell_agent import BriefBuilder, Memory
from cell_agent.briefs import Recall, UserMessage, to_text
from cell_agent.states import States

OWNERS = [{"user_id": user, "agent_id": agent} for user in (None, "ann", "bob") for agent in (None, "shop", "help")]
ACTIONS = [
    "note",
    "talk",
    "artifact",
    "hot",
    "derive",
    "correct",
    "compact",
    "close",
    "save",
    "restore",
    "empty",
    "forget",
]


@pytest.fixture
def memory():
    return Memory(cell.testing.Node())


def prompt(memory, question, **who):
    brief = BriefBuilder().source(Recall(memory, **who), timeout=60).source(UserMessage()).build(question)
    assert not brief.receipt.failures
    return to_text(brief)


def contents(rows):
    return sorted(row.content for row in rows)


class World:
    """Every text has a marker, and the world knows whose each marker is."""

    def __init__(self, node):
        self.node, self.memory = node, Memory(node)
        self.markers, self.saved, self.numbers = {}, {}, count()

    def text(self, owner):
        marker = f"mark{next(self.numbers)}x"
        self.markers[marker] = owner
        return f"Remember that the secret code is {marker}."

    def own(self, table, owner):
        return [row for row in table if (row.user_id, row.agent_id) == (owner["user_id"], owner["agent_id"])]

    def act(self, action, owner):
        memory, agent = self.memory, owner["agent_id"]
        notes, states = self.own(memory.notes, owner), States(self.node, agent)
        if action == "note" or (action in ("derive", "correct") and not notes):
            memory.notes.add(content=self.text(owner), **owner)
        elif action == "derive":
            memory.add_hot(
                self.text(owner), sources=[memory.notes.add(content=self.text(owner), sources=[notes[0].id]).id]
            )
        elif action == "correct":
            memory.notes.add(content=self.text(owner), supersedes=notes[0].id, **owner)
        elif action in ("talk", "artifact"):
            task = memory.trajectories.add(title=self.text(owner), **owner).id
            memory.artifacts.add(trajectory_id=task, type="text", title="t", content=self.text(owner))
            if action == "talk":
                scope = memory.scopes.add(trajectory_id=task, auto_compact=True, token_budget=30)
                for _ in range(3):
                    memory.turns.add(scope_id=scope.id, role="user", content=self.text(owner))
        elif action == "hot":
            memory.add_hot(self.text(owner), **owner)
        elif action == "compact":
            memory.compact(lambda transcript: transcript, principles=True)
        elif action == "close":
            for scope in self.own(memory.scopes, owner):
                memory.close_scope(scope.id)
        elif action == "save":
            self.saved[agent] = states.save(f"state {next(self.numbers)}")["name"]
        elif action in ("restore", "empty"):
            states.restore(self.saved.get(agent) if action == "restore" else None)
        elif owner["user_id"]:
            memory.forget(user_id=owner["user_id"])
            self.markers = {marker: its for marker, its in self.markers.items() if its["user_id"] != owner["user_id"]}

    def found_by(self, asker):
        """Trajectories are left out of the lists, since they are listed for any agent unless one is named."""
        memory = self.memory
        lists = [table.list(**asker) for table in (memory.notes, memory.artifacts, memory.scopes, memory.turns)]
        return [memory.search("secret code", 1000, **asker), prompt(memory, "the secret code?", **asker), lists]


def may_find(asker, owner):
    return all(owner[field] in (None, asker[field]) for field in owner)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from(OWNERS)), min_size=8, max_size=12))
def test_nothing_crosses_between_owners(steps):
    world = World(cell.testing.Node())
    for action, owner in [("talk", OWNERS[3]), ("talk", OWNERS[7]), ("save", OWNERS[0]), *steps]:
        world.act(action, owner)
    for asker in OWNERS:
        for marker in re.findall(r"mark\d+x", json.dumps(world.found_by(asker))):
            assert may_find(asker, world.markers[marker])
        kept = [row.id for row in world.memory.notes if may_find(asker, {field: row[field] for field in asker})]
        assert sorted(row.id for row in world.memory.search("secret", 1000, kinds=["note"], **asker)) == kept


class Lengths:
    name = "lengths"

    def __call__(self, text):
        return [1, len(text) % 7, text.count("e")]


@pytest.mark.parametrize("embedder", [None, Lengths()], ids=["words", "vectors"])
def test_not_even_a_score_depends_on_what_another_owner_has(tmp_path, embedder):
    with cell.open(tmp_path / "store") as node:
        memory = Memory(node, embedder=embedder)
        memory.add_notes([{"content": "the pin is 1234", "user_id": "ann"}, {"content": "never share a pin"}])
        before = memory.search("pin", user_id="ann")
        memory.add_notes({"content": f"the pin is {number}", "user_id": "bob"} for number in range(40))
        assert len(before) == 2 and memory.search("pin", user_id="ann") == before
        assert contents(memory.search("pin 1234")) == ["never share a pin"]
        assert len(memory.search("pin", 1000, user_id="bob")) == 41


def test_a_persons_row_is_reached_only_in_their_name_or_by_an_administrator(memory):
    hers, shared = memory.notes.add(content="hers", user_id="ann"), memory.notes.add(content="shared")
    for who in ({}, {"user_id": "bob"}):
        for reach in (memory.notes.get, memory.notes.update, memory.notes.delete, memory.forget):
            with pytest.raises(cell.NotFound):
                reach(hers.id, **who)
        with pytest.raises(cell.NotFound):
            memory.notes.add(content="mine now", supersedes=hers.id, **who)
    for change in (
        lambda: memory.notes.update(shared.id, content="her pin", user_id="ann"),
        lambda: memory.notes.add(content="her pin", supersedes=shared.id, user_id="ann"),
        lambda: memory.notes.add(content="his", sources=[hers.id], user_id="bob"),
        lambda: memory.notes.update(shared.id, sources=[hers.id]),
    ):
        with pytest.raises(cell.Denied):
            change()
    assert contents(memory.notes.list(all_owners=True).notes) == contents(memory.notes.list(user_id="ann").notes)
    assert contents(memory.notes.list().notes) == ["shared"]
    for unset in ("", " ", 7):
        with pytest.raises(cell.Invalid, match="user_id"):
            memory.notes.add(content="for everyone?", user_id=unset)


def test_a_note_takes_its_owner_from_a_source_that_has_gone(memory):
    task = memory.trajectories.add(title="chat", user_id="ann", namespace="project/shop")
    scope = memory.scopes.add(trajectory_id=task.id)
    turn = memory.turns.add(scope_id=scope.id, role="user", content="my pin")
    for end in (lambda: memory.close_scope(scope.id), lambda: memory.trajectories.delete(task.id, user_id="ann")):
        end()
        note = memory.notes.add(content="her pin", sources=[turn.id])
        memory.add_hot("her pin", sources=[turn.id])
        assert (note.user_id, note.namespace, memory.hot()) == ("ann", "project/shop", "")


def test_what_is_put_in_a_persons_namespace_is_theirs(memory):
    note, shared = memory.notes.add(content="pin 1", namespace="user/ann"), memory.notes.add(content="shared")
    memory.notes.add(content="pin 2", namespace="user/ann", supersedes=note.id)
    memory.add_hot("pin 3", namespace="user/ann")
    task = memory.trajectories.add(title="chat", namespace="user/ann")
    memory.artifacts.add(trajectory_id=task.id, type="text", title="t", content="pin 4")
    assert not memory.search("pin", user_id="bob") and not memory.search("pin") and not memory.hot()
    assert contents(memory.search("pin", user_id="ann")) == ["pin 2", "pin 4"]
    with pytest.raises(cell.Denied):
        memory.notes.update(shared.id, namespace="user/ann")


def test_a_summariser_cannot_give_its_notes_away(memory):
    task = memory.trajectories.add(title="chat", user_id="ann", namespace="project/shop")
    memory.turns.add(scope_id=memory.scopes.add(trajectory_id=task.id).id, role="user", content="hello")
    memory.compact(lambda text: {"summary": "s", "notes": [{"content": "n", "user_id": "bob", "namespace": "org"}]})
    assert {(note.user_id, note.namespace) for note in memory.notes} == {("ann", "project/shop")}


def test_filters_hold_in_every_tier(memory):
    for name in ("shop", "blog"):
        task = memory.trajectories.add(title=name, namespace=f"project/{name}")
        note = memory.notes.add(content=f"deploy the {name}", sources=[task.id], metadata={"site": name, "rank": 1})
        memory.add_hot(f"lately the {name}", sources=[note.id])
    memory.notes.add(content="deploy on Mondays", namespace="team")
    for only in (
        {"namespace": "project/blog"},
        {"trajectory_id": task.id},
        {"metadata": {"site": "blog", "rank": 1.0}},
    ):
        assert (
            contents(memory.search("deploy", **only)) == contents(memory.warm("deploy", **only)) == ["deploy the blog"]
        )
        assert memory.hot(**only) == "lately the blog" and "shop" not in prompt(memory, "deploy", **only)
    assert contents(memory.search("deploy", within="project/blog")) == ["deploy on Mondays", "deploy the blog"]
    assert len(memory.search("deploy", namespace="project")) == 2


def test_on_an_asyncio_node_each_call_is_awaited(tmp_path, caplog):
    async def use():
        async with cell.open_async(tmp_path / "store", tenant="acme") as node:
            memory = Memory(node)
            notes = await asyncio.gather(*(memory.notes.add(content=f"heron {n}", user_id="ann") for n in range(3)))
            await memory.forget(notes[0].id, user_id="ann")
            brief = await BriefBuilder().source(Recall(memory, user_id="ann"), timeout=60).build("heron")
            assert "heron 1" in brief.system and notes[1].tenant_id == "acme"
            assert contents([note async for note in memory.notes]) == ["heron 1", "heron 2"]
            assert (await States(node).save("both"))["notes"] == 2

    asyncio.run(use())
    with cell.open(tmp_path / "store", tenant="acme") as node:
        assert len(Memory(node).search("heron", user_id="ann")) == 2 and not caplog.records
