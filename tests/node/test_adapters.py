"""Adapters in an open node, for threads and for asyncio."""

import asyncio
import threading
import time

import pytest

import cell
from support import COUNTER, TOOL, eventually, kinds


def open_tool(store, function, source=TOOL, **options):
    node = cell.open(store, adapters=[cell.adapter("host", **options)(function)])
    return node, node.create(source, allow=["host", "sleep", "call"])


async def double_later(effect):
    await asyncio.sleep(0.001)
    return effect.arguments * 2


@pytest.mark.parametrize("function", [lambda effect: effect.arguments * 2, double_later])
def test_what_an_adapter_returns_is_the_outcome(store, function):
    node, tool = open_tool(store, function, "host(host(event))")
    with node:
        view = tool.submit(5, nonce="n")
        assert (view.state, view.status, view.nonce, view.duplicate) == (20, "idle", "n", False)
        assert tool.submit_many([1, 2, 3]).state == 12


def test_the_attempt_is_in_history_before_the_adapter_runs(store):
    def look(effect):
        view = node.cell(effect.cell).inspect()
        return [view.status, view.operation == effect.operation, view.attempt == effect.attempt]

    node, tool = open_tool(store, look, "host(event)")
    with node:
        assert tool.submit(0).state == ["running", True, True]


def test_failed_is_a_definite_failure(store):
    def decline(effect):
        raise cell.Failed("declined")

    node, tool = open_tool(store, decline)
    with node, pytest.raises(cell.Faulted, match="declined"):
        tool.submit(1)


def leak(effect):
    raise RuntimeError("key sk-secret was refused")


async def hang(effect):
    await asyncio.sleep(60)


@pytest.mark.parametrize("function", [leak, hang, lambda effect: {1, 2}, lambda effect: exit(3)])
def test_anything_else_leaves_the_outcome_unknown(store, function):
    node, tool = open_tool(store, function, timeout=0.1)
    with node:
        view = tool.submit(1)
        assert view.status == "unknown-outcome" and view.pending[0].doubt
        assert tool.run().status == "unknown-outcome"
        assert kinds(tool).count("attempt") == 1
        assert "sk-secret" not in repr(tool.history().history)
        assert tool.outcome(view.operation, view.attempt, 5).state == 5


def test_a_result_that_comes_after_the_time_out_still_counts(store):
    release = threading.Event()
    node, tool = open_tool(store, lambda effect: release.wait() and 7, timeout=0.05)
    with node:
        assert tool.submit(1).status == "unknown-outcome"
        release.set()
        eventually(lambda: tool.inspect().state == 7)


@pytest.mark.parametrize(("failures", "status"), [(2, "idle"), (9, "unknown-outcome")])
def test_an_idempotent_adapter_is_retried_up_to_its_bound(store, failures, status):
    seen = []

    def flaky(effect):
        seen.append(effect)
        return 1 / (len(seen) > failures)

    node, tool = open_tool(store, flaky, idempotent=True, attempts=3, backoff=0.01)
    with node:
        assert tool.submit(1).status == status
    assert (len({e.operation for e in seen}), len({e.attempt for e in seen}), len(seen)) == (1, 3, 3)


def test_the_operations_of_all_run_at_once(store):
    together = threading.Barrier(8)
    meet = cell.adapter("meet")(lambda effect: [together.wait(20), effect.arguments][1])
    with cell.open(store, adapters=[meet]) as node:
        view = node.create("host::meet.all(range(8))", allow=["meet"]).submit(0)
    assert view.state == [{"ok": n} for n in range(8)]


def test_submit_stays_for_what_the_node_can_serve_and_no_longer(store):
    node, tool = open_tool(store, lambda effect: 1, "sleep(event[0]); call(event[1], 0)")
    with node:
        node.create("reply(host(0)); 0", allow=["host"], name="served")
        node.create("reply(host::other(0)); 0", allow=["other"], name="unserved")
        assert tool.submit([50, "served"]).state == 1
        assert tool.submit([3_600_000, "served"]).status == "sleeping"
        assert tool.submit([0, "unserved"]).status == "queued"
        tool.cancel()
        eventually(lambda: tool.inspect().act == "call")
        assert tool.run().status == "awaiting-executor"


