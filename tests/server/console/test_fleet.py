"""The pages for many cells: the overview, programs, faults by cause, timers, and a workflow's timeline."""

import re

import pytest

import cell
from cell_engine.commands.tenants import AllowActs
from support import eventually

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)>"
ORDER = """
workflow;
publish("packing");
let parcel = child("parcel/" + ~key + " #1?", event);
let answer = receive { any => any };
send("ledger", answer);
parcel
"""


def test_a_workflow_is_started_followed_through_its_child_and_sent_an_event(desk, colleague, served, user):
    node, page, program = colleague.node, desk.page, "order +50%"
    served.own(AllowActs(["child"]), user.tenant)
    node.create("event", name="ledger")
    node.deploy("workflow; host(event)", "parcel", ask=["host"])
    node.deploy("workflow; 1", program)
    node.start(program, "old", 0)
    node.deploy(ORDER, program, allow=["child", "send"])
    desk.go("programs")
    expect(page.locator("tbody tr").first.locator(".number:not(.optional)")).to_have_text(["2", "1", "0"])
    desk.touch(page.get_by_role("link", name=program))
    desk.touch(desk.button("2 versions"))
    expect(page.locator(".versions tbody tr")).to_have_text(
        [re.compile("May use child, send"), re.compile("No grants")]
    )

    desk.begin("Start a workflow")
    expect(desk.dialog).to_contain_text(f"Start a workflow of {program}")
    desk.dialog.get_by_label("Its key").fill("old")
    desk.dialog.get_by_label("Its event").fill(f'"{MARKUP}"')
    desk.attempt("Start")
    expect(desk.refusal).to_contain_text("another value")
    desk.dialog.get_by_label("Its key").fill("A-1")
    desk.finish("Start")
    expect(page.locator(".cells tbody tr").last).to_contain_text('"packing"')
    page.get_by_label("Where").fill('progress == "packing"')
    page.keyboard.press("Enter")
    expect(page.locator(".cells tbody a")).to_have_text([f"{program}/A-1"])
    assert not desk.scrolls_sideways()

    page.get_by_label("Search").fill("A-1")
    desk.touch(page.locator(".named a"))
    timeline = page.locator(".timeline")
    expect(timeline.locator(".step").last).to_contain_text("running")
    expect(page.locator(".thread.open")).to_have_count(2)  # The event and its child have not ended.
    desk.touch(timeline.get_by_role("link", name="parcel/A-1 #1?"))
    expect(timeline).to_contain_text("Waits for approval")
    expect(timeline).to_contain_text(MARKUP)
    colleague.carry_out(node.cell("parcel/A-1 #1?"), "posted")
    expect(timeline).to_contain_text('→ "posted"')
    expect(timeline.locator("header")).to_contain_text(re.compile(r"Done after \d"))
    desk.touch(timeline.get_by_role("link", name=f"{program}/A-1"))
    expect(timeline.locator(".step").last).to_contain_text(re.compile("Wait for an event receiving.*so far"))
    desk.begin("Submit event")
    desk.dialog.get_by_label("The event").fill("7")
    desk.finish("Submit")
    expect(timeline.locator(".step").last).to_contain_text("Finished")
    assert not desk.scrolls_sideways()
    eventually(lambda: node.cell("ledger").inspect().state == 7)
    desk.touch(timeline.get_by_role("link", name="ledger"))
    desk.touch(page.locator(".record", has=page.locator(".kind", has_text="event")))
    desk.touch(page.locator(".detail a"))
    expect(page.locator("h1")).to_have_text(f"{program}/A-1")
    expect(page.locator("main img")).to_have_count(0)


