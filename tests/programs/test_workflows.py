"""Workflows: made by `start`, and retired by the end of their one invocation."""

import asyncio
import threading
from uuid import UUID

import pytest

import cell
from cell.stores.memory import MemoryStore

ORDER = """
workflow;
let reservation = host::step(event.items);
if event.items == [] { fail("nothing to ship") }
{order: ~key, paid: host::step(1), tracking: host::step(reservation)}
"""


@cell.adapter("step")
def step(effect):
    return effect.arguments


def test_a_workflow_runs_once_and_its_state_is_its_result(store):
    with cell.open(store, adapters=[step]) as node:
        assert node.deploy(ORDER, name="order", allow=["step"]).kind == "workflow"
        order = node.start("order", "eu/1042", {"items": ["lamp"]})
        assert order.result(timeout=30) == {"order": "eu/1042", "paid": 1, "tracking": ["lamp"]}
        view = node.cell("order/eu/1042").inspect()
        assert (view.program, view.key, view.version) == ("order", "eu/1042", 1)
        assert (view.ending, view.lifecycle, view.state) == ("done", "retired", order.result())

        node.deploy("workflow; 7", name="order")
        again = node.start("order", "eu/1042", {"items": ["lamp"]})
        assert (again.id, again.started.duplicate, order.started.duplicate) == (order.id, True, False)
        assert node.execute("order", "eu/1042", {"items": ["lamp"]}) == view.state
        assert node.execute("order", UUID(int=1), None) == 7
        with pytest.raises(cell.Conflict, match="another value"):
            node.start("order", "eu/1042", {"items": []})
        assert node.verify().cells == 2


def test_result_raises_for_each_other_ending():
    node = cell.testing.Node(adapters=[step])
    node.deploy(ORDER, name="order", allow=["step"])
    with pytest.raises(cell.Faulted, match="nothing to ship"):
        node.execute("order", "1", {"items": []})
    assert node.cell("order/1").inspect().ending == "failed"

    node.deploy("workflow; host::nobody(1)", name="slow", allow=["nobody"])
    slow = node.start("slow", "1")
    with pytest.raises(TimeoutError, match="awaiting-executor"):
        slow.result(timeout=0)
    slow.cancel()
    with pytest.raises(cell.Lifecycle, match="cancelled"):
        slow.result()
    assert node.verify().ok


def test_only_start_makes_a_workflow():
    node = cell.testing.Node()
    node.deploy("workflow; send(event, 1);", name="order", allow=["send"])
    node.deploy("~mem", name="account")
    with pytest.raises(cell.NotFound, match="has not been started"):
        node.cell("order/1").submit(1)
    assert node.execute("order", "1", "order/2") is None
    assert [row.name for row in node.list()] == ["order/1"]
    with pytest.raises(cell.Invalid, match="is an actor"):
        node.start("account", "ann")
    with pytest.raises(cell.NotFound, match="no program 'ordre'"):
        node.start("ordre", "1")
    with pytest.raises(cell.Invalid, match="cell deploy"):
        node.create("workflow; 1")
    with pytest.raises(cell.Invalid, match="forked"):
        node.cell("order/1").fork()
    for key in ("", "a\nb", None):
        with pytest.raises(cell.Invalid, match="a key"):
            node.start("order", key)


def test_a_dry_run_compares_the_effects_of_past_workflows_and_runs_none():
    ran = []
    node = cell.testing.Node(adapters=[cell.adapter("step")(lambda effect: ran.append(effect.arguments))])
    node.deploy("workflow; host::step(event); ~key", name="order", allow=["step"])
    assert [node.execute("order", key, key) for key in (1, 500)] == ["1", "500"]
    trial = node.deploy("workflow; host::step(min(event, 100)); ~key", name="order", dry_run=True)
    assert [(row.name, row.what, row.replayed["arguments"]) for row in trial.differences] == [
        ("order/500", "act", [100])
    ]
    assert (trial.events, ran) == (2, [1, 500])


def test_workflow_is_not_a_reserved_word():
    assert cell.evaluate("let workflow = 3; workflow; workflow + 1").state == 4
    assert cell.evaluate("let n = 2; workflow; n * event", event=4).state == 8
    assert cell.evaluate("~key").state is None
    with pytest.raises(cell.Syntax, match="at the top level"):
        cell.check("if event { workflow; } 1")


def test_three_effects_take_four_commits():
    class Counting(MemoryStore):
        commits = 0

        def commit(self, change):
            self.commits += bool(change.writes)
            super().commit(change)

    store = Counting()
    node = cell.testing.Node(adapters=[step], store=store)
    node.deploy(ORDER, name="order", allow=["step"])
    for run in (node.execute, node.start):
        store.commits = 0
        run("order", run.__name__, {"items": [1]})
        assert (store.commits, node.cell(f"order/{run.__name__}").inspect().ending) == (4, "done")


def test_start_returns_before_its_effect_does(store):
    go_on = threading.Event()
    with cell.open(store, adapters=[cell.adapter("step")(lambda effect: go_on.wait(30))], concurrency=1) as node:
        node.deploy("workflow; host::step(1)", name="order", allow=["step"])
        orders = [node.start("order", key) for key in "ab"]
        assert [order.inspect().status for order in orders] == ["running", "awaiting-executor"]
        go_on.set()
        assert [order.result(timeout=30) for order in orders] == [True, True]


def test_under_asyncio(store):
    async def main():
        async with cell.open_async(store, adapters=[step]) as node:
            await node.deploy(ORDER, name="order", allow=["step"])
            await node.deploy("~mem + event", name="counter")
            first = await node.start("order", "0", {"items": [0]})
            rest = (node.execute("order", key, {"items": [key]}) for key in (1, 2))
            results = await asyncio.gather(first.result(), *rest)
            assert [result["tracking"] for result in results] == [[0], [1], [2]]
            assert (await node.cell("counter/a").submit(2)).state == 2

    asyncio.run(main())
