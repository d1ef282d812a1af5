"""Apps from the command line: serving them, checking new code, and what the other commands make of their cells."""

import json
import re

import pytest

import cell
from cell.stores.memory import MemoryStore
from support import eventually

APP = """
import time
from dataclasses import dataclass
import cell

app = cell.App()

def witness(text):
    with open("notes", "a") as file:
        print(text, file=file)

@app.step
def note(text: str) -> str:
    witness(text)
    time.sleep(30 * (text == "slow"))
    return text

@app.workflow
async def flow(last: str) -> str:
    await note("a")
    await cell.receive({"op": "go"})
    return await note(last)

@app.actor
@dataclass
class Total:
    sum: int = 0

    def add(self, number: int) -> int:
        self.sum += number
        return self.sum

@cell.adapter("plain")
def plain(effect):
    return "from an adapter"
"""
RECEIVE_LINE = APP.split("\n").index('    await cell.receive({"op": "go"})') + 1
EARLIER = APP.replace('note("a")', 'note("b")')
LATER = APP.replace("note(last)", "note(last.upper())")
PATCHED = APP.replace('note("a")', 'note("b" if cell.patched("b") else "a")')
GO, ADD = '{"op": "go"}', '{"method": "add", "arguments": {"number": 2}}'


def work(sh, source=APP, *options):
    """Each version has a file of its own, so that no stale bytecode can stand in for it."""
    return sh("work", write(sh, source), "--until-idle", *options)


def write(sh, source):
    return sh.write(f"version{[APP, EARLIER, LATER, PATCHED].index(source)}.py", source)


def notes(sh):
    return (sh.directory / "notes").read_text().split()


@pytest.fixture
def shop(sh):
    """A store with a workflow that waits, one that is done, and an actor."""
    sh("deploy", write(sh, APP))
    with cell.open(sh.store) as node:
        node.start("flow", "waits", "z")
        node.start("flow", "done", "z").submit(json.loads(GO))
        node.cell("Total/t").submit(json.loads(ADD))
    work(sh)
    return sh


def test_work_deploys_and_serves_an_app_beside_adapters_on_each_store(anywhere):
    sh = anywhere
    (sh.directory / "shop").mkdir()
    sh.write("shop/app.py", APP)
    assert sh("work", "shop.app:app", "--until-idle")["programs"] == ["Total", "flow"]
    sh("start", "flow/1", '"z"')
    assert "the Python program `flow`" in sh("inspect", "flow/1")["unserved"]
    sh("submit", "flow/1", GO)
    assert sh("work", "shop.app", "--until-idle")["acts"] == ["note", "plain"]
    assert (sh("inspect", "flow/1")["state"], notes(sh)) == ("z", ["a", "z"])
    assert sh("verify", "--app", "shop.app:app")["python"] == {"replayed": 1, "not_replayed": 0}


def test_a_module_with_two_apps_is_refused(sh):
    refusal = sh.refused("invalid", "work", sh.write("two.py", APP + "other = cell.App()"), "--until-idle")
    assert "2 apps" in refusal["error"]


def test_the_timeout_is_for_steps_too(sh):
    work(sh)
    sh("start", "flow/1", '"slow"')
    sh("submit", "flow/1", GO)
    assert work(sh, APP, "--timeout", 0.2)["unknown"] == 1


