"""A machine that lets the store down: no room, no permission, no sync, no descriptors."""

import errno
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pytest

import cell
from cell.stores.embedded import journal
from faults.wreckage import files
from support import CELL, COUNTER, TOOL


def need(*line):
    if not shutil.which(line[0]) or subprocess.run([*line, "true"], capture_output=True).returncode:
        pytest.skip(f"`{' '.join(line)}` does not work here")
    return list(line)


def limit(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


def finish(child):
    output, errors = child.communicate(timeout=100)
    assert child.returncode == 0 and "Traceback" not in errors, errors
    return output


FILL = """
import cell, os, sys
from cell.stores.embedded import store as embedded
embedded.JOURNAL_BYTES = int(sys.argv[2])

def fill(store):
    done = 0
    try:
        with cell.open(store) as node:
            hoard = node.create("~mem + 1", name="hoard")
            while True:
                done = hoard.submit(os.urandom(10_000).hex()).state
    except cell.Storage as error:
        return done, error  # kept, with its traceback, while the store is opened again

def check(store, done):
    with cell.open(store) as node:
        hoard = node.create("~mem + 1", name="hoard")
        assert hoard.inspect().state in (done, done + 1)
        assert hoard.submit(0).state > done and node.verify().ok
"""
ON_A_SMALL_DISK = """
for room in (0, 4096, 20_000, 60_000, 300_000, 600_000, 1_500_000):
    store, ballast = f"{sys.argv[1]}/{room}", f"{sys.argv[1]}/ballast"
    free = os.statvfs(sys.argv[1])
    with open(ballast, "wb") as file:
        file.write(bytes(free.f_bavail * free.f_frsize - room))
    done, error = fill(store)
    assert "No space" in str(error), error
    done = max(done, fill(store)[0])  # it is opened again while the disk is still full
    os.unlink(ballast)
    check(store, done)
print(done)
"""
WITH_SMALL_FILES = """
import resource
for size in (10, 5000, 100_000, 600_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    done, error = fill(store := f"{sys.argv[1]}-{size}")
    assert "too large" in str(error), error
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    check(store, done)
print(done)
"""


@pytest.mark.parametrize("journal_bytes", [8 << 20, 50_000], ids=["in the journal", "in a checkpoint"])
def test_a_full_disk_refuses_and_loses_nothing(sh, journal_bytes):
    os.mkdir(sh.store)
    mount = ["sh", "-c", 'mount -t tmpfs -o size=12m small "$0" && exec "$@"', sh.store]
    line = need("unshare", "--map-root-user", "--mount", *mount)
    program = [sys.executable, "-c", FILL + ON_A_SMALL_DISK, sh.store, str(journal_bytes)]
    assert int(finish(sh.spawn(line + program))) > 10


def test_a_limit_on_file_size_refuses_and_loses_nothing(sh):
    assert int(finish(sh.python(FILL + WITH_SMALL_FILES, 8 << 20))) > 10


def test_a_read_only_directory_is_refused_and_can_be_salvaged(sh, victim):
    unprivileged = need("unshare", "--user") if os.geteuid() == 0 else []  # there, root is held to a file's mode
    before, paths = files(victim), [victim, *victim.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    try:
        for store in (victim, victim / "new"):
            _, errors = sh.spawn([*unprivileged, CELL, "--store", store, "work", "--until-idle"]).communicate()
            assert json.loads(errors)["code"] == "storage" and "Permission denied" in errors
        assert json.loads(finish(sh.spawn(unprivileged + sh.line(["repair", "fresh"]))))["complete"]
    finally:
        for path in paths:
            path.chmod(0o700)
    assert files(victim) == before


def fail_once(patch):
    def fail(_):
        patch.undo()  # as on Linux, where the next sync succeeds although the pages are lost
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    patch.setattr(journal, "sync_file", fail)


def test_after_a_failed_sync_nothing_is_acknowledged_until_the_store_is_reopened(sh, monkeypatch):
    with cell.open(sh.store) as node:
        total = node.create(COUNTER, name="total")
        total.submit(1)
        fail_once(monkeypatch)
        with ThreadPoolExecutor(8) as pool:
            tries = [pool.submit(total.submit, 10, nonce=str(n)) for n in range(8)]
        assert all(isinstance(future.exception(), cell.Storage) for future in tries)
        for command in (total.inspect, total.history, node.list, lambda: total.submit(10, nonce="0")):
            with pytest.raises(cell.Storage, match="open it again"):
                command()
        sh.refused("storage", "inspect", "total")
    with cell.open(sh.store) as node:
        for n in range(8):
            node.cell("total").submit(10, nonce=str(n))
        assert node.cell("total").inspect().state == 81 and node.verify().ok


def test_an_attempt_whose_sync_failed_is_not_carried_out(sh, monkeypatch):
    charges = []
    with cell.open(sh.store, adapters=[cell.adapter("host")(charges.append)]) as node:
        tool = node.create(TOOL, allow=["host"])
        fail_once(monkeypatch)
        with pytest.raises(cell.Storage):
            tool.submit(1)
    assert charges == []


HOLD = """
import cell, sys
from cell.stores.embedded import store as embedded
embedded.JOURNAL_BYTES = 20_000  # each checkpoint needs descriptors of its own
with cell.open(sys.argv[1]) as node:
    node.create("~mem + event", name="total")
    print(flush=True)
    sys.stdin.read()
"""
THREADS = """
import cell, sys, threading
from concurrent.futures import ThreadPoolExecutor
count = int(sys.argv[2])
with cell.open(sys.argv[1]) as node, ThreadPoolExecutor(count) as pool:
    total, together = node.cell("total"), threading.Barrier(count)
    print(flush=True)
    sys.stdin.readline()
    list(pool.map(lambda _: (together.wait(), total.submit(1)), range(count)))
"""
FEW_DESCRIPTORS = limit(resource.RLIMIT_NOFILE, 256)


@pytest.fixture
def holder(sh):
    child = sh.python(HOLD, stdin=subprocess.PIPE, **FEW_DESCRIPTORS)
    child.stdout.readline()
    yield child
    finish(child)


@pytest.mark.soak
def test_256_descriptors_serve_400_threads_of_a_client(sh, holder):
    client = sh.python(THREADS, 400, stdin=subprocess.PIPE, **FEW_DESCRIPTORS)
    client.stdout.readline()
    holder.send_signal(signal.SIGSTOP)  # so that all of them wait at once
    print(file=client.stdin, flush=True)
    time.sleep(0.5)
    holder.send_signal(signal.SIGCONT)
    finish(client)
    assert sh("inspect", "total")["state"] == 400


# Each session connects as a command does.
CROWD = """
import resource, sys
from cell.client.connecting import open_session
from cell.client.blocking import Node
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
nodes = [Node(open_session(sys.argv[1], "local")) for _ in range(300)]
for node in nodes * 2:
    node.cell("total").submit(1)
"""


@pytest.mark.soak
def test_256_descriptors_serve_300_clients_that_stay_connected(sh, holder):
    finish(sh.python(CROWD))
    assert sh("inspect", "total")["state"] == 600 and sh("verify")["ok"]


FORKS = """
import cell, os, sys, threading, time, warnings
from cell.stores.embedded import store as embedded
warnings.simplefilter("ignore", DeprecationWarning)
embedded.JOURNAL_BYTES = 20_000
wait, release = os.pipe()

def child():
    os.close(release)
    try:
        total.submit(1000)
    except cell.Invalid:
        os.read(wait, 1)
        with cell.open(sys.argv[1]) as own:
            for _ in range(100):
                own.cell("total").submit(1)
        sys.exit()

with cell.open(sys.argv[1]) as node:
    total = node.create("~mem + event", name="total")
    busy = threading.Thread(target=lambda: [total.submit(1) for _ in range(800)])
    busy.start()
    children = []
    for n in range(4):
        while total.inspect().state < 200 * n + 100:
            time.sleep(0.002)
        children.append(os.fork() or child())
    busy.join()
os.close(release)
assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
"""


FORK_IN_AN_EXPORT = """
import cell, os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
wait, release = os.pipe()
children = []

def purge(node):
    doomed = node.create("event")
    doomed.retire()
    doomed.purge()

def fork(*_):
    children.append(os.fork())
    if not children[0]:
        os.close(release)
        os.read(wait, 1)
        with cell.open(sys.argv[1]) as own:
            purge(own)
        os._exit(0)

with cell.open(sys.argv[1]) as node:
    node.create("event")
    purge(node)
    node.export("bundle", progress=fork)
    purge(node)
os.close(release)
assert os.waitpid(children[0], 0)[1] == 0
"""


def test_a_child_forked_during_an_export_can_take_the_store_over(sh):
    finish(sh.python(FORK_IN_AN_EXPORT))
    assert sh("verify")["cells"] == 1


@pytest.mark.soak
def test_forks_in_the_midst_of_checkpoints_harm_neither_side(sh):
    finish(sh.python(FORKS))
    assert sh("inspect", "total")["state"] == 1200 and sh("verify")["ok"]


FORK_AFTER_CLOSING = """
import cell, os, pathlib, rocksdict, sys

def background_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    return [name for name in names if name.startswith(("rocksdb:low", "rocksdb:high"))]

def use():
    with cell.open(sys.argv[1]) as node:
        doomed = node.create("event")
        doomed.retire()
        doomed.purge()

use()
if not os.fork():
    use()
    os._exit(0)
assert os.wait()[1] == 0 and background_threads() == []

own = rocksdict.Rdict("own")  # The program's own database shares the threads, and must keep them.
use()
assert background_threads()
own[1] = 1
own.flush()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's threads")
def test_a_closed_node_leaves_a_fork_no_threads_to_end(sh):
    finish(sh.python(FORK_AFTER_CLOSING))


WITHOUT_WRITING = """
import cell, os, resource, sys
if not os.fork():
    node = cell.open(sys.argv[1], adapters=[cell.adapter("host")(lambda effect: 0)])
    node.create("host(event)", allow=["host"], name="tool").submit(1)
    os._exit(0)  # It leaves its worker's lease behind, as a process does that a full disk has stopped.
os.wait()
resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
for _ in range(2):
    with cell.open(sys.argv[1]) as node:
        assert node.cell("tool").inspect().state == 0 and node.cell("tool").history() and node.verify().ok
"""


def test_a_store_can_be_read_when_not_a_byte_can_be_written(sh):
    finish(sh.python(WITHOUT_WRITING))
    assert not any(path.is_symlink() for path in sh.directory.rglob("*")) and sh("verify")["ok"]


def test_tables_that_a_killed_checkpoint_left_are_synced_before_they_are_built_on(sh, victim, monkeypatch):
    mark, frames = (victim / "mark").read_bytes(), (victim / "journal.log").read_bytes()
    monkeypatch.setattr("cell.stores.embedded.store.JOURNAL_BYTES_AT_REST", 0)
    cell.open(victim).close()
    (victim / "mark").write_bytes(mark)  # This is what a kill leaves that falls just after the manifest's write.
    (victim / "journal.log").write_bytes(frames)
    trace = need("strace", "-f", "-y", "-e", "trace=pwrite64,fsync,fdatasync", "-o", str(sh.directory / "trace"))
    finish(sh.spawn(trace + sh.line(["submit", "no-0", 1])))
    calls = (sh.directory / "trace").read_text().splitlines()
    before_writing = "\n".join(takewhile(lambda call: "pwrite64" not in call, calls))
    assert re.search(r"sync\(\d+<.*/MANIFEST-\d+>", before_writing) and sh("verify")["ok"]
