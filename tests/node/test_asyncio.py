"""A node under asyncio: cancelled callers, many callers, and what may run on the loop."""

import asyncio
import os
import threading
import time
from contextvars import ContextVar

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell.transport.socket.shared import SharedStore
from support import TOOL

SCALE = int(os.environ.get("CELL_TEST_SCALE", "1"))


@pytest.mark.parametrize("turns", [1, 50])
@pytest.mark.parametrize("kind", ["async", "plain", "plain, and every task is cancelled"])
def test_close_waits_for_the_effects_of_cancelled_callers(tmp_path, kind, turns):
    done = []

    def plain(effect):
        threading.Event().wait(0.02)
        done.append(effect.cell)
        return 1

    async def awaited(effect):
        await asyncio.sleep(0.02)
        done.append(effect.cell)
        return 1

    async def main():
        adapter = cell.adapter("host")(awaited if kind == "async" else plain)
        async with cell.open_async(tmp_path / "store", adapters=[adapter]) as node:
            tools = await asyncio.gather(*(node.create(TOOL, allow=["host"]) for _ in range(50)))
            callers = [asyncio.create_task(tool.submit(1)) for tool in tools]
            for _ in range(turns):
                await asyncio.sleep(0)
            for task in asyncio.all_tasks() - {asyncio.current_task()} if "every" in kind else callers:
                task.cancel()
        return sorted(done)

    done_at_close = asyncio.run(main())
    with cell.open(tmp_path / "store") as node:
        assert not node.list(status="unknown-outcome")
        assert sorted(row.cell for row in node.list() if row.state == 1) == done_at_close == sorted(done)


@pytest.mark.soak
def test_async_effects_that_use_their_own_node_take_no_threads():
    count, threads, store = 1100 if SCALE == 1 else 20_000, [], MemoryStore()
    with cell.open(store) as maker:
        ids = [maker.create("host(event)", allow=["host"]).id for _ in range(count)]

    async def main():
        together = asyncio.Barrier(count)

        @cell.adapter("host")
        async def look(effect):
            await together.wait()
            threads.append(threading.active_count())
            return (await node.cell(effect.cell).inspect()).status

        async with cell.open_async(store, adapters=[look]) as node:
            before = threading.active_count()
            views = await asyncio.gather(*(node.cell(id).submit(1) for id in ids))
        assert {view.state for view in views} == {"running"}
        assert max(threads) < before + 20

    asyncio.run(main())


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_adapter_sees_its_callers_context(is_async, timeout):
    user = ContextVar("user", default="nobody")

    async def awaited(effect):
        return user.get()

    adapters = [cell.adapter("host", timeout=timeout)(awaited if is_async else lambda effect: user.get())]

    async def submit_as(node, name):
        tool = await node.create("[host(0), host(0)]", allow=["host"])
        user.set(name)
        return (await tool.submit(0)).state

    async def main():
        async with cell.open_async(MemoryStore(), adapters=adapters) as node:
            return await asyncio.gather(submit_as(node, "a"), submit_as(node, "b"))

    assert asyncio.run(main()) == [["a", "a"], ["b", "b"]]
    with cell.open(MemoryStore(), adapters=adapters) as node:
        user.set("c")
        assert node.create("host(0)", allow=["host"]).submit(0).state == "c"


def test_a_migration_runs_off_the_loop():
    class Watched(MemoryStore):
        def commit(self, change):
            committers.append(threading.current_thread())
            return super().commit(change)

    async def main():
        async with cell.open_async(Watched()) as node:
            counter = await node.create("~mem + event")
            committers.clear()
            assert (await counter.upgrade("~mem", migrate="len(range(1000))")).state == 1000

    committers = []
    asyncio.run(main())
    assert committers and threading.current_thread() not in committers


def test_a_burst_of_requests_that_need_threads_shares_a_few(tmp_path, monkeypatch):
    monkeypatch.setattr(SharedStore, "call", slowly(SharedStore.call))

    async def main():
        async with cell.open_async(tmp_path / "store") as node:
            await asyncio.gather(*(node.create("0") for _ in range(200)))
            return sum(thread.name.startswith("cell-request") for thread in threading.enumerate())

    assert 1 < asyncio.run(main()) <= 64


def slowly(call):
    return lambda *arguments: time.sleep(0.05) or call(*arguments)
