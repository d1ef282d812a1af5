"""`cell work`, and what is left when it is killed."""

import json
import signal

import pytest

import cell
from support import TOOL, eventually, kinds

DIES_ONCE = """
import os, cell

@cell.adapter("host", idempotent=%s)
def act(effect):
    first = not os.path.exists("effects")
    with open("effects", "a") as effects:
        print(effect.operation, file=effects)
    if first:
        os.kill(os.getpid(), 9)
    return 5
"""


def effects(sh):
    path = sh.directory / "effects"
    return path.read_text().split() if path.exists() else []


def test_a_worker_killed_after_its_effect_leaves_it_unknown_and_the_next_leaves_it_alone(sh):
    tool = sh.create(TOOL, "--allow", "host")
    sh("submit", tool, 1)
    adapters = sh.write("adapters.py", DIES_ONCE % False)
    assert sh.run("work", adapters).returncode == -9
    sh("work", adapters, "--until-idle")
    view = sh("inspect", tool)
    assert (view["status"], effects(sh)) == ("unknown-outcome", [view["operation"]])
    assert sh.follow_next(view, "5")["state"] == 5


def test_an_idempotent_adapter_is_retried_under_the_same_operation(sh):
    tool = sh.create(TOOL, "--allow", "host")
    operation = sh("submit", tool, 1)["operation"]
    adapters = sh.write("adapters.py", DIES_ONCE % True)
    assert sh.run("work", adapters).returncode == -9
    sh("work", adapters, "--until-idle")
    assert (sh("inspect", tool)["state"], effects(sh)) == (5, [operation, operation])


@pytest.mark.soak
def test_the_lease_of_a_worker_that_did_not_hold_the_store_lapses(sh):
    with cell.open(sh.store) as node:
        tool = node.create(TOOL, allow=["host"])
        tool.submit(1)
        assert sh.run("work", sh.write("adapters.py", DIES_ONCE % False)).returncode == -9
        assert tool.inspect().status == "running"
        eventually(lambda: tool.inspect().status == "unknown-outcome", seconds=15)


@pytest.mark.parametrize(
    ("command", "status", "state"),
    [
        ("cat", "idle", "$(touch pwned); 'x'"),
        ('printf \'"%s %s"\' "$CELL_ACT" "${#CELL_OPERATION}"', "idle", "host 64"),
        ("true", "idle", None),
        ("echo declined >&2; exit 10", "idle", "declined"),
        ("exit 1", "unknown-outcome", 0),
        ("echo done", "unknown-outcome", 0),
        ("sleep 30", "unknown-outcome", 0),
    ],
)
def test_any_program_can_be_an_adapter(sh, command, status, state):
    with cell.open(sh.store) as node:
        tool = node.create("try { host(event) } catch reason { reason }", allow=["host"])
        tool.submit("$(touch pwned); 'x'")
        sh("work", "--exec", f"host={command}", "--timeout", 1, "--until-idle")
        assert (tool.inspect().status, tool.inspect().state) == (status, state)
    assert not (sh.directory / "pwned").exists()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_finishes_the_effects_under_way_and_takes_no_more(sh, stop):
    fan = sh.create("host::slow.all(range(5))", "--allow", "slow")
    worker = sh.start(
        "work", "--concurrency", 2, "--exec", "slow=echo x >> effects; until [ -e go ]; do sleep .02; done"
    )
    sh("submit", fan, 0)
    eventually(lambda: len(effects(sh)) == 2)
    worker.send_signal(stop)
    assert [row["status"] for row in sh("pending")["operations"]].count("running") == 2
    sh.write("go", "")
    assert json.loads(worker.communicate(timeout=30)[0])["outcomes"] == 2
    assert [row["status"] for row in sh("pending")["operations"]] == ["awaiting-executor"] * 3


def test_bad_adapter_files_are_named(sh):
    assert "a.py:2" in sh.refused("invalid", "work", sh.write("a.py", "x = 1\nimport absent"))["error"]
    assert "no adapter" in sh.refused("invalid", "work", sh.write("b.py", "x = 1"))["error"]


