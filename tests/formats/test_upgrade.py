"""The upgrade from format 1, and the rules by which format 2 can grow."""

import fcntl
import gzip
import os
import shutil
import signal
from contextlib import closing
from itertools import count
from pathlib import Path

import msgpack
import psycopg
import pytest

import cell
from cell.backup import frames
from cell.client.connecting import open_session
from cell.stores.embedded import store as embedded
from cell.stores.memory import MemoryStore
from cell.stores.postgres import PostgresStore, upgrading
from cell_engine import keys
from cell_engine.history import rebuild
from cell_engine.port import Change, rows
from cell_model import Chunks, digest, pack
from cell_model import records as r
from postgres import PASSWORD
from support import histories, read_feed

HERE = Path(__file__).parent


def restore(store, server=None):
    """Put the fixture of format 1 where `store` is."""
    if "://" in store:
        with psycopg.connect(server.empty_database()) as connection:
            connection.execute(gzip.decompress((HERE / "postgres-1").read_bytes()))
    else:
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(HERE / "store-1", store)


@pytest.fixture
def reset(request, store):
    server = request.getfixturevalue("postgres_server") if "://" in store else None
    restore(store, server)
    return lambda: restore(store, server)


def all_rows(store):
    with closing(PostgresStore(store) if "://" in store else embedded.EmbeddedStore(store)) as opened:
        return {key: value for table in b"ACEFHMNPSUWXf" for key, value in rows(opened, bytes([table]))}


def old_rows(tmp_path, monkeypatch):
    restore(store := str(tmp_path / "untouched"))
    with monkeypatch.context() as patch:
        patch.setattr(embedded, "upgrade_if_old", lambda *_: None)
        return all_rows(store)


