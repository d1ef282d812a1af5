"""Signals, stopped holders and adapters that hang: the node goes on, or ends, and no effect runs twice."""

import itertools
import json
import os
import pty
import signal
import sys
import threading
import time
from collections import Counter

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell.transport.socket import patience
from support import COUNTER, TOOL, eventually

SCALE = int(os.environ.get("CELL_TEST_SCALE", "1"))
HOLDER = "import cell, sys, time; node = cell.open(sys.argv[1]); print(flush=True); time.sleep(600)"
SHORT_HOLDER = HOLDER.replace("cell.open", "cell.client.connecting.open_session").replace(
    "import cell", "import cell.client.connecting"
)


def start_holder(sh, program=HOLDER):
    holder = sh.python(program)
    holder.stdout.readline()
    return holder


INTERRUPTED = """
import cell, os, random, signal, sys, threading
ran = []
def plain(effect):
    ran.append(effect.operation)
    return 1
async def awaited(effect):
    return plain(effect)
adapters = {
    "none": [],
    "plain": [cell.adapter("host")(plain)],
    "timed": [cell.adapter("host", timeout=60)(plain)],
    "async": [cell.adapter("host")(awaited)],
}[sys.argv[2]]
with cell.open(sys.argv[1], adapters=adapters) as node:
    for n in range(int(sys.argv[3])):
        tool = node.create("~mem + host(event)" if adapters else "~mem + event", allow=["host"])
        go = threading.Lock()
        go.acquire()
        threading.Thread(target=lambda: go.acquire() and os.kill(os.getpid(), signal.SIGINT)).start()
        try:
            threading.Timer(random.uniform(0.001, 0.005), go.release).start()
            while True:
                tool.submit(1)
        except KeyboardInterrupt:
            pass
        # Only an adapter that runs on the interrupted thread can be cut short.
        assert tool.submit(1).status == "idle" or sys.argv[2] == "plain"
    node.verify()
assert len(ran) == len(set(ran))
"""


@pytest.mark.parametrize("is_holder", [True, False])
@pytest.mark.parametrize("adapter", ["none", "plain", "timed", "async"])
def test_a_node_goes_on_after_ctrl_c_in_a_loop_of_submit(sh, adapter, is_holder):
    if not is_holder:
        start_holder(sh)
    program = sh.python(INTERRUPTED, adapter, 10 * SCALE)
    _, complaints = program.communicate(timeout=120)
    assert program.returncode == 0, complaints


class Alarm(Exception):
    pass


@pytest.fixture
def raising_on_sighup():
    def handle(*_):
        raise Alarm

    before = signal.signal(signal.SIGHUP, handle)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("raising_on_sighup")
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_signal_at_any_place_in_the_worker_neither_repeats_nor_strands_an_effect(timeout):
    def profile(frame, event, _):
        if event in ("call", "c_return") and "/cell/worker/" in frame.f_code.co_filename and next(places) == nth:
            signal.raise_signal(signal.SIGHUP)

    ran = []
    note = cell.adapter("host", timeout=timeout)(lambda effect: ran.append(effect.operation) or 1)
    with cell.open(MemoryStore(), adapters=[note]) as node:
        for nth in itertools.count():  # noqa: B007
            tool, places = node.create(TOOL, allow=["host"]), itertools.count()
            sys.setprofile(profile)
            try:
                tool.submit(1)
                break
            except Alarm:
                pass
            finally:
                sys.setprofile(None)
        eventually(lambda: {row.status for row in node.list()} <= {"idle", "unknown-outcome"}, 8)
    assert nth > 30 and len(ran) == len(set(ran))


EXITING = """
import asyncio, cell, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
@cell.adapter("host")
def slow(effect):
    call(os.kill, os.getpid(), signal.SIGTERM)
    time.sleep(0.2 if sys.argv[2] == "asyncio" else 600)
    return 1
call = lambda function, *arguments: function(*arguments)
async def main():
    global call
    call = asyncio.get_running_loop().call_soon_threadsafe
    async with cell.open_async(sys.argv[1], adapters=[slow]) as node:
        await node.cell("tool").submit(1)
        await asyncio.sleep(600)
if sys.argv[2] == "asyncio":
    asyncio.run(main())
with cell.open(sys.argv[1], adapters=[slow]) as node:
    node.cell("tool").submit(1)
"""


@pytest.mark.parametrize(("kind", "status"), [("threads", "unknown-outcome"), ("asyncio", "idle")])
def test_an_exit_from_a_signal_handler_ends_the_program(sh, kind, status):
    with cell.open(sh.store) as node:
        node.create(TOOL, allow=["host"], name="tool")
    assert sh.python(EXITING, kind).wait(60) == 7
    with cell.open(sh.store) as node:
        assert node.cell("tool").inspect().status == status


def test_async_effects_go_on_after_one_raises_keyboard_interrupt():
    @cell.adapter("host")
    async def moody(effect):
        if effect.arguments == 0:
            raise KeyboardInterrupt
        return 1

    with cell.open(MemoryStore(), adapters=[moody]) as node:
        statuses = [node.create(TOOL, allow=["host"]).submit(n).status for n in (0, 1)]
    assert statuses == ["unknown-outcome", "idle"]


