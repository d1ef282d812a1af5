import json

import pytest

import cell
from cell_agent.workspace import open_toolbox


@pytest.fixture
def node(sh):
    with cell.open(sh.store) as opened:
        yield opened


def test_tools_and_rules_can_be_looked_at(sh, node):
    assert {"name": "run_command", "class": "exec"} in sh("agent", "tool", "list")["tools"]
    assert sh("agent", "tool", "describe", "fetch_url")["schema"]["required"] == ["url"]
    assert sh("agent", "policy", "check", "list_files", json.dumps({"path": sh.store}))["rule"] == "guard:protected"
    assert "edit-workspace" in sh.on_terminal("agent", "policy", "explain", "--pack", "coder")


def test_a_waiting_call_is_approved_from_another_process(sh, node):
    run = node.create("host::ask_1(event)", ask=["ask_1"], allow=["ask_1"], name="run-1")
    run.submit({"tool": "write_file"})
    [waiting] = sh("agent", "policy", "approve")["approvals"]
    assert waiting["call"] == {"tool": "write_file"}
    assert sh("agent", "policy", "approve", waiting["operation"][:6])["run"] == "run-1"
    assert run.inspect().status == "awaiting-executor"


def test_what_one_toolbox_remembers_the_next_recalls_once(sh, node):
    for _ in range(2):
        with open_toolbox(node, sh.directory) as box:
            box.run("remember", {"content": "The boiler is in the cellar."}, False, "operation-1")
    with open_toolbox(node, sh.directory) as box:
        assert box.run("recall", {"query": "where is the boiler?"}, False, "2") == "- The boiler is in the cellar."