def test_a_node_picks_up_what_was_left_and_close_waits_for_it(store):
    with cell.open(store) as node:
        node.create(TOOL, allow=["host"], name="tool").submit(1)
    started = threading.Event()
    slow = cell.adapter("host")(lambda effect: [started.set(), time.sleep(0.2), 4][2])
    with cell.open(store, adapters=[slow]):
        assert started.wait(20)
    with cell.open(store) as node:
        assert node.cell("tool").inspect().state == 4


def test_asyncio_has_the_same_commands(store):
    async def main():
        loop = asyncio.get_running_loop()

        @cell.adapter("host")
        async def on_my_loop(effect):
            return int(asyncio.get_running_loop() is loop)

        async with cell.open_async(store, adapters=[on_my_loop]) as node:
            tool, counter = await node.create(TOOL, allow=["host"]), await node.create(COUNTER)
            await asyncio.gather(*(handle.submit(1) for handle in [tool, counter] * 40))
            with pytest.raises(cell.Faulted):
                await counter.submit("x")
            with pytest.raises(cell.NotFound):
                await node.cell("nobody")
            long = await node.create("let n = 0; for i in range(200_000) { rebind n = n + 1; } n")
            assert (await long.submit(0)).state == 200_000
            assert (await anext(counter.follow(40))).records[-1].kind == "fault"
            return sorted(row.state for row in await node.list())

    assert asyncio.run(main()) == [40, 40, 200_000]


def test_a_cancelled_caller_does_not_strand_its_effect(store):
    async def main():
        async with cell.open_async(store, adapters=[cell.adapter("host")(double_later)]) as node:
            tool = await node.create(TOOL, allow=["host"])
            call = asyncio.ensure_future(tool.submit(4))
            await asyncio.sleep(0)
            call.cancel()
            async with asyncio.timeout(30):
                while not (state := (await tool.inspect()).state):
                    await asyncio.sleep(0.02)
            return state

    assert asyncio.run(main()) == 8


def test_an_adapter_that_submits_to_its_own_cell_does_not_wait_for_itself(store):
    node, tool = open_tool(store, lambda effect: tool.submit(0).status, 'if event == 1 { host(0) } else { ~mem + "!" }')
    with node:
        assert tool.submit(1).state == "queued"
        assert tool.run().state == "queued!"


def test_a_second_node_can_use_the_store_of_one_that_is_open(node):
    with cell.open(node, adapters=[cell.adapter("host")(lambda effect: 3)]) as second:
        assert second.create(TOOL, allow=["host"], name="tool").submit(0).state == 3
    assert node.cell("tool").inspect().state == 3


def test_an_adapter_that_could_never_be_called_is_refused():
    with pytest.raises(cell.Invalid, match="one argument"):
        cell.adapter("pay")(lambda: None)


def test_an_event_given_again_to_a_restored_store_is_recognisable(tmp_path):
    effects = []
    with cell.open(tmp_path / "first", adapters=[note := cell.adapter("host")(effects.append)]) as first:
        shop = first.create("host(event); host(event)", allow=["host"], name="shop")
        first.export(tmp_path / "backup")
        shop.submit(1, nonce="order-1")
    with cell.open(tmp_path / "second", adapters=[note]) as second:
        second.import_(tmp_path / "backup")
        second.cell("shop").submit(1, nonce="order-1")
    keys = [(effect.event, effect.number) for effect in effects]
    assert len({effect.operation for effect in effects}) == 4 and keys[:2] == keys[2:] and keys[0] != keys[1]


def test_a_command_can_follow_an_asynchronous_lookup_at_once(tmp_path):
    async def main():
        async with cell.open_async(tmp_path / "store") as node:
            made = await node.create("~mem + event", name="total")
            assert (await node.cell("total").submit(7)).state == 7
            assert (await asyncio.create_task(node.cell("total"))).id == made.id

    asyncio.run(main())
