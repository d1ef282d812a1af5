"""What a workflow costs its worker. Where that holds the store, a step and the round after it are one change."""

import asyncio
import threading
from collections import Counter

import pytest

import cell
from cell.holder.turns import Turns
from cell.stores.embedded.store import EmbeddedStore
from cell_engine import keys
from support import eventually


def test_a_workflow_takes_one_turn_for_each_step(tmp_path, monkeypatch):
    app, turns, take = cell.App(), Counter(), Turns.take

    @app.step
    def pair(number: int):
        return {"b": number, "a": number}

    @app.workflow
    async def twenty(_: None) -> list:
        return [list(await pair(number)) for number in range(20)]

    def counting(self, request, *arguments):
        turns[type(request.command).__name__] += 1
        return take(self, request, *arguments)

    with cell.open(tmp_path / "store", app=app) as node:
        monkeypatch.setattr(Turns, "take", counting)
        assert node.execute(twenty, "1", None) == [["a", "b"]] * 20
        assert turns.total() < 30, turns  # It is 22, unless the worker first looks for offers just then.
        assert node.cell("twenty/1").verify(app=app).ok


@pytest.mark.parametrize("meanwhile", ["cancel", "pause"])
def test_what_happens_during_a_step_is_not_overtaken_by_the_next_round(tmp_path, meanwhile):
    app, done = cell.App(), []
    started, may_end = threading.Event(), threading.Event()

    @app.step
    def act(name: str) -> None:
        started.set()
        may_end.wait()
        done.append(name)

    @app.workflow
    async def order(_: None) -> str:
        try:
            await act("charge")
            await act("ship")
        except asyncio.CancelledError:
            await act("refund")
            raise
        return "shipped"

    with cell.open(tmp_path / "store", app=app) as node:
        run = node.start(order, "1", None)
        started.wait()
        getattr(run, meanwhile)()
        may_end.set()
        if meanwhile == "cancel":
            with pytest.raises(cell.Lifecycle):
                run.result(30)
            assert done == ["charge", "refund"]
        else:
            eventually(lambda: not run.inspect().pending)
            assert done == ["charge"]
            run.resume()
            assert run.result(30) == "shipped" and done == ["charge", "ship"]
        assert run.verify(app=app).ok


def test_an_outcome_is_kept_when_the_round_after_it_is_interrupted(tmp_path):
    app, charges, interruptions = cell.App(), [], [KeyboardInterrupt()]

    @app.step
    def charge() -> str:
        charges.append(1)
        return "receipt"

    @app.workflow
    async def order(_: None) -> str:
        receipt = await charge()
        if interruptions:
            raise interruptions.pop()
        return receipt

    with cell.open(tmp_path / "store", app=app) as node:
        with pytest.raises(KeyboardInterrupt):
            node.execute(order, "1", None)
        assert node.execute(order, "1", None, timeout=30) == "receipt" and charges == [1]


def test_the_tasks_of_different_workflows_have_different_hashes():
    """asyncio keeps every task in one set, so equal hashes would make a start cost more with each live workflow."""
    app = cell.App()

    @app.workflow
    async def own_hash(_: None) -> int:
        return hash(asyncio.current_task())

    node = cell.testing.Node(app=app)
    assert len({node.execute(own_hash, key, None) for key in range(5)}) == 5


def test_workers_that_take_turns_at_a_workflow_replay_only_what_they_missed(tmp_path):
    app, turns, steps = cell.App(), Counter(), 40

    @app.workflow
    async def relay(_: None) -> int:
        for number in range(steps):
            turns["run"] += 1
            assert await cell.receive() == number
        return steps

    with cell.open(tmp_path / "store", app=app) as one, cell.open(tmp_path / "store", app=app) as two:
        one.start(relay, "1", None)
        for number in range(steps):
            (one, two)[number % 2].cell("relay/1").submit(number)
            eventually(lambda: one.cell("relay/1").inspect().status in ("receiving", "idle"))
        assert one.cell("relay/1").result(30) == steps
        assert turns["run"] < 6 * steps, turns  # Each worker runs each turn once, unless it loses a race for one.


def test_a_timer_that_fires_reads_few_of_those_that_are_far_off(tmp_path, monkeypatch):
    read, scan = [], EmbeddedStore.scan

    def counting(store, start, stop, limit):
        rows = scan(store, start, stop, limit)
        read.extend(key for key, _ in rows if key.startswith(keys.TIMERS))
        return rows

    with cell.open(tmp_path / "store") as node:
        node.deploy("workflow; sleep(event); event", "nap", allow=["sleep"])
        for key in range(200):
            node.start("nap", key, 3_600_000)
        monkeypatch.setattr(EmbeddedStore, "scan", counting)
        assert node.execute("nap", "short", 5) == 5 and 0 < len(read) < 100
