"""The cells that the agent layer keeps under fixed names."""

import cell

MEMORY = "agent memory"  # It also begins the names of the memory's other cells.
STATES = "agent states"
RUN_PREFIX = "run-"
SESSION_PREFIX = f"{RUN_PREFIX}session-"


def own_cell(node: cell.Node, name: str, file: str) -> cell.Handle:
    handle = node.cell(name)
    if handle.inspect().file != file:
        raise cell.Conflict(f"the name {name!r} is needed, and belongs to another cell; retire and purge that one")
    return handle


def birth_of_run(node: cell.Node, reference: str, name: str | None) -> cell.View | None:
    """Anyone can name a cell `run-…`. Only the store's owner can give it the grant that a run is born with."""
    if not (name and name.startswith(RUN_PREFIX)):
        return None
    try:
        birth = node.cell(reference).inspect(0)
    except cell.NotFound:
        return None
    return birth if f"act_{name.rpartition('-')[2]}" in birth.grants else None
