"""A command acts on what was on screen or on nothing, and its notice says what happened."""

import json
import re

import pytest

from cell_agent.memory import Memory
from support import eventually, kinds, sized

expect = pytest.importorskip("playwright.sync_api").expect

LARGEST = 2**256 - 1
MOVED_ON = "Nothing was done, because this has moved on"


def centre(target):
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_cancel_ends_the_event_as_it_was_on_screen_or_nothing(console, colleague):
    orders = colleague.asking("orders", "host(event); host(event); ~mem", "B-1")
    orders.submit("B-2")
    console.go("cells/orders")
    for _ in range(2):  # First B-1 moves on to its next effect. Then it ends, and B-2 takes its place.
        expect(console.page.locator(".card")).to_contain_text(orders.inspect().operation)
        console.begin("Cancel")
        colleague.carry_out(orders)
        expect(console.dialog).to_contain_text('"B-1"')
        console.expect_refusal("Cancel the event", MOVED_ON)
    assert "cancel" not in kinds(orders)

    expect(console.page.locator(".card")).to_contain_text('"B-2"')
    console.begin("Pause")
    expect(console.dialog).to_contain_text("refuses new events")
    console.dialog.get_by_label("When").select_option("later")
    console.finish("Pause")
    expect(console.notice).to_contain_text("will pause when")
    console.begin("Withdraw the pause")
    console.finish("Withdraw the pause")
    assert not orders.inspect().pausing

    console.begin("Cancel")
    orders.submit("B-3")
    console.finish("Cancel the event")
    expect(console.notice).to_contain_text("Cancelled the event of orders")
    assert (kinds(orders).count("cancel"), orders.inspect().arguments) == (1, "B-3")


def test_a_cancel_that_waits_for_undo_blocks_is_not_called_done(desk, colleague):
    order = colleague.asking("order", "let paid = host(1); undo { host(-1) } host(2); ~mem")
    colleague.carry_out(order)
    desk.go("cells/order")
    desk.begin("Cancel")
    desk.finish("Cancel the event")
    expect(desk.notice).to_contain_text("The cancel is recorded")
    expect(desk.page.locator(".heading")).to_contain_text("cancelling")


def test_a_stuck_workflow_needs_a_person_until_a_redrive_mends_it(console, colleague):
    node, page = colleague.node, console.page
    node.deploy('workflow; if event == 0 { fail("declined") } host(1).typo', "order", ask=["host"])
    node.start("order", "declined", 0)  # A plain refusal needs nobody.
    order = node.start("order", "stuck", 1)
    colleague.carry_out(order)
    order.dismiss()
    expect(page.locator(".item")).to_have_text([re.compile("order/stuck.*its fault has been dismissed")])
    expect(page.locator(".tile b")).to_have_text(["0", "0", "1", "0"])
    console.select("order/stuck")
    expect(console.selection.locator("button")).to_have_text(["Redrive…"])

    node.deploy("workflow; host(2)", "order")
    console.begin("Redrive")
    console.attempt("Redrive")
    expect(console.refusal).to_contain_text("host(2)")  # The fix differs from what happened. Nothing has moved on.
    node.deploy("workflow; host(1)", "order")
    console.finish("Redrive")
    expect(console.notice.locator("p")).to_have_text("Redrove 1 event of order/stuck.")  # The old fault is no news.


def test_a_double_tap_skips_no_warning_and_reaches_no_other_order(console, colleague):
    first, second = colleague.in_doubt("A-1"), colleague.in_doubt("A-2")
    console.select("A-1")
    beneath = centre(console.button("It did not happen…"))
    console.stop_clock()
    console.touch(console.button("Retry…"))
    expect(console.dialog).to_contain_text("Retry host for A-1? It may happen twice")
    for name in ("Retry anyway", "Go back"):  # The second tap lands on the worst places that it could.
        console.touch_at(*centre(console.button(name)))
    expect(console.dialog).to_be_visible()
    assert "retry" not in kinds(first)

    console.skip(500)
    console.attempt("Retry anyway")
    expect(console.notice).to_contain_text("Offered host for A-1 again")
    for place in (beneath, centre(console.page.get_by_role("link", name="Next item"))):
        console.touch_at(*place)
    console.page.clock.resume()
    expect(console.selection).to_contain_text("no longer waiting")
    expect(console.selection).to_be_focused()
    expect(console.selection.locator(".name")).to_have_text("A-1")
    expect(console.selection.get_by_role("button")).to_have_count(0)
    assert (first.inspect().status, second.inspect().status) == ("awaiting-executor", "unknown-outcome")

    console.skip(500)
    console.touch(console.page.get_by_role("link", name="Next item"))
    expect(console.selection.locator(".name")).to_have_text("A-2")
    console.stop_clock()
    console.button("It did not happen…").press("Enter")
    console.page.keyboard.press("Enter")
    console.skip(500)
    console.page.clock.resume()
    waiting = second.inspect()
    second.retry(waiting.operation, waiting.attempt)
    console.expect_refusal("Record the failure", MOVED_ON)
    assert "failure" not in kinds(second)


