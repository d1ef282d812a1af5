"""Values keep their types across a restart, and a type checker knows them."""

import asyncio
import enum
import re
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

import cell
from cell.client.session import Session
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.head import Code
from cell_engine.port import Change
from cell_engine.programs.versions import Version
from support import ROOT, eventually


class Size(enum.Enum):
    SMALL = "s"


class Customer(pydantic.BaseModel):
    name: str
    since: datetime
    credit: Decimal


@dataclass
class Basket:
    customer: Customer
    price: Decimal
    at: datetime
    id: UUID
    sizes: dict[UUID, tuple[Size, ...]]


@dataclass
class Cart(Basket):
    """This is `Basket` after it has been renamed."""


AT = datetime(2030, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=5, minutes=30)))
FIELDS = (
    Customer(name="Zoë", since=AT, credit=Decimal("0.10")),
    Decimal("9.50"),
    AT,
    UUID(int=7),
    {UUID(int=1): (Size.SMALL,)},
)


def app_of(kind, seen):
    app = cell.App()

    @app.step
    def echo(basket: kind) -> kind:
        seen.append(basket)
        return basket

    @app.workflow
    async def flow(basket: kind) -> list[kind]:
        echoed = await echo(basket)
        customer = await cell.receive(Customer)
        assert (type(basket), type(echoed), customer) == (kind, kind, basket.customer)
        return [basket, await echo(echoed)]

    @app.actor
    @dataclass
    class Shelf:
        held: kind | None = None

        async def swap(self, basket: kind | None) -> kind | None:
            self.held, before = basket, self.held
            return before

    return app, flow, Shelf


def test_values_come_back_equal_and_typed_after_a_restart_and_a_renaming(store):
    seen = []
    app, flow, shelf = app_of(Basket, seen)
    with cell.open(store, app=app) as node:
        run = node.start(flow, "1", Basket(*FIELDS))
        node.actor(shelf, "a").swap(Basket(*FIELDS))
        eventually(lambda: run.inspect().status == "receiving")
    app, flow, shelf = app_of(Cart, seen)
    with cell.open(store, app=app) as node:
        run = node.workflow(flow, "1")
        run.submit(FIELDS[0])
        carts = [*run.result(30), node.actor(shelf, "a").swap(None)]
    assert (carts, seen) == ([Cart(*FIELDS)] * 3, [Basket(*FIELDS), Cart(*FIELDS)])
    assert {(str(cart.price), cart.at.utcoffset()) for cart in carts} == {("9.50", AT.utcoffset())}


@pytest.mark.parametrize("wrong", [None, "text", Basket(*FIELDS[:3], "no UUID", {})])
def test_a_bad_argument_is_never_admitted(wrong):
    app, flow, _ = app_of(Basket, [])
    node = cell.testing.Node(app=app)
    with pytest.raises(cell.Invalid, match="`basket` of `flow`"):
        node.start(flow, "1", wrong)
    assert node.list() == []


TYPED = """
from contextlib import nullcontext
from dataclasses import dataclass
from typing import assert_type
import cell

app = cell.App()

@app.step(timeout=30)
def charge(amount: int) -> str:
    return "paid"

@app.actor
@dataclass
class Account:
    balance: int = 0

    async def deposit(self, amount: int) -> int:
        return amount

@app.workflow
async def checkout(amount: int) -> str:
    await charge("much")  # wrong
    await cell.actor(Account, "ann").deposit("much")  # wrong
    await cell.child(checkout, "2", "much")  # wrong
    assert_type(await cell.receive(Account), Account)
    return assert_type(await charge(amount), str)

def threads(node: cell.Node) -> None:
    node.start(checkout, "1", "much")  # wrong
    node.execute(checkout, "1", "much")  # wrong
    _ = node.actor(Account, "ann").deposit("much")  # wrong
    _ = node.actor(Account, "ann").depost(1)  # wrong
    assert_type(node.start(checkout, "1", 1).result(), str)
    assert_type(node.workflow(checkout, "1").result(), str)
    assert_type(node.check(app).differences[0].reason, str)

async def awaited(node: cell.AsyncNode) -> None:
    await node.start(checkout, "1", "much")  # wrong
    assert_type(await node.execute(checkout, "1", 1), str)
    assert_type(await node.actor(Account, "ann").deposit(1), int)
"""


