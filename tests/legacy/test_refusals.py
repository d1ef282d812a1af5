"""Damaged sources, wrong destinations and interruptions: a clear refusal, and never half a store."""

import fcntl
import gzip
import os
import struct
import time
from random import Random

import pytest

import cell
from cell.legacy import migrate
from legacy.writer import PAGE, OldCell, OldStore, Redb, branch, leaf, redb_of
from support import Shell


def sample():
    old = OldStore()
    tool = OldCell(old, "mem + host(event)", acts=["host"]).submit([1, 2]).act("host", [1, 2]).take().settle(4)
    tool.complete(4).submit(3).act("host", 3).take()
    return old


@pytest.fixture
def attempt(tmp_path):
    """Migrate some bytes. Gives the report, or the refusal, after which there must be no store."""
    source, tries = tmp_path / "old.redb", iter(range(10_000))

    def attempt(data):
        source.write_bytes(data)
        destination = tmp_path / f"new{next(tries)}"
        try:
            return migrate(source, destination)
        except cell.Error as refusal:
            assert not (destination / "FORMAT").exists()
            return refusal
        finally:
            assert source.read_bytes() == data

    return attempt


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def rooted_at(make_page, version=2):
    redb = Redb()
    return redb.file(redb.slot(struct.pack("<Q16sQ", *redb.page(make_page(redb)), 1), version=version))


