"""A fleet meets a bug, and one deploy and one redrive mend it, through each interface."""

import asyncio
from collections import Counter

import cell
from support import eventually, sized

ORDERS, ONE_IN = sized(quick=(30, 5), soak=(5000, 100))
BROKEN = """workflow;
let parcel = host::ship(event.number);
let note = if event.gift { event.mesage } else { "" };
host::notify(parcel);
{parcel, note}
"""
FIXED = BROKEN.replace("mesage", "message")

KILLED_AMID_A_REDRIVE = """
import os, signal, sys
import cell
from cell.holder.holder import Holder

def apply(holder, *arguments, applied=[], apply=Holder.apply):
    applied.append(apply(holder, *arguments))
    if len(applied) == 2:
        holder.sync()
    elif len(applied) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return applied[-1]

Holder.apply = apply
cell.open(sys.argv[1]).redrive(program="order")
"""


def adapters(done):
    def perform(effect):
        done[effect.act, effect.arguments] += 1
        return effect.arguments

    return [cell.adapter(act)(perform) for act in ("ship", "notify")]


def order(number, gift):
    return {"number": number, "gift": gift, "message": "enjoy"}


def test_a_deploy_and_a_redrive_finish_every_order_and_ship_none_twice(anywhere, store):
    sh, done, gifts = anywhere, Counter(), range(0, ORDERS, ONE_IN)
    with cell.open(store, adapters=adapters(done)) as node:
        node.deploy(BROKEN, name="order", allow=["ship", "notify"])
        for number in range(ORDERS):
            node.start("order", number, order(number, number in gifts))
        eventually(lambda: len(node.list(status="active")) == len(node.faults()) == len(gifts))
        stuck = node.faults()
    assert {(row.name, row.kind, row.line) for row in stuck} == {(f"order/{number}", "bug", 3) for number in gifts}

    sh("deploy", sh.write("order.rune", FIXED.replace("event.number", "[event.number]")))
    assert "asked for ship(0), the code now asks for ship([0])" in sh.refused("conflict", "redrive", "order/0")["error"]
    sh.refused("conflict", "redrive", "--program", "order")
    assert [row["event"] for row in sh("faults", "--program", "order")["faults"]] == [row.event for row in stuck]

    sh("deploy", sh.write("order.rune", FIXED))
    assert sh.python(KILLED_AMID_A_REDRIVE).wait() == -9
    assert 0 < sh("redrive", "--program", "order")["done"] <= len(gifts) - 2
    with cell.open(store, adapters=adapters(done)) as node:
        assert [node.cell(row.cell).result(timeout=60)["note"] for row in stuck] == ["enjoy"] * len(gifts)
        assert node.faults() == [] and node.verify().ok
    assert done == {(act, number): 1 for act in ("ship", "notify") for number in range(ORDERS)}


def test_many_are_dismissed_only_on_request_and_a_cancelled_one_is_not_revived(sh):
    with cell.open(sh.store) as node:
        node.deploy("workflow; event.tpyo", name="order")
        first, second = (node.start("order", key, {"typo": key}) for key in (1, 2))
        second.cancel()
        node.deploy("workflow; event.typo", name="order")
    assert "order/2" in sh.on_terminal("faults")
    assert sh("redrive", "--program", "order")["cells"] == [first.id]
    assert sh.refused("invalid", "dismiss", "--program", "order")["matched"] == 1
    assert sh("dismiss", "--program", "order", "--yes")["cells"] == [second.id]
    assert sh("faults") == {"faults": []} and sh("inspect", "order/2")["ending"] == "cancelled"


def test_under_asyncio(tmp_path):
    async def mend(done):
        async with await cell.open_async(tmp_path / "store", adapters=adapters(done)) as node:
            await node.deploy(BROKEN, name="order", allow=["ship", "notify"])
            await node.start("order", 1, order(1, True))
            while not (faults := await node.faults()):
                await asyncio.sleep(0.01)
            (fault,) = faults
            await node.deploy(FIXED, name="order")
            view = await (await node.cell(fault.cell)).redrive(fault.event)
            assert (view.redriven, view.ending, await node.faults()) == ([fault.event], "done", [])

    asyncio.run(mend(done := Counter()))
    assert done == {("ship", 1): 1, ("notify", 1): 1}
