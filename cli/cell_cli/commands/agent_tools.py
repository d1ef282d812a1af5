"""What the agent may do: its policy, tools and plugins. And `cell mcp`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cell
from cell.extras import import_extra
from cell_cli.common import SETTINGS, command, fields, group, open_node, show
from cell_cli.inputs import read_value

if TYPE_CHECKING:
    from cell_agent.tools import Toolbox

pack_option = click.option("--pack", metavar="PACK", help="Try this pack in place of the deployed one.")
workspace_option = click.option(
    "--workspace", type=click.Path(path_type=Path), default=".", help="Where the agent works.  [default: here]"
)


@contextmanager
def open_agent(create: bool = False) -> Iterator[cell.Node]:
    import_extra("tantivy", "agent")
    with open_node(create=create, waits=True) as node:
        yield node


@contextmanager
def open_tools(pack: str | None, workspace: Path) -> Iterator["Toolbox"]:
    with open_agent() as node:
        from cell_agent import Memory
        from cell_agent.packs import read_pack
        from cell_agent.workspace import current_pack, toolbox_of

        with toolbox_of(node, read_pack(pack) if pack else current_pack(node), workspace, Memory(node)) as toolbox:
            yield toolbox


def show_table(name: str, rows: list[dict[str, Any]]) -> None:
    if SETTINGS.json or not sys.stdout.isatty():
        return show({name: rows})
    from cell_cli.terminal import safe, table

    texts = [
        [safe(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for v in row.values()] for row in rows
    ]
    click.echo(table([key.upper() for row in rows[:1] for key in row], texts, f"no {name}"))


@group("policy", "cell agent policy explain")
def policy() -> None:
    """See what the agent may do, and answer what it asks."""


@command("check", """cell agent policy check read_file '{"path": "../notes.txt"}'""")
@click.argument("name", metavar="TOOL")
@click.argument("arguments", default="{}")
@pack_option
@workspace_option
def check_call(name: str, arguments: str, pack: str | None, workspace: Path) -> None:
    """Judge a call without running it. ARGUMENTS is JSON, @file, or - for standard input."""
    given = read_value(arguments)
    with open_tools(pack, workspace) as toolbox:
        decision = toolbox.decide(name, given)
    show(decision._asdict())


@command("explain", "cell agent policy explain")
@pack_option
@workspace_option
def explain(pack: str | None, workspace: Path) -> None:
    """List every rule, in the order in which they are tried."""
    with open_tools(pack, workspace) as toolbox:
        rules = toolbox.policy.explain()
    show_table("rules", [rule._asdict() for rule in rules])


@command("approve", "cell agent policy approve", "cell agent policy approve 3f9a1c")
@click.argument("operation", required=False)
@click.option("--deny", "reason", metavar="REASON", help="Refuse it instead. The model is told the reason.")
@click.option("--by", default="operator", show_default=True, help="Who approves it, for the record.")
def approve_call(operation: str | None, reason: str | None, by: str) -> None:
    """Approve a tool call that waits. Without OPERATION, list those that do."""
    with open_agent() as node:
        waiting = [row for row in node.pending(status="awaiting-approval") if row.act.startswith("ask_")]
        if operation is None:
            if reason is not None:
                raise click.UsageError("--deny needs an OPERATION")
            rows = [{"operation": row.operation, "run": row.name, "call": row.arguments} for row in waiting]
            return show_table("approvals", rows)
        found = [row for row in waiting if len(operation) >= 6 and row.operation.startswith(operation)]
        if len(found) != 1:
            raise cell.NotFound(f"{operation} is not one waiting call; `cell agent policy approve` lists them")
        run, operation = node.cell(found[0].cell), found[0].operation
        view = run.approve(operation, by=by) if reason is None else run.deny(operation, reason)
    verdict = "approved" if reason is None else "denied"
    show(fields({verdict: operation, "run": view.name, "next": f"cell agent run --continue {view.name}"}))


@group("tool", "cell agent tool list")
def tool() -> None:
    """See the agent's tools."""


@command("list", "cell agent tool list")
@pack_option
@workspace_option
def list_tools(pack: str | None, workspace: Path) -> None:
    """List the tools, each with its side-effect class."""
    with open_tools(pack, workspace) as toolbox:
        tools = toolbox.catalogue()
    show_table("tools", [{"name": found["name"], "class": found["class"]} for found in tools])


