"""The console in headless Chromium, against a real `cell serve`. All its tests share one browser."""

import shutil
import time
from contextlib import ExitStack

import pytest

import cell
from support import TOOL, sized

playwright = pytest.importorskip("playwright.sync_api", reason="the console's tests need playwright")

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # The address bar's own pages and the spare renderers cost more than most tests. This takes the place of
    # playwright's list, so it repeats the features of that which matter here.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,PaintHolding,"
    "OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch,Translate",
]
SCREENS = {
    "phone": {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True},
    "desk": {"viewport": {"width": 1280, "height": 800}},
}
SETTLE_MS = 500  # A dialog ignores clicks for this long. The tests move the page's clock on, and do not wait.
TICK_MS = 5000


class Console:
    """An operator at one browser tab."""

    def __init__(self, page, url, is_phone):
        self.page, self.url, self.is_phone = page, url, is_phone
        self.dialog, self.notice = page.get_by_role("dialog"), page.locator(".notice")
        self.refusal, self.selection = self.dialog.get_by_role("alert"), page.locator(".selection")

    def sign_in(self, key):
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")

    def go(self, path):
        self.page.goto(f"{self.url}/#/{path}")

    def touch(self, target):
        target.tap() if self.is_phone else target.click()

    def touch_at(self, x, y):
        self.page.touchscreen.tap(x, y) if self.is_phone else self.page.mouse.click(x, y)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def item(self, name):
        return self.page.locator(".item", has=self.page.get_by_text(name, exact=True))

    def select(self, name):
        if self.is_phone and self.selection.count():
            self.touch(self.page.get_by_role("link", name="Back to the list"))
        self.touch(self.item(name))
        playwright.expect(self.selection.locator(".name")).to_have_text(name)

    def begin(self, name, within=None):
        """Open a command's dialog."""
        self.touch(self.button(f"{name}…", within))
        self.skip(SETTLE_MS)

    def attempt(self, verb):
        self.touch(self.button(verb, self.dialog))

    def finish(self, verb):
        self.attempt(verb)
        playwright.expect(self.dialog).to_be_hidden()
        self.skip(SETTLE_MS)

    def expect_refusal(self, verb, words):
        self.attempt(verb)
        playwright.expect(self.refusal).to_contain_text(words)
        self.finish("Go back")

    def skip(self, milliseconds=TICK_MS):
        self.page.clock.fast_forward(milliseconds)

    def stop_clock(self):
        self.page.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + 3)

    def skip_until(self, target):
        """Let the page's time run fast until something shows."""
        deadline = time.monotonic() + 30
        while not target.is_visible():
            assert time.monotonic() < deadline, "it never showed"
            self.skip(1000)
            self.page.wait_for_timeout(20)

    def scrolls_sideways(self):
        return self.page.evaluate("document.documentElement.scrollWidth") > self.page.viewport_size["width"]


@pytest.fixture(scope="package")
def pages():
    """One tab for each screen. A new one would take longer to start than most tests take to run."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("the console's tests need chromium on PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=30_000)
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        pages = {name: browser.new_page(**screen, ignore_https_errors=True) for name, screen in SCREENS.items()}
        for page in pages.values():
            page.clock.install()
        yield pages


@pytest.fixture
def open_console(pages):
    """Sign in. Afterwards, no script has failed, no other host was asked, and the key has been in no address."""

    def start(url, key, screen):
        page, asked, errors = pages[screen], [], []

        def note_violation(message):
            if "Content Security Policy" in message.text:
                errors.append(message.text)

        def check():
            assert errors == []
            assert all(address.startswith(url) and key not in address for address in [page.url, *asked])

        listeners = {"request": lambda request: asked.append(request.url), "console": note_violation}
        for event, listener in (listeners | {"pageerror": lambda error: errors.append(error)}).items():
            page.on(event, listener)
            afterwards.callback(page.remove_listener, event, listener)
        afterwards.callback(leave, page, url)
        afterwards.callback(check)
        page.goto(url)
        console = Console(page, url, screen == "phone")
        console.sign_in(key)
        playwright.expect(page.locator(".freshness")).to_have_text("Live")
        return console

    def leave(page, url):
        page.evaluate("sessionStorage.clear()")
        page.unroute_all(behavior="ignoreErrors")
        page.clock.resume()
        page.goto(f"{url}/health")

    with ExitStack() as afterwards:
        yield start


@pytest.fixture(params=sized(["phone"], [*SCREENS]))
def console(request, open_console, served, user):
    """A test that uses it runs on a phone, and in the soak at a desk too."""
    return open_console(served.url, user.key, request.param)


@pytest.fixture(params=sized(["desk"], [*SCREENS]))
def desk(request, open_console, served, user):
    """A test that uses it runs at a desk, and in the soak on a phone too."""
    return open_console(served.url, user.key, request.param)


class Colleague:
    """A second operator, who works in Python on the same tenant."""

    def __init__(self, node):
        self.node = node

    def asking(self, name, source=TOOL, event=1):
        handle = self.node.create(source, ask=["host"], name=name)
        handle.submit(event)
        return handle

    def in_doubt(self, name, source=TOOL):
        handle = self.node.create(source, allow=["host"], name=name)
        handle.take(handle.submit(1).operation)
        return handle

    def carry_out(self, handle, value=1):
        taken = handle.take(handle.approve(handle.inspect().operation).operation)
        return handle.outcome(taken.operation, taken.attempt, value)


@pytest.fixture
def colleague(served, user):
    with cell.open(served.shell.store, tenant=user.tenant) as node:
        yield Colleague(node)
