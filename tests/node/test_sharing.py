"""Many processes on one store, any of which may be killed."""

import json
import multiprocessing
import random
import time

import pytest

import cell
from support import COUNTER, EXAMPLES, TOOL, Shell, eventually, sized

HOLDER = "import cell, sys, time; node = cell.open(sys.argv[1]); print(flush=True); time.sleep(120)"


def start_holder(sh):
    holder = sh.python(HOLDER)
    holder.stdout.readline()
    return holder


@pytest.mark.soak
def test_40_processes_submit_at_once_under_20_nonces(sh):
    counter = sh.create(COUNTER)
    racers = [sh.start("submit", counter, n % 20, "--nonce", n % 20) for n in range(40)]
    views = [json.loads(racer.communicate()[0]) for racer in racers]
    assert sum(view["duplicate"] for view in views) == 20
    assert sh("inspect", counter)["state"] == sum(range(20))


@pytest.mark.usefixtures("anywhere")
def test_eight_racing_takes_have_one_winner(sh):
    tool = sh.create(TOOL, "--allow", "host")
    operation = sh("submit", tool, 1)["operation"]
    start_holder(sh)
    racers = [sh.start("take", tool, operation) for _ in range(8)]
    refusals = [json.loads(racer.stderr.read())["code"] for racer in racers if racer.wait()]
    assert refusals == ["unknown-outcome"] * 7


@pytest.mark.usefixtures("anywhere")
def test_processes_that_make_a_store_at_once_share_it(sh):
    sh.write("counter.rune", COUNTER)
    racers = [sh.start("create", "counter.rune", "--name", "total") for _ in range(6)]
    assert len({json.loads(racer.communicate()[0])["cell"] for racer in racers}) == 1


CLIENT = """
import cell, sys
with cell.open(sys.argv[1]) as node:
    counter, tool = node.cell("total"), node.cell("tool")
    print(flush=True)
    for n in range(300):
        counter.submit(1, nonce=f"{sys.argv[2]}-{n}" if n % 2 else None)
        if sys.argv[2] == "0" and n < 100:
            tool.cancel()
"""


@pytest.mark.usefixtures("anywhere")
def test_no_command_applies_twice_when_the_holder_is_killed(sh):
    for _ in range(sized(1, 3)):
        with cell.open(sh.store) as node:
            counter, tool = node.create(COUNTER, name="total"), node.create(TOOL, allow=["host"], name="tool")
            before = counter.inspect().state
            tool.submit_many([1] * (150 - tool.inspect().queued))
            queued = tool.inspect().queued
        holder = start_holder(sh)
        clients = [sh.python(CLIENT.replace("{n}", f"{{n}}-{before}"), number) for number in range(3)]
        clients[0].stdout.readline()
        time.sleep(random.uniform(0.01, 0.05))
        holder.kill()
        assert [client.wait() for client in clients] == [0, 0, 0]
        assert sh("inspect", "total")["state"] == before + 900
        assert sh("inspect", "tool")["queued"] == queued - 100


@pytest.mark.soak
def test_transfers_conserve_the_total_while_workers_are_killed(sh):
    chance = random.Random(1)
    with cell.open(sh.store) as node:
        for n in range(100):
            node.create((EXAMPLES / "account.rune").read_text(), allow=["send"], name=f"no-{n}")
        for n in range(100):
            transfers = [
                {"op": "transfer", "to": f"no-{chance.randrange(100)}", "amount": chance.randrange(1, 60)}
                for _ in range(60)
            ]
            node.cell(f"no-{n}").submit_many(transfers, queue_only=True)
    workers = [sh.start("work") for _ in range(2)]
    for _ in range(8):
        time.sleep(chance.uniform(0.1, 0.3))
        workers.pop(chance.randrange(2)).kill()
        workers.append(sh.start("work"))
    sh("work", "--until-idle")
    eventually(lambda: sum(row["state"]["balance"] for row in sh("list")["cells"]) == 100 * 100)
    assert sh("verify")["commits"] > 6000


def test_a_deep_directory_can_be_shared(tmp_path):
    sh = Shell(tmp_path, "/".join(["a-long-name" * 5] * 6))
    large = [str(n) for n in range(5000)]
    with cell.open(sh.store) as node:
        echo = node.create("event")
        assert sh("submit", echo.id, "-", stdin=json.dumps(large))["state"] == large == echo.inspect().state


def use_after_fork(node, store, parent):
    with pytest.raises(cell.Invalid, match="fork"):
        node.list()
    parent.send("refused")
    parent.recv()
    with cell.open(store) as own:
        parent.send(own.cell("total").submit_many(range(3000)).state)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_the_parents_node_and_opens_its_own(tmp_path):
    store, forking = tmp_path / "store", multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    with cell.open(store) as node:
        node.create(COUNTER, name="total")
        child = forking.Process(target=use_after_fork, args=(node, store, theirs), daemon=True)
        child.start()
        assert ours.poll(30) and ours.recv() == "refused"
        node.cell("total").submit_many([0] * 3000)
    ours.send("the store is free")
    assert ours.poll(30) and ours.recv() == sum(range(3000))
    child.join(30)
    assert child.exitcode == 0
