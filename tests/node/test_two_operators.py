"""Commands that name what their sender saw, and answers that say what was done."""

import pytest

import cell
from support import TOOL, kinds

TWO_STEPS = "host(event); host(event); ~mem"


def test_cancel_ends_the_named_event_or_nothing(node):
    orders = node.create(TOOL, ask=["host"])
    first, second, third = (orders.submit(number).event for number in (1, 2, 3))
    assert orders.inspect().event == orders.inspect().pending[0].event == first
    assert orders.cancel(event=first[:6].upper()).cancelled == [first]
    for other in (first, third, "0" * 64):
        with pytest.raises(cell.Conflict, match="nothing was cancelled"):
            orders.cancel(event=other)
    for malformed in ("", second[:3], "order-1", 7):
        with pytest.raises(cell.Invalid):
            orders.cancel(event=malformed)
    assert (orders.inspect().event, kinds(orders).count("cancel")) == (second, 1)


def test_cancel_takes_an_event_on_the_command_line(sh):
    orders = sh.create(TOOL, "--ask", "host")
    event = sh("submit", orders, 1)["event"]
    sh.refused("conflict", "cancel", orders, "--event", "0" * 64)
    assert sh("cancel", orders, "--event", event)["cancelled"] == [event]


def test_a_command_is_refused_if_its_matter_has_moved_on_since_it_was_seen(node):
    orders = node.create(TWO_STEPS, ask=["host"])
    waiting = orders.submit(1)
    taken = orders.take(orders.approve(waiting.operation).operation)
    now = orders.outcome(taken.operation, taken.attempt, 1)
    with pytest.raises(cell.Conflict, match="moved on"):
        orders.cancel(event=waiting.event, seen=waiting.head.index)

    pausing = orders.pause(after_current=True, seen=now.head.index)
    assert not orders.resume(seen=pausing.head.index).faults
    pausing = orders.pause(after_current=True)
    orders.submit_many(range(70), queue_only=True)
    assert orders.cancel(seen=now.head.index).cancelled == [waiting.event]
    for command in (orders.resume, orders.dismiss, orders.cancel):
        with pytest.raises(cell.Conflict):
            command(seen=pausing.head.index)
    now = orders.inspect()
    assert (now.lifecycle, len(now.half_done)) == ("paused", 1)
    assert orders.dismiss(seen=now.head.index).changed and orders.resume(seen=now.head.index).changed


def test_a_command_on_one_fault_is_refused_only_if_that_event_has_faulted_again(node):
    picker = node.create("host(0); [0][event]", allow=["host"])

    def answer():
        taken = picker.take(picker.inspect().operation)
        picker.outcome(taken.operation, taken.attempt, 0)

    for event in (1, 2):
        picker.submit(event)
        answer()
    first, second = node.faults()
    picker.upgrade("host(0); host(1); [0][event]")
    assert picker.redrive(first.event, seen=first.index).redriven == [first.event]
    answer()
    for command in (picker.redrive, picker.dismiss):
        with pytest.raises(cell.Conflict, match="faulted again"):
            command(first.event, seen=first.index)
    assert picker.dismiss(second.event, seen=second.index).changed
    assert [row.event for row in node.faults()] == [first.event]


def test_an_answer_says_whether_it_changed_anything_and_what_then_faulted(node):
    tool = node.create(TOOL, ask=["host"])
    waiting = tool.submit(1)
    assert [tool.approve(waiting.operation).changed for _ in range(2)] == [True, False]
    ids = waiting.operation, tool.take(waiting.operation).attempt
    assert [tool.retry(*ids).changed for _ in range(2)] == [True, False]
    with pytest.raises(cell.Conflict, match="was retried"):
        tool.fail(*ids, "no", if_unsettled=True)
    assert [fault.event for fault in tool.outcome(*ids, "not a number").faults] == [waiting.event]
    again = tool.outcome(*ids, "not a number")
    assert (again.changed, again.faults) == (False, [])
    for command in (tool.dismiss, tool.pause, tool.resume):
        assert [command().changed for _ in range(2)] == [True, False]


def test_the_changes_of_a_field_are_found_page_by_page(node):
    mirror = node.create("event", initial={"a": [0]})
    states = [{"a": [0], "b": 1}, {"a": [1]}, {"a": [1.0]}, {"a": []}, 7, {"a": [None]}, {"a": ["x" * 70_000]}]
    indexes = [mirror.submit(state).head.index for state in states]
    found = mirror.changes(["a", 0]).changes
    assert [change.index for change in found] == [*(indexes[n] for n in (6, 5, 3, 2, 1)), 0]
    assert [change.get("value", "none") for change in found] == ["none", None, "none", 1.0, 1, 0]
    assert found[0].large_value["bytes"] > 70_000
    paged, before = [], None
    while before != 0:
        page = mirror.changes(["a", 0], before, 1)
        paged, before = paged + page.changes, page.next or 0
    assert paged == found
    grown = [mirror.submit({"a": list(range(length))}).head.index for length in (9000, 9001)]
    assert [(change.index, change.value) for change in mirror.changes(["a", 8999]).changes] == [(grown[0], 8999)]
    assert mirror.changes(["c"]).changes == []
    with pytest.raises(cell.Invalid):
        mirror.changes("a")
