"""Adapters that raise `Retry`, and idempotent ones, go on by themselves for a bounded time."""

from itertools import pairwise

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.port import rows
from support import kinds

CATCHING = "try { host(event) } catch reason { reason }"


def scripted(*script, source=CATCHING, store=None, **options):
    """The adapter goes through the script, and then repeats its last entry."""
    calls = []

    def act(effect):
        calls.append((node.now, effect))
        step = script[min(len(calls), len(script)) - 1]
        if isinstance(step, Exception):
            raise step.with_traceback(None)
        return step

    node = cell.testing.Node(adapters=[cell.adapter("host", **options)(act)], store=store)
    return node, node.create(source, allow=["host"]), calls


def test_retry_offers_the_same_operation_again_with_growing_pauses():
    node, tool, calls = scripted(*[cell.Retry("down")] * 4, "done", backoff=10)
    view = tool.submit(1)
    assert (view.status, view.pending[0].retry_reason, view.pending[0].attempts) == ("retrying", "down", 1)
    assert [row.status for row in node.pending(status="retrying")] == ["retrying"]
    node.advance(minutes=5)
    assert tool.inspect().state == "done" and len({effect.operation for _, effect in calls}) == 1
    pauses = [later - earlier for (earlier, _), (later, _) in pairwise(calls)]
    assert all(most * 500 <= pause <= most * 1000 for pause, most in zip(pauses, (10, 20, 40, 60), strict=True))
    assert node.verify().ok


@pytest.mark.parametrize(("after", "ms"), [(90, 90_000), ("7", 7000), ("Wed, 21 Oct", 0)])
def test_after_sets_the_pause_and_a_bad_one_leaves_the_backoff(after, ms):
    node, tool, calls = scripted(cell.Retry("busy", after=after), "done", backoff=0)
    tool.submit(1)
    node.advance(hours=1)
    assert (calls[1][0] - calls[0][0], tool.inspect().state) == (ms, "done")


def test_spent_attempts_are_a_failure_that_the_program_catches():
    node, tool, calls = scripted(cell.Retry("down"), attempts=3)
    tool.submit(1)
    node.advance(minutes=1)
    assert (tool.inspect().state, len(calls)) == ("down", 3)


def test_the_time_out_of_the_act_ends_the_retries():
    source = "try { host(event, {timeout: 5000}) } catch reason { reason }"
    node, tool, _ = scripted(cell.Retry("down", after=3600), source=source)
    tool.submit(1)
    node.advance(4999)
    assert tool.inspect().status == "retrying"
    node.advance(1)
    assert tool.inspect().state == "timeout: the operation did not succeed in time: down"


def test_a_retrying_operation_can_be_cancelled():
    node, tool, calls = scripted(cell.Retry("down"))
    tool.submit(1)
    assert tool.cancel().cancelled
    node.advance(days=2)
    assert (len(calls), tool.inspect().half_done, node.verify().ok) == (1, [], True)


def test_a_day_of_retries_ends_in_failure_and_leaves_the_row_short():
    store = MemoryStore()
    node, tool, calls = scripted(cell.Retry("down", after=600), store=store)
    tool.submit(1)
    node.advance(hours=23, minutes=59)
    assert tool.inspect().status == "retrying"
    node.advance(minutes=1)
    assert (tool.inspect().state, len(calls), node.verify().ok) == ("down", 145, True)
    ((_, row),) = rows(store, keys.OWNED + b"local\0" + bytes.fromhex(tool.id) + keys.OPERATIONS)
    assert len(row) < 2000


def test_an_idempotent_adapter_stays_unknown_and_any_of_its_attempts_can_still_report(caplog):
    caplog.set_level("CRITICAL", "cell")
    node, tool, calls = scripted(OSError(), cell.Retry("down", after=3600), idempotent=True)
    assert tool.submit(1).status == "retrying"
    node.advance(hours=23)
    assert tool.inspect().status == "retrying"
    node.advance(hours=2)
    # The first attempt may have happened, whatever the later ones said.
    assert tool.inspect().status == "unknown-outcome" and "failure" not in kinds(tool)
    early = calls[2][1]
    for _ in range(2):
        tool.outcome(early.operation, early.attempt[:12], "late")
    assert (kinds(tool).count("outcome"), node.verify().ok) == (1, True)


def test_submit_stays_for_quick_retries_and_not_for_a_long_one(store):
    pauses = [3600, 0.01, 0.01]

    @cell.adapter("host")
    def act(effect):
        raise cell.Retry("down", after=pauses.pop())

    with cell.open(store, adapters=[act]) as node:
        view = node.create(CATCHING, allow=["host"]).submit(1)
    assert (view.status, view.pending[0].attempts) == ("retrying", 3)


def test_a_cancel_that_waits_for_an_attempt_acts_when_that_asks_for_a_retry():
    @cell.adapter("host")
    def act(effect):
        node.cell(effect.cell).cancel()
        raise cell.Retry("down", after=3600)

    node = cell.testing.Node(adapters=[act])
    node.deploy("workflow; host(event)", name="order", allow=["host"])
    assert node.start("order", "1", 0).inspect().ending == "cancelled"
