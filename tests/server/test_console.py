"""The console, driven in headless Chromium against a real `cell serve`."""

import json
import shutil

import pytest

import cell
from support import COUNTER, TOOL, Shell, eventually, kinds

playwright = pytest.importorskip("playwright.sync_api", reason="the console's tests need playwright")
expect = playwright.expect
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the console's tests need chromium on PATH")

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LARGEST = 2**256 - 1


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("console"))
    with (shell.directory / "log").open("w") as log:
        shell.url = json.loads(shell.start("serve", "--port", 0, stderr=log).stdout.readline())["url"]
        shell.key = shell("key", "create", "--tenant", "local")["key"]
        yield shell
        shell.stop_children()


@pytest.fixture(scope="module")
def node(server):
    with cell.open(server.store) as opened:
        yield opened


@pytest.fixture(scope="module")
def page(server):
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        expect.set_options(timeout=30_000)
        page.goto(server.url)
        sign_in(page, server.key)
        yield page


@pytest.fixture(autouse=True)
def watched(server, page):
    """Start on the first tab. Afterwards, no script has failed and nothing was asked of another host."""
    page.mouse.move(0, 0)
    page.get_by_role("link", name="Attention").press("Enter")
    yield
    assert page.page_errors() == []
    assert [line.text for line in page.console_messages() if "Content Security Policy" in line.text] == []
    assert [asked.url for asked in page.requests() if not asked.url.startswith(server.url)] == []
    assert server.key not in page.url + "".join(asked.url for asked in page.requests())


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def in_doubt(node, name, source=TOOL):
    handle = node.create(source, allow=["host"], name=name)
    handle.take(handle.submit(1).operation)
    return handle


def asking(node, name):
    handle = node.create(TOOL, ask=["host"], name=name)
    handle.submit(1)
    return handle


def card(page, name):
    return page.locator(".card", has=page.get_by_role("link", name=name, exact=True))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_an_unknown_outcome_is_settled_with_exactly_the_noun_that_was_typed(node, page):
    handle = in_doubt(node, "exact", "host(event)")
    field = card(page, "exact").get_by_label("Outcome")
    field.fill('1, "attempt": 2')
    field.press("Enter")
    expect(page.locator(".notice")).to_contain_text("not JSON")
    field.fill(f'{{"9": [1, 1.0, -0.0], "10": {LARGEST}}}')
    button(card(page, "exact"), "It happened").click()
    state = eventually(lambda: handle.inspect().state)
    assert json.dumps(state) == f'{{"10": {LARGEST}, "9": [1, 1.0, -0.0]}}'
    page.get_by_role("link", name="exact").click()
    expect(page.locator(".state pre").first).to_have_text(f'{{ "10": {LARGEST}, "9": [1, 1.0, -0.0] }}')


def test_a_retry_warns_that_the_effect_may_happen_twice(node, page):
    handle = in_doubt(node, "twice")
    button(card(page, "twice"), "Retry…").click()
    expect(page.get_by_role("dialog")).to_contain_text("may happen twice")
    assert "retry" not in kinds(handle)
    button(page, "Retry anyway").click()
    eventually(lambda: handle.inspect().status == "awaiting-executor")


def test_approving_leaves_the_same_button_under_the_pointer(node, page):
    first, second = asking(node, "first"), asking(node, "second")
    approve = button(card(page, "first"), "Approve")
    expect(card(page, "second")).to_be_visible()
    approve.hover()
    place = approve.bounding_box()
    in_doubt(node, "newcomer")
    approve.click()
    expect(approve).to_be_disabled()
    assert approve.bounding_box() == place
    assert (first.inspect().status, second.inspect().status) == ("awaiting-executor", "awaiting-approval")
    page.mouse.move(0, 0)
    expect(card(page, "first")).to_have_count(0)
    expect(card(page, "newcomer")).to_be_visible()


def test_a_live_update_keeps_what_is_being_typed(node, page):
    in_doubt(node, "draft")
    field = card(page, "draft").get_by_label("Outcome")
    field.press_sequentially('"half')
    node.create(COUNTER, name="resting").pause()
    expect(card(page, "resting")).to_be_visible()
    expect(field).to_have_value('"half')
    expect(field).to_be_focused()


