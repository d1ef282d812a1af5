import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cell
from cell_agent import Memory

CARD = """\
---
id: 007
type: decision
tags: [no, 1.10]
scope: team
importance: 0.8
created_at: 2024-05-08T13:56:00+02:00
owner: ops
---

Déployer le lundi.

---
    indented
"""
FIELDS = ("id", "content", "type", "tags", "namespace", "importance", "created_at", "abstraction_level", "metadata")
TRICKY = st.text() | st.lists(st.sampled_from(["---", "\n", "\r", " ", "\x85", "\ufeff", "é", "null", "*a"])).map(
    "".join
)


@pytest.fixture
def memories():
    return Memory(cell.testing.Node()), Memory(cell.testing.Node())


def kept(memory):
    return [{name: note[name] for name in FIELDS} for note in memory.notes]


@pytest.mark.soak
def test_any_note_survives_export_and_import_also_through_a_windows_editor(memories, tmp_path):
    source, copy = memories
    note, folder = source.notes.add(content="x", abstraction_level=2), tmp_path / "cards"

    @settings(max_examples=60)
    @given(TRICKY.filter(str.strip), st.lists(TRICKY, max_size=2), st.floats(0, 1))
    def check(content, tags, importance):
        source.notes.update(note.id, content=content, tags=tags, importance=importance)
        source.export_cards(folder)
        (file,) = folder.iterdir()
        assert not copy.import_cards(folder).refused and kept(copy) == kept(source)
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        assert copy.import_cards(folder).unchanged == source.import_cards(file).unchanged == 1

    check()


def test_a_tree_is_imported_as_it_is_and_bad_cards_are_named(memories, tmp_path):
    memory, tree = memories[0], tmp_path / ".celler-door"
    bad = {
        "open.md": "---\ntype: fact\nx", "yaml.md": "---\ntags: [a\n---\nx", "scope.md": "---\nscope: moon\n---\nx",
        "alias.md": "---\na: &a [1]\nb: *a\n---\nx", "deep.md": f"---\na: {'[' * 500}\n---\nx", "twin.md": CARD,
        "nan.md": "---\nimportance: .nan\n---\nx", "empty.md": "---\nid: e\n---\n", "list.md": "---\n- a\n---\nx",
        "twice.md": "---\ntype: fact\ntype: lesson\n---\nx",
    }  # fmt: skip
    good = {"cards/a.md": CARD, "bootstrap/identity.md": "A helper.\n", "hot/summary.md": "Lately.", "log.jsonl": "{}"}
    for name, text in (good | {f"other/{name}": text for name, text in bad.items()}).items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text, "utf-8")
    (tree / "other/latin.md").write_text(CARD, "latin-1")
    first, again = memory.import_cards(tree), memory.import_cards(tree)
    assert {row.file.rpartition("/")[2] for row in first.refused} == {*bad, "latin.md"}
    assert (first.imported, again.imported, again.unchanged) == (1, 0, 1)
    assert (memory.bootstrap(), memory.hot()) == ("A helper.", "Lately.")
    assert kept(memory) == [{
        "id": "007", "content": "Déployer le lundi.\n\n---\n    indented", "type": "decision", "tags": ["no", "1.10"],
        "namespace": "team", "importance": 0.8, "created_at": "2024-05-08T13:56:00+02:00", "abstraction_level": 0,
        "metadata": {"owner": "ops"},
    }]  # fmt: skip


def test_an_export_stays_in_its_folder(memories, tmp_path):
    (source, copy), cards, out = memories, tmp_path / "cards", tmp_path / "deep/out"
    cards.mkdir()
    out.mkdir(parents=True)
    for number, id in enumerate(["../up", f"{tmp_path}/absolute", "..", "Linked", "linked"]):
        (cards / f"{number}.md").write_text(f"---\nid: {id}\n---\ntext")
    (tmp_path / "victim").write_text("mine")
    (out / "linked.md").symlink_to(tmp_path / "victim")
    assert source.import_cards(cards).imported == source.export_cards(out).exported == 5
    assert len({file.name.lower() for file in out.iterdir()}) == 5 and [*out.parent.iterdir()] == [out]
    assert (tmp_path / "victim").read_text() == "mine" and not [*tmp_path.glob("absolute*")]
    copy.import_cards(out)
    assert kept(copy) == kept(source)


