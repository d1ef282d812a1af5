"""Workflows that start workflows: `child`, `child.all` and `spawn`. Also the time-out of `call`."""

import json
import random

import pytest

import cell
from cell.holder.holder import Holder
from cell.stores.memory import MemoryStore
from support import assert_counts_agree, sized

ITEM = """
workflow;
host::begin(event);
undo { host::release(event) }
sleep(1000 + event % 7 * 100);
host::end(event);
if event % 100 == 99 { fail("unlucky " + text(event)) }
event * 2
"""
BATCH = """
workflow;
let children = map(range(event.count), fn(n) { ["item/" + ~key + "-" + text(n), n] });
let answers = child.all(children, {window: event.window});
let failed = filter(answers, fn(answer) { has(answer, "error") });
{failed: len(failed), first: answers[0], last: answers[-1]}
"""


class Shop:
    """A node with both programs, and a record of what the children did."""

    def __init__(self, store=None):
        self.live, self.begun, self.released, self.most = set(), [], [], 0
        acts = {"begin": self.begin, "end": self.live.discard, "release": self.released.append}
        self.adapters = [cell.adapter(act)(lambda effect, do=do: do(effect.arguments)) for act, do in acts.items()]
        self.node = cell.testing.Node(adapters=self.adapters, store=store)
        deploy(self.node)

    def begin(self, number):
        self.live.add(number)
        self.begun.append(number)
        self.most = max(self.most, len(self.live))

    def parent(self, source, **grants):
        self.node.deploy("workflow;" + source, name="parent", **(grants or {"allow": ["child", "spawn", "send"]}))
        return self.node.start("parent", "1")


def deploy(node):
    node.deploy(ITEM, name="item", allow=["begin", "end", "release", "sleep"])
    assert node.deploy(BATCH, name="batch", allow=["child"]).ungranted == []


class CountingStore(MemoryStore):
    work = 0

    def get(self, key):
        self.work += 100
        return super().get(key)

    def commit(self, change):
        self.work += sum(100 + len(row or b"") for row in change.writes.values())
        return super().commit(change)


@pytest.mark.parametrize("granted_after_ms", [500, 1050, 10_000])
def test_revoking_child_stops_a_window_and_a_grant_lets_it_go_on(granted_after_ms):
    shop = Shop()
    batch = shop.node.start("batch", "b", {"count": 6, "window": 2})
    batch.revoke("child")
    shop.node.advance(granted_after_ms)
    assert sorted(shop.begun) == [0, 1] and shop.released == []
    batch.grant("child")
    if granted_after_ms == 10_000:  # Both children have ended by then, so the parent has faulted.
        assert batch.inspect().status == "stuck" and "`child` is not granted" in batch.inspect().fault
        batch.redrive()
    shop.node.advance(minutes=1)
    assert batch.result() == {"failed": 0, "first": {"ok": 0}, "last": {"ok": 10}}
    assert sorted(shop.begun) == [*range(6)] and shop.node.verify().ok


def test_a_window_goes_on_after_its_parent_is_moved_to_new_code():
    shop = Shop()
    batch = shop.node.start("batch", "b", {"count": 6, "window": 2})
    shop.node.advance(1500)
    shop.node.deploy(BATCH.rstrip() + ".last", name="batch")
    batch.redrive(live=True)
    shop.node.advance(minutes=1)
    assert batch.result() == {"ok": 10} and shop.begun == [*range(6)] and shop.node.verify().ok


def test_revoking_child_in_a_paused_parent_stops_its_window():
    shop = Shop()
    batch = shop.node.start("batch", "b", {"count": 6, "window": 2})
    batch.pause()
    shop.node.advance(minutes=1)
    batch.revoke("child")
    batch.resume()
    assert batch.inspect().status == "stuck" and sorted(shop.begun) == [0, 1] and shop.node.verify().ok