def test_a_server_runs_an_app_and_a_worker_over_http_waits_for_its_deploy(sh):
    keys = {tenant: sh("key", "create", "--tenant", tenant, "--role", "admin")["key"] for tenant in ("local", "acme")}
    store, other = sh.store, sh.write("other.py", APP.replace("def flow", "def remote").replace("note", "remote_note"))
    url = json.loads(sh.start("serve", write(sh, APP), "--port", 0).stdout.readline())["url"]
    with cell.open(url, key=keys["local"]) as node:
        assert node.cell("Total/t").submit(json.loads(ADD), wait=30).reply == 2

    sh.store, sh.environment["CELL_API_KEY"] = url, keys["acme"]
    worker = sh.start("work", other)
    warning = worker.stderr.readline()
    assert "not deployed: the program `remote`" in warning and "cell deploy MODULE:APP --tenant acme" in warning
    sh.refused("denied", "deploy", other)
    sh.store = store
    sh("deploy", other, "--tenant", "acme")
    with cell.open(url, key=keys["acme"]) as node:
        run = node.start("remote", "1", "z")
        eventually(lambda: run.inspect().status == "receiving")
        sh.store = url
        assert sh("check", other)["checked"] == 1
        run.submit(json.loads(GO))
        assert run.result(30) == "z"
    assert (sh.directory / "remote_notes").read_text().split() == ["a", "z"]


def test_check_exits_with_the_differences_and_changes_nothing(shop):
    before = shop("list"), shop("programs"), notes(shop)
    assert shop("check", write(shop, LATER)).items() >= {"ok": True, "checked": 1}.items()
    done = shop.run("check", write(shop, EARLIER))
    (found,) = json.loads(done.stdout)["differences"]
    assert (done.returncode, found["name"], found["line"]) == (1, "flow/waits", RECEIVE_LINE - 1)
    assert f"version1.py:{RECEIVE_LINE - 1}" in shop.on_terminal("check", "version1:app")
    renamed = shop.write("renamed.py", APP.replace("def flow", "def other"))
    assert shop("check", renamed)["not_in_app"] == {"flow": 1}
    assert (shop("list"), shop("programs"), notes(shop)) == before


def test_verify_says_what_it_replayed(shop):
    assert shop("verify")["python"] == {"replayed": 0, "not_replayed": 3}
    assert shop("verify", "--app", write(shop, APP))["python"] == {"replayed": 3, "not_replayed": 0}
    assert shop("verify", "Total/t", "--app", write(shop, APP))["python"] == {"replayed": 1, "not_replayed": 0}
    miscounting = shop.write("miscounting.py", APP.replace("+= number", "-= number"))
    (found,) = shop.refused("conflict", "verify", "--app", miscounting)["differences"]
    assert found["name"] == "Total/t" and "-2" in found["reason"]


def test_the_terminal_says_where_it_waits(shop):
    shown = {command: shop.on_terminal(command, "flow/waits") for command in ("inspect", "history")}
    assert re.search(rf"version0.py:{RECEIVE_LINE}\s", shown["inspect"]) and "python__" not in shown["inspect"]
    assert f"waits at version0.py:{RECEIVE_LINE}" in shown["history"] and "Python code" in shown["history"]
    assert "workflow, in Python" in shop.on_terminal("programs")
    with cell.open(shop.store) as node:
        handle = node.cell("flow/done")
        records = [record for commit in handle.history().history for record in commit.records]
        assert all(all(handle.show(record.id).links.values()) for record in records)


@pytest.mark.parametrize("way", ["import", "repair"])
def test_a_copy_of_the_store_goes_on(shop, way):
    copy = str(shop.directory / "copy")
    if way == "import":
        shop("export", "all.bundle")
        shop.store = copy
        shop("import", "all.bundle")
    else:
        shop("repair", copy)
        shop.store = copy
    shop("resume", "--imported")
    shop("submit", "flow/waits", GO)
    work(shop)
    assert (shop("inspect", "flow/waits")["state"], sorted(notes(shop))) == ("z", ["a", "a", "z", "z"])
    assert shop("purge", "flow/done")["purged"]
    assert shop("verify", "--app", write(shop, APP))["python"] == {"replayed": 2, "not_replayed": 0}


