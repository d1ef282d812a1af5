"""Turning an agent's plugins on and off."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import cell
from cell_cli.agent_common import open_agent, workspace_option
from cell_cli.common import command, group, show


@group("plugin", "cell agent plugin list")
def plugin() -> None:
    """Turn installed plugins on and off, and run their surfaces."""


def plugins_on(node: cell.Node) -> list[str]:
    from cell_agent.projects import find_agent

    return list(find_agent(node, Path()).pack().tools.get("plugins", ()))


def deploy_plugins(node: cell.Node, names: list[str], *, must_load: bool) -> dict[str, Any]:
    """Plugins are part of the pack, so a change to them is a deployment, with a backup like any other."""
    from cell_agent.projects import claim_agent
    from cell_agent.workspace import open_toolbox

    states = claim_agent(node, Path())
    pack = states.pack()
    pack = replace(pack, tools=pack.tools | {"plugins": names})
    if must_load:
        open_toolbox(node, Path(), pack)  # It refuses a plugin that is broken, or whose tools clash.
    return {"plugins": names, "backup": None if names == plugins_on(node) else states.deploy(pack)["backup"]}


@command("add", "pip install ./examples/plugin && cell agent plugin add inbox", under=plugin)
@click.argument("name")
def add_plugin(name: str) -> None:
    """Turn an installed plugin on in the deployed pack. It runs with all your rights."""
    with open_agent() as node:
        answer = deploy_plugins(node, [*dict.fromkeys([*plugins_on(node), name])], must_load=True)
    show(answer)


@command("remove", "cell agent plugin remove inbox", under=plugin)
@click.argument("name")
def remove_plugin(name: str) -> None:
    """Turn a plugin off. Its package stays installed."""
    with open_agent() as node:
        if name not in (names := plugins_on(node)):
            raise cell.NotFound(f"the plugin {name!r} is not on; see `cell agent plugin list`")
        answer = deploy_plugins(node, [other for other in names if other != name], must_load=False)
    show(answer)


@command("list", "cell agent plugin list", under=plugin)
def list_plugins() -> None:
    """List the plugins that are installed or on. None is imported."""
    with open_agent() as node:
        from cell_agent.tools import plugins

        on, installed = plugins_on(node), plugins.installed()
    rows = [{"name": name, "on": name in on, "installed": name in installed} for name in sorted({*on, *installed})]
    show({"plugins": rows}, "rows")


@command("run", "cell agent plugin run inbox tasks/", under=plugin)
@click.argument("surface")
@click.argument("arguments", nargs=-1)
@workspace_option
def run_surface(surface: str, arguments: tuple[str, ...], workspace: Path) -> None:
    """Run a plugin's surface. Put `--` before options that are meant for it."""
    with open_agent() as node:
        from cell_agent.projects import find_agent
        from cell_agent.runs import Run
        from cell_agent.tools import plugins

        surfaces = {name: serve for on in plugins_on(node) for name, serve in plugins.load(on).surfaces.items()}
        if surface not in surfaces:
            raise cell.NotFound(f"no plugin that is on has the surface {surface!r}; see `cell agent plugin list`")
        agent = find_agent(node, Path())
        offered = plugins.Agent(node, lambda task: Run.start(node, task, workspace, {}, agent).advance())
        surfaces[surface](offered, arguments)
