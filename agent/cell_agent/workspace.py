"""Where a pack meets a directory: its tools, behind its policy, with the store out of their reach."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cell
from cell_agent.memory import Memory
from cell_agent.packs import Pack, read_pack
from cell_agent.policy import Policy
from cell_agent.states import States
from cell_agent.tools import Toolbox


def edited_manifest(pack: Pack) -> str | None:
    """Its manifest, if that now says something else. `cell agent plugin` changes a pack's plugins and not the file."""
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


def toolbox_of(node: cell.Node, pack: Pack, workspace: Path, memory: Memory) -> Toolbox:
    store = [Path(node.cache_directory).parent] if node.cache_directory else []
    protected = [*store, *map(Path, pack.files)]
    return Toolbox(pack.tools, Policy.of(pack.policy), checked(workspace), memory, pack.guard(), protected)


def open_toolbox(node: cell.Node, workspace: Path, pack: Pack | None = None) -> Toolbox:
    """Of `pack`, or else of the deployed one."""
    return toolbox_of(node, pack or States(node).pack(), workspace, Memory(node))