def test_rune_takes_over_a_python_program_and_gives_it_back(shop):
    rune = shop.write("Total.rune", "({sum: ~mem.sum + 100})")
    for refused in (
        ("upgrade", "Total/t", rune),
        ("upgrade", "Total/t", rune, "--dry-run"),
        ("deploy", rune, "--dry-run"),
    ):
        shop.refused("conflict", *refused)
    shop("deploy", rune)
    assert shop("submit", "Total/t", "null")["state"] == {"sum": 102}
    shop("deploy", write(shop, APP))
    shop("submit", "Total/t", ADD)
    work(shop)
    shop("export", "all.bundle")
    shop.store += "-copy"
    shop("import", "all.bundle")
    assert shop("inspect", "Total/t")["state"] == {"sum": 104}
    assert shop("verify", "--app", write(shop, APP))["python"]["replayed"] == 3


def app_of(source, calls):
    names = {}
    exec(compile(source, "app.py", "exec"), names)
    names["witness"] = calls.append
    return names["app"]


def test_the_code_changes_under_a_hundred_waiting_workflows():
    store, calls = MemoryStore(), []

    def node_with(source):
        return cell.testing.Node(app=app_of(source, calls), store=store)

    with node_with(APP) as node:
        for key in range(100):
            node.start("flow", key, "z")
        checks = [node.check(app_of(source, calls)) for source in (LATER, PATCHED, EARLIER)]
    assert [(each.ok, each.checked, each.different) for each in checks] == [(True, 100, 0)] * 2 + [(False, 100, 100)]
    assert calls == ["a"] * 100

    # A quarter of them meet each edit and its cure. Where the code stays as it is, the cure is a loose redrive.
    for quarter, (edit, cure) in enumerate([(LATER, LATER), (EARLIER, APP), (EARLIER, PATCHED), (EARLIER, EARLIER)]):
        names, last = [f"flow/{key}" for key in range(quarter, 100, 4)], "Z" if edit is LATER else "z"
        calls.clear()
        with node_with(edit) as node:
            for name in names:
                node.cell(name).submit({"op": "go"})
            if edit is EARLIER:
                assert (len(node.list(status="stuck")), len(node.faults()), calls) == (25, 25, [])
            if cure is EARLIER:
                assert node.redrive(program="flow", loose=True).done == 25
        with node_with(cure) as node:
            assert ([node.cell(name).result(0) for name in names], calls, node.faults()) == (
                [last] * 25,
                [last] * 25,
                [],
            )
            assert node.cell(names[0]).verify(app=app_of(cure, calls)).python.replayed == 1


def test_status_on_a_terminal_shows_a_workers_steps_without_the_runtimes_acts(sh):
    app = cell.App()
    app.step(name="note")(lambda: None)

    @app.workflow
    async def flow(_: None) -> None: ...

    with cell.open(sh.store, app=app) as node:
        eventually(lambda: node.status().workers)
        shown = sh.on_terminal("status")
    assert "  note" in shown and "python__" not in shown


def test_answers_leave_out_the_runtimes_own_grants_and_a_list_shows_endings(shop):
    answers = [shop("deploy", write(shop, APP)), shop("inspect", "flow/waits"), shop("grant", "flow/waits", "note")]
    assert all('"note": "allow"' in text and "python__" not in text for text in map(json.dumps, answers))
    assert re.search(r"flow/done .*done", shop.on_terminal("list"))


def test_until_idle_finishes_the_workflows_that_its_code_lets_go_on(shop):
    shop("submit", "flow/waits", GO)
    assert work(shop, EARLIER)["faults"] == 1
    work(shop, PATCHED)
    assert shop("inspect", "flow/waits")["ending"] == "done"


def test_a_command_that_finds_nothing_names_the_other_tenants(sh):
    with cell.open(sh.store, tenant="acme") as node:
        node.create("~mem", name="total")
    assert "also has 'acme'" in sh.refused("not-found", "inspect", "total")["error"]
    for command in (["faults"], ["list", "--limit", 5], ["status"]):
        assert "also has 'acme'" in sh.run(*command).stderr
    assert sh.run("faults", "--tenant", "acme").stderr == ""
