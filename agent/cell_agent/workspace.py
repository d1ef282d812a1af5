"""Where a pack meets a directory: its tools, behind its policy, with the store out of their reach."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cell
from cell_agent.memory import Memory
from cell_agent.own import MANIFEST
from cell_agent.packs import Pack, read_pack
from cell_agent.policy import Policy
from cell_agent.projects import find_agent, label_of, project_of
from cell_agent.states import States
from cell_agent.tools import Toolbox
from cell_agent.tools.notes import OwnNotes


def undeployed_manifest(agent: States) -> str | None:
    """Return the manifest that says something other than what the agent runs, if there is one.

    Plugins are not compared, since `cell agent plugin` changes a pack's and not the file's.
    """
    if not agent.has_deployed():
        return str(own) if (own := project_of(Path()) / MANIFEST).is_file() else None
    pack = agent.pack()
    if not (pack.files and Path(manifest := pack.files[0]).exists()):
        return None
    with suppress(cell.Error):
        written = read_pack(manifest)
        if replace(written, tools=written.tools | {"plugins": []}) == replace(pack, tools=pack.tools | {"plugins": []}):
            return None
    return manifest


def checked(workspace: Path) -> Path:
    if not workspace.is_dir():
        raise cell.NotFound(f"the workspace {workspace} is not a directory")
    return workspace.resolve()


def namespace_of(node: cell.Node, workspace: Path) -> str:
    """Return the part of memory that runs in this workspace write to."""
    return f"project/{label_of(node, workspace)}"


def toolbox_of(
    node: cell.Node,
    pack: Pack,
    workspace: Path,
    memory: Memory,
    agent_id: str | None,
    session: str | None = None,
    user_id: str | None = None,
) -> Toolbox:
    store = [Path(node.cache_directory).parent] if node.cache_directory else []
    protected = [*store, *map(Path, pack.files)]
    notes = OwnNotes(memory, user_id=user_id, agent_id=agent_id, namespace=namespace_of(node, workspace))
    policy, secrets = Policy.of(pack.policy), pack.guard()
    return Toolbox(pack.tools, policy, checked(workspace), notes, secrets, protected, session=session, user_id=user_id)


def open_toolbox(node: cell.Node, workspace: Path, pack: Pack | None = None) -> Toolbox:
    """Return the tools of `pack`, or else of the pack that a run from here would have."""
    agent = find_agent(node, Path(), workspace)
    return toolbox_of(node, pack or agent.pack(), workspace, Memory(node), agent.agent_id)