def test_a_window_bounds_the_children_at_a_linear_cost():
    costs = []
    for count in (100, sized(200, 10_000)):
        shop = Shop(store := CountingStore())
        batch = shop.node.start("batch", "b", {"count": count, "window": 50})
        view = batch.inspect()
        assert assert_counts_agree(shop.node).operations == 100  # Each child that has started sleeps.
        assert len(view.pending) == 50 and len(json.dumps(view.raw, default=list)) < 25_000
        shop.node.advance(hours=1)
        last = {"error": f"unlucky {count - 1}"}
        assert batch.result() == {"failed": count // 100, "first": {"ok": 0}, "last": last}
        assert (shop.most, sorted(shop.begun)) == (50, list(range(count)))
        costs.append(store.work / count)
    assert costs[1] < 1.2 * costs[0]
    assert shop.node.verify().ok


@pytest.mark.parametrize("ending", ["cancel", "retire"])
def test_ending_the_parent_undoes_the_live_children_and_starts_no_more(ending):
    shop = Shop()
    batch = shop.node.start("batch", "b", {"count": 40, "window": 5})
    shop.node.advance(1250)
    live = set(shop.live)
    getattr(batch, ending)()
    shop.node.advance(hours=1)
    assert (len(live), sorted(shop.released), len(shop.begun)) == (5, sorted(live), 8)
    assert {shop.node.cell(f"item/b-{number}").inspect().ending for number in live} == {"cancelled"}
    assert batch.inspect().ending == "cancelled" and shop.node.verify().ok


def test_a_paused_parent_starts_no_child():
    shop = Shop()
    batch = shop.node.start("batch", "b", {"count": 6, "window": 2})
    batch.pause()
    shop.node.advance(hours=1)
    assert shop.begun == [0, 1] and assert_counts_agree(shop.node).operations == 1
    batch.resume()
    shop.node.advance(hours=1)
    assert (batch.result()["last"], shop.most) == ({"ok": 10}, 2)


def test_each_child_can_wait_for_approval():
    shop = Shop()
    parent = shop.parent('child.all([["item/a", 1], ["item/b", 2], ["item/c", 3]], {window: 1})', ask=["child"])
    parent.deny(parent.inspect().operation)
    for _ in range(2):
        parent.approve(parent.inspect().operation)
        shop.node.advance(hours=1)
    assert parent.result() == [{"error": "refused: denied by an operator"}, {"ok": 4}, {"ok": 6}]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('child("item/a", 4)', 8),
        ('child("item/a", 99)', "unlucky 99"),
        ('spawn("item/a", 4); child("item/a", 4) + child("item/a", 4)', 16),
        ('child.all([["item/a", 4], ["item/a", 4]])', [{"ok": 8}, {"ok": 8}]),
        ("child.all([])", []),
        ('child("item/a", 4); child("item/a", 5)', "another value"),
        ('child("nothing/a", 4)', "there is no program 'nothing'"),
        ('child("item", 4)', "PROGRAM/KEY"),
        ('child("item/\\n", 4)', "a workflow's name"),
        ('child("parent/1", null)', "cycle"),
        ('child.all([["item/a", 1]], {window: 0})', "from 1"),
        ('child("item/a", 4, {timeout: 10})', "timeout:"),
    ],
)
def test_what_a_child_gives(source, expected):
    shop = Shop()
    parent = shop.parent(f"try {{ {source} }} catch reason {{ reason }}")
    shop.node.advance(hours=1)
    result = parent.result(timeout=0)
    assert expected in result if isinstance(expected, str) else result == expected
    assert len(shop.begun) <= 1 and shop.node.verify().ok
    assert shop.released == {"timeout:": [4], "unlucky 99": [99]}.get(str(expected), [])


def test_a_cancel_spares_the_workflows_that_others_started_or_nobody_waits_for():
    shop = Shop()
    shared = shop.node.start("item", "shared", 1)
    parent = shop.parent('spawn("item/alone", 2); child("item/shared", 1)')
    parent.cancel()
    shop.node.advance(hours=1)
    assert (shared.result(), shop.node.cell("item/alone").result(), shop.released) == (2, 4, [])


def test_a_message_follows_a_spawn_and_a_spawn_that_fails_is_listed():
    shop = Shop()
    shop.node.deploy("workflow; receive { number => number + event }", name="adder")
    parent = shop.parent('spawn("adder/a", 1); send("adder/a", 2); spawn("nothing/a", 1); 0')
    assert shop.node.cell("adder/a").result(timeout=0) == 3
    assert [(fault.cell, fault.kind) for fault in shop.node.faults()] == [(parent.id, "undelivered")]


