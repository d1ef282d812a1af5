"""Export, import, repair, verify and purge know programs."""

from contextlib import closing

import pytest

import cell
from cell.repair import repair
from cell.stores.embedded.store import EmbeddedStore
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.port import Change

SPACE = keys.space("local")


def deploy(node, number):
    migration = f"push(~mem, {number})" if number > 1 else None
    return node.deploy(f"initial []; push(~mem, event) // {number}", name="log", migrate=migration)


def populate(node):
    """An actor on each of the first two of three versions, a workflow that has ended, and a program with no cell."""
    for number, key in enumerate("ab", 1):
        deploy(node, number)
        node.cell(f"log/{key}").submit(key)
    deploy(node, 3)
    node.deploy("workflow; event * 2", name="double", keep="5200w")  # It outlasts a move to the real clock.
    node.execute("double", "1", 21)
    node.deploy("~mem", name="unused")


def test_a_restored_store_goes_on_where_the_original_was(store, tmp_path):
    original = cell.testing.Node()
    populate(original)
    original.export(tmp_path / "all")
    with cell.open(store) as node:
        assert node.import_(tmp_path / "all").programs == 3
        assert (node.programs(), node.programs("log")) == (original.programs(), original.programs("log"))
        assert node.import_(tmp_path / "all").programs == 0
        assert node.cell("log/a").submit("z").state == ["a", 2, 3, "z"]
        assert node.start("double", "1", 21).started.duplicate
        assert not deploy(node, 3).changed
        assert node.verify().cells == 3


def test_one_cell_takes_its_own_program_along(tmp_path):
    original, behind, other = (cell.testing.Node() for _ in range(3))
    populate(original)
    original.cell("log/b").export(tmp_path / "b")
    behind.advance(days=1)
    deploy(behind, 1)
    behind.import_(tmp_path / "b")
    assert [(row.program, row.version) for row in behind.programs()] == [("log", 3)]
    assert behind.cell("log/b").submit("z").state == ["b", 3, "z"]
    assert "// 3" in behind.cell("log/b").show(behind.programs()[0].code).source
    assert behind.verify().ok

    deploy(other, 2)
    with pytest.raises(cell.Conflict, match="version 1 of the program 'log' is another here"):
        other.import_(tmp_path / "b")
    assert other.list() == []


def test_a_purged_key_stays_spent_and_the_code_stays(tmp_path):
    node, restored = cell.testing.Node(), cell.testing.Node()
    alone = node.create("initial []; push(~mem, event) // 1")
    populate(node)
    for handle in (alone, node.cell("log/b"), node.cell("double/1")):
        handle.retire()
        handle.purge()
    node.export(tmp_path / "all")
    restored.import_(tmp_path / "all")
    for each in (node, restored):
        with pytest.raises(cell.Conflict, match="double/1 was purged"):
            each.start("double", "1", 21)
        with pytest.raises(cell.NotFound, match="log/b was purged"):
            each.cell("log/b").submit(1)
        assert (each.execute("double", "2", 4), each.verify().cells) == (8, 2)


def test_a_backup_restores_after_the_purge_of_a_workflow_that_received_an_event(tmp_path):
    node, restored = cell.testing.Node(), cell.testing.Node()
    node.deploy("workflow; receive { anything => anything }", name="wait")
    waiting = node.start("wait", "1")
    waiting.submit(7, nonce="received")
    waiting.purge()
    node.export(tmp_path / "all")
    restored.import_(tmp_path / "all")
    with pytest.raises(cell.Conflict, match="is bound to an event"):
        restored.create("event").submit(7, nonce="received")
    assert restored.verify().ok


@pytest.mark.parametrize("table", [keys.PROGRAMS, keys.VERSIONS, keys.PROGRAM_CODE, keys.CODE])
def test_verify_misses_no_table_of_a_program(table):
    store = MemoryStore()
    node = cell.testing.Node(store=store)
    node.deploy("~mem", name="unused")
    ((key, _),) = store.scan(table, table + b"\xff", 1)
    store.commit(Change({}, {key: None}))
    with pytest.raises(cell.Corrupt, match="'unused'"):
        node.verify()


def repaired(tmp_path, lost):
    with cell.open(tmp_path / "store") as node:
        populate(node)
    with closing(EmbeddedStore(str(tmp_path / "store"))) as store:
        store.commit(Change({}, dict.fromkeys(lost)))
        store.sync()
    repair(tmp_path / "store", tmp_path / "fresh")
    return cell.open(tmp_path / "fresh")


@pytest.mark.parametrize("lost", [[], [keys.program(SPACE, "log")], [keys.version(SPACE, "log", 3)]])
def test_repair_keeps_the_programs(tmp_path, lost):
    with repaired(tmp_path, lost) as node:
        assert [row.version for row in node.programs()] == [1, 3, 1]
        assert node.cell("log/a").submit("z").state == ["a", 2, 3, "z"]
        assert node.verify().cells == 3


@pytest.mark.parametrize("numbers", [[2], [2, 3]])
def test_no_cell_skips_a_migration_that_was_lost(tmp_path, numbers):
    lost = [keys.program(SPACE, "log"), *(keys.version(SPACE, "log", number) for number in numbers)]
    with repaired(tmp_path, lost) as node:
        sleeper = node.cell("log/a")
        assert sleeper.submit("z").state == ["a"]
        assert "version 2 was lost" in sleeper.inspect().fault
        node.deploy("initial []; push(~mem, event)", name="log", migrate="push(~mem, 2)", replaces=2)
        assert sleeper.run().state == ["a", 2, *([] if 3 in numbers else [3]), "z"]
        assert node.verify().cells == 3