GOOD = redb_of(sample().tables())
FOREIGN = OldStore(contract=bytes(32))
OldCell(FOREIGN, "event")
BAD = {
    "empty": (b"", "legacy", "not a redb file"),
    "other": (b"SQLite format 3\0" * 99, "legacy", "not a redb file"),
    "compressed": (gzip.compress(GOOD), "legacy", "decompress"),
    "half a header": (GOOD[:100], "corrupt", "truncated"),
    "truncated": (GOOD[:-1], "corrupt", "truncated"),
    "slot": (flipped(GOOD, 80), "corrupt", "checksum"),
    "page": (flipped(GOOD, PAGE + 3000), "corrupt", "checksum"),
    "points at itself": (rooted_at(lambda _: branch([(0, bytes(16))] * 2, [b"k"])), "corrupt", "reached twice"),
    "shared page": (rooted_at(lambda redb: branch([redb.page(leaf([(b"k", b"")]))] * 2, [b"k"])), "corrupt", "twice"),
    "huge page": (rooted_at(lambda _: branch([(31 << 59, bytes(16))] * 2, [b"k"])), "corrupt", "beyond the end"),
    "newer redb": (rooted_at(lambda _: leaf([(b"k", b"")]), version=3), "legacy", "file format 3"),
    "other tables": (redb_of({b"recipes": {b"soup": b"water"}}), "legacy", "not a store of the original"),
    "other records": (redb_of(FOREIGN.tables()), "legacy", "not known"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(attempt, name):
    data, code, words = BAD[name]
    refusal = attempt(data)
    assert refusal.code == code
    assert words in str(refusal)


def test_only_a_writers_death_allows_the_older_slot(attempt):
    redb, old = Redb(), sample()
    older = redb.slot(redb.directory(old.tables()), transaction=1)
    OldCell(old, "event")
    newer = redb.slot(redb.directory(old.tables()), transaction=2)
    assert len(attempt(redb.file(older, newer, flags=2))["cells"]) == 2
    assert len(attempt(redb.file(older, newer, flags=5))["cells"]) == 2
    assert len(attempt(flipped(redb.file(older, newer, flags=3), len(redb.pages) + 40))["cells"]) == 1
    assert attempt(redb.file(older, flipped(newer, 50), flags=7)).code == "corrupt"


def test_changed_bytes_are_refused_or_change_nothing(attempt):
    random, whole = Random(1), attempt(GOOD)["cells"]
    for _ in range(300):
        data = bytearray(GOOD)
        for _ in range(random.randint(1, 3)):
            data[random.randrange(random.choice([40, 320, len(data), len(data)]))] = random.randrange(256)
        data[PAGE + random.randrange(4000)] ^= random.random() < 0.5
        result = attempt(bytes(data))
        assert isinstance(result, cell.Error) or result["cells"] == whole


def test_any_page_under_a_good_checksum_is_refused(attempt):
    random = Random(2)
    for _ in range(300):
        page = bytearray(
            random.choice([leaf([(b"application_heads", bytes(9) + b"\1" * 33)]), branch([(1, bytes(16))] * 2, [b"k"])])
        )
        page[random.randrange(len(page))] = random.randrange(256)
        assert isinstance(attempt(rooted_at(lambda _, page=page: bytes(page))), cell.Error)


@pytest.mark.soak
def test_any_rows_under_good_checksums_are_refused_or_give_a_sound_store(attempt):
    random, old, refused = Random(3), sample(), 0
    for _ in range(100):
        tables = old.tables()
        table = random.choice([tables[b"application_content"]] * 6 + list(tables.values()))
        for key in random.sample(sorted(table), min(2, len(table))):
            table[key] = random.choice(
                [b"", b"\0" + key + key, random.choice(list(table.values())), b"\0" + b"\xff" * 8]
            )
        result = attempt(redb_of(tables))
        if isinstance(result, cell.Error):
            refused += 1
        else:
            with cell.open(result["destination"]) as node:
                assert node.verify().ok
    assert refused > 50


def test_a_source_that_is_missing_in_use_or_no_file(sh, tmp_path):
    sh.refused("not-found", "migrate-redb", "old.redb", "new")
    os.mkfifo(tmp_path / "pipe")
    sh.refused("invalid", "migrate-redb", "pipe", "new")
    with open(tmp_path / sh.write("old.redb", GOOD), "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        sh.refused("busy", "migrate-redb", "old.redb", "new")
    assert not (tmp_path / "new").exists()


def test_the_destination_must_be_fresh(tmp_path):
    source = sample().save(tmp_path / "old.redb")
    migrate(source, tmp_path / "new")
    for destination, code in [(tmp_path / "new", "conflict"), (source, "invalid"), (tmp_path, "invalid")]:
        with pytest.raises(cell.Error) as refusal:
            migrate(source, destination)
        assert refusal.value.code == code
    assert source.read_bytes() == GOOD


def test_an_old_file_stops_commands_that_chose_no_store(tmp_path):
    sh = Shell(tmp_path, store=None)
    sh.write("cell.redb", GOOD)
    program = sh.write("program.rune", "event")
    assert "migrate-redb" in sh.refused("legacy", "create", program)["error"]
    assert "migrate-redb" in sh.refused("invalid", "--store", "cell.redb", "create", program)["error"]
    assert sh("--store", "other", "create", program)["created"]
    assert not (tmp_path / "bbg").exists()
    assert sh("migrate-redb", "cell.redb", "bbg")["events"] == 2
    assert len(sh("--store", "bbg", "list")["cells"]) == 1
    assert (tmp_path / "cell.redb").read_bytes() == GOOD


@pytest.mark.soak
def test_a_kill_leaves_no_store_or_a_whole_one_and_a_second_try_works(sh, tmp_path):
    old = sample()
    for number in range(20):
        OldCell(old, f"event + {number}").submit(1).complete(number + 1)
    source, interrupted = old.save(tmp_path / "old.redb"), 0
    for number, delay in enumerate([0, 0.002, 0.01, 0.02, 0.04, 0.07, 0.1, 0.2]):
        destination = tmp_path / f"new{number}"
        child = sh.start("migrate-redb", source, destination)
        while not destination.exists():
            assert child.poll() is None or destination.exists()
            time.sleep(0.0005)
        time.sleep(delay)
        child.kill()
        child.wait()
        if not (destination / "FORMAT").exists():
            interrupted += 1
            sh.refused("not-found", "list", "--store", destination)
            migrate(source, destination)
        with cell.open(destination) as node:
            assert node.verify().cells == 21
    assert interrupted


def test_opening_an_interrupted_destination_shows_none_of_its_cells(tmp_path):
    def interrupt(done, total):
        assert (done, total) == (10, 10)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        migrate(sample().save(tmp_path / "old.redb"), tmp_path / "new", interrupt)
    with cell.open(tmp_path / "new") as node:
        assert node.verify().cells == 0
