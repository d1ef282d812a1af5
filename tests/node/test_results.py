"""No event and no result is dropped, or told as something that it was not."""

import enum
import gc
import http
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

import cell
from cell.client.methods import Found
from cell.holder.holder import Holder
from cell.stores.memory import MemoryStore
from cell_engine.commands.base import Request
from cell_engine.commands.control import Cancel, Retire
from support import COUNTER, TOOL


@pytest.mark.parametrize("nonce", ["", " "])
def test_an_empty_nonce_is_refused_wherever_one_is_taken(nonce):
    node = cell.testing.Node()
    till = node.create(COUNTER)
    for command in (
        lambda: till.submit(5, nonce=nonce),
        lambda: till.submit(5, nonce=nonce, queue_only=True),
        lambda: till.submit_many([5], nonce=nonce),
        lambda: till.fork(nonce=nonce),
        lambda: node.create(COUNTER, nonce=nonce),
    ):
        with pytest.raises(cell.Invalid, match="nonce cannot be empty"):
            command()
    assert [row.head.index for row in node.list()] == [0]


def test_an_unset_variable_as_a_nonce_is_refused(sh):
    till = sh.create(COUNTER)
    sh.refused("invalid", "submit", till, 5, "--nonce", "")
    sh.refused("invalid", "submit", till, "--lines", sh.write("events", "5\n"), "--nonce", "")


@pytest.mark.parametrize("wait", [None, 30])
def test_a_batch_counts_and_raises_the_faults_that_follow_an_effect(store, wait):
    with cell.open(store, adapters=[cell.adapter("host")(lambda effect: effect.arguments)]) as node:
        tool = node.create('if host(event) % 2 == 0 { fail("even " + text(event)) } ~mem + 1', allow=["host"])
        for duplicates in (0, 5):
            with pytest.raises(cell.Faulted, match=r"2 of 5 events faulted.*even 2") as raised:
                tool.submit_many([1, 2, 3, 4, 5], nonce="n", wait=wait)
            view = raised.value.view
            assert (view.faulted, view.duplicates, view.state) == (2, duplicates, 3)
        tool.submit(2, queue_only=True)
        assert tool.submit_many([1, 3], wait=wait).faulted == 0  # Other events' faults are not the batch's.


def test_run_raises_a_fault_that_later_events_have_covered():
    store = MemoryStore()
    with cell.open(store) as node:
        node.create('if host(event) == 2 { fail("two") } 1', allow=["host"], name="tool").submit_many([1, 2, 3])
    node = cell.testing.Node(store=store, adapters=[cell.adapter("host")(lambda effect: effect.arguments)])
    with pytest.raises(cell.Faulted, match="two"):
        cell.Handle(node, Found("tool")).run()  # To look it up would be a command, after which all has run.


@pytest.mark.parametrize("command", [Cancel, Retire])
def test_a_request_that_is_sent_again_tells_what_it_cancelled(command):
    store = MemoryStore()
    tool = cell.testing.Node(store=store).create(TOOL, allow=["host"])
    events = [tool.submit(number).event for number in (1, 2)]
    request = Request(command(), "local", "ab" * 16, tool.id)
    answers = [Holder(store).call(request).answer.cancelled for _ in range(2)]
    assert answers == [events if command is Retire else events[:1]] * 2


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Charge:
    amount: Decimal
    tags: tuple


class Paid(pydantic.BaseModel):
    at: datetime


NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
RICH = {"status": http.HTTPStatus.OK, Colour.RED: [Colour.RED, UUID(int=1), NOON], "paid": Paid(at=NOON)}
RICH["charge"] = Charge(Decimal("5.10"), (1, "a"))
SPELLED = {
    "status": 200,
    "red": ["red", "00000000-0000-0000-0000-000000000001", "2027-01-02T12:00:00Z"],
    "paid": {"at": "2027-01-02T12:00:00Z"},
    "charge": {"amount": "5.10", "tags": [1, "a"]},
}


def test_a_value_with_one_json_spelling_is_kept_as_that(node):
    with cell.open(node, adapters=[cell.adapter("host")(lambda effect: RICH)]) as serving:
        tool = serving.create("[~mem, event, host(0)]", allow=["host"], initial=RICH)
        assert tool.submit(RICH).state == [SPELLED] * 3
        assert tool.submit_many([RICH]).state[1] == SPELLED


def test_a_failure_that_is_given_data_reaches_the_program_as_json():
    def decline(effect):
        raise cell.Failed({"code": 503, "retry": True})

    node = cell.testing.Node(adapters=[cell.adapter("host")(decline)])
    caught = node.create("try { host(0) } catch reason { reason }", allow=["host"]).submit(0).state
    assert json.loads(caught) == {"code": 503, "retry": True}


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_the_garbage_collector_stays_as_the_program_set_it(tmp_path, switch):
    switch()
    try:
        with cell.open(tmp_path / "store") as node:
            assert len(node.create("range(5000)").submit(0).state) == 5000
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