@pytest.mark.timeout(300)  # mypy's cache may be cold.
def test_a_wrong_argument_is_a_type_error(tmp_path):
    (program := tmp_path / "workflows.py").write_text(TYPED)
    line = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", str(program)]
    printed = subprocess.run(line, cwd=ROOT, capture_output=True, encoding="utf-8").stdout
    wrong = {number for number, text in enumerate(TYPED.split("\n"), 1) if text.endswith("# wrong")}
    assert set(map(int, re.findall(r"workflows.py:(\d+): error", printed))) == wrong, printed


class Parcel(pydantic.BaseModel):
    to: Customer
    title: str = pydantic.Field(pattern="^[a-z]+$")


@dataclass
class Shipment:
    parcel: Parcel
    price: Decimal
    tags: set[str]


PARCEL = {"to": {"name": "Ann", "since": "2030-01-02T03:04:05Z", "credit": 1}, "title": "lamp"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"price": "cheap"}, "At $.price: 'cheap' is not a 'decimal'"),
        ({"tags": None}, "At $.tags: None is not of type 'array'"),
        ({"parcel": {**PARCEL, "to": {}}}, "At $.parcel.to: 'name' is a required property"),
        ({"parcel": {**PARCEL, "title": 7}}, "At $.parcel.title: 7 is not of type 'string'"),
    ],
)
def test_a_start_by_name_refuses_a_bad_argument_and_leaves_the_key_free(change, cause):
    app = cell.App()

    @app.workflow
    async def send(shipment: Shipment) -> str:
        return f"{shipment.price} {len(shipment.tags)}"

    node, good = cell.testing.Node(app=app), {"parcel": PARCEL, "price": 9.5, "tags": ["a", "a"], "more": 1}
    with pytest.raises(cell.Invalid, match=re.escape(cause)):
        node.start("send", "1", good | change)
    with pytest.raises(cell.Invalid, match=re.escape(cause)):
        node.schedule("daily", "@daily", "send", good | change)
    parent = node.create('try { child("send/1", event) } catch why { why }', allow=["child"])
    assert cause in parent.submit(good | change).state
    assert (node.execute("send", "1", good), node.verify().ok) == ("9.5 1", True)


def test_check_reads_the_state_of_an_idle_actor_as_its_new_class():
    def app_with(kind, default):
        app = cell.App()

        @app.actor
        @dataclass
        class Counter:
            count: kind = default

            def touch(self) -> None: ...

        return app, Counter

    app, counter = app_with(int, 0)
    node = cell.testing.Node(app=app)
    node.actor(counter, "a").touch()
    assert (node.check(app).ok, node.check(app).states) == (True, 1)
    (found,) = node.check(app_with(str, "")[0]).differences
    assert (found.name, "Expected `str`, got `int` - at `$.count`" in found.reason) == ("Counter/a", True)


class Tagged(pydantic.BaseModel):
    tags: set[str] = set()
    written: int = pydantic.Field(0, serialization_alias="Written")
    read: int = pydantic.Field(0, validation_alias="Read")
    inner: "dict[int, list[Tagged]]" = {}
    password: pydantic.SecretStr | None = None


def echoing():
    app = cell.App()

    @app.workflow
    async def echo(value: Tagged) -> Tagged:
        return value

    return cell.testing.Node(app=app), echo


def test_a_model_is_stored_alike_in_every_process_and_comes_back_whole():
    node, echo = echoing()
    letters = [*"abcdefghijklmnop"]
    value = Tagged(inner={1: [Tagged(tags=letters, written=1, Read=2)]}, written=3, Read=4)
    assert node.execute(echo, "1", value) == value
    assert node.cell("echo/1").inspect().state["inner"]["1"][0]["tags"] == letters
    assert node.start("echo", "1", value).started.duplicate


