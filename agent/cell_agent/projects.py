"""Which agent a directory has, so that projects can share a store without sharing a pack.

A project is the nearest directory with an `agent.toml`, at or above where a command runs, or else that place itself.
The first project to deploy takes the tenant's unnamed agent, which is the one that the server's routes reach. Every
other project has an agent named after its directory.
"""

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import cell
from cell_agent.own import MANIFEST, STATES
from cell_agent.states.states import SEAL, States

# This cell is made once and never changes. Its first state says which project has the unnamed agent.
HOME = f"{STATES} home"
BESIDE_STORE = "beside-store"


def project_of(directory: Path) -> Path:
    directory = directory.resolve()
    return next((place for place in (directory, *directory.parents) if (place / MANIFEST).is_file()), directory)


def label_of(node: cell.Node, directory: Path) -> str:
    """Name a directory. One that holds the store keeps its name when the two are moved or copied together."""
    directory = directory.resolve()
    if node.cache_directory and Path(node.cache_directory).resolve().parent.parent == directory:
        return BESIDE_STORE
    readable = re.sub(r"[^A-Za-z0-9_.-]", "_", directory.name)[:40]
    return f"{readable}-{sha256(os.fsencode(directory)).hexdigest()[:12]}"


def find_agent(node: cell.Node, *directories: Path) -> States:
    """Return the agent of the first directory whose project has deployed one.

    If none has, a project with a manifest still has its own. Other directories use the unnamed agent.
    """
    agents = {project: _agent_of(node, project) for project in map(project_of, directories)}
    deployed = [agent for agent in agents.values() if agent.has_deployed()]
    declared = [agent for project, agent in agents.items() if (project / MANIFEST).is_file()]
    return [*deployed, *declared, States(node)][0]


def claim_agent(node: cell.Node, directory: Path) -> States:
    """Return the agent that a deploy from this directory is for, and keep it for the directory's project."""
    project = project_of(directory)
    if _home(node) is None and _agent_of(node, project).agent_id is None:
        with suppress(cell.Conflict):  # Another project came first.
            node.create("~mem", initial=label_of(node, project), allow=[SEAL], name=HOME, file="home.rune")
    return _agent_of(node, project)


def _agent_of(node: cell.Node, project: Path) -> States:
    label, home = label_of(node, project), _home(node)
    named, unnamed = States(node, label), States(node)
    if home is not None:
        return unnamed if home == label else named
    return named if named.has_deployed() or _is_from_elsewhere(unnamed, project, label) else unnamed


def _is_from_elsewhere(agent: States, project: Path, label: str) -> bool:
    """Judge a pack that was deployed with no project recorded: from Python, through a route, or in format 1."""
    try:
        files = agent.pack().files
    except cell.Denied:  # Such a pack never runs, and a deploy must be able to replace it.
        return False
    if files and (source := project_of(Path(files[0]).parent)).joinpath(MANIFEST).is_file():
        return source != project
    return agent.has_deployed() and label != BESIDE_STORE and (project / MANIFEST).is_file()


def _home(node: cell.Node) -> str | None:
    try:
        birth = node.cell(HOME).inspect(0)
    except cell.NotFound:
        return None
    if SEAL not in birth.grants:  # Only the store's owner can give that grant.
        raise cell.Conflict(f"the name {HOME!r} is needed, and belongs to another cell; retire and purge that one")
    return str(birth.state)