def table_of(key):
    return key[key.index(b"\0") + 1 + keys.ID_BYTES :][:1] if key[:1] == keys.OWNED else key[:1]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_upgrade_says_so_on_a_terminal(store, reset, is_terminal, monkeypatch, capsys):
    monkeypatch.setattr("cell.stores.upgrading.FIRST_WORD_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    cell.open(store).close()
    said = capsys.readouterr().err
    assert (said.count("to format 2, which is done once"), PASSWORD in said) == (is_terminal, False)
    assert not is_terminal or store.rpartition("/")[2] in said


def test_only_derived_rows_change(tmp_path, monkeypatch):
    before = old_rows(tmp_path, monkeypatch)
    after = all_rows(str(tmp_path / "untouched"))
    changed = {table_of(key) for key in before | after if before.get(key) != after.get(key)}
    lists = {keys.MEMBERS, keys.COUNTS, keys.FORMAT_1_FLAGS, keys.FAULTS, keys.FAULT_INDEX}
    derived = {keys.FEED, keys.HEADS, keys.MILESTONES, keys.OPERATIONS, keys.OUTBOX, *lists}
    assert keys.HEADS in changed and changed <= derived
    assert (tmp_path / "untouched" / "FORMAT").read_text() == "cell store, format 2\n"


def test_the_feed_has_the_whole_past(store, reset):
    with cell.Node(open_session(store, None)) as node:  # It fires no timer, so nothing moves between the two reads.
        commits, _ = read_feed(node, limit=20)
        for id, history in histories(node).items():
            assert [commit.commit for commit in commits if commit.cell == id] == [commit.commit for commit in history]
        purged = [commit.cell for commit in commits if commit.get("purged")]
    assert purged == [key[-keys.ID_BYTES :].hex() for key in all_rows(store) if key[:1] == keys.PURGED] != []


def test_a_kill_at_any_step_is_carried_on_from(store, reset, monkeypatch):
    expected = all_rows(store)
    monkeypatch.setattr(rebuild, "ROWS_PER_CHANGE", 6)  # With so few, a long history is saved in parts.
    for steps in count():
        reset()
        if not (child := os.fork()):
            upgrade_and_die(store, steps)
        was_killed = os.waitpid(child, 0)[1] == signal.SIGKILL
        assert all_rows(store) == expected
        if not was_killed:
            break
    assert steps > 5


def upgrade_and_die(store, steps):
    def counting(step):
        def run(*arguments):
            nonlocal steps
            if (steps := steps - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return step(*arguments)

        return run

    try:
        rebuild._save, os.rename = counting(rebuild._save), counting(os.rename)
        upgrading.run_script, upgrading.read_format = counting(upgrading.run_script), counting(upgrading.read_format)
        all_rows(store)
    finally:
        os._exit(0)


def test_several_processes_can_open_an_old_store_at_once(anywhere, reset):
    racers = [anywhere.start("submit", "total", 1) for _ in range(3)]
    assert [racer.communicate()[1] for racer in racers] == [""] * 3
    with cell.open(anywhere.store) as node:
        assert node.cell("total").inspect().state == 15 and node.verify().ok


def test_it_is_refused_while_an_older_process_has_the_store(store, reset, monkeypatch):
    monkeypatch.setattr("cell.stores.embedded.directory.OLDER_HOLDER_SECONDS", 0.05)
    monkeypatch.setattr(upgrading, "OLDER_NODE_SECONDS", 0.05)
    with psycopg.connect(store, application_name="cell") if "://" in store else open(f"{store}/lock") as older:
        if "://" not in store:
            fcntl.flock(older, fcntl.LOCK_EX)
        with pytest.raises(cell.Busy, match="older version"):
            cell.open(store)
        if "://" in store:
            assert older.execute("SELECT version FROM cell.format").fetchall() == [(1,)]
        else:
            assert Path(store, "FORMAT").read_text() == "cell store, format 1\n"
    monkeypatch.undo()
    with cell.open(store) as node:
        assert node.verify().ok


def test_a_damaged_cell_does_not_keep_the_others_shut(tmp_path, monkeypatch):
    store = MemoryStore(old_rows(tmp_path, monkeypatch))
    node = cell.testing.Node(store=store)
    address = b"local\0" + bytes.fromhex(node.cell("total").id)
    store.commit(Change({}, {keys.OWNED + address + keys.COMMITS + keys.number(1): b"damaged"}))
    rebuild.rebuild(store, lambda cells: None)
    node = cell.testing.Node(store=store)
    assert node.cell("large").verify().ok and node.cell("total").inspect().state == 12
    with pytest.raises(cell.Corrupt, match="commit"):
        node.cell("total").verify()


def test_repair_reads_a_store_that_was_never_upgraded(sh):
    restore(sh.store)
    report = sh("repair", "salvaged")
    assert (report["complete"], report["cells"], report["damage"]) == (True, 10, [])
    assert sh("verify", "--store", "salvaged")["cells"] == 10


def test_a_later_field_is_left_out_while_it_holds_its_default():
    pause, id = r.Lifecycle("paused", None, False, bytes(32)), bytes(32)
    as_in_format_1 = ("lifecycle", "paused", None, False, bytes(32), False)
    assert r.record_id(id, pause) == digest(pack((id, *as_in_format_1)))
    assert r.encode_commit(None, 1, 2, [pause]) == pack((None, 1, 2, [as_in_format_1]))
    caused = pause._replace(cause="copied")
    assert r.record_id(id, caused) != r.record_id(id, pause)
    assert r.decode_commit(r.encode_commit(None, 1, 2, [pause, caused]), Chunks()).records == [pause, caused]


@pytest.mark.parametrize(
    "table, change",
    [
        (keys.HEADS, lambda head: head.__setitem__(0, 3)),
        (keys.HEADS, lambda head: head[1].append("a new field")),
        (keys.COMMITS, lambda commit: commit[3][0].extend([None] * len(r.Birth._fields))),
        (keys.COMMITS, lambda commit: commit[3].append(["a new kind"])),
    ],
)
def test_what_a_newer_version_wrote_is_not_called_damaged(table, change):
    store = MemoryStore()
    address = b"local\0" + bytes.fromhex(cell.testing.Node(store=store).create("0", name="new").id)
    key = keys.HEADS + address if table == keys.HEADS else keys.OWNED + address + table + keys.number(0)
    change(row := msgpack.unpackb(store.get(key)))
    store.commit(Change({}, {key: msgpack.packb(row)}))
    with pytest.raises(cell.Storage, match="written by a newer version"):
        cell.testing.Node(store=store).cell("new").history()


def test_a_bundle_says_its_format_and_that_is_checked(sh):
    sh.create("0")
    sh("export", "new.bundle")
    data = (sh.directory / "new.bundle").read_bytes()
    assert data.startswith(b"cell bundle, format 2\n")
    for number, words in ((b"1", "checksum"), (b"3", "written by a newer version")):
        sh.write("other.bundle", data.replace(frames.MAGIC, frames.KIND + number + b"\n"))
        assert words in sh.refused("corrupt", "import", "other.bundle")["error"]
