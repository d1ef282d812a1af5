"""Lists and a cell's page show what is so, and can be worked in."""

import re
from contextlib import suppress

import pytest

import cell
from support import sized

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LONG_NAME = "payouts_europe_west_merchant_settlement_batch_2027_01_02_0000000000088120"


def test_a_list_has_a_true_order_and_total_and_a_search_that_back_keeps(console, colleague):
    page = console.page
    batch = colleague.asking("batch", "host.all(event); ~mem", [f"order-{number}" for number in range(60)])
    for name in ("İstanbul", "cafe\u0301"):
        colleague.asking(name)
    colleague.asking(LONG_NAME, event={"lines": [{"amount": number} for number in range(40)], "total": 780})
    items, tally = page.locator(".item"), page.locator(".tally")
    expect(tally).to_have_text("50 of 63 items")
    expect(items.first).to_contain_text("batch")
    asked = page.evaluate("performance.getEntriesByType('resource').map(({name}) => name)")
    assert all(url.endswith("limit=50") and "after=" not in url for url in asked if "/operations?" in url)
    batch.deny(batch.inspect().pending[-1].operation)  # It is beyond the rows that are shown.
    expect(page.locator(".tile", has_text="Approvals").locator("b")).to_have_text("62")
    console.touch(console.button("Show more"))
    expect(items).to_have_count(62)
    expect(items.last.locator(".name")).to_have_text(LONG_NAME)
    assert items.last.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")

    for typed, name in (("istanbul", "İstanbul"), ("CAFÉ", "cafe\u0301"), ("order-17", "batch"), ("88120", LONG_NAME)):
        page.get_by_label("Search").fill(typed)
        expect(items.locator(".name")).to_have_text([name])
    console.select(LONG_NAME)
    expect(console.selection.locator("pre")).to_contain_text('"total": 780')
    assert console.selection.locator("pre").evaluate("block => block.scrollHeight <= block.clientHeight")
    assert not console.scrolls_sideways()
    console.touch(console.selection.get_by_role("link", name=LONG_NAME))
    expect(page.locator(".history")).to_be_visible()
    assert not console.scrolls_sideways()
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("88120")
    console.touch(page.locator(".tile", has_text="Paused"))
    expect(tally).to_have_text("0 items")

    console.go("cells")
    expect(page.locator("tbody a")).to_have_text(["batch", "İstanbul", "cafe\u0301", LONG_NAME])
    assert not console.scrolls_sideways()
    page.get_by_label("Status").select_option("paused")
    batch.pause()
    expect(page.locator("tbody a")).to_have_text(["batch"])
    console.touch(page.locator("tbody a"))
    console.begin("Resume")
    console.finish("Resume")
    assert batch.inspect().lifecycle == "active"
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("paused")


@pytest.mark.soak
def test_history_goes_to_the_commit_that_is_asked_for_and_finds_when_a_field_changed(console, colleague):
    page, source = console.page, "let n = ~mem.n + 1;\nif event { host(n); }\n({n: n, late: n > 41})"
    tally = colleague.node.create(source, initial={"n": 0}, allow=["host"], name="tally")
    tally.submit_many([False] * 120)
    state = page.locator(".state pre").first
    for absent in sized(["121"], ["121", "seven"]):
        console.go(f"cells/tally/{absent}")
        expect(page.get_by_role("alert")).to_contain_text(f"There is no commit {absent}.")
        expect(state).to_have_count(0)
    page.get_by_label("Commit", exact=True).fill("8")
    page.keyboard.press("Enter")
    page.get_by_role("slider").press("ArrowLeft")
    expect(state).to_contain_text('"n": 7')
    expect(page.locator(".changes :is(.path, del, ins)")).to_have_text(["~mem.n", "6", "7"])
    for dated in (".day", ".chooser time"):
        expect(page.locator(dated).first).to_contain_text(re.compile(r"\d+ \w+ 20\d\d"))

    page.get_by_label("Field", exact=True).and_(page.locator("input")).fill("late")
    page.keyboard.press("Enter")
    expect(page.locator(".found b")).to_have_text(["Commit 42", "Commit 1"])
    console.touch(page.locator(".found a").first)
    expect(state).to_have_text('{"late": true, "n": 42}')
    console.touch(console.button("Latest"))
    tally.submit(True)
    expect(page.locator(".line.marked")).to_have_text("if event { host(n); }")
    assert not console.scrolls_sideways()

    tally.retire()
    expect(page.locator(".heading")).to_contain_text("retired")
    tally.purge()
    console.skip_until(page.get_by_text("was purged"))
    expect(page.locator(".state, .history, h1")).to_have_count(0)


