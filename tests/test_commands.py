"""A command is declared once, and the layers round it are typed and have no cycles."""

import ast
import graphlib
import re
import subprocess
import sys

import httpx

from support import COUNTER, ROOT

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)[1]
CALLER = """
import asyncio, sys, cell
from cell.client.handle import CellMethods
from cell.client.methods import command_method
command_method(Stop).__set_name__(CellMethods, "stop")

async def awaited():
    async with cell.open_async(sys.argv[1]) as node:
        return await node.cell("total").stop()

for store, key in ((sys.argv[1], None), (sys.argv[2], sys.argv[3])):
    with cell.open(store, key=key) as node:
        node.cell("total").resume()
        view = node.cell("total").stop(gently=True)
        assert (view.left, view.lifecycle) == (0, "paused")
assert asyncio.run(awaited()).left == 0
"""


def test_the_command_that_contributing_shows_works_through_every_interface(sh):
    sh.create(COUNTER, "--name", "total")
    key = sh("key", "create")["key"]
    serving = "sys.argv[1:] = ['--store', sys.argv[1], 'serve', '--port', '0']\nimport cell_cli.__main__"
    url = re.search(r"http://[\d.:]+", sh.python(f"{EXAMPLE}\nimport sys\n{serving}").stdout.readline())[0]
    caller = sh.python(EXAMPLE + CALLER, url, key)
    assert caller.wait() == 0, caller.stderr.read()
    with httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, trust_env=False) as http:
        assert http.post("/api/v1/cells/total/stop", json={"gently": True}).json()["left"] == 0
        assert http.post("/api/v1/cells/total/stop", json={"gently": 1}).status_code == 400
        assert "left" in http.get("/openapi.json").json()["components"]["schemas"]["StopView"]["required"]


TYPED = """
import cell

def threads(node: cell.Node) -> int:
    handle = node.create("event", name="echo")
    view = handle.submit(1, nonce="n")
    view.stauts  # wrong
    view.status == "idel"  # wrong
    cell.opne("x")  # wrong
    handle.fork().submit(1)  # wrong
    handle.pause(after_curent=True)  # wrong
    node.cell("x").sumbit(1)  # wrong
    node.list(status="pasued")  # wrong
    node.pending()[0].atempt  # wrong
    assert view.status == "idle" and view["state"] and node.list(status="paused")[0].name
    return view.head.index + handle.history(limit=3).history[0].index + handle.pause(after_current=True).queued

async def awaited(node: cell.AsyncNode) -> int:
    handle = await node.create("event")
    await node.cell("x").sumbit(1)  # wrong
    await node.cell("x").submit(1, bogus=2)  # wrong
    (await handle.inspect()).stauts  # wrong
    handle.inspect().status  # wrong
    return (await node.cell("x").submit(1)).queued + (await (await node.cell("x")).inspect()).steps
"""


def test_a_users_misspelling_is_a_type_error(tmp_path):
    (program := tmp_path / "program.py").write_text(TYPED)
    line = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", str(program)]
    printed = subprocess.run(line, cwd=ROOT, capture_output=True, encoding="utf-8").stdout
    wrong = {number for number, text in enumerate(TYPED.split("\n"), 1) if text.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", printed))) == wrong, printed


def test_no_files_import_each_other():
    """Imports inside functions and those for type checkers count too."""
    modules = {
        ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
        for folder in ("model", "rune", "engine", "node", "agent", "cli")
        for path in (ROOT / folder).rglob("*.py")
    }
    imports = {module: set(imported_by(path, modules)) - {module} for module, path in modules.items()}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(modules)


def imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)
