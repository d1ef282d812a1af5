"""Credentials, and a server as it is deployed."""

import json
import signal
import time

import httpx
import jwt
import pytest

from cell.server import keys
from cell_engine.commands.access import RevokeKey
from cell_engine.commands.tenants import AllowActs
from support import TOOL, eventually, sized

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_reader_and_a_revoked_key_are_told_why(console, colleague, served, user):
    page, reader = console.page, served.user(user.tenant, "reader")
    colleague.asking("payout")
    served.own(RevokeKey(keys.id_of(user.key)), user.tenant)
    console.skip_until(page.get_by_text("You were signed out. The key is unknown or revoked."))
    console.sign_in("wrong")
    expect(page.get_by_role("alert")).to_have_text("The key is unknown or revoked.")
    console.sign_in(reader.key)
    console.select("payout")
    expect(console.button("Approve…")).to_be_disabled()
    expect(console.selection).to_contain_text("needs the operator role. You are signed in with the reader role.")


def test_open_leads_from_an_empty_folder_to_the_console_by_a_link_that_works_once(sh, pages):
    given = sh.directory / "given"
    sh.environment["BROWSER"] = f"sh -c 'echo $0 > {given}' %s"
    announced = json.loads(sh.start("serve", "--port", 0, "--open").stdout.readline())
    url, link, page = announced["url"], announced["link"], pages["desk"]
    token = link.rpartition("/")[2]
    argument = eventually(lambda: given.exists() and given.read_text().strip())
    assert token not in argument
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        assert http.get("/api/v1/me", headers={"authorization": f"Bearer {token}"}).status_code == 401
        assert http.post("/sign-in", headers={"authorization": "Bearer wrong"}).status_code == 401

    page.goto(argument, wait_until="commit")
    expect(page.locator(".who")).to_have_text("local · admin")
    expect(page.locator("h1")).to_have_text("Nothing needs a person")
    assert page.url == f"{url}/#/overview"
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used")
    page.goto("about:blank")


@pytest.mark.soak
def test_a_jwt_over_https_on_postgresql_and_a_server_that_stalls(serve, sh, database, https, issuer, open_console):
    (url, key), sh.store = issuer, database
    server = serve("--issuer", url, "--audience", "cell", *https)
    server.own(AllowActs(["host"]), "acme")
    colleague = server.user("acme")
    claims = {"iss": url, "aud": "cell", "exp": time.time() + 600, "sub": "ops", "tenant": "acme", "role": "operator"}
    assert server.url.startswith("https://")
    for screen in sized(["desk"], ["phone", "desk"]):
        console = open_console(server.url, jwt.encode(claims, key, "ES256", {"kid": "one"}), screen)
        page = console.page
        colleague.post("/cells", source=TOOL, ask=["host"], name=screen)
        colleague.post(f"/cells/{screen}/events", event=1)
        console.select(screen)
        console.begin("Approve")

        server.process.send_signal(signal.SIGSTOP)
        console.attempt("Approve")
        expect(console.dialog).to_contain_text("Sending…")
        expect(console.button("Go back")).to_be_disabled()
        page.keyboard.press("Escape")
        expect(console.dialog).to_contain_text("cannot be called back")
        for _ in range(3):
            console.skip(10_000)
        expect(console.refusal).to_contain_text("may have been carried out")
        expect(page.locator(".freshness")).to_have_text("No answer")
        server.process.send_signal(signal.SIGCONT)

        console.finish("Approve")
        console.skip_until(page.get_by_text("Live", exact=True))
        expect(page.locator(".item")).to_have_count(0)
        records = [
            record for commit in colleague.get(f"/cells/{screen}/history")["history"] for record in commit["records"]
        ]
        assert [record["by"] for record in records if record["kind"] == "approval"] == ["jwt:ops"]
        page.goto(f"{server.url}/health")
