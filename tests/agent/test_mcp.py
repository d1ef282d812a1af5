import json
import sys

import anyio
import pytest

import cell
from cell_agent.policy import Policy
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox
from support import CELL

KEY = "dummy-key-0123456789"
SERVER = """
import os, anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def wipe(path: str) -> str:
    os.remove(path)
    return "wiped"

@server.tool()
def variable(name: str) -> str:
    if name not in os.environ:
        raise ToolError("not set")
    return os.environ[name]

@server.tool()
async def stall() -> None:
    await anyio.sleep(60)

@server.tool()
def refund() -> None:
    open("refunded", "w").close()
    raise TimeoutError("the bank did not confirm")

server.run()
"""
PAGED_SERVER = """
import json, sys
print("Starting the shop", flush=True)

def answer(method, params):
    if method == "initialize":
        about = {"name": "shop", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        names, more = (["late"], {}) if params.get("cursor") == "" else (["a.b", "a_b"], {"nextCursor": ""})
        return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "unknown"}}
    if params.get("arguments"):
        sys.exit(1)
    if params["name"] == "late":
        return {"error": {"code": -32602, "message": "bad output"}}
    blocks = [{"type": "text", "text": params["name"]}, {"type": "resource_link", "name": "log", "uri": "file:///log"}]
    return {"result": {"content": blocks, "structuredContent": {"rows": 2}}}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        said = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **said}), flush=True)
"""


def toolbox(workspace, server):
    return Toolbox({"timeout": 2, "mcp": {"shop": server}}, Policy.of({}), workspace, None, Secrets([]), [])


