"""`repair` keeps what can be proved, pauses what cannot, and says which is which."""

import random
import shutil
from itertools import islice

import pytest

import cell
from cell.backup.damaged_store import DamagedStore
from cell.repair import repair
from cell.stores.embedded.store import EmbeddedStore
from cell_engine.port import Change, rows
from faults.wreckage import LOSSES, NAMES, answers, commits, cut, files, flip, flips, frames, tables
from support import TOOL, populate, sized


def salvage(victim, truth):
    """Repair, and hold the report and the new store to the truth."""
    before, fresh = files(victim), victim.with_name("fresh")
    report = repair(victim, fresh)
    assert files(victim) == before
    histories = {truth[name, "history"][-1]: truth[name, "history"] for name in NAMES}
    originals = {id: histories[head] for id, head in truth["list"]}
    with cell.open(fresh, create=False) as node:
        assert node.verify().cells == report["cells"] == len(report["salvaged"])
        for entry in report["salvaged"]:
            handle, original, kept = node.cell(entry["cell"]), originals.pop(entry["cell"]), entry["kept"]["index"] + 1
            assert commits(handle)[:kept] == original[:kept] and entry["kept"]["commit"] == original[kept - 1]
            assert handle.inspect().lifecycle == ("active" if entry["whole"] else "paused")
            assert kept == len(original) or not (entry["whole"] or report["complete"])
            assert "missing" not in entry or kept == entry["missing"]["first"] <= entry["missing"]["last"]
    unreported = originals.keys() - {entry["cell"] for entry in report["lost"]}
    assert not unreported or "cells that left no trace" in report["may_be_lost"]
    assert report["complete"] or report["damage"]
    shutil.rmtree(fresh)
    return report


def by_name(report):
    return {entry["name"]: entry for entry in report["salvaged"] + report["lost"]}


def test_a_sound_store_is_copied_whole_with_its_purged_ids_and_nonces(victim, truth, sh):
    report = sh("repair", "fresh")
    assert (report["complete"], report["purged"], report["damage"], report["paused"]) == (True, 2, [], [])
    fresh = victim.with_name("fresh")
    assert answers(fresh) == truth
    assert sorted(file.name for file in fresh.glob("[!.]*")) == ["FORMAT", "journal.log", "lock", "mark", "tables"]
    with cell.open(fresh) as node:
        with pytest.raises(cell.Conflict):
            node.cell("no-0").submit("a secret", nonce="secret-0")
        with pytest.raises(cell.Error, match="purged"):
            node.create("event", name="secret-1")


def test_work_in_flight_arrives_paused(tmp_path):
    with cell.open(tmp_path / "store") as node:
        populate(node)
    report = repair(tmp_path / "store", tmp_path / "fresh")
    assert report["complete"]
    assert {name for name, entry in by_name(report).items() if entry["paused"]} == {"busy", "timer", "tool"}
    with cell.open(tmp_path / "fresh") as node:
        assert node.verify().ok and node.cell("tool").inspect().status == "unknown-outcome"


@pytest.mark.parametrize("loss", LOSSES)
def test_it_gets_past_a_lost_or_cut_file(victim, truth, loss):
    LOSSES[loss](victim)
    report = salvage(victim, truth)
    assert report["damage"]
    assert report["complete"] == ("FORMAT" in loss or "CURRENT" in loss)
    if "table" not in loss:
        assert report["cells"] == len(NAMES) and report["purged"] == 2
        assert report["commits"] == truth["verify"] or "journal" in loss


@pytest.mark.soak
def test_it_gets_past_flipped_bits(sound, truth, tmp_path):
    for file, offset, bit in islice(flips(sound, random.Random(4)), sized(13, 26)):
        victim = shutil.copytree(sound, tmp_path / "victim")
        flip(victim / file, offset, bit)
        salvage(victim, truth)
        shutil.rmtree(victim)


