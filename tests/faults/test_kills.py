"""SIGKILL at random moments. CELL_SOAK_KILLS sets how many."""

import json
import os
import signal
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import cell
from faults import killing
from faults.wreckage import files
from support import eventually, kinds

KILLS = int(os.environ.get("CELL_SOAK_KILLS", "30"))
KILLS_PER_STORE = 100


def witnessed(directory):
    facts = defaultdict(list)
    for line in (directory / "witness").read_text().splitlines():
        if line.endswith(" ."):
            kind, *fact = json.loads(line[:-1])
            facts[kind].append(fact)
    return facts


def records(handle):
    page = handle.history(limit=4096, states=False)
    while True:
        yield from (record for commit in page.history for record in commit.records)
        if page.next is None:
            return
        page = handle.history(after=page.next, limit=4096, states=False)


@pytest.mark.parametrize("first", range(0, KILLS, KILLS_PER_STORE))
def test_kills_lose_nothing_acknowledged_and_repeat_no_effect(sh, tmp_path, monkeypatch, first):
    killer = sh.spawn(
        [
            sys.executable,
            "-Wignore::DeprecationWarning",
            Path(killing.__file__),
            tmp_path,
            str(min(KILLS - first, KILLS_PER_STORE)),
            str(first),
        ]
    )
    assert killer.communicate() == ("", "")
    assert not witnessed(tmp_path)["failed"]

    monkeypatch.chdir(tmp_path)  # the witness is there, and adapters start as the node opens
    with cell.open(sh.store, adapters=map(killing.adapter, killing.ACTS)) as node:
        sh("work", "--until-idle")
        eventually(lambda: killing.operate(node) or all(row.status == "idle" for row in node.list(states=False)))
        facts = witnessed(tmp_path)
        print({kind: len(found) for kind, found in facts.items()})
        admitted = {value for _, value in facts["admitted"]}
        eventually(lambda: admitted <= node.cell("tally").inspect().state.keys())
        assert admitted and set(node.cell("tally").inspect().state.values()) == {1}

        executions = Counter(value for value, _ in facts["effect"])
        assert set(executions.values()) == {1}
        asked = {value for name, value in facts["admitted"] if name.startswith(killing.ACTS)}
        assert asked <= executions.keys() | {value for (value,) in facts["settled"]}
        cells = {row.cell: row for row in node.list(states=False)}
        actors = [node.cell(id) for id, row in cells.items() if (row.name or "").startswith(killing.ACTS)]
        attempts = {record.id for actor in actors for record in records(actor) if record.kind == "attempt"}
        assert {attempt for _, attempt in facts["effect"]} <= attempts

        assert {id for (id,) in facts["imported"]} <= cells.keys()
        assert all(node.cell(id).inspect().state == 40 for _, id in facts["made"] if id in cells)
        assert not cells.keys() & {id for id, _ in facts["purged"]}
        assert node.verify().ok
    stored = b"".join(files(Path(sh.store)).values())
    assert not [secret for _, secret in facts["purged"] if secret.encode() in stored]
    made = dict(facts["made"])
    for path in tmp_path.glob("side-*"):  # some were cut short while they were being made
        with cell.open(path) as side:
            assert side.verify().ok and (path.name not in made or side.cell(made[path.name]).inspect().state == 40)


# It dies once its run has taken a third of a second, as a process does that takes all the memory.
DOOMED = """
import cell, os, signal, sys
signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
with cell.open(sys.argv[1]) as node:
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    node.cell("victim").run()
"""


def test_an_event_that_kills_its_process_each_time_ends_in_a_fault_and_the_inbox_moves_on(sh):
    with cell.open(sh.store) as node:
        victim = node.create("while event == 0 { } ~mem + event", name="victim", steps=10**12)
        victim.submit_many([0, 7], queue_only=True)
    assert [sh.python(DOOMED).wait() for _ in range(4)][:3] == [-signal.SIGKILL] * 3
    with cell.open(sh.store) as node:
        victim = node.cell("victim")
        assert kinds(victim)[-5:] == ["reservation"] * 3 + ["fault", "result"]
        assert (victim.inspect().state, victim.inspect().status) == (7, "idle")
        assert node.verify().ok
