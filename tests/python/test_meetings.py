"""Python programs where they meet other features: several workers, calls, retries and redrives."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest

import cell
from cell.python.rebuilding import new_invocation
from cell.python.runner import Runner
from cell.stores.memory import MemoryStore
from cell.worker.worker import Worker
from cell_engine import keys
from cell_engine.commands.base import Request
from cell_engine.commands.rounds import ReportRound
from cell_engine.port import Change, rows


def test_a_closure_comes_from_the_run_that_was_recorded(monkeypatch):
    """Two workers run the first round, and draw different ids. The one whose report comes second takes the step."""
    app, booked = cell.App(), []

    @app.workflow
    async def order(_: None) -> str:
        id = str(cell.uuid())
        await cell.run_step("book", lambda: booked.append(id))
        return id

    run_round = Runner.run

    def lose_the_race(runner, reply, send):
        monkeypatch.undo()
        rival = new_invocation(app, reply.task.start)
        rivals_report = ReportRound(rival.run(reply.task, "the rival's round"))
        rival.close()

        def send_second(command):
            yield Request(rivals_report, reply.tenant, "the rival's request", reply.task.start.cell)
            return (yield from send(command))

        return run_round(runner, reply, send_second)

    node = cell.testing.Node(app=app)
    monkeypatch.setattr(Runner, "run", lose_the_race)
    assert [node.execute(order, "1", None)] == booked


def test_a_redrive_does_not_call_again_while_the_first_call_is_listed():
    app, charges = cell.App(), []

    @app.step
    def charge() -> None:
        charges.append("charge")

    @app.actor
    @dataclass
    class Till:
        async def take(self) -> None:
            await charge()
            raise KeyError("a bug")

    @app.actor
    @dataclass
    class Buyer:
        async def buy(self) -> None:
            await cell.actor(Till, "t").take()

    node = cell.testing.Node(app=app)
    with suppress(cell.Error):
        node.actor(Buyer, "b").buy()
    with pytest.raises(cell.Conflict, match="could do its work twice"):
        node.cell("Buyer/b").redrive()
    assert charges == ["charge"]


@pytest.mark.parametrize("is_paused", [False, True], ids=["in its back-off", "offered again"])
def test_giving_up_on_an_idempotent_step_that_may_have_happened_is_listed(is_paused):
    app, attempts = cell.App(), []

    @app.step(idempotent=True, backoff=1 if is_paused else 60)
    def reserve() -> None:
        attempts.append("reserve")
        raise ConnectionError("the answer was lost")

    @app.workflow
    async def book(_: None) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await reserve()
        return "gave up"

    node = cell.testing.Node(app=app)
    run = node.start(book, "1", None)
    if is_paused:
        run.pause()
        node.advance(seconds=10)
        run.resume()
    node.advance(minutes=5)
    assert run.result() == "gave up" and attempts == ["reserve"]
    (fault,) = node.faults()
    assert fault.kind == "half-done" and "`reserve`" in fault.reason and "may have happened" in fault.reason
    assert node.verify().ok


def test_a_worker_with_other_code_cannot_keep_a_workflow_stuck(monkeypatch):
    """That worker is the first to take whatever is offered, and the one whose code matches takes no offer at all."""

    def make_app(seconds):
        app = cell.App()

        @app.workflow
        async def nap(_: None) -> str:
            await asyncio.sleep(seconds)
            return "rested"

        return app

    store = MemoryStore()
    cell.testing.Node(app=make_app(1), store=store).start("nap", "1")
    other = cell.testing.Node(app=make_app(2), store=store)
    other.advance(seconds=5)
    assert other.cell("nap/1").inspect().status == "stuck"
    monkeypatch.setattr(Worker, "take_offers", lambda worker: (yield from ()))
    matching = cell.testing.Node(app=make_app(1), store=store, now=other.now)
    assert matching.cell("nap/1").inspect().state == "rested"
    assert not [*matching.faults()] and matching.verify(app=make_app(1)).ok


def test_a_lookup_is_asked_though_it_falls_due_at_the_very_time_of_the_timer_before_it():
    """The check of a dead worker's lease finds the doubt, and with no pause the lookup is due in that millisecond."""
    app, store = cell.App(), MemoryStore()
    snapshots = []

    @app.step(settle_after=0)
    def charge() -> str:
        snapshots.append(MemoryStore(dict(store._rows.writes)))  # This is what a kill at this moment would leave.
        return "first"

    @charge.lookup
    def find() -> str:
        return "found"

    @app.workflow
    async def order(_: None) -> str:
        return await charge()

    cell.testing.Node(app=app, store=store).execute(order, "1", None)
    (left,) = snapshots
    left.commit(Change({}, dict.fromkeys(key for key, _ in rows(left, keys.LEASES))))
    node = cell.testing.Node(app=app, store=left)
    node.advance(seconds=5)
    assert node.cell("order/1").inspect().state == "found"