def test_a_secret_is_refused_and_not_stored_as_its_mask():
    node, echo = echoing()
    for program in (echo, "echo"):
        with pytest.raises(cell.Invalid, match="SecretStr would be stored as its mask"):
            node.start(program, "1", Tagged(inner={1: [Tagged(password="hunter2")]}))


def waiting():
    app, minute = cell.App(), timedelta(minutes=1)

    @app.step(timeout=minute, backoff=minute, settle_after=minute)
    def double(number: int) -> int:
        return 2 * number

    @app.workflow
    async def wait(number: int) -> Decimal:
        with suppress(TimeoutError):
            await cell.receive({"op": "go"}, timeout=minute)
        return Decimal(await double(number))

    return app, wait, minute


def test_a_timedelta_serves_wherever_seconds_do():
    app, wait, minute = waiting()
    node = cell.testing.Node(app=app)
    run = node.start(wait, "1", 2)
    node.advance(minute)
    assert run.result(timeout=minute) == 4
    assert node.create("~mem + event").submit(1, wait=minute).state == 1
    assert node.create("~mem + event").submit_many([1, 2], wait=minute).state == 3


def test_under_asyncio_a_workflow_takes_a_command_with_one_await(tmp_path):
    app, wait, minute = waiting()

    async def main():
        async with cell.open_async(tmp_path / "bbg", app=app) as node:
            await node.start(wait, 1, 2)
            assert (await node.workflow(wait, 1).submit({"op": "go"})).status == "received"
            results = [await node.workflow(wait, 1).result(minute), await (await node.workflow(wait, 1)).result()]
            assert [*map(repr, results)] == ["Decimal('4')"] * 2
            with pytest.raises(cell.NotFound, match="has not been started"):
                await node.workflow(wait, 2).result()

    asyncio.run(main())


@pytest.mark.parametrize("is_owner", [True, False])
def test_only_the_owner_imports_the_schema_of_an_argument(tmp_path, is_owner):
    version = Version("flow", 1, True, Code(b"", b"", ""), {}, 1000, None, argument='{"type":"string"}')
    (original := MemoryStore()).commit(Change({}, version.rows(keys.space("local"))))
    cell.testing.Node(store=original).export(tmp_path / "all")
    node = cell.testing.Node()
    importer = cell.Node(Session(node._session.link, "local", owns_link=False, confined=not is_owner))
    importer.import_(tmp_path / "all")
    with pytest.raises(cell.Invalid) if is_owner else nullcontext():
        node.start("flow", "1", 7)


@dataclass(frozen=True)
class Card:
    number: str


@dataclass(frozen=True)
class GiftCard(Card):
    balance: int


class Regular(Customer):
    visits: int


class Queue(pydantic.BaseModel):
    customers: list[Customer]


REGULAR = Regular(name="Zoë", since=AT, credit=1, visits=2)


def echo_as(annotation, value):
    app = cell.App()

    @app.workflow
    async def echo(value: annotation) -> annotation:
        return value

    node = cell.testing.Node(app=app)
    return node.execute(echo, "1", value), node.cell("echo/1").inspect().state


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(dict[int, Card], {1: GiftCard("a", 5)}), (Customer, REGULAR), (Queue, Queue(customers=[REGULAR]))],
)
def test_a_subclass_whose_fields_would_be_lost_is_refused(annotation, value):
    with pytest.raises(cell.Invalid, match=r"the field `(balance|visits)` would be lost"):
        echo_as(annotation, value)


def test_a_set_whose_items_have_no_order_is_stored_sorted():
    value = (1, frozenset(map(Card, "hgfedcba")))
    assert echo_as(tuple[int, frozenset[Card]], value) == (value, [1, [{"number": each} for each in "abcdefgh"]])