def test_an_outcome_is_sent_exactly_and_only_its_own_fault_is_reported(console, colleague):
    ledger = colleague.in_doubt("ledger", 'let got = host(event); if got == 0 { fail("declined") } got')
    ledger.submit(2)
    waiting = ledger.inspect()
    ledger.take(ledger.outcome(waiting.operation, waiting.attempt, 0).operation)
    console.go("cells/ledger")
    console.begin("It happened")
    field = console.dialog.get_by_label("Its result")
    mistakes = [
        ('1, "attempt": 2', "1, column 2"),
        ("[1,\n  paid]", "2, column 3"),
        ('{"a":1,"a":2}', "1, column 8"),
    ]
    for typed, place in sized(mistakes[:1], mistakes):
        field.fill(typed)
        console.attempt("Record the outcome")
        expect(console.refusal).to_contain_text(f"at line {place}")
    field.fill(f'{{"9": [1, 1.0, -0.0], "10": {LARGEST}}}')
    ledger.submit(3)  # A live update leaves the draft alone.
    expect(console.page.locator(".heading")).to_contain_text("1 queued")
    console.finish("Record the outcome")
    expect(console.notice.locator("p")).to_have_text("Recorded that host for ledger happened.")
    assert json.dumps(ledger.inspect().state) == f'{{"10": {LARGEST}, "9": [1, 1.0, -0.0]}}'
    expect(console.page.locator(".state pre").first).to_have_text(f'{{ "10": {LARGEST}, "9": [1, 1.0, -0.0] }}')

    ledger.take(ledger.inspect().operation)
    console.begin("It happened")
    field.fill("0")
    console.finish("Record the outcome")
    expect(console.notice).to_contain_text("The event then faulted: declined")  # The reason is the same as before.

    ledger.submit(4)
    expect(console.page.locator(".card", has_text="An effect had happened").locator(".reason")).to_have_count(2)
    console.begin("Dismiss")
    taken = ledger.take(ledger.inspect().operation)
    ledger.outcome(taken.operation, taken.attempt, 0)
    console.expect_refusal("Dismiss", MOVED_ON)  # There is now a third fault, which was not on screen.
    expect(console.page.locator(".card .reason")).to_have_count(3)
    console.begin("Dismiss")
    console.finish("Dismiss")
    expect(console.notice).to_contain_text("Dismissed the faults of ledger")
    expect(console.page.locator(".card")).to_have_count(0)
    expect(console.page.locator("main")).to_be_focused()
    assert not list(colleague.node.list(faulted=True))


@pytest.mark.soak
def test_a_notice_tells_of_a_later_fault_a_recorded_one_and_work_that_a_colleague_did(console, colleague):
    colleague.in_doubt("failed")
    approved, denied = colleague.asking("approved"), colleague.asking("denied")
    console.select("failed")
    console.begin("It did not happen")
    console.dialog.get_by_label("Reason").fill("the bank has no trace")
    console.finish("Record the failure")
    expect(console.notice).to_contain_text("The event then faulted: the bank has no trace")  # A worker ran it.

    console.select("approved")
    console.begin("Approve")
    approved.approve(approved.inspect().operation)
    console.finish("Approve")
    expect(console.notice).to_contain_text("Nothing was done: host for approved was approved already")

    console.select("denied")
    console.begin("Deny")
    console.finish("Deny")
    assert "failure" in kinds(denied)

    moody = colleague.node.create("fail(event)", name="moody")
    console.go("cells/moody")
    console.begin("Submit event")
    console.dialog.get_by_label("The event").fill('"no"')
    moody.pause()
    console.attempt("Submit")
    expect(console.refusal).to_have_text(f"Cell {moody.id[:10]} is paused, so it refuses “submit”.")
    moody.resume()
    console.finish("Submit")
    expect(console.notice).to_contain_text("Submitted the event to moody. The event then faulted: no")


@pytest.mark.soak
def test_going_back_from_a_waiting_swap_leaves_the_memory_alone(console, colleague, user):
    node, page = colleague.node, console.page
    Memory(node).add_notes([{"content": "kept"}])
    run = node.create("sleep(9_000_000); ~mem", initial={}, allow=["sleep", "act_1"], name="run-1")
    run.submit(0)
    console.go("state")
    console.begin("Save")
    page.get_by_label("Name").fill("सहेजें")
    console.finish("Save")

    console.begin("Empty the memory")
    console.attempt("Empty the memory")
    expect(console.dialog).to_contain_text("Waiting for running work")
    console.finish("Go back")
    run.cancel()
    console.skip()
    saved = page.get_by_role("listitem").filter(has_text="सहेजें")
    console.begin("Restore", saved)
    user.post("/states/forget", name="सहेजें")
    user.post("/states", name="सहेजें", code=False)
    console.expect_refusal("Restore", "forgotten or replaced")
    assert [state["name"] for state in user.get("/states")["states"]] == ["सहेजें"]  # A swap would have made a backup.

    run.submit(0)
    console.begin("Empty the memory")
    console.attempt("Empty the memory")
    expect(console.dialog).to_contain_text("Waiting for running work")
    run.cancel()
    console.skip_until(console.notice.get_by_text("Emptied the memory"))
    eventually(lambda: Memory(node).count_notes() == 0)
    console.skip(500)
    console.begin("Deploy", page.get_by_role("listitem").filter(has=page.get_by_text("coder", exact=True)))
    console.finish("Deploy")
    expect(page.get_by_role("heading", name="Deployed: coder")).to_be_visible()
    assert not console.scrolls_sideways()
