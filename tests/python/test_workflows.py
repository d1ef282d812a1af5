"""Workflows and actors in Python, through what users call."""

import asyncio
import socket
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine.rounds import rules


@dataclass
class Order:
    amount: Decimal


@dataclass
class InStock:
    warehouse: str


@dataclass
class Receipt:
    payment: str
    parcel: str


class Shop:
    def __init__(self):
        self.app, self.calls = app, calls = cell.App(), []

        @app.step
        def charge(order: Order) -> str:
            calls.append("charge")
            return f"paid {order.amount}"

        @app.step
        async def ship(warehouse: str) -> str:
            calls.append("ship")
            if warehouse == "closed":
                raise cell.Failed("nobody is there")
            return f"from {warehouse}"

        @app.step
        def refund(payment: str) -> None:
            calls.append("refund")

        @app.workflow
        async def checkout(order: Order) -> Receipt:
            payment = await charge(order)
            try:
                cell.publish("awaiting stock")
                stock = await cell.receive(InStock, timeout=timedelta(days=3))
                return Receipt(payment, await ship(stock.warehouse))
            except (TimeoutError, cell.Failed, asyncio.CancelledError):
                await refund(payment)
                raise

        @app.actor
        @dataclass
        class Account:
            balance: Decimal = Decimal(0)
            notes: list[str] = field(default_factory=list)

            async def deposit(self, amount: Decimal) -> Decimal:
                self.balance += amount
                if self.balance < 0:
                    raise cell.Failed("there is not enough")
                return self.balance

            async def pay(self, amount: Decimal) -> str:
                self.notes.append(await charge(Order(amount)))
                return self.notes[-1]

        self.checkout, self.Account, self.charge = checkout, Account, charge


@pytest.fixture
def shop():
    return Shop()


ORDER = Order(Decimal("9.50"))


def test_an_order_goes_on_in_another_process(shop, tmp_path):
    with cell.open(tmp_path / "s", app=shop.app) as node:
        run = node.start(shop.checkout, "1042", ORDER)
        while run.inspect().status != "receiving":
            time.sleep(0.01)
        view = run.inspect()
        assert view.progress == "awaiting stock"
        assert view.waiting_at.file.endswith("test_workflows.py")
    with cell.open(tmp_path / "s", app=shop.app) as node:
        run = node.workflow(shop.checkout, "1042")
        run.submit(InStock("north"))
        assert run.result(30) == Receipt("paid 9.50", "from north")
        node.verify()
    assert shop.calls == ["charge", "ship"]


def test_under_asyncio(shop, tmp_path):
    async def main():
        async with cell.open_async(tmp_path / "s", app=shop.app) as node:
            runs = await asyncio.gather(*(node.start(shop.checkout, key, ORDER) for key in range(40)))
            await asyncio.gather(*(run.submit(InStock("north")) for run in runs))
            results = await asyncio.gather(*(run.result(60) for run in runs))
            balances = await asyncio.gather(*(node.actor(shop.Account, "a").deposit(Decimal(1)) for _ in range(40)))
            await node.verify()
            return results, balances

    results, balances = asyncio.run(main())
    assert results == [Receipt("paid 9.50", "from north")] * 40
    assert sorted(balances) == [*range(1, 41)]
    assert sorted(shop.calls) == ["charge"] * 40 + ["ship"] * 40


def test_a_worker_behind_the_socket(shop, tmp_path):
    with cell.open(tmp_path / "s") as holder, cell.open(tmp_path / "s", app=shop.app):
        run = holder.start("checkout", "1", {"amount": "2"})
        run.submit({"type": "InStock", "warehouse": "east"})
        assert run.result(30) == {"payment": "paid 2", "parcel": "from east"}


@pytest.mark.parametrize("story", ["time-out", "failure", "cancel"])
def test_a_handler_compensates(shop, story):
    node = cell.testing.Node(app=shop.app)
    run = node.start(shop.checkout, "1", ORDER)
    if story == "time-out":
        node.advance(days=3)
    elif story == "failure":
        run.submit(InStock("closed"))
    else:
        run.cancel()
    assert run.inspect().ending == ("cancelled" if story == "cancel" else "failed")
    assert [call for call in shop.calls if call != "ship"] == ["charge", "refund"]
    assert node.faults() == []
    node.verify()


