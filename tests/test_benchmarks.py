"""The benchmarks run, and notice a wrong result. How fast anything is, is not tested."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"
BRIEFLY = ["--seconds", "0.02", "--rounds", "1", "--scale", "0.0001", "--no-peers"]
STALE_PAGE = "Before.\n<!-- results -->\nstale\n<!-- /results -->\nAfter.\n"

FAULTY_DRIVER = """
import sys
from contextlib import nullcontext
from workloads import events, orders

sys.modules["drivers.faulty"] = sys.modules[__name__]

class Client:
    total = 0

    def add(self, name):
        self.total += 1
        return {answer}

    def order(self, key, number):
        self.total = number + 3
        return {answer}

    def read(self, name):
        return {stored}

    read_order = read

def open_client(job):
    return nullcontext(Client())
"""

# The row `serial`, with that driver in place of cell's, on the workload that the first argument names.
WITH_FAULTY_DRIVER = """
import sys, rows, run
row = rows.GROUPS["actors"][0]
probe = row.ours.probe._replace(function=f"faulty:{sys.argv.pop(1)}", driver=rows.Driver("faulty", "faulty"))
rows.GROUPS["actors"][0] = row._replace(ours=rows.Figure(probe), reference=1)
sys.exit(run.main())
"""

# The last three rows that are named get a fixed reference in place of their optional peers.
WITHOUT_PEERS = """
import sys, rows, run
for group in rows.GROUPS.values():
    group[:] = [row._replace(reference=1) if row.name in sys.argv[-3:] else row for row in group]
sys.exit(run.main())
"""


@pytest.fixture
def page(tmp_path):
    (tmp_path / "README.md").write_text(STALE_PAGE)
    path = tmp_path / "docs" / "performance.md"
    path.parent.mkdir()
    path.write_text(STALE_PAGE)
    return path


def bench(page, *words, program=("run.py",)):
    project = page.parents[1]
    command = [sys.executable, *program, *BRIEFLY, "--directory", project, "--write", "--project", project, *words]
    return subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, timeout=120)


@pytest.mark.soak
def test_rows_come_out_and_are_written_to_the_pages(page):
    names = ["order-commits", "effect-restate", "inspect-at", "order-python", "call", "wake"]
    done = bench(page, "--json", "--rounds", "2", "--minutes", "0.001", *names, program=("-c", WITHOUT_PEERS))
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    rows = {row["name"]: row for row in answer["rows"]}
    assert rows.keys() == {*names} - {"effect-restate"}
    assert "effect-restate" in done.stderr
    assert answer["conditions"].startswith("One round")
    for row in rows.values():
        assert row["ratio"] == pytest.approx(row["cell"] / row["reference"])
    assert rows["order-commits"]["met"] == (rows["order-commits"]["ratio"] >= 1)
    assert rows["inspect-at"]["met"] == (rows["inspect-at"]["ratio"] <= 1.5)

    text, readme = page.read_text(), (page.parents[1] / "README.md").read_text()
    for written in (text, readme):
        assert written.startswith("Before.\n") and written.endswith("<!-- /results -->\nAfter.\n")
        assert "| One order at a time, in Python " in written and "stale" not in written
    assert "| inspect-at " in text and "(performance.svg)" in text and "inspect" not in readme
    labels = {shape.text for shape in ElementTree.parse(page.with_suffix(".svg")).iter()}
    assert {"cell, threads", "cell, threads, in Python", "eventsourcing"} <= labels


def test_the_best_peer_is_the_one_with_the_highest_rate_or_the_least_time():
    program = """
import report, rows
ours, slow, fast = (rows.Probe("work", 1, rows.Driver(name, name)) for name in ("ours", "slow", "fast"))
samples = {probe: [{"ms": ms, "per_second": 1000 / ms}] for probe, ms in [(ours, 1), (slow, 8), (fast, 4)]}
for unit in ("ms", "per_second"):
    row = rows.Row("", "", rows.Figure(ours, unit), [rows.Figure(slow, unit), rows.Figure(fast, unit)], None)
    print(report.judge(row, samples).ratio)
assert len(rows.LEADING) == 10 and {*rows.HEADLINE} <= {*rows.LEADING}
assert not rows.INITDB or {*rows.LEADING} <= {row.name for name in rows.WORKFLOWS for row in rows.GROUPS[name]}
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=BENCHMARKS).split() == [b"0.25", b"4.0"]


@pytest.mark.parametrize("workload", ["events", "orders"])
@pytest.mark.parametrize(("answer", "stored"), [("min(self.total, 2)", "self.total"), ("self.total", "self.total - 1")])
def test_a_wrong_result_fails_the_run(page, monkeypatch, workload, answer, stored):
    (page.parent / "faulty.py").write_text(FAULTY_DRIVER.format(answer=answer, stored=stored))
    monkeypatch.setenv("PYTHONPATH", str(page.parent))
    done = bench(page, "serial", program=("-c", WITH_FAULTY_DRIVER, workload))
    assert done.returncode == 1
    assert "WrongResult" in done.stderr and "failed" in done.stdout
    assert "stale" in page.read_text()


def test_an_unknown_name_is_refused(page):
    done = bench(page, "cereal")
    assert done.returncode == 2 and "'cereal'" in done.stderr