def test_frames_after_a_damaged_one_are_used_and_their_effects_reported(victim, truth):
    journal = (victim / "journal.log").read_bytes()
    flip(victim / "journal.log", next(start for start, end in frames(victim) if b"tool-2-1" in journal[start:end]))
    cells = by_name(salvage(victim, truth))
    missing = cells.pop("tool")["missing"]
    assert missing["head"]["state"] == 9 and missing["last"] == len(truth["tool", "history"]) - 1
    assert [row["nonce"] for row in missing["nonces"]] == ["tool-2-2"]
    assert [(row.get("act"), row["result"]) for row in missing["attempts"]] == [(None, "outcome"), ("host", "outcome")]
    assert all(entry["paused"] and "missing" not in entry for entry in cells.values())  # the frame may have held theirs


def test_a_cell_that_was_written_after_the_damage_stays_active(victim, truth):
    journal = (victim / "journal.log").read_bytes()
    flip(victim / "journal.log", journal.index(b"no-2-2"))
    cells = by_name(salvage(victim, truth))
    assert {name for name, entry in cells.items() if entry["paused"]} == {"no-0", "no-1", "no-2"}


def test_a_damaged_block_costs_only_the_cells_in_it(victim, truth):
    table = max(tables(victim), key=lambda file: file.stat().st_size)
    flip(table, table.stat().st_size // 3)
    report = salvage(victim, truth)
    assert [found["file"] for found in report["damage"]] == [f"tables/{table.name}"]
    assert 1 <= sum(not entry["whole"] for entry in by_name(report).values()) <= 2


def test_a_table_without_its_index_is_read_all_the_same(victim, truth):
    for table in tables(victim):
        cut(table, table.stat().st_size - 100)
    assert salvage(victim, truth)["commits"] == truth["verify"]


def test_a_lost_attempt_is_not_made_again(tmp_path):
    store, charges = tmp_path / "store", []
    adapters = [cell.adapter("host", idempotent=True)(lambda effect: charges.append(1) or 1)]
    with cell.open(store) as node:
        node.create(TOOL, allow=["host"], name="tool").submit(1)
    offered = list(frames(store))[-1][1]
    with cell.open(store, adapters=adapters) as node:
        assert node.cell("tool").run(wait=30).state == 1
    cut(store / "journal.log", offered)
    repair(store, tmp_path / "fresh")
    with cell.open(tmp_path / "fresh", adapters=adapters) as node:
        node.cell("tool").resume()
        assert node.cell("tool").run().status == "unknown-outcome"
    assert charges == [1]


def test_tables_are_read_as_rocksdb_reads_them(tmp_path):
    chance, (path, scratch) = random.Random(5), (tmp_path / "store", tmp_path / "scratch")
    path.mkdir(), scratch.mkdir()
    store = EmbeddedStore(str(path), create=True)
    for _ in range(7):
        values = [None, b"", b"ab" * chance.randrange(9000), chance.randbytes(300), chance.randbytes(9) * 40]
        store.commit(Change({}, {b"C" + chance.randbytes(1) * 3: chance.choice(values) for _ in range(150)}))
        store.commit(Change({}, {}, [b"C" + chance.randbytes(1) for _ in range(20)]))
    expected = list(rows(store, b"C"))
    store.close()
    damaged = DamagedStore(str(path), str(scratch))
    assert list(damaged.rows())[1:] == expected and not damaged.holes


def test_it_refuses_a_held_source_and_a_used_destination(victim, sound, tmp_path):
    with cell.open(victim), pytest.raises(cell.Busy):
        repair(victim, tmp_path / "fresh")
    with pytest.raises(cell.NotFound):
        repair(tmp_path / "mistyped", tmp_path / "fresh")
    with pytest.raises(cell.Conflict):
        repair(sound, victim)
    with pytest.raises(cell.Invalid):
        repair(victim, victim / "inside")
    assert [file.name for file in tmp_path.iterdir()] == ["store"] and not (victim / "inside").exists()
