"""Each program in examples/, run as its comment describes."""

import os
import subprocess

import pytest

import cell
from support import CELL, EXAMPLES


def source(name):
    return (EXAMPLES / f"{name}.rune").read_text()


def test_the_demo():
    path = f"{os.path.dirname(CELL)}:{os.environ['PATH']}"
    done = subprocess.run(["sh", EXAMPLES / "demo.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert "state 12" in done.stdout.splitlines()[-1] and "state 42" in done.stdout.splitlines()[-1]


def test_an_order_is_shipped_once_approved_and_undone_if_the_card_is_declined(sh):
    grants = [word for act in ("reserve", "release", "charge", "refund") for word in ("--allow", act)]
    sh("create", EXAMPLES / "order.rune", "--name", "orders", *grants, "--ask", "ship")
    sh("submit", "orders", '{"id": "dear", "items": ["piano"], "amount": 9000}')
    sh("submit", "orders", '{"id": "cheap", "items": ["book"], "amount": 9}')
    assert "released" in sh.run("work", EXAMPLES / "order_adapters.py", "--until-idle").stderr
    sh.follow_next(sh("inspect", "orders"))
    sh("work", EXAMPLES / "order_adapters.py", "--until-idle")
    orders = sh("inspect", "orders")["state"]
    assert (orders["dear"], orders["cheap"]["status"]) == ({"status": "undone", "reason": "card declined"}, "shipped")


def test_an_order_that_nobody_approves_is_refunded_after_a_day():
    done, acts = [], ("reserve", "release", "charge", "refund")
    node = cell.testing.Node(adapters=[cell.adapter(act)(lambda effect: done.append(effect.act)) for act in acts])
    orders = node.create(source("order"), allow=acts, ask=["ship"])
    assert orders.submit({"id": "a", "items": [], "amount": 1}).status == "awaiting-approval"
    node.advance(days=1)
    assert orders.inspect().state["a"]["reason"].startswith("timeout:")
    assert done == ["reserve", "charge", "refund", "release"]


def test_the_biller_charges_monthly_until_cancelled():
    charges = []
    node = cell.testing.Node(adapters=[cell.adapter("charge")(lambda effect: charges.append(effect.arguments))])
    biller = node.create(source("biller"), allow=["charge", "send"])
    biller.submit({"op": "start", "amount": 5})
    node.advance(days=75)
    biller.submit({"op": "cancel"})
    biller.submit({"op": "start", "amount": 7})
    node.advance(days=29)
    biller.submit({"op": "cancel"})
    node.advance(days=365)
    assert charges == [5, 5, 5, 7]


def test_a_transfer_moves_money_or_does_nothing():
    node = cell.testing.Node()
    payer, payee = (node.create(source("account"), allow=["send"], name=name) for name in ("payer", "payee"))
    payer.submit({"op": "transfer", "to": "payee", "amount": 70})
    with pytest.raises(cell.Faulted, match="insufficient"):
        payer.submit({"op": "transfer", "to": "payee", "amount": 70})
    assert [payer.inspect().state, payee.inspect().state] == [{"balance": 30}, {"balance": 170}]


def test_the_limiter_answers_its_caller():
    node = cell.testing.Node()
    limiter = node.create(source("limiter"), name="limiter")
    client = node.create('call("limiter", null)', allow=["call"])
    assert [client.submit(0).state["allowed"] for _ in range(4)] == [True, True, True, False]
    node.advance(seconds=59)
    assert limiter.submit(None).reply == {"allowed": False, "retry_in": 1000}
    node.advance(seconds=1)
    assert limiter.submit(None).reply == {"allowed": True}
