"""Things done to a store's directory while it is open, and directories that are not the user's alone."""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

import cell
from cell.repair import repair
from cell.stores.embedded import pinning
from cell.stores.embedded import store as embedded
from faults.wreckage import files
from support import COUNTER


def move(root):
    (root / "real/store").rename(root / "old")
    return root / "old"


def move_the_parent(root):
    (root / "real").rename(root / "old")
    (root / "real").mkdir()
    return root / "old/store"


def repoint_a_symlink(root):
    (root / "other").mkdir()
    (root / "link").unlink()
    (root / "link").symlink_to("other")
    return root / "real/store"


def delete(root):
    shutil.rmtree(root / "real/store")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    return tmp_path / "link/store"


def state(path, name):
    with cell.open(path, create=False) as node:
        assert node.verify().ok and [row.name for row in node.list()] == [name]
        return node.cell(name).inspect().state


@pytest.mark.parametrize("descriptors", [pinning.DESCRIPTORS, "/nowhere"], ids=["as on Linux", "as on macOS"])
@pytest.mark.parametrize("goes_on", [False, True], ids=["closing", "submitting"])
@pytest.mark.parametrize("change", [move, move_the_parent, repoint_a_symlink, delete])
def test_a_store_that_is_replaced_while_open_harms_neither(path, tmp_path, monkeypatch, change, goes_on, descriptors):
    monkeypatch.setattr(pinning, "DESCRIPTORS", descriptors)
    monkeypatch.setattr(embedded, "JOURNAL_BYTES", 20_000)  # Both stores have tables, and RocksDB has them open.
    monkeypatch.setattr(embedded, "JOURNAL_BYTES_AT_REST", 0)
    with cell.open(path) as old:
        first = old.create(COUNTER, name="first")
        for _ in range(100):
            first.submit(1)
        moved = change(tmp_path)
        with cell.open(path) as new:
            second = new.create(COUNTER, name="second")
            second.submit(7)
            before = files(path)
            for command in (lambda: first.submit(0), first.inspect) if goes_on else ():
                with pytest.raises(cell.Storage, match="moved, replaced or deleted"):
                    command()
            old.close()
            assert files(path) == before and (path / "holder.sock").exists()
    assert state(path, "second") == 7
    assert moved is None or state(moved, "first") == 100


@pytest.mark.parametrize("idle", [0, 0.05])
@pytest.mark.parametrize("part", ["", "journal.log", "tables"])
def test_nothing_is_acknowledged_into_a_deleted_store(path, part, idle):
    charges = []
    with cell.open(path, adapters=[cell.adapter("host")(charges.append)]) as node:
        time.sleep(idle)  # The store looks more closely at a directory that has only just changed.
        tool = node.create("host(event)", allow=["host"])
        (shutil.rmtree if (path / part).is_dir() else os.unlink)(path / part)
        with pytest.raises(cell.Storage, match="moved, replaced or deleted"):
            tool.submit(1)
    assert charges == [] and not (path / part).exists()


def test_a_node_that_only_reads_notices_too(path, tmp_path):
    with cell.open(path) as node:
        total = node.create(COUNTER)
        total.submit(1, nonce="once")
        delete(tmp_path)
        time.sleep(2 * embedded.READ_CHECK_SECONDS)
        with pytest.raises(cell.Storage, match="moved, replaced or deleted"):
            total.submit(1, nonce="once")
    assert not path.exists()


def test_a_client_does_not_wander_into_the_store_that_took_its_place(path, tmp_path):
    with cell.open(path) as holder, cell.open(path) as client:
        holder.create(COUNTER, name="total")
        assert client.cell("total").submit(1).state == 1
        move(tmp_path)
        with cell.open(path) as new:
            total = new.create(COUNTER, name="total")
            holder.close()
            with pytest.raises(cell.Storage, match="moved, replaced or deleted"):
                client.cell("total").submit(1)
            assert total.inspect().state == 0


def test_deleting_the_lock_file_makes_no_second_holder(sh):
    with cell.open(sh.store) as node:
        total = node.create(COUNTER, name="total")
        total.submit(1)
        (sh.directory / "store/lock").unlink()
        sh.refused("busy", "repair", "fresh")
        sh("submit", "total", 100)
        total.submit(1)
    assert sh("inspect", "total")["state"] == 102


def test_a_repair_whose_destination_is_replaced_leaves_the_newcomer_alone(victim, tmp_path):
    destination = tmp_path / "fresh"

    def replace(*_):
        if not (tmp_path / "old").exists():
            destination.rename(tmp_path / "old")
            with cell.open(destination) as node:
                node.create(COUNTER, name="second").submit(7)

    with pytest.raises(cell.Storage, match="moved, replaced or deleted"):
        repair(victim, destination, replace)
    assert state(destination, "second") == 7


def test_git_leaves_a_store_alone(victim, tmp_path):
    (victim / ".gitignore").unlink()  # The first release made none.
    for path in (victim, tmp_path / "new"):
        with cell.open(path) as node:
            node.create(COUNTER)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "add", "-A", "--dry-run"], cwd=tmp_path) == b""


ON_A_SHARED_VOLUME = """
import cell, os, sys
def use(path):
    with cell.open(path) as node:
        node.create("event").submit("a secret")
use("warm")  # The other user may not be able to read cell's own files, so all is imported beforehand.
os.chdir(sys.argv[1])
os.setgroups([]), os.setgid(4321), os.setuid(1234)
use(sys.argv[1])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_store_is_made_on_a_volume_that_another_user_owns(sh):
    with tempfile.TemporaryDirectory() as volume:
        os.chown(volume, 0, 4321)
        os.chmod(volume, 0o2775)
        subprocess.run([sys.executable, "-c", ON_A_SHARED_VOLUME, volume], cwd=sh.directory, check=True)
        readable = {entry.name for entry in os.scandir(volume) if entry.stat().st_mode & 0o077}
        assert readable <= {"FORMAT", ".gitignore"} and sh("verify", "--store", volume)["cells"] == 1


@pytest.mark.parametrize("start", ["import cell", "from cell_cli.main import main"])
def test_windows_is_said_to_be_unsupported(start):
    program = f"import sys; sys.modules['fcntl'] = None; {start}"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    said = ended.stderr.replace(program, "")  # From Python 3.13 on, a traceback quotes the program.
    assert ended.returncode == 1 and "does not support Windows" in said and "fcntl" not in said