def test_a_python_workflow_has_a_timeline_and_a_redrive_that_fails_says_so(desk, served, user):
    app, page = cell.App(), desk.page

    @app.step
    def charge(amount: int) -> str:
        if amount > 100:
            raise cell.Failed("over the limit")
        return f"paid {amount}"

    @app.workflow
    async def checkout(amount: int) -> str:
        try:
            await charge(amount)
        except cell.Failed:
            await charge(100)
        await cell.receive({"type": "Packed"}, timeout=3 * 86400 + 600)
        return "sent"

    @app.workflow
    async def buggy(amount: int) -> float:
        return await cell.run_step("count", lambda: 1) / amount

    with cell.open(served.shell.store, tenant=user.tenant, app=app) as node:
        run = node.start(checkout, "1", 120)
        eventually(lambda: run.inspect().status == "receiving")
        desk.go("cells/checkout%2F1")
        steps = ["Started120", "charge failed.*over the limit", r'charge done.*"paid 100"\d', "Times out in 3 days"]
        expect(page.locator(".step")).to_have_text([*map(re.compile, steps)])
        expect(page.locator(".source")).to_contain_text(f"waiting at line {run.inspect().waiting_at.line}")
        run.cancel()
        expect(page.locator(".timeline header")).to_contain_text("Cancelled after")
        expect(page.locator(".timeline")).not_to_contain_text("so far")

        for key in ("1", "2"):
            node.start(buggy, key, 0)
        eventually(lambda: len(node.faults(program="buggy")) == 2)
        desk.go("faults?search=buggy")
        desk.touch(page.locator(".items .item"))
        desk.begin("Redrive 2")
        desk.finish("Redrive")
        # A worker runs Python, so these faults come after the answers.
        expect(desk.notice).to_contain_text("Redrove 2 faults. 2 of them then faulted, as with: error: ZeroDivision")
        desk.touch(page.locator(".members .item").first)
        desk.touch(desk.selection.locator("a.name"))
        expect(page.locator(".step .act")).to_have_text("count")
        expect(page.locator(".source")).to_contain_text("faulted at line")
        expect(page.locator(".heading")).not_to_contain_text("python__")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_faults_are_grouped_and_a_command_reaches_only_those_that_were_on_screen(console, colleague):
    node, page = colleague.node, console.page
    node.deploy("workflow; [0][event]", "pick")
    node.deploy("workflow; event.total", "sum")
    for key in range(1, 5):
        node.start("pick", key, key)
    node.start("sum", MARKUP, 1)
    console.go("faults")
    expect(page.locator(".items .badge")).to_have_text(["4 faults", "1 fault"])
    console.touch(page.locator(".items .item").first)
    console.touch(page.locator(".members .item").first)
    console.begin("Dismiss")
    expect(console.dialog).to_contain_text("Dismiss the fault of pick/1?")
    console.finish("Dismiss")
    console.touch(page.get_by_role("link", name="The whole cause"))

    console.begin("Redrive 3")
    expect(console.dialog).to_contain_text("pick/2, pick/3, pick/4")
    node.start("pick", 5, 5)
    node.cell("pick/2").dismiss()
    node.deploy("workflow; event", "pick")
    console.finish("Redrive")
    expect(console.notice).to_contain_text("Redrove 2 of 3 faults. pick/2:")
    eventually(lambda: [row.key for row in node.list(program="pick", status="done")] == ["3", "4"])
    assert [row.name for row in node.faults()] == [f"sum/{MARKUP}", "pick/5"]
    assert not console.scrolls_sideways()

    console.go("cells/pick%2F5")
    console.begin("Redrive")
    console.finish("Redrive")
    expect(page.locator(".timeline header")).to_contain_text("Done after")
    console.go("faults?search=sum")
    console.touch(page.locator(".items .item"))
    expect(console.selection.get_by_role("link", name=MARKUP)).to_have_count(2)


def test_the_overview_leads_to_lists_and_a_schedule_can_be_paused(console, colleague):
    node, page = colleague.node, console.page
    node.deploy("workflow; sleep(event); 1", "nap", allow=["sleep"])
    node.start("nap", "long", 9_000_000_000)
    node.start("nap", "short", 9_000_000)
    node.schedule(MARKUP, "0 0 29 2 *", "nap", 1)
    colleague.asking("payout")
    console.go("overview")
    expect(page.locator(".tile b")).to_have_text(["0", "1", "0", "On time"])
    assert not console.scrolls_sideways()
    console.touch(page.get_by_role("link", name="2 sleeping"))
    expect(page.locator("tbody a")).to_have_text(["nap/long", "nap/short"])

    console.touch(page.get_by_role("link", name="Timers"))
    expect(page.locator(".timers tr", has_text="Wakes").locator("a")).to_have_text(["nap/short", "nap/long"])
    console.touch(page.locator(".schedules").get_by_role("link", name=MARKUP))
    console.begin("Pause")
    expect(console.dialog).to_contain_text(f"Pause the schedule {MARKUP}?")
    console.finish("Pause")
    assert node.schedules()[0].paused
    expect(page.locator(".timers")).to_contain_text("Nothing, since it is paused")
    console.begin("Resume")
    node.resume_schedule(MARKUP)
    console.finish("Resume")
    expect(console.notice).to_contain_text("Nothing was done")
    assert not console.scrolls_sideways()
    console.touch(page.get_by_role("link", name="Its history"))
    expect(page.locator(".heading .buttons")).to_have_text("Show the schedule")