@command("describe", "cell agent tool describe read_file")
@click.argument("name", metavar="TOOL")
@pack_option
@workspace_option
def describe(name: str, pack: str | None, workspace: Path) -> None:
    """Show a tool as the model is told of it."""
    with open_tools(pack, workspace) as toolbox:
        tools = {found["name"]: found for found in toolbox.catalogue()}
    if name not in tools:
        raise cell.NotFound(f"there is no tool {name!r}; the tools are {', '.join(tools)}")
    show(tools[name])


@group("plugin", "cell agent plugin list")
def plugin() -> None:
    """Turn installed plugins on and off, and run their surfaces."""


def plugins_on(node: cell.Node) -> list[str]:
    from cell_agent.workspace import current_pack

    return list(current_pack(node).tools.get("plugins", ()))


def deploy_plugins(node: cell.Node, names: list[str], trying: bool) -> dict[str, Any]:
    """Plugins are part of the pack, so a change to them is a deployment, with a backup like any other."""
    from cell_agent import Memory
    from cell_agent.states import States
    from cell_agent.workspace import toolbox_of

    states = States(node)
    pack = states.pack()
    pack = replace(pack, tools=pack.tools | {"plugins": names})
    if trying:
        toolbox_of(node, pack, Path(), Memory(node))  # refuses a plugin that is broken, or whose tools clash
    return {"plugins": names, "backup": None if names == plugins_on(node) else states.deploy(pack)["backup"]}


@command("add", "pip install ./examples/plugin && cell agent plugin add inbox")
@click.argument("name")
def add_plugin(name: str) -> None:
    """Turn an installed plugin on in the deployed pack. It runs with all your rights."""
    with open_agent() as node:
        answer = deploy_plugins(node, [*dict.fromkeys([*plugins_on(node), name])], trying=True)
    show(answer)


@command("remove", "cell agent plugin remove inbox")
@click.argument("name")
def remove_plugin(name: str) -> None:
    """Turn a plugin off. Its package stays installed."""
    with open_agent() as node:
        if name not in (names := plugins_on(node)):
            raise cell.NotFound(f"the plugin {name!r} is not on; see `cell agent plugin list`")
        answer = deploy_plugins(node, [other for other in names if other != name], trying=False)
    show(answer)


@command("list", "cell agent plugin list")
def list_plugins() -> None:
    """List the plugins that are installed or on. None is imported."""
    with open_agent() as node:
        from cell_agent.tools import plugins

        on, installed = plugins_on(node), plugins.installed()
    rows = [{"name": name, "on": name in on, "installed": name in installed} for name in sorted({*on, *installed})]
    show_table("plugins", rows)


@command("run", "cell agent plugin run inbox tasks/")
@click.argument("surface")
@click.argument("arguments", nargs=-1)
@workspace_option
def run_surface(surface: str, arguments: tuple[str, ...], workspace: Path) -> None:
    """Run a plugin's surface. Put `--` before options that are meant for it."""
    with open_agent() as node:
        from cell_agent.runs import Run
        from cell_agent.tools import plugins

        surfaces = {name: serve for on in plugins_on(node) for name, serve in plugins.load(on).surfaces.items()}
        if surface not in surfaces:
            raise cell.NotFound(f"no plugin that is on has the surface {surface!r}; see `cell agent plugin list`")
        surfaces[surface](plugins.Agent(node, lambda task: Run.start(node, task, workspace, {}).advance()), arguments)


@command("mcp", "cell mcp --store /srv/bbg --cell counter")
@click.option("--cell", "cells", multiple=True, metavar="CELL", help="Let the client send this cell events.")
@click.option("--allow", "acts", multiple=True, metavar="ACT", help="Grant this act to the cells that it makes.")
@click.option("--read-only", is_flag=True, help="Offer nothing that writes.")
def mcp(cells: tuple[str, ...], acts: tuple[str, ...], read_only: bool) -> None:
    """Offer memory and cells to an MCP client, over stdio.

    The client can remember, recall, read cells, and make and run cells of its own. It cannot grant, approve or settle.
    """
    with open_agent(create=True) as node:
        from cell_agent import mcp_server
        from cell_agent.workspace import current_pack

        mcp_server.serve(mcp_server.Offer(node, cells, acts), current_pack(node).guard(), read_only)


GROUPS = {
    policy: (check_call, explain, approve_call),
    tool: (list_tools, describe),
    plugin: (add_plugin, remove_plugin, list_plugins, run_surface),
}
for parent, members in GROUPS.items():
    for member in members:
        parent.add_command(member)
