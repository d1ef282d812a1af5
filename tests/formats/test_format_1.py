"""What format 1 stored, which every later version must open and continue. Never make these fixtures again.

`store-1` (with rows in its tables and in its journal), `postgres-1` (gzipped SQL) and `bundle-1` hold the same:

| Cell | Is |
|---|---|
| total, large | A counter at 12; a map of 300 keys, in chunks |
| library | Has used every built-in and caught many faults, so `verify` notices a change to their steps or words |
| suspended | Waits in a loop inside a closure for its second act |
| timer, sleeper | Have an overdue message to itself; an overdue sleep, and then a call to `echo` |
| unknown | Has an attempt without a result, and an event queued behind it |
| halved | Faulted after an effect, and is paused |
| asking | Belongs to the tenant acme, and waits for approval |

A purged cell has spent the nonce `spent`. `agent-1` has a memory, a saved state and a run that waits for approval.
"""

import gzip
import json
import shutil
from pathlib import Path

import httpx
import psycopg
import pytest

import cell
import scripted
from cell_agent import Memory
from cell_agent.runs import Run
from cell_agent.states import States
from support import assert_counts_agree

HERE = Path(__file__).parent
KEY = f"cell_{'0' * 12}_{'0' * 64}"


@pytest.fixture(params=["store", "postgres", "bundle"])
def old(request, sh):
    if request.param == "store":
        shutil.copytree(HERE / "store-1", sh.store)
    elif request.param == "postgres":
        sh.store = request.getfixturevalue("database")
        with psycopg.connect(sh.store) as connection:
            connection.execute(gzip.decompress((HERE / "postgres-1").read_bytes()))
    else:
        sh("import", HERE / "bundle-1")
        sh("resume", "--imported")
    return sh


def test_it_opens_whole_and_goes_on(old):
    assert old("verify")["cells"] == 10
    old("work", "--until-idle")
    with cell.open(old.store) as node:
        assert assert_counts_agree(node).attention.unknown_outcomes >= 1
        assert node.cell("total").submit(5, nonce="second").duplicate
        assert node.cell("total").submit(1).state == 13
        assert node.cell("large").submit("key-7").state == {f"key-{n}": n + (n == 7) for n in range(300)}
        assert node.cell("library").submit(5).reply == 20
        assert [node.cell(name).inspect().state for name in ("timer", "sleeper")] == ["rang", "woke"]
        assert [(row.name, row.lifecycle) for row in node.list(faulted=True)] == [("halved", "paused")]
        with pytest.raises(cell.Conflict):
            node.cell("total").submit(1, nonce="spent")

        suspended, unknown = node.cell("suspended"), node.cell("unknown")
        view = suspended.inspect()
        view = view if view.attempt else suspended.take(view.operation)
        assert suspended.outcome(view.operation, view.attempt, 20).state == [110, 120]
        view = unknown.inspect()
        assert view.status == "unknown-outcome"
        view = unknown.outcome(view.operation, view.attempt, 9)
        assert (view.state, view.arguments) == (9, 2)

        assert [(row.name, row.kind, row.half_done) for row in node.faults()] == [("halved", "bug", True)]
        halved = node.cell("halved")
        halved.upgrade("~mem + len(host(event))")
        halved.resume()
        assert halved.redrive().state == 4 and node.faults() == []
        assert node.verify().ok


@pytest.mark.parametrize("old", ["store", "postgres"], indirect=True)
def test_keys_and_terms_still_hold(old):
    assert "pay" in old("tenant", "list")["tenants"][0]["acts"]
    url = json.loads(old.start("serve", "--port", 0).stdout.readline())["url"]
    with httpx.Client(base_url=f"{url}/api/v1", headers={"authorization": f"Bearer {KEY}"}, trust_env=False) as client:
        (waiting,) = client.get("/operations").json()["operations"]
        answer = client.post(f"/cells/asking/operations/{waiting['operation']}/approve").json()
    assert answer["status"] == "awaiting-executor"


def test_an_agent_keeps_its_memory_its_states_and_its_run(tmp_path):
    with cell.open(shutil.copytree(HERE / "agent-1", tmp_path / "store")) as node, scripted.Model() as model:
        memory, states = Memory(node), States(node)
        assert {found.kind for found in memory.search("heron")} == {"note", "artifact", "turn"}
        assert (memory.bootstrap(), memory.hot(), states.pack().name) == ("A helper.", "Lately.", "kept")

        (waiting,) = node.pending()
        node.cell(waiting.cell).deny(waiting.operation)
        model.script = ["None."]
        assert Run(node, waiting.cell).advance(model.options())["steps"] == 2

        memory.close_scope(next(iter(memory.scopes)).id)
        assert [states.overview()["notes"], states.restore("one note")["notes"]] == [2, 1]
        assert node.verify().ok
