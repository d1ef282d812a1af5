"""`concurrency` and `rate` in one node, and what `inspect` says of an act that nobody serves."""

import threading

import pytest

import cell
from cell.holder.holder import Holder
from cell.stores.memory import MemoryStore
from cell_engine.commands.base import Request
from cell_engine.commands.working import Claim
from cell_engine.rules.effects import Taker
from cell_engine.rules.leases import Lease
from cell_engine.rules.retries import RetryPolicy
from support import TOOL, eventually


def rated(rate):
    starts = []
    note = cell.adapter("host", rate=rate)(lambda effect: starts.append((node.now, effect.cell)) or 1)
    node = cell.testing.Node(adapters=[note])
    return node, starts


def test_a_rate_holds_in_every_window_and_wastes_none():
    node, starts = rated("10/minute")
    for _ in range(35):
        node.create(TOOL, allow=["host"]).submit(0)
        node.advance(seconds=1)
    assert len(starts) == 10
    node.advance(minutes=10)
    times = [at for at, _ in starts]
    assert len(times) == 35 and all(60_000 <= times[n + 10] - times[n] < 61_000 for n in range(25))


def test_a_wide_cell_takes_turns_with_the_others():
    node, starts = rated("1/second")
    wide = node.create("host.all(range(20))", allow=["host"])
    wide.submit(0)
    small = node.create(TOOL, allow=["host"])
    small.submit(0)
    node.advance(minutes=1)
    assert [id for _, id in starts].index(small.id) <= 2 and len(starts) == 21


@pytest.mark.parametrize("options", [{"rate": "fast"}, {"rate": "0/second"}, {"rate": 5}, {"concurrency": 0}])
def test_a_bad_limit_is_refused(options):
    with pytest.raises(cell.Invalid, match=next(iter(options))):
        cell.adapter("host", **options)


def test_submit_does_not_wait_an_hour_for_the_rate(store):
    with cell.open(store, adapters=[cell.adapter("host", rate="1/hour")(lambda effect: 1)]) as node:
        tool = node.create(TOOL, allow=["host"])
        assert [tool.submit(0).status for _ in range(2)] == ["idle", "awaiting-executor"]


def test_an_adapter_past_its_time_out_keeps_its_place(tmp_path):
    release, started = threading.Event(), []

    @cell.adapter("host", concurrency=1, timeout=0.05)
    def hang(effect):
        started.append(1)
        return int(release.wait(30))

    with cell.open(tmp_path / "store", adapters=[hang]) as node:
        first, second = (node.create(TOOL, allow=["host"]) for _ in range(2))
        assert first.submit(0).status == "unknown-outcome"
        assert (second.submit(0, wait=0.4).status, started) == ("awaiting-executor", [1])
        release.set()
        eventually(lambda: second.inspect().state == 1, seconds=8)


def test_inspect_names_the_nearest_act_that_a_live_worker_serves(store):
    adapters = [cell.adapter(act)(lambda effect: 1) for act in ("charge", "ship")]
    with cell.open(store) as node:
        typo = node.create("host::chrage(1)", allow=["chrage"])
        typo.submit(0)
        assert typo.inspect().unserved == "no live worker serves `chrage`. `cell work ADAPTERS.py` starts one"
        with cell.open(store, adapters=adapters):
            eventually(lambda: typo.inspect().unserved.endswith("The nearest act that one serves is `charge`"))
        eventually(lambda: "nearest" not in typo.inspect().unserved)


def test_the_place_of_a_worker_that_never_reports_comes_back():
    store, policy = MemoryStore(), RetryPolicy(1, 0, concurrency=1)
    lost = cell.testing.Node(store=store).create(TOOL, allow=["host"])
    lost.submit(0)
    dead = Taker(Lease("dead", holds_store=False), {"host": policy}, room=1, invited=True)
    Holder(store, lambda: cell.testing.START).call(Request(Claim(), "local", "0" * 32, lost.id, taker=dead))
    node = cell.testing.Node(store=store, adapters=[cell.adapter("host", concurrency=1)(lambda effect: 1)])
    tool = node.create(TOOL, allow=["host"])
    assert tool.submit(0).status == "awaiting-executor"
    node.advance(seconds=10)
    assert tool.inspect().state == 1
