import json
import random
import runpy
import shutil

import pytest

import cell
from cell_agent import Memory
from support import ROOT, eventually

WRITER = """
import sys, cell, cell_agent
with cell.open(sys.argv[1]) as node:
    memory = cell_agent.Memory(node)
    for n in range(10**9):
        memory.add_notes({"content": f"filler {k % 7} n{n}x{k}"} for k in range(40))
        print(memory.notes.add(content=f"mark{sys.argv[2]}x{n}").content, flush=True)
        memory.search("filler")
"""


class Colours:
    """An embedder that knows two meanings."""

    name = "colours"

    def __call__(self, text):
        return [sum(map(text.count, group)) for group in (("red", "crimson"), ("blue", "azure"))]


@pytest.fixture
def node(tmp_path):
    with cell.open(tmp_path / "store") as opened:
        yield opened


def contents(rows):
    return [row.content for row in rows]


@pytest.mark.parametrize("padding", [0, 20], ids=["in the process", "in the index"])
def test_text_is_found_as_people_write_it(node, padding):
    cases = {
        "数据库": "我们决定使用数据库迁移", "猫": "我的猫很可爱", "東京": "来週東京へ行きます",
        "ﾃﾞｰﾀ": "データを保存する", "cafe zurich": "Café in Zürich", "RÉSUMÉ": "my resume", "strasse": "Straße",
        "lodz": "Łódź", "किताब": "मेरी किताब", "buying": "she bought it", 'term:"kiwi* AND (-[': "a kiwi",
        "to be": "to be or not", "القهوة": "أحب القَهْوَة", "שלום": "שָׁלוֹם לך", "مَدْرَسَة": "في مدرسة",
        "C++": "We use C++17.", "c#": "We use C#.", "C": "We use C.",
    }  # fmt: skip
    memory = Memory(node)
    memory.add_notes({"content": text} for text in [*cases.values(), *(f"padding {n}" for n in range(padding))])
    assert {query: memory.search(query)[0].content for query in cases} == cases
    assert memory.search("") == memory.search("*") == memory.search("absent") == []


def test_tags_importance_namespace_and_age_decide_between_equal_matches(node):
    memory = Memory(node)
    for word, better, worse in [
        ("alpha", {"tags": ["alpha"]}, {}),
        ("beta", {"importance": 0.6}, {}),
        ("gamma", {"namespace": "project"}, {"namespace": "team"}),
        ("delta", {"namespace": "team"}, {"namespace": "org"}),
        ("epsilon", {"created_at": "2024-02-01"}, {"created_at": "2024-01-01"}),
    ]:
        ids = [memory.notes.add(content=word, **fields).id for fields in (better, worse)]
        assert [row.id for row in memory.search(word)] == ids


def test_an_answer_is_found_by_the_question_before_it(node):
    memory = Memory(node)
    scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="chat").id)
    for name, line in [("Ann", "Hello."), ("Ann", "Where is your holiday?"), ("Bo", "Lisbon."), ("Ann", "Nice.")]:
        memory.turns.add(scope_id=scope.id, role="user", name=name, content=line)
    assert memory.search("Bo's holiday")[0].content == "Lisbon."


@pytest.mark.parametrize(
    ("question", "answer"),
    [("Where was the trip?", "Our trip to Lisbon"), ("How long was the trip?", "Our trip of three nights")],
)
def test_a_turn_with_the_kind_of_thing_that_is_asked_for_comes_first(question, answer):
    memory = Memory(cell.testing.Node())
    task = memory.trajectories.add(title="chat").id
    for line in ("Our trip went well, Ann", "Our trip to Lisbon", "Our trip of three nights", "Our trip by boat"):
        memory.turns.add(scope_id=memory.scopes.add(trajectory_id=task).id, role="user", name="Annabel", content=line)
    assert memory.search(question)[0].content == answer


def test_a_turns_score_does_not_depend_on_what_a_process_has_seen_before():
    memory = Memory(node := cell.testing.Node())
    task = memory.trajectories.add(title="chat").id
    scopes = [memory.scopes.add(trajectory_id=task).id for _ in range(2)]
    for number, line in enumerate(["a heron by the lake", "the heron flew", "that lake has a heron", "heron again"]):
        memory.turns.add(scope_id=scopes[number % 2], role="user", content=line)
        assert memory.search("heron") == Memory(node).search("heron")
    memory.close_scope(scopes[0])
    assert memory.search("heron") == Memory(node).search("heron")


def test_a_date_in_a_query_finds_what_was_told_just_after_it(node):
    memory = Memory(node)
    task = memory.trajectories.add(title="chat").id
    for day, line in [("2023-05-02", "I had dinner with Mum."), ("2024-01-01", "I had dinner with Bo.")]:
        memory.turns.add(scope_id=memory.scopes.add(trajectory_id=task).id, role="user", content=line, created_at=day)
    for date in ("30 April 2023", "April 30th, 2023", "2023-04-30", "in May", "April"):
        assert memory.search(f"dinner {date}")[0].content == "I had dinner with Mum."
    assert contents(memory.search("What happened on 31 December?")) == ["I had dinner with Bo."]
    for no_date in ("99 February 0000", "9999-12-99"):
        assert memory.search(f"dinner {no_date}")[0].content == "I had dinner with Bo."