@pytest.mark.parametrize("act", ["child", "spawn"])
def test_each_needs_its_grant_and_an_adapter_may_have_the_same_name(act):
    shop = Shop()
    parent = shop.parent(f'{act}("item/a", 1); 0', allow=[])
    assert f"--allow {act}`" in parent.inspect().fault and shop.begun == []
    node = cell.testing.Node(adapters=[cell.adapter(act)(lambda effect: 7)])
    assert node.create(f"let {act} = host::{act}(1); {act}", allow=[act]).submit(0).state == 7


def test_a_child_that_calls_its_waiting_parent_is_told_of_the_cycle():
    shop = Shop()
    shop.node.deploy('workflow; call("parent/1", 0)', name="asker", allow=["call"])
    parent = shop.parent('child.all([["item/a", 1], ["asker/a", 0]])')
    shop.node.advance(hours=1)
    assert "cycle" in parent.result(timeout=0)[1]["error"]


def test_a_childs_unknown_outcome_holds_its_cancel_back_until_it_is_settled():
    shop = Shop()
    shop.node.deploy(
        "workflow; host::pay(1); undo { host::release(1) } sleep(5); 0", "payer", allow=["pay", "release", "sleep"]
    )
    parent = shop.parent('child("payer/a", 0)')
    payer = shop.node.cell("payer/a")
    taken = payer.take(payer.inspect().operation)
    parent.cancel()
    assert payer.inspect().cancelling and shop.released == []
    payer.outcome(taken.operation, taken.attempt, "paid")
    assert (payer.inspect().ending, shop.released) == ("cancelled", [1])


def test_a_redriven_parent_keeps_its_childrens_results():
    shop = Shop()
    children = 'let answers = child.all([["item/a", 1], ["item/b", 2]], {window: 1});'
    parent = shop.parent(children + "answers[2]")
    shop.node.advance(hours=1)
    shop.node.deploy("workflow;" + children.replace("item/b", "item/c") + "answers[1]", "parent")
    with pytest.raises(cell.Conflict):
        parent.redrive()
    shop.node.deploy("workflow;" + children + "answers[1]", "parent")
    parent.redrive()
    assert (parent.result(timeout=0), shop.begun, shop.node.verify().ok) == ({"ok": 4}, [1, 2], True)


def test_two_nodes_that_race_for_each_result_do_not_load_the_whole_batch_each_time():
    def cost(count):
        store, chance = CountingStore(), random.Random(count)
        node = cell.testing.Node(store=store)
        node.deploy("workflow; sleep(1 + event % 7); event * 2", name="item", allow=["sleep"])
        node.deploy(BATCH, name="batch", allow=["child"])
        batch = node.start("batch", "b", {"count": count, "window": 5})
        holders = [Holder(store, lambda: node.now, scheduler_threads=0) for _ in range(2)]
        for holder in holders:
            holder.background.scheduler.start()
        for _ in range(count + 20):
            node.now += 1
            for holder in holders:
                holder.read_indexes_again()
            while any(holder.background.scheduler.step() for holder in chance.sample(holders, 2)):
                pass
        work = store.work / count
        assert batch.result(timeout=0)["last"] == {"ok": 2 * count - 2} and node.verify().ok
        return work

    assert cost(sized(100, 2000)) < 1.2 * cost(25)


def test_children_on_each_store(store):
    with cell.open(store) as node:
        node.deploy("workflow; event * 2", name="item")
        node.deploy(BATCH, name="batch", allow=["child"])
        assert node.execute("batch", "b", {"count": 12, "window": 3}, timeout=60)["last"] == {"ok": 22}
        assert node.verify().cells == 13


def test_a_call_times_out_and_its_late_reply_is_listed():
    node = cell.testing.Node()
    node.create("sleep(event); reply(1); 0", name="slow", allow=["sleep"])
    caller = node.create('try { call("slow", event, {timeout: 500}) } catch reason { reason }', allow=["call"])
    caller.submit(499)
    node.advance(499)
    assert caller.inspect().state == 1
    caller.submit(900)
    node.advance(500)
    assert caller.inspect().state.startswith("timeout:")
    node.advance(500)
    assert [fault.kind for fault in node.faults()] == ["half-done"] and node.verify().ok
