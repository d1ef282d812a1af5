"""A busy cell holds up neither other cells nor a stop. Each test goes by the order of events, or counts work."""

import asyncio
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import cell
from cell.holder import cache
from cell.holder.turns import Turns
from support import eventually

LONG = "for i in range(300_000) { } ~mem + 1"
WITH_EFFECT = "~mem + host::one(0)"
ONE = cell.adapter("one")(lambda effect: 1)


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def turns(monkeypatch):
    """The address of the cell for each turn that is taken."""
    taken, take = [], Turns.take

    def counted(self, request, address, *rest):
        taken.append(address)
        return take(self, request, address, *rest)

    monkeypatch.setattr(Turns, "take", counted)
    return taken


def test_circling_messages_hold_up_neither_a_timer_nor_sigterm(sh):
    with cell.open(sh.store) as node:
        node.create("for i in range(event) { send(~self, 1); } ~mem + 1", allow=["send"], name="ring").submit(300)
    worker = sh.start("work", "--exec", "other=echo 1")
    with cell.open(sh.store) as node:
        assert node.create("sleep(20); host::other(0)", allow=["sleep", "other"]).submit(0, wait=30).state == 1
        before = node.cell("ring").inspect().state
        eventually(lambda: node.cell("ring").inspect().state > before + 300)
    worker.terminate()
    assert worker.wait(30) == 0


def test_a_computing_cell_with_two_senders_holds_up_no_timer_effect_or_stop(store):
    with cell.open(store, adapters=[ONE]) as node:
        busy = node.create(LONG, name="busy")
        for _ in range(2):
            node.create('send("busy", 0); send(~self, 0, {after: 5}); 0', allow=["send"]).submit(0)
        eventually(lambda: busy.inspect().state >= 6)
        assert node.create("sleep(1); host::one(0)", allow=["sleep", "one"]).submit(0, wait=30).state == 1
        before = busy.inspect().state
    with cell.open(store) as node:
        assert node.cell("busy").inspect().state <= before + 3


def test_a_fan_out_takes_turns_with_another_cell(store):
    order, begun = [], threading.Event()

    @cell.adapter("job")
    async def job(effect):
        order.append(effect.arguments)
        begun.set()
        await asyncio.sleep(0 if "other" in order else 0.1)

    with cell.open(store, adapters=[job], concurrency=2) as node:
        fan, other = (node.create("len(host::job.all(event))", allow=["job"]) for _ in range(2))
        fan.submit([*range(200)], queue_only=True)
        assert begun.wait(30)
        other.submit(["other"], queue_only=True)
        before = len(order)
        eventually(lambda: "other" in order)
    assert order.index("other") < before + 20


def test_pause_gets_in_between_long_events(node):
    busy = node.create(LONG)
    busy.submit_many([0] * 200, queue_only=True)
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(busy.run)
        before = eventually(lambda: busy.inspect().state)
        paused = busy.pause()
        assert draining.result().state == paused.state <= before + 3


@pytest.mark.parametrize("callers", ["threads", "asyncio"])
def test_concurrent_submits_to_one_cell_take_a_few_turns_each(store, turns, callers):
    async def submit_all():
        async with cell.open_async(store, adapters=[ONE]) as node:
            counter = await node.create(WITH_EFFECT, allow=["one"])
            return await asyncio.gather(*(counter.submit(0) for _ in range(100)))

    if callers == "asyncio":
        views = asyncio.run(submit_all())
    else:
        with cell.open(store, adapters=[ONE]) as node, ThreadPoolExecutor(100) as pool:
            views = list(pool.map(node.create(WITH_EFFECT, allow=["one"]).submit, range(100)))
    assert max(view.state for view in views) == 100
    assert len(turns) < 12 * 100


def test_a_fan_out_whose_adapter_raises_takes_a_few_turns_for_each_operation(store, turns, caplog):
    caplog.set_level("CRITICAL", "cell")
    with cell.open(store, adapters=[cell.adapter("job")(lambda effect: 1 / 0)]) as node:
        node.create("host::job.all(range(event))", allow=["job"]).submit(100)
        eventually(lambda: len(node.pending(status="unknown-outcome")) == 100)
    assert len(turns) < 6 * 100


def test_large_states_leave_the_cache(store, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 1 << 20)
    with cell.open(store) as node:
        tracemalloc.start()
        try:
            for number in range(40):
                node.create("event").submit(f"{number:4}" * 25_000)
            snapshot = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
    assert sum(trace.size >= 100_000 for trace in snapshot.traces) < 20