@pytest.mark.parametrize("embedder", [None, Colours()], ids=["words", "vectors"])
@pytest.mark.soak
def test_results_do_not_depend_on_how_the_index_came_about(node, embedder):
    chance, memory, ids = random.Random(1), Memory(node, embedder=embedder), []
    vocabulary = ["red", "blue", "fox", "owl", "elm", "oak", "sun", "fog"]
    asks = [("red fox", 5, {}), ("owl", 30, {"tags": ["b"]}), ("azure elm oak", 1, {}), ("sun", 1000, {})]

    def note():
        content = " ".join(chance.choices(vocabulary, k=chance.randint(1, 4)))
        return {"content": content, "tags": [chance.choice("ab")], "metadata": {"unique": chance.random()}}

    def results(memory):
        return [memory.search(query, limit, **only) for query, limit, only in asks]

    for added in (300, 3, 270, 10):
        ids += memory.add_notes(note() for _ in range(added))
        results(memory)
        for _ in range(8):
            memory.notes.update(chance.choice(ids), **note())
            memory.notes.delete(ids.pop(chance.randrange(len(ids))))
    grown = results(memory)
    assert all(grown) and results(Memory(node, embedder=embedder)) == grown
    shutil.rmtree(node.cache_directory)
    assert results(memory) == results(Memory(node, embedder=embedder)) == grown


def test_an_index_that_is_damaged_or_of_another_history_is_rebuilt(tmp_path):
    for word in ("first", "second"):
        with cell.open(tmp_path / word) as node:
            Memory(node).add_notes({"content": word, "tags": [str(n)]} for n in range(40))
            Memory(node).search(word)
    shutil.rmtree(tmp_path / "second/cache")
    shutil.copytree(tmp_path / "first/cache", tmp_path / "second/cache")
    with cell.open(tmp_path / "second") as node:
        assert {*contents(Memory(node).search("first second"))} == {"second"}
        for pattern in ("meta.json", "*.term", "*.store"):
            for file in (tmp_path / "second/cache").rglob(pattern):
                # Tantivy's threads have the file mapped, and would get a bus error if it were truncated.
                with file.open("r+b") as opened:
                    opened.write(b"damaged")
            assert len(Memory(node).search("second")) == 10
        sound = [*(tmp_path / "second/cache").rglob("*.store")]
        assert Memory(node).search("second") and all(file.exists() for file in sound)


@pytest.mark.soak
def test_other_processes_writes_are_found_at_once_and_after_they_are_killed(anywhere):
    with cell.open(anywhere.store) as node:
        memory, writers = Memory(node), [anywhere.python(WRITER, name) for name in "ab"]
        for writer in writers * 6:
            mark = writer.stdout.readline().strip()
            assert contents(memory.search(mark)) == [mark]
        anywhere.stop_children()
        ledger = node.cell("agent memory")

        def found_at_one_commit():  # a killed writer's last request may still be on its way in
            head = ledger.inspect().head
            survived = Memory(node).search("filler 3", 50)
            shutil.rmtree(node.cache_directory)
            found = survived, memory.search("filler 3", 50), Memory(node).search("filler 3", 50)
            return ledger.inspect().head == head and found

        survived, kept, rebuilt = eventually(found_at_one_commit)
        assert survived and survived == kept == rebuilt


def test_an_embedder_finds_meaning_and_no_turn_reaches_its_cache(node, tmp_path):
    memory = Memory(node, embedder=Colours())
    memory.add_notes([{"content": "a red door"}, {"content": "a blue door"}])
    assert contents(memory.search("crimson")) == ["a red door"]
    cached = {file: file.read_bytes() for file in (tmp_path / "store/cache").rglob("*") if file.is_file()}
    scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="chat").id)
    memory.turns.add(scope_id=scope.id, role="user", content="the red sky")
    assert contents(memory.search("crimson", kinds=["turn"])) == ["the red sky"]
    assert cached == {file: file.read_bytes() for file in (tmp_path / "store/cache").rglob("*") if file.is_file()}


def test_an_embedder_that_cannot_be_loaded_is_named(node, tmp_path):
    with pytest.raises(cell.Invalid, match=r"tokenizer\.json"):
        Memory(node, embedder=str(tmp_path)).search("anything")


@pytest.mark.soak
def test_recall_on_a_long_conversation(node, shared):
    conversation = json.loads(shared("recall/locomo-dev.jsonl").read_text("utf-8").splitlines()[1])
    shares = [*runpy.run_path(ROOT / "benchmarks/memory.py")["recalls"](Memory(node), conversation)]
    assert sum(shares) / len(shares) >= 0.8
