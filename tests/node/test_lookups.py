"""An adapter's lookup settles an unknown outcome without a person."""

import threading

import pytest

import cell
from support import eventually, kinds

CATCHING = "try { host(event) } catch reason { reason }"


def lost_charge(*answers, **options):
    """The first attempt loses its answer. The lookup goes through `answers`, and then repeats the last."""
    charged, asked = [], []

    @cell.adapter("host", **options)
    def charge(effect):
        charged.append(effect.operation)
        if len(charged) == 1:
            raise cell.Unsure("the line went dead")
        return "charged"

    @charge.lookup
    async def find(effect):
        asked.append((node.now - cell.testing.START, effect.operation, effect.arguments))
        answer = answers[min(len(asked), len(answers)) - 1]
        if isinstance(answer, Exception):
            raise answer
        return answer

    node = cell.testing.Node(adapters=[charge])
    tool = node.create(CATCHING, allow=["host"])
    assert tool.submit(7).status == "unknown-outcome"
    return node, tool, charged, asked


def test_a_value_is_the_outcome_and_is_asked_for_only_after_thirty_seconds():
    node, tool, charged, asked = lost_charge("found")
    node.advance(minutes=5)
    assert (tool.inspect().state, asked, len(charged)) == ("found", [(30_000, charged[0], 7)], 1)
    assert node.verify().ok


@pytest.mark.parametrize(
    ("attempts", "state"), [(None, "charged"), (1, "the lookup found that the effect had not happened")]
)
def test_absent_offers_the_operation_again_while_it_has_attempts(attempts, state):
    node, tool, charged, _ = lost_charge(cell.Absent(), attempts=attempts, settle_after=10)
    node.advance(seconds=10)
    assert (tool.inspect().state, len(set(charged)), len(charged)) == (state, 1, attempts or 2)


def test_anything_else_is_asked_again_later():
    node, tool, charged, asked = lost_charge(OSError(), cell.Failed("no"), object(), cell.Retry("down"), None)
    node.advance(minutes=1)
    assert (tool.inspect().state, len(asked), len(charged), node.verify().ok) == (None, 5, 1, True)


def test_it_needs_a_person_only_once_the_lookups_bring_nothing():
    node, _, _, asked = lost_charge(OSError())
    assert (node.status().ok, node.status().statuses) == (True, {"unknown-outcome": 1})
    node.advance(minutes=10)
    assert (len(asked) > 10, node.status().attention.unknown_outcomes, node.verify().ok) == (True, 1, True)


def test_a_person_may_settle_it_first():
    node, tool, _, asked = lost_charge("found")
    view = tool.inspect()
    tool.outcome(view.operation, view.attempt, "by hand")
    node.advance(minutes=5)
    assert (tool.inspect().state, asked) == ("by hand", [])


def test_a_copy_is_never_looked_up_since_its_original_may_go_on(tmp_path):
    node, _, _, _ = lost_charge("found")
    node.export(tmp_path / "bundle")
    charge = cell.adapter("host")(lambda effect: "twice")
    charge.lookup(lambda effect: "found")
    copy = cell.testing.Node(adapters=[charge])
    copy.import_(tmp_path / "bundle")
    tool = copy.cell(node.list()[0].cell)
    tool.resume()
    copy.advance(minutes=5)
    assert tool.inspect().status == "unknown-outcome"


def test_it_is_not_asked_while_an_adapter_runs_on_past_its_time_out(store):
    release, order = threading.Event(), []

    @cell.adapter("host", timeout=0.05, settle_after=0)
    def charge(effect):
        release.wait(30)
        order.append("ended")
        raise cell.Unsure("no answer")

    charge.lookup(lambda effect: order.append("asked") or "found")
    with cell.open(store, adapters=[charge]) as node:
        tool = node.create(CATCHING, allow=["host"])
        assert tool.submit(1).status == "unknown-outcome"
        assert tool.run(wait=1.3).status == "unknown-outcome" and "inquiry" not in kinds(tool)
        release.set()
        eventually(lambda: tool.inspect().state == "found")
    assert order == ["ended", "asked"]
