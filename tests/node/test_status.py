"""`status` and the metrics count what `list` and `pending` show, without reading the cells."""

import configparser
import re
import shlex
import shutil
import signal
import subprocess
import threading
from collections import Counter

import httpx
import psycopg
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import cell
from cell.stores.memory import MemoryStore
from cell_engine import keys
from cell_engine.port import Change, rows
from support import CELL, COUNTER, ROOT, TOOL, assert_counts_agree, eventually

DEPLOYMENT = (ROOT / "docs/guides/deployment.md").read_text()


def with_one_of_everything(node):
    node.deploy('workflow; receive { "go" => 1 / event }', "order")
    for key, (value, event) in enumerate([(1, None), (1, None), (1, "go"), (0, "go")]):
        order = node.start("order", str(key), value)
        if event:
            order.submit(event)
    node.create(TOOL, ask=["host"]).submit(1)
    batch = node.create("host.all([1, 2, 3])", allow=["host"], name="batch")
    batch.take(batch.submit(None).operation)
    node.create(COUNTER, name="counter").submit(1, queue_only=True)
    node.create(COUNTER).pause()


def test_the_counts_follow_every_change(node, tmp_path):
    assert node.status().ok
    with_one_of_everything(node)
    status = assert_counts_agree(node)
    assert (status.ok, status.attention) == (False, {"unknown_outcomes": 1, "approvals": 1, "faults": 1})
    assert (status.statuses["stuck"], status.endings, status.operations) == (1, {"done": 1}, 6)
    node.cell("batch").grant("host", ask=True)
    assert assert_counts_agree(node).attention.approvals == 3

    node.export(tmp_path / "bundle")
    with cell.open(tmp_path / "copy") as copy:
        copy.import_(tmp_path / "bundle")
        assert assert_counts_agree(copy).cells == 8
        assert copy.verify()
    node.cancel(program="order")
    node.purge(program="order")
    assert [row.program for row in assert_counts_agree(node).programs] == [None]
    assert node.verify()


def test_an_attempt_counts_as_running_while_its_worker_lives(store):
    finish = threading.Event()
    slow = cell.adapter("host", idempotent=True)(lambda effect: finish.wait() and 1)
    with cell.open(store, adapters=[slow]) as node:
        try:
            node.create(TOOL, allow=["host"]).submit(1, wait=0)
            node.create("host.all(range(40))", allow=["host"]).submit(1, wait=0)
            eventually(lambda: len(node.pending(status="running")) == 16)
            status = assert_counts_agree(node)
            assert (status.ok, status.timer_lag_ms, len(status.workers)) == (True, 0, 1)
        finally:
            finish.set()


class CountingStore(MemoryStore):
    reads = 0

    def get(self, key):
        self.reads += 1
        return super().get(key)

    def scan(self, start, stop, limit):
        found = super().scan(start, stop, limit)
        self.reads += 1 + len(found)
        return found


def test_status_and_a_first_page_read_no_more_rows_among_more_cells():
    def reads(cells):
        store = CountingStore()
        with cell.open(store) as node:
            node.deploy(TOOL, "tool", allow=["host"])
            for number in range(cells):
                node.cell(f"tool/{number}").submit(1)
            found = []
            for read in (
                node.status,
                lambda: node.list(program="tool", limit=20),
                lambda: node.list(status="unknown-outcome"),
                lambda: node.pending(limit=20),
            ):
                counts = []
                for _ in range(3):  # The node's own threads read a few rows now and then.
                    store.reads = 0
                    read()
                    counts.append(store.reads)
                found.append(min(counts))
            return found

    assert reads(400) == reads(40)


def test_verify_finds_a_wrong_count():
    store = MemoryStore()
    with cell.open(store) as node:
        node.create(COUNTER)
        ((key, _),) = rows(store, keys.COUNTS)
        store.commit(Change({}, {key: (2).to_bytes(8)}))
        with pytest.raises(cell.Corrupt, match="counts"):
            node.verify()


def test_no_commit_waits_for_a_count_that_another_transaction_holds(database):
    with cell.open(database) as node, psycopg.connect(database) as other:
        node.create(COUNTER)
        parts = "SELECT FROM cell.rows WHERE key > 'O' AND key < 'P' FOR UPDATE"
        assert other.execute(parts).rowcount == 1
        node.create(COUNTER)
        assert node.status().cells == 2
        other.rollback()
        node.create(COUNTER)
        assert (node.status().cells, other.execute(parts).rowcount) == (3, 1)


def test_the_check_fails_only_for_what_needs_a_person_and_timers_show_their_lag(sh):
    sh.create("sleep(event); host(1)", "--name", "late", "--allow", "sleep", "--ask", "host")
    sh.create('fail("no")', "--name", "refuser")
    sh.refused("faulted", "submit", "refuser", "1")
    sh("submit", "late", "50")
    status = eventually(lambda: (found := sh("status", "--check"))["timer_lag_ms"] and found)
    assert (status["faulted"], status["waiting"][0]["status"]) == (1, "sleeping")
    sh("work", "--until-idle")
    assert sh.run("status", "--check", "--all-tenants").returncode == 1
    assert "approvals: 1" in sh.on_terminal("status")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", DEPLOYMENT, re.DOTALL)[1]


def test_the_documented_unit_runs_a_worker_whose_metrics_feed_the_documented_alerts(sh):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(block("ini"))
    program, *words = shlex.split(unit["Service"]["ExecStart"].replace("9464", "0"))
    sh.write("adapters.py", 'import cell\nnotify = cell.adapter("notify")(lambda effect: None)')
    with cell.open(sh.store, tenant="acme") as node:
        with_one_of_everything(node)
    worker = sh.start(*words)
    url = re.search(r"http://127\.0\.0\.1:\d+", worker.stderr.readline())[0]
    with httpx.Client(base_url=url, trust_env=False) as http:
        assert http.get("/health").json() == {"ok": True}
        samples = [
            each for family in text_string_to_metric_families(http.get("/metrics").text) for each in family.samples
        ]
    totals = Counter()
    for sample in samples:
        assert sample.labels["tenant"] == "acme"
        totals[sample.name, sample.labels.get("reason")] += sample.value
    assert (totals["cell_cells", None], totals["cell_operations", None]) == (8, 6)
    for rule in yaml.safe_load(block("yaml"))["groups"][0]["rules"]:
        name, reason = re.search(r'(cell_\w+)(?:{reason="(\w+)"})?', rule["expr"]).groups()
        assert totals[name, reason] == 1 if reason else (name, reason) in totals
    taken = sh.refused("invalid", "work", "--metrics", url.rpartition(":")[2])
    assert "cannot listen" in taken["error"]
    worker.send_signal(signal.SIGTERM)
    assert worker.wait() == 0

    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed, so the unit was run and not parsed")
    path = sh.directory / sh.write("cell.service", block("ini").replace(program, str(CELL)))
    checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert checked.returncode == 0 and "cell.service" not in checked.stderr, checked.stderr


def test_schedules_are_counted_apart_from_the_cells_that_stand_alone():
    node = cell.testing.Node()
    node.deploy("workflow; 1", "report")
    for name in ("kept", "paused", "removed"):
        node.schedule(name, "0 2 * * *", "report")
    node.pause_schedule("paused")
    node.remove_schedule("removed")
    assert (node.status().schedules, node.status().programs) == (2, [])
    node.create("0")
    assert [(row.cells, row.lifecycles) for row in node.status().programs] == [(1, {"active": 1})]
