"""The fixed names of the agent layer's cells and of its manifest."""

from collections.abc import Container

import cell

MANIFEST = "agent.toml"
MEMORY = "agent memory"  # It also begins the names of the memory's other cells.
STATES = "agent states"
RUN_PREFIX = "run-"
SESSION_PREFIX = f"{RUN_PREFIX}session-"


def own_cell(node: cell.Node, name: str, file: str) -> cell.Handle:
    handle = node.cell(name)
    if handle.inspect().file != file:
        raise cell.Conflict(f"the name {name!r} is needed, and belongs to another cell; retire and purge that one")
    return handle


def mark_of(run_name: str) -> str:
    """Return the end of a run's name, which also ends the name of each of its acts."""
    return run_name.rpartition("-")[2]


def is_run(name: str, first_grants: Container[str]) -> bool:
    """Anyone can name a cell `run-…`. Only the store's owner can give it the grant that a run is born with."""
    return name.startswith(RUN_PREFIX) and f"act_{mark_of(name)}" in first_grants


def birth_of_run(node: cell.Node, reference: str, name: str | None) -> cell.View | None:
    """Return a run's first view, which holds its terms, or None if the cell is no run."""
    if not (name and name.startswith(RUN_PREFIX)):
        return None
    try:
        birth = node.cell(reference).inspect(0)
    except cell.NotFound:
        return None
    return birth if is_run(name, birth.grants) else None