@pytest.mark.parametrize("program", [HOLDER, SHORT_HOLDER], ids=["long-lived", "short"])
def test_a_stopped_holder_is_named_and_then_the_answer_is_busy(sh, program, monkeypatch):
    monkeypatch.setattr(patience, "WORD_SECONDS", 1)
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 2)
    monkeypatch.setattr("cell.transport.socket.shared.WORD_SECONDS", 1)
    cell.open(sh.store).close()
    holder = start_holder(sh, program)
    holder.send_signal(signal.SIGSTOP)
    leader, follower = pty.openpty()
    with open(leader, "rb", buffering=0) as screen, open(follower, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        with pytest.raises(cell.Busy, match=f"process {holder.pid} "), cell.open(sh.store) as node:
            node.list()
        print("end", file=terminal, flush=True)
        assert f"waiting for process {holder.pid}," in screen.read(4096).decode()


def test_sigterm_stops_a_worker_whose_holder_is_stopped(sh):
    holder = start_holder(sh)
    with cell.open(sh.store) as node:
        tool = node.create(TOOL, allow=["host"])
        worker = sh.start("work", "--exec", "host=cat", "--concurrency", "1")
        assert tool.submit(1, wait=60).state == 1
        # A worker stays for a result that it has had no answer to. Once it has begun its next job, it has had one.
        total = node.create(COUNTER)
        total.submit(1, queue_only=True)
        eventually(lambda: total.inspect().state == 1)
    holder.send_signal(signal.SIGSTOP)
    worker.terminate()
    assert json.loads(worker.communicate(timeout=40)[0])["acts"] == ["host"]


@pytest.mark.soak
@pytest.mark.parametrize("is_serving", [False, True])
def test_sigterm_stops_a_server_whose_holder_is_stopped(sh, is_serving):
    cell.open(sh.store).close()
    holder = start_holder(sh)
    if not is_serving:
        holder.send_signal(signal.SIGSTOP)
    sh.write("ready.py", "import cell\napp = cell.App()\napp.step(name='one')(lambda: 1)\nprint('loaded', flush=True)")
    server = sh.start("serve", "ready.py", "--port", "0")
    (server.stdout if is_serving else server.stderr).readline()
    holder.send_signal(signal.SIGSTOP)
    time.sleep(0.3)  # It is then waiting for the holder.
    server.terminate()
    assert server.wait(30) in (0, 1, -signal.SIGTERM)


def test_adapters_that_hang_past_their_time_out_are_bounded():
    release, started = threading.Event(), []
    hang = cell.adapter("host", timeout=0.01)(lambda effect: started.append(1) or (release.wait() and 1))
    with cell.open(MemoryStore(), adapters=[hang], concurrency=4) as node:
        for n in range(50 * SCALE):
            node.create(TOOL, allow=["host"]).submit(1, queue_only=n % 2 == 0)
        eventually(lambda: len(started) >= 4)
        time.sleep(0.1)
        hanging = len(started)
        release.set()
        eventually(lambda: all(row.state == 1 for row in node.list()))
    assert hanging <= 9


def test_a_result_that_comes_just_at_the_time_out_counts(tmp_path):
    close_call = cell.adapter("host", timeout=0.002)(lambda effect: time.sleep(0.002) or 1)
    with cell.open(tmp_path / "store", adapters=[close_call]) as node:
        for _ in range(50 * SCALE):
            node.create(TOOL, allow=["host"]).submit(1)
        eventually(lambda: all(row.state == 1 for row in node.list()))


def test_an_idempotent_adapter_never_runs_beside_its_own_retry(tmp_path):
    release, runs = threading.Event(), Counter()

    @cell.adapter("host", idempotent=True, timeout=0.01, backoff=0.001)
    def hang(effect):
        runs[effect.operation] += 1
        return release.wait() and 1

    with cell.open(tmp_path / "store", adapters=[hang], concurrency=40 * SCALE) as node:
        for _ in range(30 * SCALE):
            node.create(TOOL, allow=["host"]).submit(1, queue_only=True)
        eventually(lambda: len(runs) == 30 * SCALE)
        time.sleep(0.3)
        most = max(runs.values())
        release.set()
        eventually(lambda: all(row.state == 1 for row in node.list()))
    assert most == 1


class Failing(MemoryStore):
    """Its next commits raise these errors."""

    errors = ()

    def commit(self, change):
        if self.errors:
            raise self.errors.pop()
        return super().commit(change)


@pytest.mark.parametrize("kind", [cell.Busy, cell.Storage, cell.Corrupt])
def test_a_worker_keeps_a_result_through_any_error_of_the_store(kind):
    store, ran = Failing(), []

    @cell.adapter("host")
    def pay(effect):
        ran.append(effect)
        store.errors = [kind("it failed") for _ in range(2)]
        return 5

    with cell.open(store, adapters=[pay]) as node:
        tool = node.create(TOOL, allow=["host"])
        tool.submit(1, queue_only=True)
        eventually(lambda: tool.inspect().state == 5, 8)
    assert len(ran) == 1


def test_the_wait_of_submit_many_is_for_the_whole_stream(monkeypatch):
    monkeypatch.setattr("cell.client.batches.BATCH_EVENTS", 1)
    with cell.open(MemoryStore()) as node:
        # A wait for each batch would take longer than a test may.
        assert node.create(TOOL, allow=["host"]).submit_many([1] * 200, wait=1).admitted == 200
        assert node.create(COUNTER).submit_many([1] * 3, wait=60).state == 3
