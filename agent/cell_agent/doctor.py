"""Whether a run could start here. No model is contacted; the pack's MCP servers are started and stopped."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import cell
from cell_agent import models
from cell_agent.own import RUN_PREFIX
from cell_agent.packs import read_pack
from cell_agent.projects import find_agent
from cell_agent.workspace import open_toolbox, undeployed_manifest

PROBE = {"command": "true"}


def examine(node: cell.Node, workspace: Path, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    agent = find_agent(node, Path(), workspace)
    deployed_pack = cache(agent.pack)  # Each check calls this, so that a refusal becomes that check's finding.

    def pack() -> str:
        deployed = deployed_pack()
        if manifest := undeployed_manifest(agent):
            read_pack(manifest)  # If the file is faulty, that is the more useful error.
            raise cell.Conflict(f"{manifest} differs from the deployed pack; `cell agent deploy` it to use it")
        return deployed.name + (f", of the agent {agent.agent_id}" if agent.agent_id else "")

    def model() -> str:
        chosen = models.choose(deployed_pack().model, options)
        return f"{chosen.name}, at {chosen.base_url or chosen.provider}"

    def secrets() -> str:
        deployed = deployed_pack()
        if unset := [name for name in deployed.secret_names() if not deployed.guard().get(name)]:
            raise cell.NotFound(f"set {', '.join(unset)} in the environment")
        return ", ".join(deployed.secret_names()) or "the pack names none"

    def tools() -> str:
        with open_toolbox(node, workspace, deployed_pack()) as toolbox:
            names = [tool["name"] for tool in toolbox.catalogue()]
            if "run_command" in names and toolbox.decide("run_command", PROBE).verdict != "deny":
                try:
                    toolbox.run("run_command", PROBE, True, "doctor")
                except cell.Failed as failure:  # The other tools work without it.
                    return f"{', '.join(names)}. But {failure}"
            return ", ".join(names) or "none"

    def runs() -> str:
        waiting = {row.name for row in node.pending() if (row.name or "").startswith(RUN_PREFIX)}
        return f"{len(waiting)} unfinished; `cell pending` lists what they wait for" if waiting else "none unfinished"

    return map(_finding, (pack, model, secrets, tools, runs))


def _finding(check: Callable[[], str]) -> dict[str, Any]:
    try:
        return {"name": check.__name__, "ok": True, "detail": check()}
    except cell.Error as error:
        return {"name": check.__name__, "ok": False, "detail": str(error)}