def test_a_forced_cancel_leaves_it_half_done(shop):
    node = cell.testing.Node(app=shop.app)
    run = node.start(shop.checkout, "1", ORDER)
    run.cancel(force=True)
    assert (run.inspect().ending, shop.calls) == ("cancelled", ["charge"])
    assert [fault.kind for fault in node.faults()] == ["half-done"]


def test_an_actor_that_raises_keeps_its_state(shop):
    node = cell.testing.Node(app=shop.app)
    account = node.actor(shop.Account, "a")
    assert account.deposit(Decimal("5.10")) == Decimal("5.10")
    with pytest.raises(cell.Faulted, match="there is not enough"):
        account.deposit(Decimal(-9))
    assert account.pay(Decimal(1)) == "paid 1"
    assert node.cell("Account/a").inspect().state == {"balance": "5.10", "notes": ["paid 1"]}
    node.verify()


def test_a_bad_argument_is_refused_before_it_is_admitted(shop):
    node = cell.testing.Node(app=shop.app)
    with pytest.raises(cell.Invalid, match="`order` of `checkout`"):
        node.start(shop.checkout, "1", {"amount": "much"})
    with pytest.raises(cell.Invalid, match="`amount` of `deposit`"):
        node.actor(shop.Account, "a").deposit([])
    assert node.list() == []


def test_without_a_worker_it_says_what_it_waits_for(shop):
    store = MemoryStore()
    cell.testing.Node(app=shop.app, store=store).close()
    view = cell.testing.Node(store=store).start("checkout", "1", {"amount": "1"}).inspect()
    assert (view.status, view.next) == ("ready", "cell work MODULE:APP")


def test_tasks_races_children_and_closures():
    app, calls = cell.App(), []

    @app.step
    def double(number: int) -> int:
        calls.append(number)
        return 2 * number

    @app.workflow
    async def part(number: int) -> int:
        await asyncio.sleep(60)
        return await double(number)

    @app.workflow
    async def whole(count: int) -> list[int]:
        doubled = await asyncio.gather(*map(double, range(count)))
        parts = await asyncio.gather(*(cell.child(part, f"p{n}", n) for n in (10, 20)))
        try:
            async with asyncio.timeout(5):
                await cell.child(part, "slow", 30)
        except TimeoutError:
            cell.emit("too slow")
        return [*doubled, *parts, await cell.run_step("seven", lambda: 7)]

    node = cell.testing.Node(app=app)
    run = node.start(whole, "w", 3)
    node.advance(minutes=5)
    assert run.result(0) == [0, 2, 4, 20, 40, 7]
    assert sorted(calls) == [0, 1, 2, 10, 20]
    assert node.cell("part/slow").inspect().ending == "cancelled"
    node.verify()


def app_that(body):
    app, calls = cell.App(), []

    @app.step
    def note(text: str) -> str:
        calls.append(text)
        return text

    @app.workflow
    async def flow(_: None) -> str:
        return await body(note)

    return app, calls


@pytest.mark.parametrize("stray", [time.time_ns, uuid.uuid4])
def test_a_stray_value_fails_in_the_first_test(stray):
    async def body(note):
        return await note(str(stray()))

    with pytest.raises(AssertionError, match=r"test_workflows.py:\d+: .*cell\.now\(\)"):
        cell.testing.Node(app=app_that(body)[0]).start("flow", "1")


@pytest.mark.parametrize("outside", ["socket", "thread", "process"])
def test_a_socket_a_thread_or_a_process_in_the_body_is_a_bug_that_names_the_way_out(outside):
    async def body(note):
        ways = {"socket": socket.socket, "thread": threading.Thread().start, "process": partial(subprocess.run, "true")}
        ways[outside]()

    node = cell.testing.Node(app=app_that(body)[0])
    assert node.start("flow", "1").inspect().status == "stuck"
    (fault,) = node.faults()
    assert "@app.step" in fault.reason
    assert (fault.file.endswith("test_workflows.py"), fault.line) == (True, body.__code__.co_firstlineno + 2)


