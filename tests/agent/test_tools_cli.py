import json

import pytest

import cell
import scripted
from cell_agent.workspace import open_toolbox
from scripted import call
from support import CELL, eventually


@pytest.fixture
def node(sh):
    with cell.open(sh.store) as opened:
        yield opened


def test_tools_and_rules_can_be_looked_at(sh, node):
    assert {"name": "run_command", "class": "exec"} in sh("agent", "tool", "list")["tools"]
    assert sh("agent", "tool", "describe", "fetch_url")["schema"]["required"] == ["url"]
    assert sh("agent", "policy", "check", "list_files", json.dumps({"path": sh.store}))["rule"] == "guard:protected"
    assert "edit-workspace" in sh.on_terminal("agent", "policy", "explain", "--pack", "coder")


@pytest.mark.soak
def test_a_run_uses_an_mcp_tool_once_another_process_approves(sh, node):
    server = f'command = ["{CELL}", "mcp", "--store", "other"]\nclasses = {{recall = "read_only"}}'
    sh("agent", "deploy", sh.write("agent.toml", f'name = "linked"\n[tools.mcp.other]\n{server}'))
    with scripted.Model() as model:
        model.script = [call("other__remember", content="blue door"), call("other__recall", query="door"), "Blue."]
        sh.environment |= model.variables()
        run = sh.start("agent", "run", "Note the door's colour.", "--wait", 60)
        eventually(lambda: node.pending(status="awaiting-approval"))
        [waiting] = sh("agent", "policy", "approve")["approvals"]
        assert (waiting["call"]["tool"], waiting["call"]["rule"]) == ("other__remember", "default:ask")
        sh("agent", "policy", "approve", waiting["operation"][:6])
        assert json.loads(run.communicate()[0])["answer"] == "Blue."
    assert json.loads(scripted.results(model.requests[-1])[1])["results"][0].endswith("] blue door")


def test_what_one_toolbox_remembers_the_next_recalls_once(sh, node):
    for _ in range(2):
        with open_toolbox(node, sh.directory) as box:
            box.run("remember", {"content": "The boiler is in the cellar."}, True, "operation-1")
    with open_toolbox(node, sh.directory) as box:
        (line,) = box.run("recall", {"query": "where is the boiler?"}, False, "2").splitlines()
        assert line.startswith("- [note_") and line.endswith("] The boiler is in the cellar.")
