"""Each program in examples/, run as its comment describes."""

import os
import subprocess
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

import cell
from support import CELL, EXAMPLES


def source(name):
    return (EXAMPLES / f"{name}.rune").read_text()


def test_the_demo_kills_a_worker_and_charges_each_order_once():
    path = f"{os.path.dirname(CELL)}:{os.environ['PATH']}"
    done = subprocess.run(["sh", EXAMPLES / "demo.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    after_the_kill, at_the_end = (" ".join(part.split()) for part in done.stdout.split("$ cell list")[1:])
    assert after_the_kill.startswith("checkout/1042 unknown-outcome order/1043 unknown-outcome")
    assert at_the_end.startswith(
        "checkout/1042 done shipped against receipt-1042 order/1043 done shipped against receipt-1043 "
        "$ cat bank.txt order 1042 was charged 950 cents order 1043 was charged 400 cents The bank has 2 charges"
    )


def test_an_order_is_shipped_once_paid_and_released_if_it_is_cancelled(sh):
    grants = [word for act in ("reserve", "release", "refund", "ship") for word in ("--allow", act)]
    sh("deploy", EXAMPLES / "order.rune", *grants)
    for key in ("paid", "dropped"):
        sh("start", f"order/{key}", '{"items": ["lamp"]}')
    sh("work", EXAMPLES / "order_adapters.py", "--until-idle")
    assert sh("submit", "order/paid", '{"op": "paid", "payment": "p-7"}')["status"] == "received"
    assert sh("cancel", "order/dropped")["act"] == "release"
    assert "released" in sh.run("work", EXAMPLES / "order_adapters.py", "--until-idle").stderr
    paid, dropped = sh("inspect", "order/paid"), sh("inspect", "order/dropped")
    assert (paid["ending"], list(paid["state"]), dropped["ending"]) == ("done", ["tracking"], "cancelled")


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


def test_invoices_go_out_three_at_a_time_and_one_that_fails_is_refunded():
    refunds = []

    @cell.adapter("mail")
    def mail(effect):
        if effect.arguments["to"] == "bob":
            raise cell.Failed("no such address")

    charge = cell.adapter("charge")(lambda effect: f"paid by {effect.arguments}")
    refund = cell.adapter("refund")(lambda effect: refunds.append(effect.arguments))
    node = cell.testing.Node(adapters=[charge, refund, mail])
    node.deploy(source("invoice"), "invoice", allow=["refund", "mail"], ask=["charge"])
    node.deploy(source("invoices"), "invoices", allow=["child"])
    run = node.start("invoices", "may", {"customers": ["ann", "bob", "cy", "di", "ed"]})
    waiting = []
    while charges := node.pending(act="charge"):
        waiting.append(len(charges))
        node.cell(charges[0].cell).approve(charges[0].operation)
    assert (waiting, run.result(), refunds) == ([3, 3, 3, 2, 1], {"billed": 4, "failed": ["bob"]}, ["paid by bob"])


def test_the_nightly_report_goes_on_after_a_bad_night():
    mailed = []

    @cell.adapter("sales")
    def sales(effect):
        if effect.arguments["until"].startswith("2023-11-16"):
            raise cell.Failed("the till is offline")
        return effect.arguments["until"]

    mail = cell.adapter("mail")(lambda effect: mailed.append(effect.arguments["sales"]))
    node = cell.testing.Node(adapters=[sales, mail])
    node.deploy(source("nightly"), "nightly", allow=["sales", "mail"])
    node.schedule("berlin", "30 2 * * *", "nightly", {"shop": "berlin"}, zone="Europe/Berlin")
    node.advance(days=3)
    assert mailed == ["2023-11-15T01:30:00Z", "2023-11-17T01:30:00Z"]
    assert [fault.name for fault in node.faults()] == ["nightly/berlin@2023-11-16T01:30:00Z"]


def test_the_subscription_is_billed_on_the_31st_in_its_zone_and_duns_before_it_lapses():
    charges, reminders = [], []

    @cell.adapter("charge")
    def charge(effect):
        local = datetime.fromtimestamp(node.now / 1000, ZoneInfo("Europe/Berlin")).strftime("%m-%d %R")
        charges.append((effect.arguments["customer"], local, effect.arguments["id"]))
        if local[:5] == "03-31" or local >= "05-31":
            raise cell.Failed("declined")

    remind = cell.adapter("remind")(lambda effect: reminders.append(effect.arguments["days_late"]))
    node = cell.testing.Node(adapters=[charge, remind])
    node.deploy(source("subscription"), "subscription", allow=["charge", "remind"])
    terms = {"first": "2024-01-31T09:00", "zone": "Europe/Berlin", "amount": 900}
    ann, bob = (node.start("subscription", key, terms) for key in ("ann", "bob"))
    node.advance(days=90)
    assert bob.inspect().progress == {"paid": 1, "next_charge": "2024-02-29T09:00:00+01:00"}
    bob.submit({"op": "cancel"})
    node.advance(days=365)
    days = ["01-31", "02-29", "03-31", "04-03", "04-30", "05-31", "06-03", "06-07"]
    assert [local for customer, local, _ in charges if customer == "ann"] == [f"{day} 09:00" for day in days]
    assert (len({id for _, _, id in charges}), reminders) == (6, [0, 0, 3, 7])
    assert (ann.result(), bob.result()) == ({"paid": 4, "ended": "unpaid"}, {"paid": 1, "ended": "cancelled"})
    node.verify()