@pytest.mark.usefixtures("anywhere")
def test_a_timer_fires_once_across_restarts_also_when_overdue(sh):
    timer = sh.create(
        "if event == 0 { send(~self, 1, {after: 300}); } sleep(100); ~mem + event",
        "--allow",
        "send",
        "--allow",
        "sleep",
    )
    assert sh.follow_next(sh("submit", timer, 0))["status"] == "idle"
    for _ in range(3):
        worker = sh.start("work")
        eventually(lambda: sh("inspect", timer)["state"] == 1)
        worker.kill()
    with cell.open(sh.store) as node:
        assert kinds(node.cell(timer)).count("event") == 2


@pytest.mark.usefixtures("anywhere")
@pytest.mark.soak
def test_200_unknown_outcomes_are_found_and_settled(sh):
    with cell.open(sh.store) as node:
        for n in range(200):
            tool = node.create(TOOL, allow=["host"])
            tool.take(tool.submit(n).operation)
    rows = sh("pending", "--status", "unknown-outcome")["operations"]
    verdicts = [{"reason": "lost"}, {"retry": True}, *({"value": row["arguments"]} for row in rows[2:])]
    lines = "".join(json.dumps(row | verdict) + "\n" for row, verdict in zip(rows, verdicts, strict=True))
    assert sh("settle", "--lines", "-", stdin=lines)["settled"] == 200
    assert len(sh("list", "--status", "idle")["cells"]) == 198
    assert "Row 1" in sh.refused("invalid", "settle", "--lines", "-", stdin=json.dumps(rows[0]))["error"]


@pytest.mark.usefixtures("anywhere")
def test_wait_and_follow_see_what_a_worker_does(sh):
    tool = sh.create(TOOL, "--allow", "host")
    follower = sh.start("history", tool, "--follow")
    assert sh("submit", tool, 1, "--wait", 0.1)["status"] == "awaiting-executor"
    sh.start("work", "--exec", "host=cat")
    assert sh("submit", tool, 2, "--wait", 30)["state"] == 3
    assert [json.loads(follower.stdout.readline())["index"] for _ in range(7)] == list(range(7))


def test_a_tenants_worker_leaves_the_others_operations_alone(anywhere):
    tenants = ("acme", "local", "other")
    for tenant in tenants:
        anywhere.create(TOOL, "--allow", "host", "--name", "tool", "--tenant", tenant)
        anywhere("submit", "tool", 1, "--tenant", tenant)

    def states():
        return [anywhere("inspect", "tool", "--tenant", tenant)["state"] for tenant in tenants]

    assert anywhere("work", "--exec", "host=echo 5", "--until-idle", "--tenant", "acme")["outcomes"] == 1
    assert states() == [5, 0, 0]
    anywhere("work", "--exec", "host=echo 7", "--until-idle")
    assert states() == [5, 7, 7]


def test_a_worker_tells_of_the_faults_that_follow_its_effects(sh):
    sh("submit", sh.create(TOOL, "--allow", "host"), 1)
    done = sh.run("work", "--exec", "host=echo []", "--until-idle")
    assert json.loads(done.stdout)["faults"] == 1 and "faulted" in done.stderr


def test_the_owner_sees_every_tenant_and_resumes_what_was_imported(sh):
    for tenant in ("acme", "local"):
        sh("submit", sh.create(TOOL, "--allow", "host", "--tenant", tenant), 1, "--tenant", tenant)
    sh("submit", by_hand := sh.create("0"), 1, "--queue-only")
    sh("pause", by_hand)
    assert [sh("export", "./part", *named)["cells"] for named in (["--tenant", "local"], [])] == [2, 3]
    sh.store += "-restored"
    sh("import", "part")
    assert len(sh("resume", "--imported")["resumed"]) == 2
    assert [row["cell"] for row in sh("list", "--status", "paused", "--all-tenants")["cells"]] == [by_hand]
    rows = sh("pending", "--status", "unknown-outcome", "--all-tenants")["operations"]
    assert [(row["tenant"], sh.follow_next(row, "5")["state"]) for row in rows] == [("acme", 5), ("local", 5)]
