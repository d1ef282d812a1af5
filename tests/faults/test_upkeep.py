"""A store that only ever sees short processes stays small in files."""

import os

import pytest

import cell
from cell.stores.embedded import store as embedded
from cell_engine.port import Change
from faults.wreckage import files, journal_end, tables
from support import eventually


@pytest.mark.soak
def test_opening_and_closing_leaves_a_bounded_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "JOURNAL_BYTES_AT_REST", 2000)  # a checkpoint every few commands, not every 200
    store, counts = tmp_path / "store", []
    for n in range(200):
        with cell.open(store) as node:
            assert node.create("~mem + 1", name="total").submit(os.urandom(200).hex()).state == n + 1
        counts.append(sum(len(names) for _, _, names in os.walk(store)))
        assert journal_end(store) <= 2000
    assert max(counts) <= 40


def test_a_snapshot_changes_no_file_and_outlasts_checkpoints(victim, monkeypatch):
    monkeypatch.setattr(embedded, "JOURNAL_BYTES", 0)
    before, store = files(victim), embedded.EmbeddedStore(str(victim))
    with store.snapshot() as frozen:
        rows, first = frozen.scan(b"A", b"Z", 10_000), set(tables(victim))
        assert files(victim) == before
        for n in range(8):
            store.commit(Change({}, {b"Ca": bytes([n])}, [b"H"]))
            store.sync()
        assert first <= set(tables(victim)) and frozen.scan(b"A", b"Z", 10_000) == rows
    eventually(lambda: len(tables(victim)) < 8)  # compaction goes on
    store.close()