def test_markup_in_a_name_a_state_a_source_and_a_reason_is_text(node, page):
    handle = node.create(f"// {MARKUP}\nfail(event)", initial={MARKUP: MARKUP}, name=MARKUP)
    with pytest.raises(cell.Error):
        handle.submit(MARKUP)
    expect(card(page, MARKUP).locator(".reason")).to_have_text(MARKUP)
    page.get_by_role("link", name=MARKUP).click()
    page.locator(".record", has_text="fault").click()
    for place in ("h1", ".reason", ".state", ".source", ".graph", ".detail"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("main img, main b:text('bold')")).to_have_count(0)


def test_the_slider_goes_through_a_long_history_and_the_page_follows_the_cell(server, node, page):
    handle = node.create("let n = ~mem.n + 1;\nif event { host(n); }\n({n: n})", initial={"n": 0}, allow=["host"])
    handle.submit_many([False] * 300)
    page.goto(f"{server.url}/#/cells/{handle.id}")
    state = page.locator(".state pre").first
    expect(state).to_have_text('{"n": 300}')
    assert page.locator(".commit").count() < 50
    page.get_by_role("slider").fill("8")
    page.keyboard.press("ArrowLeft")
    expect(state).to_have_text('{"n": 7}')
    expect(page.locator(".changes :is(.path, del, ins)")).to_have_text(["~mem.n", "6", "7"])
    button(page, "Latest").click()
    handle.submit(True)
    expect(page.locator(".line.marked")).to_have_text("if event { host(n); }")
    button(page, "Pause").click()
    eventually(lambda: handle.inspect().lifecycle == "paused")
    button(page, "Resume").click()
    eventually(lambda: handle.inspect().lifecycle == "active")


def test_a_reader_can_search_but_not_act_and_a_wrong_key_is_refused(server, node, page):
    node.create(COUNTER, name="Needle-7")
    node.create(COUNTER, name="hay")
    button(page, "Sign out").click()
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, server("key", "create", "--tenant", "local", "--role", "reader")["key"])
    page.get_by_role("link", name="Cells", exact=True).click()
    page.get_by_label("Search").fill("needle")
    expect(page.locator("tbody a")).to_have_text(["Needle-7"])
    page.locator("tbody a").click()
    expect(button(page, "Pause")).to_be_disabled()
    button(page, "Sign out").click()
    sign_in(page, server.key)


def test_the_state_tab_saves_deploys_and_restores(page, server):
    def confirm(verb):
        page.get_by_role("dialog").get_by_role("button", name=verb).click()

    server("memory", "add", "kept")
    page.get_by_role("link", name="State", exact=True).click()
    page.get_by_role("button", name="Save…").click()
    page.get_by_label("Name").fill("first")
    confirm("Save")
    page.get_by_role("button", name="Empty the memory…").click()
    confirm("Empty the memory")
    expect(page.get_by_text("0 notes")).to_be_visible()
    page.locator(".toolbar", has_text="coder").get_by_role("button", name="Deploy…").click()
    confirm("Deploy")
    page.get_by_role("row", name="first").get_by_role("button", name="Restore…").click()
    confirm("Restore")
    expect(page.get_by_text("1 note", exact=True)).to_be_visible()
    expect(page.get_by_role("heading", name="Deployed: coder")).to_be_visible()


def test_the_buttons_deny_fail_cancel_and_dismiss(server, node, page):
    denied, failed = asking(node, "denied"), in_doubt(node, "failed")
    button(card(page, "failed"), "It happened").click()  # with nothing typed, which records nothing
    button(card(page, "failed"), "It did not happen").click()
    button(card(page, "denied"), "Deny").click()
    eventually(lambda: "failure" in kinds(denied) and "failure" in kinds(failed))
    assert "outcome" not in kinds(failed)

    halved = in_doubt(node, "halved")
    waiting = halved.submit(2)
    halved.outcome(waiting.operation, waiting.attempt, "not a number")
    page.goto(f"{server.url}/#/cells/{halved.id}")
    page.get_by_role("button", name="Cancel").click()
    button(page, "Cancel the invocation").click()
    eventually(lambda: "cancel" in kinds(halved))
    expect(page.locator(".card", has_text="Faulted after an effect")).to_be_visible()
    button(page, "Dismiss").click()
    eventually(lambda: halved.inspect().half_done == [])
