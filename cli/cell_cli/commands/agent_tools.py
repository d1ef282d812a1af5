"""What the agent may do: its policy and its tools."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

import cell
from cell_cli.agent_common import open_agent, workspace_option
from cell_cli.common import command, fields, group, show
from cell_cli.inputs import read_value

if TYPE_CHECKING:
    from cell_agent.tools import Toolbox

pack_option = click.option("--pack", metavar="PACK", help="Try this pack in place of the deployed one.")


@contextmanager
def open_tools(pack: str | None, workspace: Path) -> Iterator["Toolbox"]:
    with open_agent() as node:
        from cell_agent.packs import read_pack
        from cell_agent.workspace import open_toolbox

        with open_toolbox(node, workspace, read_pack(pack) if pack else None) as toolbox:
            yield toolbox


@group("policy", "cell agent policy explain")
def policy() -> None:
    """See what the agent may do, and answer what it asks."""


@command("check", """cell agent policy check read_file '{"path": "../notes.txt"}'""", under=policy)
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


@command("explain", "cell agent policy explain", under=policy)
@pack_option
@workspace_option
def explain(pack: str | None, workspace: Path) -> None:
    """List every rule, in the order in which they are tried."""
    with open_tools(pack, workspace) as toolbox:
        rules = toolbox.policy.explain()
    show({"rules": [rule._asdict() for rule in rules]}, "rows")


@command("approve", "cell agent policy approve", "cell agent policy approve 3f9a1c", under=policy)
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
            return show({"approvals": rows}, "rows")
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


@command("list", "cell agent tool list", under=tool)
@pack_option
@workspace_option
def list_tools(pack: str | None, workspace: Path) -> None:
    """List the tools, each with its side-effect class."""
    with open_tools(pack, workspace) as toolbox:
        tools = toolbox.catalogue()
    show({"tools": [{"name": found["name"], "class": found["class"]} for found in tools]}, "rows")


@command("describe", "cell agent tool describe read_file", under=tool)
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
