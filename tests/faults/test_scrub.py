"""`purge` succeeds only once the bytes are gone, and holds nobody else up meanwhile."""

import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import cell
from cell.stores.embedded import scrubbing, tables
from cell.stores.embedded import store as embedded
from cell_engine.port import Change, rows
from faults import wreckage
from support import COUNTER


def holding(directory, secret):
    """Compression may break a text up, so any part of it counts."""
    parts = [secret[start : start + 10] for start in range(0, len(secret), 10)]
    return [path for path, content in wreckage.files(Path(directory)).items() if any(map(content.__contains__, parts))]


def retired_with_a_secret(node, name="doomed"):
    secret, doomed = os.urandom(20).hex(), node.create("event", name=name)
    doomed.submit(secret)
    doomed.retire()
    return doomed, secret.encode()


WITH_SMALL_FILES = """
import cell, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
with cell.open(sys.argv[1]) as node:
    try:
        node.cell("doomed").purge()
    except cell.Storage as error:
        print(error)
    node.cell("total").submit(1)
with cell.open(sys.argv[1]) as node:
    node.cell("total").submit(1)
"""


def test_a_purge_that_cannot_rewrite_a_table_says_so_and_is_finished_later(sh):
    with cell.open(sh.store) as node:
        _, secret = retired_with_a_secret(node)
        node.create(COUNTER, name="total")
        node.create("0").submit_many(os.urandom(10_000).hex() for _ in range(100))
    output, errors = sh.python(WITH_SMALL_FILES).communicate(timeout=100)
    assert "the purge is not finished" in output and "Traceback" not in errors and holding(sh.store, secret)
    with cell.open(sh.store) as node:
        assert holding(sh.store, secret) == [] and node.cell("total").inspect().state == 2 and node.verify().ok


def test_other_cells_are_written_and_verified_in_the_midst_of_a_purge(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "JOURNAL_BYTES", 20_000)
    midway, resume, ranges = threading.Event(), threading.Event(), scrubbing._ranges
    monkeypatch.setattr(scrubbing, "_ranges", lambda *given: (midway.set(), resume.wait(60), ranges(*given))[-1])
    with cell.open(tmp_path) as node, ThreadPoolExecutor() as pool:
        doomed, secret = retired_with_a_secret(node)
        total, purging = node.create(COUNTER), pool.submit(doomed.purge)
        assert midway.wait(60)
        for _ in range(100):  # These fill the journal several times.
            total.submit(1)
        assert node.verify().ok and not purging.done()
        resume.set()
        assert purging.result().purged and holding(tmp_path, secret) == []
    with cell.open(tmp_path) as node:
        assert node.cell(total.id).inspect().state == 100


def test_purges_side_by_side_each_leave_nothing(tmp_path):
    def purge(name):
        doomed, secret = retired_with_a_secret(node, name)
        total.submit(1)
        doomed.purge()
        return secret

    with cell.open(tmp_path) as node, ThreadPoolExecutor(4) as pool:
        total = node.create(COUNTER)
        secrets = list(pool.map(purge, map("doomed-{}".format, range(24))))
        assert not any(holding(tmp_path, secret) for secret in secrets)
    with cell.open(tmp_path) as node:
        assert node.cell(total.id).inspect().state == 24 and node.verify().cells == 1


def test_a_purge_takes_what_the_cache_derived_from_the_cell(tmp_path):
    with cell.open(tmp_path) as node:
        (doomed, secret), kept = retired_with_a_secret(node), node.create(COUNTER)
        for id in (doomed.id, kept.id):
            (folder := Path(node.cache_directory, f"index-{id}")).mkdir(parents=True)
            (folder / "terms").write_bytes(secret)
        doomed.purge()
        assert holding(tmp_path, secret) == [folder / "terms"]


@pytest.mark.parametrize("doomed", [[150], [3, 4, 5], range(0, 300, 2)], ids=["one", "neighbours", "half"])
def test_a_scrub_rewrites_only_the_tables_that_it_must(tmp_path, monkeypatch, doomed):
    def small_tables(usual=tables.options):
        chosen = usual()
        chosen.set_target_file_size_base(100_000)
        return chosen

    monkeypatch.setattr(tables, "options", small_tables)
    values = {b"C%03d/row" % n: random.Random(n).randbytes(5000) for n in range(300)}
    with closing(embedded.EmbeddedStore(str(tmp_path), create=True)) as store:
        store.commit(Change({}, values))
        store.scrub([b"C"])
        before, prefixes = set(wreckage.tables(tmp_path)), [b"C%03d/" % n for n in doomed]
        for prefix in prefixes:
            store.commit(Change({}, {}, [prefix]))
        assert set(wreckage.tables(tmp_path)) == before
        store.scrub(prefixes)
        everything = b"".join(wreckage.files(tmp_path).values())
        assert not any(values.pop(prefix + b"row")[100:130] in everything for prefix in prefixes)
        assert dict(rows(store, b"C")) == values
        assert len(before) > 10 and len(before - set(wreckage.tables(tmp_path))) <= len(prefixes) + 1


@pytest.mark.parametrize("failing", [1, 2, 3], ids=["the copy", "the checkpoint", "the compaction"])
def test_the_store_goes_on_whichever_step_of_a_purge_finds_no_room(tmp_path, monkeypatch, failing):
    def write(*given, usual=tables.Tables.write, **options):
        if next(writes) == failing:
            raise cell.Storage("No space left on device")
        usual(*given, **options)

    writes = itertools.count(1)
    monkeypatch.setattr(tables.Tables, "write", write)
    with cell.open(tmp_path) as node:
        (doomed, secret), total = retired_with_a_secret(node), node.create(COUNTER)
        with pytest.raises(cell.Storage, match="not finished"):
            doomed.purge()
        total.submit(1)
        assert doomed.purge().purged and holding(tmp_path, secret) == []
    with cell.open(tmp_path) as node:
        assert node.cell(total.id).inspect().state == 1 and node.verify().ok