def test_what_users_wrote_is_shown_as_they_wrote_it(desk, colleague):
    like_a_size = {"large_sum": {"bytes": 1, "particle": "", "cents": 999}}  # An answer names a large value so.
    handle = colleague.node.create(f"// {MARKUP}\nfail(event)", initial={MARKUP: like_a_size}, name=MARKUP)
    with pytest.raises(cell.Error):
        handle.submit(f"{MARKUP}\N{RIGHT-TO-LEFT OVERRIDE}")
    console, page = desk, desk.page
    console.go("cells")
    console.touch(page.locator("tbody a"))
    console.touch(page.locator(".record", has_text="fault"))
    expect(page.locator(".reason")).to_have_text(f"{MARKUP}\\u202e")
    expect(page.locator(".state")).to_contain_text('"cents": 999')
    console.begin("Pause")
    for place in ("h1", ".reason", ".state", ".source", ".graph", ".detail", "dialog"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("main img, dialog img, b:text('bold')")).to_have_count(0)


@pytest.mark.soak
def test_a_value_that_is_too_large_for_an_answer_is_named_by_its_size(console, colleague):
    megabytes = 'let text = "x"; for i in range(20) { rebind text = text + text; } let many = [];'
    megabytes += "for i in range(event) { rebind many = push(many, text); }"
    page = console.page
    console.go("cells")
    colleague.node.create(f"{megabytes} many", name="hoard").submit(35)
    colleague.asking("bulky", f"{megabytes} host.all([many, many, many]); 0", 11)
    console.go("cells/hoard")
    expect(page.locator(".state")).to_contain_text("37 MB, which is too large to show here")
    console.go("attention")
    expect(page.locator(".item").last).to_contain_text("12 MB")
    console.touch(page.locator(".item").last)
    console.touch(console.button("Load the arguments"))
    expect(console.selection).to_contain_text("This is only the beginning")
    assert not console.scrolls_sideways()


def test_a_wait_or_a_fault_is_marked_in_the_imported_file(desk, colleague):
    imports = {"a.rune": "\n\nlet one = 1;\n", "b.rune": "fn go(x) {\nif x { host(1); }\nx.typo\n}"}
    source = 'import "a.rune" as a;\nimport "b.rune" as b;\nb.go(event)'
    for name, waits in (("waits", True), ("faults", False)):
        with suppress(cell.Faulted):
            colleague.node.create(source, imports=imports, allow=["host"], name=name).submit(waits)
    colleague.node.deploy(f"workflow;\n{source}", "flow", imports=imports, ask=["host"])
    colleague.carry_out(colleague.node.start("flow", "stuck", True))
    for name, line, text in (("waits", 2, "if x { host(1); }"), ("flow%2Fstuck", 3, "x.typo"), ("faults", 3, "x.typo")):
        desk.go(f"cells/{name}")
        expect(desk.page.locator("h1")).to_contain_text(name[-5:])
        expect(desk.page.locator(f".line.marked[data-line='{line}']")).to_have_text(text)
        expect(desk.page.locator("code.file")).to_have_text("b.rune")


def test_a_long_search_says_so_and_can_be_used_and_left_meanwhile(console, colleague, user):
    page, held = console.page, []
    for name in ("pay-1", "pay-2"):
        colleague.node.create("event", name=name)
    first_page = user.get("/cells", limit=1)  # Among many cells, a page of a search is short and has a `next`.
    page.route("**/cells?search=pay&*", lambda route: route.fulfill(json=first_page))
    page.route("**/cells?search=pay&*after=*", lambda route: held.append(route))
    console.go("cells?search=pay")
    expect(page.locator(".tally")).to_have_text("Searching… 1 cell so far")
    expect(page.locator("tbody a")).to_have_text(["pay-1"])
    page.get_by_label("Search").fill("pay-2")
    expect(page.locator(".tally")).to_have_text("1 cell")
    expect(page.locator("tbody a")).to_have_text(["pay-2"])