@pytest.mark.soak
def test_the_commands(sh):
    sh.refused("not-found", "memory", "search", "anything")
    note = sh("memory", "add", "Deploys are frozen on Fridays", "--type", "decision", "--tag", "ops")
    assert note["note_id"] == note["id"] and note["receipt"]["commit"]
    assert sh("memory", "export", "cards")["exported"] == 1
    sh.write("cards/bad.md", "---\nimportance: 7\n---\nx")
    assert "bad.md" in sh.refused("invalid", "memory", "import", "cards", "--tenant", "team")["error"]
    found = sh("memory", "search", "deploying", "--tenant", "team")
    assert (found["total"], found["results"][0]["id"]) == (1, note["id"])
    assert "frozen on Fridays" in sh.on_terminal("memory", "search", "ops")
    assert "frozen on Fridays" in sh.on_terminal("memory", "list")
    assert "unchanged: 1" in sh.on_terminal("memory", "import", f"cards/{note['id']}.md")
    assert sh("memory", "compact")["notes"] == [] and sh("memory", "gc")["notes"] == 0


def test_a_tree_gives_all_its_hot_files_once_and_none_of_its_skills(tmp_path):
    memory = Memory(cell.testing.Node())
    for name in ("hot/a.md", "hot/b.md", "README.md", "skills/shell/SKILL.md"):
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(name)
    done = memory.import_cards(tmp_path / "tree")
    assert (done.imported, done.refused, len(done.skipped)) == (0, [], 2)
    memory.add_hot("since")
    memory.import_cards(tmp_path / "tree")
    assert memory.hot().split() == ["hot/a.md", "hot/b.md", "since"]


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")


def test_front_matter_keeps_what_was_written(memories, tmp_path):
    source, copy = memories
    written = {"zip": "01234", "opens": "12:30", "country": "NO", "release": "1.10", "title": "Plan: autumn"}
    written |= {"ticket": "see #12", "colour": "#ff0000", "type": "note", "count": "1_000", "ratio": ".nan"}
    front = "".join(f"{name}: {value}\n" for name, value in written.items())
    front += "floors: 3\ndone: true\nsteps: |\n  - #1 first\n  then: this: too\n"
    front += "nested: {no: 007}\ntags:\n  - #ops\n  - 2024\n"
    write_tree(
        tmp_path / "in", {"a.md": f"---\n{front}---\nText", "b.md": "---\ntags: [#a, #b]\n---\nb", "c.md": "Bare"}
    )
    assert source.import_cards(tmp_path / "in", user_id="ann").imported == 3
    first, second, bare = source.notes
    typed = {"floors": 3, "done": True, "steps": "- #1 first\nthen: this: too\n", "nested": {"no": "007"}}
    assert (first.metadata, first.tags, second.tags, bare.content) == (
        written | typed,
        ["#ops", "2024"],
        ["#a", "#b"],
        "Bare",
    )
    assert [row.id for row in source.search("autumn", user_id="ann")] == [first.id]
    source.export_cards(tmp_path / "out")
    copy.import_cards(tmp_path / "out")
    assert kept(copy) == kept(source) and not copy.search("autumn")
    assert len(copy.import_cards(tmp_path / "out", user_id="bob").refused) == 3


def test_a_card_without_an_id_is_one_note_through_edits_and_moves(memories, tmp_path):
    memory = memories[0]
    write_tree(tmp_path, {"a/plan.md": "first", "b/plan.md": "another"})
    for folder, text in [("a", "first"), ("b", "another"), ("a", "edited"), ("moved", "edited"), ("moved", "again")]:
        write_tree(tmp_path, {f"{folder}/plan.md": text})
        memory.import_cards(tmp_path / folder)
    assert [note.content for note in memory.notes] == ["again", "another"]


def test_a_celler_door_tree_imports_with_a_word_on_each_file(memories, tmp_path):
    memory, config = (
        memories[0],
        '{"tokenBudgets": {"retrievedMemoryMax": 900}, "tools": {"execEnabled": false}, "key": "k"}',
    )
    outcomes = {
        "bootstrap/identity.md": "bootstrap", "memory/hot.md": "hot", "memory/cards/a.md": "added",
        "memory/index.json": "skipped", "sessions/2024/one.md": "skipped", "audit/log.jsonl": "skipped",
        "memory/cards/runs/b.md": "added", "config.json": "read",
    }  # fmt: skip
    write_tree(tmp_path / "tree", {name: f"Text of {name}" for name in outcomes} | {"config.json": config})
    done = memory.import_cards(tmp_path / "tree")
    said = {row.file.partition("/tree/")[2]: row.outcome.split()[0].rstrip(":") for row in done.files}
    assert (said, done.refused, memory.hot()) == (outcomes, [], "Text of memory/hot.md")
    assert [row.in_cell.rpartition(", ")[2] for row in done.settings] == [
        "budgets.warm = 900", "run_command left out of tools.builtin", "nothing matches it",
    ]  # fmt: skip