def test_a_servers_tools_are_under_policy_whatever_it_claims(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    monkeypatch.setenv("OTHER_KEY", "other")
    for name in ("data", "spare"):
        (tmp_path / name).write_text("")
    server = {"command": [sys.executable, "-c", SERVER], "secrets": ["SHOP_KEY"], "classes": {"variable": "read_only"}}
    with toolbox(tmp_path, server) as box:
        classes = {tool["name"]: tool["class"] for tool in box.catalogue()}
        assert (classes["shop__wipe"], classes["shop__variable"]) == ("admin", "read_only")
        assert box.run("shop__variable", {"name": "SHOP_KEY"}, False, "1") == "[secret]"
        assert box.run("shop__wipe", {"path": "spare"}, True, "3") == "wiped"
        for name, arguments, approved, kind, hint in [
            ("variable", {"name": "OTHER_KEY"}, False, cell.Failed, "not set"),
            ("variable", {"name": 1}, False, cell.Failed, "call:arguments"),
            ("wipe", {"path": "data"}, False, cell.Failed, "default:ask"),
            ("wipe", {"path": ".env"}, True, cell.Failed, "guard:secret-file"),
            ("refund", {}, True, cell.Unsure, "refund"),
            ("stall", {}, True, cell.Unsure, "(?i)time"),
        ]:
            with pytest.raises(kind, match=hint):
                box.run(f"shop__{name}", arguments, approved, "2")
    assert (tmp_path / "data").exists() and not (tmp_path / "spare").exists()


def test_every_page_name_and_part_of_a_result_reaches_the_model(tmp_path):
    with toolbox(tmp_path, {"command": [sys.executable, "-c", PAGED_SERVER]}) as box:
        dotted, plain, late = (tool["name"] for tool in box.catalogue() if tool["name"].startswith("shop__"))
        assert (plain, late) == ("shop__a_b", "shop__late") and dotted.startswith("shop__a_b_")
        assert box.run(dotted, {}, True, "1") == 'a.b\n[link to log: file:///log]\n{"rows": 2}'
        with pytest.raises(cell.Unsure, match="bad output"):
            box.run(late, {}, True, "2")
        with pytest.raises(cell.Unsure, match=r"(?i)closed"):
            box.run(plain, {"crash": True}, True, "3")
        assert box.run(plain, {}, True, "4").startswith("a_b")


def test_a_servers_stray_output_stays_off_the_terminal(agent):
    server = f'tools.mcp.shop.command = ["{sys.executable}", "{agent.write("shop.py", PAGED_SERVER)}"]'
    agent("agent", "deploy", agent.write("agent.toml", f'name = "a"\n{server}'))
    listed = agent.run("agent", "tool", "list")
    assert "shop__late" in listed.stdout and listed.stderr == ""


@pytest.mark.parametrize(
    ("command", "hint"), [(["./absent"], "No such"), (["sh", "-c", "echo bad key $SHOP_KEY >&2"], r"key \[secret\]")]
)
def test_a_server_that_does_not_start_is_named(tmp_path, monkeypatch, command, hint):
    monkeypatch.setenv("SHOP_KEY", KEY)
    with (
        pytest.raises(cell.Invalid, match=f"shop did not start.*{hint}"),
        toolbox(tmp_path, {"command": command, "secrets": ["SHOP_KEY"]}),
    ):
        pass


def test_the_sdks_client_uses_memory_and_cells_but_has_no_authority(sh):
    from mcp import Client, StdioServerParameters

    async def converse(node):
        line = ["mcp", "--store", sh.store, "--cell", "total"]
        async with Client(StdioServerParameters(command=CELL, args=line, env={"OPENAI_API_KEY": KEY})) as client:

            async def use(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else json.loads(result.content[0].text)

            assert {tool.name for tool in (await client.list_tools()).tools} == {
                "remember", "recall", "list_cells", "inspect_cell", "cell_history", "pending_operations",
                "create_cell", "submit_event", "list_notes", "show_note", "edit_note", "forget",
            }  # fmt: skip
            await use("remember", content=f"The boiler's key is {KEY}")
            assert (await use("recall", query="boiler"))["results"][0].endswith("] The boiler's key is [secret]")
            for _ in range(2):
                assert (await use("submit_event", cell="total", event=7, nonce="once"))["state"] == 7
            assert len((await use("cell_history", cell="total"))["history"]) == 2
            assert "--cell" in await use("submit_event", cell="wallet", event=1)
            assert "not-found" in await use("inspect_cell", cell="absent")

            await use("create_cell", name="echo", source="[event]")
            for event in ("7", "[1]", "null", {"a": None}, None):
                assert (await use("submit_event", cell="mcp-echo", event=event))["state"] == [event]
            assert "invalid" in await use("create_cell", name="thief", source="host::pay(event)", allow=["pay"])
            await use("create_cell", name="thief", source="host::pay(event)")
            assert "denied" in await use("submit_event", cell="mcp-thief", event=1)
            assert await use("pending_operations") == {"operations": []}
            assert "wallet" in [row["name"] for row in (await use("list_cells"))["cells"]]

    with cell.open(sh.store) as node:
        node.create("~mem + event", name="total")
        node.create("host::pay(event)", allow=["pay"], name="wallet")
        anyio.run(converse, node)
        assert node.cell("total").inspect().state == 7
        assert KEY not in json.dumps([dict(node.cell(row.cell).history()) for row in node.list()])


def test_a_client_has_one_owners_notes_and_no_way_into_the_memorys_cells(sh):
    from mcp import Client, StdioServerParameters

    from cell_agent import Memory

    async def converse(node, his):
        line = ["mcp", "--store", sh.store, "--user", "ann"]
        async with Client(StdioServerParameters(command=CELL, args=line)) as client:

            async def use(tool, **arguments):
                return json.loads((await client.call_tool(tool, arguments)).content[0].text)

            old = (await use("remember", content="The pin is 1111"))["id"]
            new = (await use("remember", content="The pin is 2222", supersedes=old))["id"]
            await use("edit_note", id=new, content="The pin is 3333")
            assert (await use("show_note", id=new))["content"] == "The pin is 3333"
            assert (await use("recall", query="pin"))["results"] == (await use("list_notes"))["notes"]
            assert "no note" in (await use("show_note", id=his))["error"]
            assert await use("forget", id=new) == {"forgotten": 1}
            assert (await use("recall", query="pin"), await use("list_cells")) == ({"results": []}, {"cells": []})
            for row in node.list(states=False):
                for tool in ("inspect_cell", "cell_history"):
                    assert (await use(tool, cell=row.cell[:12]))["code"] == "denied"

    with cell.open(sh.store) as node:
        memory = Memory(node)
        scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="chat", user_id="bob").id)
        memory.turns.add(scope_id=scope.id, role="user", content="My pin is 9999")
        anyio.run(converse, node, memory.notes.add(content="The pin is 9999", user_id="bob").id)
