"""`cell.open` and the command line on a server's address. The embedded node's own tests run here again."""

import re
import runpy
import threading
import time
from inspect import signature

import pytest

import cell
from cell.stores.memory import MemoryStore
from support import CELL, COUNTER, ROOT, TOOL, Shell, eventually, kinds

SUITES = [ROOT / "tests" / name for name in ("node/test_cells.py", "node/test_operations.py", "node/test_adapters.py")]
SUITES.append(ROOT / "tests/history/test_past.py")
ACTS = {"host", *(act for suite in SUITES for act in re.findall(r"host::(\w+)", suite.read_text()))}

# These are the owner's, patch a limit, or need a ready cell to stay so, which a server's worker would run.
EMBEDDED_ONLY = {
    "test_an_id_comes_from_what_the_cell_is_made_of",
    "test_tenants_share_nothing",
    "test_a_full_inbox_delays_a_message",
    "test_queue_only_waits_for_run",
    "test_a_filtered_list_is_the_whole_list_filtered",
}
SETS_THE_CLOCK = {"advance", "now"}


def can_run_remotely(test):
    return {"node", "store"} & {*signature(test).parameters} and SETS_THE_CLOCK.isdisjoint(test.__code__.co_names)


for suite in SUITES:
    for name, test in runpy.run_path(str(suite)).items():
        if name.startswith("test_") and name not in EMBEDDED_ONLY and can_run_remotely(test):
            globals()[name] = test


@pytest.fixture
def store(served, monkeypatch):
    monkeypatch.setenv("CELL_API_KEY", served.user(acts=ACTS).key)
    return served.url


def remote_shell(directory, url, key):
    shell = Shell(directory, None)
    shell.environment |= {"CELL_STORE": url, "CELL_API_KEY": key}
    return shell


def test_a_bundle_travels_as_the_body(node, tmp_path):
    counter = node.create(COUNTER, name="counter")
    counter.submit(2)
    assert node.export(tmp_path / "bundle").cells == 1
    with cell.open(MemoryStore(), tenant=counter.submit(1).receipt["tenant"]) as copy:
        copy.import_(tmp_path / "bundle")
        assert copy.cell("counter").inspect().state == 2
        copy.create(COUNTER, initial=9, name="new").export(tmp_path / "bundle")
    assert len(node.import_(tmp_path / "bundle").receipts) == 1
    assert node.cell("new").inspect().state == 9


@pytest.mark.parametrize("address", ["http://cell.invalid", "https://me:secret@cell.invalid", "http://", "http://[::1"])
def test_a_key_is_not_sent_where_others_could_read_it(address, monkeypatch):
    monkeypatch.setenv("CELL_API_KEY", "cell_key")
    monkeypatch.setattr("socket.create_connection", lambda *_, **__: pytest.fail("it tried to connect"))
    with pytest.raises(cell.Invalid) as refusal:
        cell.open(address)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("key", ["", "cell_wrong"])
def test_a_missing_or_wrong_key_shows_at_once(served, key, monkeypatch):
    monkeypatch.setenv("CELL_API_KEY", key)
    with pytest.raises(cell.Denied, match="cell key create"):
        cell.open(served.url)


def test_the_command_line_is_a_client(served, user, tmp_path):
    sh = remote_shell(tmp_path, served.url, user.key)
    user.post("/cells", source=TOOL, allow=["host"], name="tool")
    assert sh("submit", "tool", 1)["status"] == "awaiting-executor"
    assert sh("work", "--exec", "host=echo 4", "--until-idle")["outcomes"] == 1
    assert user.get("/cells/tool")["state"] == 4
    for other in ("another", "local"):
        sh.refused("denied", "list", "--tenant", other)
    with cell.open(f"{served.url}/api/v1", key=user.key) as node:
        assert node.cell("tool").inspect().state == 4
        with pytest.raises(cell.Denied):
            cell.open(node, tenant="another")
    sh.refused("denied", "key", "create")


def test_a_remote_worker_survives_a_restart_of_the_server(serve, sh, monkeypatch):
    server = serve()
    user = server.user(acts=["host"])
    monkeypatch.setenv("CELL_API_KEY", user.key)
    effect = "host=echo x >> effects; while [ ! -e go ]; do sleep 0.02; done; cat; touch done"
    worker = sh.spawn([CELL, "--store", server.url, "work", "--exec", effect], env=None)
    with cell.open(server.url) as node:
        tool = node.create(TOOL, allow=["host"])
        tool.submit(3)
        eventually((sh.directory / "effects").exists)
        server.process.kill()
        server.process.wait()
        sh.write("go", "")
        eventually((sh.directory / "done").exists)
        serve(port=server.url.rpartition(":")[2])
        assert tool.submit(4, wait=30).state == 7
        assert kinds(tool).count("attempt") == len((sh.directory / "effects").read_text().split()) == 2
    assert worker.poll() is None


def test_https_needs_a_certificate_that_is_trusted(serve, https, sh, monkeypatch):
    server = serve(*https)
    monkeypatch.setenv("CELL_API_KEY", server.user().key)
    with pytest.raises(cell.Invalid, match="certificate"):
        cell.open(server.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(sh.directory / "chain"))
    with cell.open(server.url) as node:
        assert node.create(COUNTER).submit(1).state == 1


def test_closing_a_second_node_leaves_the_first_idle(served, user, monkeypatch):
    with cell.open(served.url, key=user.key) as node:
        threads = set(threading.enumerate())
        with cell.open(node):
            pass
        eventually(lambda: set(threading.enumerate()) <= threads)
        requests = []
        monkeypatch.setattr("http.client.HTTPConnection.request", lambda *request: requests.append(request))
        time.sleep(0.2)
        assert not requests