async def first_version(note):
    await note("a")
    await cell.receive({"op": "go"})
    return await note("z")


async def changed_later(note):
    await note("a")
    await cell.receive({"op": "go"})
    return await note("y")


async def changed_earlier(note):
    await note("b")
    await cell.receive({"op": "go"})
    return await note("z")


async def patched(note):
    await note("b" if cell.patched("b") else "a")
    await cell.receive({"op": "go"})
    return await note("z")


async def typo(note):
    await note("a")
    await cell.receive({"op": "go"})
    return await note("z".uper())


def go_on(store, body):
    app, calls = app_that(body)
    return cell.testing.Node(app=app, store=store), calls


@pytest.fixture
def waiting():
    store = MemoryStore()
    node, _ = go_on(store, first_version)
    node.start("flow", "1")
    node.close()
    return store


def test_an_edit_past_the_waiting_point_just_works(waiting):
    node, calls = go_on(waiting, changed_later)
    node.cell("flow/1").submit({"op": "go"})
    assert (node.cell("flow/1").result(0), calls) == ("y", ["y"])


@pytest.mark.parametrize("cure", [first_version, patched, "loose"])
def test_an_edit_before_it_runs_nothing_until_it_is_cured(waiting, cure):
    node, calls = go_on(waiting, changed_earlier)
    node.cell("flow/1").submit({"op": "go"})
    view = node.cell("flow/1").inspect()
    assert (view.status, calls) == ("stuck", [])
    assert '"b"' in view.fault
    if cure == "loose":
        node.cell("flow/1").redrive(loose=True)
    else:
        node.close()
        node, calls = go_on(waiting, cure)
    assert (node.cell("flow/1").result(0), calls, node.faults()) == ("z", ["z"], [])
    node.verify()


def test_a_bug_is_mended_by_redrive(waiting):
    node, _ = go_on(waiting, typo)
    node.cell("flow/1").submit({"op": "go"})
    assert "AttributeError" in node.cell("flow/1").inspect().fault
    node.close()
    node, calls = go_on(waiting, first_version)
    node.cell("flow/1").redrive()
    assert (node.cell("flow/1").result(0), calls, node.faults()) == ("z", ["z"], [])
    node.verify()


def test_a_cancel_does_not_cut_short_the_handler_of_a_step_that_then_fails():
    app, calls = cell.App(), []

    @app.step
    def note(text: str) -> None:
        calls.append(text)
        if text == "ship":
            node.cell("flow/1").cancel()
            raise cell.Failed("declined")

    @app.workflow
    async def flow(_: None) -> None:
        try:
            await note("ship")
        except cell.Failed:
            await note("refund")
            await note("release")
        await note("one step too many")

    node = cell.testing.Node(app=app)
    assert (node.start(flow, "1", None).inspect().ending, calls) == ("cancelled", ["ship", "refund", "release"])


def test_a_coroutine_that_is_dropped_does_not_change_its_report():
    async def body(note):
        async with asyncio.timeout(60):
            await note("first")
            await cell.receive()

    def drop_and_report(turn, stop, report=rules.report):
        node._session.worker.runner.close()
        return report(turn, stop)

    node = cell.testing.Node(app=app_that(body)[0])
    with patch.object(rules, "report", drop_and_report):
        run = node.start("flow", "1")
        assert run.inspect().status == "receiving"
    rounds = [record for commit in run.history().history for record in commit.records if record.kind == "round"]
    assert [each.withdrawn for each in rounds] == [[], []]
    node.advance(seconds=60)
    assert run.inspect().ending == "failed"


def test_a_child_that_is_not_deployed_holds_its_parent_up():
    async def body(note):
        await note("paid")
        return await cell.child("plan/1", "planned")

    app, calls = app_that(body)
    node = cell.testing.Node(app=app)
    run = node.start("flow", "1")
    assert (run.inspect().status, "no program 'plan'" in run.inspect().fault) == ("stuck", True)
    node.deploy("workflow; event", "plan")
    run.redrive()
    assert (run.result(0), calls, node.faults()) == ("planned", ["paid"], [])
