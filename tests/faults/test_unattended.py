"""Real workers that are killed, with adapters that need nobody: a lookup, and limits that all workers share."""

import json
import signal
from collections import Counter
from itertools import accumulate
from subprocess import DEVNULL

import pytest

import cell
from support import TOOL, eventually, sized

# Each generation of workers starts with its clock moved on, so that an hour's outage takes seconds.
BANK = """
import os, random, time, cell

AHEAD, real_time = int(os.environ["MINUTES"]), time.time_ns
time.time_ns = lambda: real_time() + AHEAD * 60 * 10**9
chance = random.Random(os.environ["SEED"])

def maybe_die():
    if chance.random() < float(os.environ["DEADLY"]):
        os.kill(os.getpid(), 9)

def reach_bank():
    if 1 <= AHEAD <= 60:
        raise cell.Retry("the bank refuses connections")

@cell.adapter("host", backoff=30)
def charge(effect):
    maybe_die()
    reach_bank()
    with open("ledger", "a") as ledger:
        ledger.write(f"{effect.arguments}\\n")
    maybe_die()
    return 1

@charge.lookup
def find(effect):
    if os.environ.get("KILL_LOOKUPS"):  # A lookup that dies is waited for, for twenty seconds.
        maybe_die()
    reach_bank()
    if str(effect.arguments) not in open("ledger").read().split():
        raise cell.Absent
    return 1
"""


@pytest.mark.soak
def test_each_order_is_charged_once_through_kills_and_an_outage_of_an_hour(sh):
    orders, step, kills = sized(12, 1000), sized(30, 4), 0
    with cell.open(sh.store) as node:
        for number in range(orders):
            node.create(TOOL, allow=["host"], name=f"order {number}").submit(number)
    sh.write("ledger", "")
    sh.write("bank.py", BANK)
    for minutes in range(0, 500 * step, step):
        sh.environment |= {"MINUTES": str(minutes), "DEADLY": sized("0.15", "0.01"), "KILL_LOOKUPS": sized("", "1")}
        workers = [
            sh.start("work", "bank.py", "--until-idle", env=sh.environment | {"SEED": f"{minutes} {n}"}, stderr=DEVNULL)
            for n in range(2)
        ]
        codes = [worker.wait(600) for worker in workers]
        assert set(codes) <= {0, -signal.SIGKILL}
        kills += codes.count(-signal.SIGKILL)
        if not (pending := sh("pending")["operations"]):
            break
    charges = Counter((sh.directory / "ledger").read_text().split())
    assert not pending and charges == {str(number): 1 for number in range(orders)}
    assert minutes > 60 and kills >= 2
    with cell.open(sh.store) as node:
        assert {row.state for row in node.list()} == {1} and node.verify().ok
    print(f"{orders} orders, {kills} kills, {minutes} minutes")


LIMITED = """
import json, os, time, cell

@cell.adapter("host", concurrency=2, rate="5/second")
def call(effect):
    began = time.time()
    if effect.arguments == "die":
        os.kill(os.getpid(), 9)
    time.sleep(0.05)
    with open("calls", "a") as calls:
        calls.write(json.dumps([began, time.time()]) + "\\n")
    return 1
"""


def check_limits(sh, tools):
    eventually(lambda: all(tool.inspect().state == 1 for tool in tools), seconds=sized(60, 600))
    calls = [json.loads(line) for line in (sh.directory / "calls").read_text().splitlines()]
    edges = sorted(edge for began, ended in calls for edge in ((began, 1), (ended, -1)))
    assert len(calls) == len(tools) and max(accumulate(change for _, change in edges)) <= 2
    commits = (commit for tool in tools for commit in tool.history().history)
    starts = sorted(commit.at for commit in commits if any(record.kind == "attempt" for record in commit.records))
    # The nodes of a database each estimate its clock, so their times may differ a little.
    assert all(later - earlier >= 950 for earlier, later in zip(starts, starts[5:], strict=False))


def submitted(node, count, value=0):
    tools = [node.create(TOOL, allow=["host"]) for _ in range(count)]
    for tool in tools:
        tool.submit(value)
    return tools


@pytest.mark.soak
def test_limits_hold_across_three_workers(anywhere):
    anywhere.write("limited.py", LIMITED)
    with cell.open(anywhere.store) as node:
        for _ in range(3):
            anywhere.start("work", "limited.py")
        check_limits(anywhere, submitted(node, sized(11, 200)))


@pytest.mark.skipif(sized(True, False), reason="it waits for a lease to lapse, so only the soak runs it")
def test_the_places_of_killed_workers_come_back(anywhere):
    anywhere.write("limited.py", LIMITED)
    with cell.open(anywhere.store) as node:
        for _ in range(2):
            submitted(node, 1, "die")
            assert anywhere.run("work", "limited.py").returncode == -signal.SIGKILL
        for _ in range(3):
            anywhere.start("work", "limited.py")
        check_limits(anywhere, submitted(node, 20))
