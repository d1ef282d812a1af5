"""Commands, MCP servers and `--exec` programs end with their worker and at their time-out, descendants included."""

import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import cell
from cell.worker.programs import program_adapter
from cell_agent.policy import Policy
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox
from scripted import call
from support import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a supervisor adopt orphans")

# An orphan in a session of its own holds the lock for as long as it lives.
ESCAPE = "(setsid flock lock sh -c 'touch held; sleep 120' &); sleep 120"
# This server answers by hand, since the SDK's takes a second to import.
SERVER = f"""
import json, os, sys
for request in map(json.loads, sys.stdin):
    answer = {{"error": {{"code": -32601, "message": "unknown"}}}}
    if request["method"] == "initialize":
        about = {{"capabilities": {{"tools": {{}}}}, "serverInfo": {{"name": "s", "version": "1"}}}}
        answer = {{"result": {{"protocolVersion": "2025-06-18", **about}}}}
    elif request["method"] == "tools/list":
        answer = {{"result": {{"tools": [{{"name": "work", "inputSchema": {{"type": "object"}}}}]}}}}
    elif request["method"] == "tools/call":
        os.path.exists("held") or os.system({ESCAPE!r})
        answer = {{"result": {{"content": [{{"type": "text", "text": "started again"}}]}}}}
    if "id" in request:
        print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **answer}}), flush=True)
"""


def is_free(directory):
    with open(directory / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def kill_while_held(worker, directory):
    eventually((directory / "held").exists)
    assert not is_free(directory)
    worker.kill()
    worker.wait()
    eventually(lambda: is_free(directory))


@pytest.mark.parametrize("kind", ["confined", "unconfined", "server"])
def test_a_tool_ends_with_its_killed_run(agent, model, kind):
    if kind == "confined" and subprocess.run("unshare --map-root-user --mount true", shell=True).returncode:
        pytest.skip("there are no user namespaces here")
    tools = {
        "confined": "",
        "unconfined": "tools.confine = false",
        "server": f'tools.mcp.s.command = ["{sys.executable}", "{agent.write("server.py", SERVER)}"]',
    }
    agent("agent", "deploy", agent.write("agent.toml", f'name = "a"\n{tools[kind]}\n[[policy.allow]]\ntool = "*"'))
    model.script = [call("s__work") if kind == "server" else call("run_command", command=ESCAPE)]
    kill_while_held(agent.start("agent", "run", "work"), agent.directory)


def test_a_program_ends_with_its_killed_worker(agent):
    with cell.open(agent.store) as node:
        node.create("host::work(event)", allow=["work"]).submit(1)
    kill_while_held(agent.start("work", "--exec", f"work={ESCAPE}"), agent.directory)


def test_nothing_is_left_once_a_time_out_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tools = {"timeout": 1, "confine": False, "mcp": {"s": {"command": [sys.executable, "-c", SERVER]}}}
    effect = cell.Effect(None, "operation", "attempt", "cell", "work", "tenant", "event", 0)
    with Toolbox(tools, Policy.of({}), tmp_path, None, Secrets([]), []) as box:
        for overrun in (
            lambda: program_adapter("work", ESCAPE, timeout=1)(effect),
            lambda: box.run("run_command", {"command": ESCAPE}, True, "1"),
            lambda: box.run("s__work", {}, True, "2"),
        ):
            (tmp_path / "held").unlink(missing_ok=True)
            (tmp_path / "lock").touch()
            with pytest.raises(cell.Unsure, match="after 1 seconds"):
                overrun()
            assert is_free(tmp_path)
        (tmp_path / "held").touch()
        assert box.run("s__work", {}, True, "3") == "started again"


def test_a_program_outlives_the_thread_that_started_it():
    def start():
        line = cell.supervised(["sh", "-c", "echo ready; read word; exit $word"])
        process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        process.stdout.readline()
        return process

    with ThreadPoolExecutor() as pool:
        process = pool.submit(start).result()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.1)
    process.communicate(b"7\n")
    assert process.returncode == 7
