"""The benchmarks run, and notice a wrong result. How fast anything is, is not tested."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"
BRIEFLY = ["--seconds", "0.02", "--rounds", "1", "--scale", "0.0001", "--no-peers"]

FAULTY_DRIVER = """
import sys
from contextlib import nullcontext
from workloads import events

sys.modules["drivers.faulty"] = sys.modules[__name__]

class Client:
    total = 0

    def add(self, name):
        self.total += 1
        return {answer}

    def read(self, name):
        return {stored}

def open_client(job):
    return nullcontext(Client())
"""

# The row `serial`, with that driver in place of cell's.
WITH_FAULTY_DRIVER = """
import sys, rows, run
row = rows.GROUPS["events"][0]
probe = row.ours.probe._replace(function="faulty:events", driver=rows.Driver("faulty", "faulty"))
rows.GROUPS["events"][0] = row._replace(ours=rows.Figure(probe), reference=1)
sys.exit(run.main())
"""


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("Before.\n<!-- results -->\nstale\n<!-- /results -->\nAfter.\n")
    return path


def bench(page, *words, program=("run.py",)):
    command = [sys.executable, *program, *BRIEFLY, "--directory", page.parent, "--write", "--page", page, *words]
    return subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, timeout=120)


def test_rows_come_out_and_are_written_to_the_page(page):
    done = bench(page, "--json", "serial", "effect-restate", "inspect-at", "last-page")
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert [row["name"] for row in answer["rows"]] == ["serial", "inspect-at", "last-page"]
    assert "effect-restate" in done.stderr
    for row in answer["rows"]:
        assert row["ratio"] == pytest.approx(row["cell"] / row["reference"])
    serial, inspect_at, _ = answer["rows"]
    assert (serial["met"], inspect_at["met"]) == (serial["ratio"] >= 1.5, inspect_at["ratio"] <= 1.5)

    text = page.read_text()
    assert text.startswith("Before.\n") and text.endswith("<!-- /results -->\nAfter.\n")
    assert "| serial " in text and "(page.svg)" in text and "stale" not in text
    assert {"cell", "eventsourcing"} <= {shape.text for shape in ElementTree.parse(page.with_suffix(".svg")).iter()}


@pytest.mark.parametrize(("answer", "stored"), [("min(self.total, 2)", "self.total"), ("self.total", "self.total - 1")])
def test_a_wrong_result_fails_the_run(page, monkeypatch, answer, stored):
    (page.parent / "faulty.py").write_text(FAULTY_DRIVER.format(answer=answer, stored=stored))
    monkeypatch.setenv("PYTHONPATH", str(page.parent))
    done = bench(page, "serial", program=("-c", WITH_FAULTY_DRIVER))
    assert done.returncode == 1
    assert "WrongResult" in done.stderr and "failed" in done.stdout
    assert "stale" in page.read_text()


def test_an_unknown_name_is_refused(page):
    done = bench(page, "cereal")
    assert done.returncode == 2 and "'cereal'" in done.stderr
