"""The cells that the agent layer keeps under fixed names."""

import cell


def own_cell(node: cell.Node, name: str, file: str) -> cell.Handle:
    handle = node.cell(name)
    if handle.inspect().file != file:
        raise cell.Conflict(f"the name {name!r} is needed, and belongs to another cell; retire and purge that one")
    return handle
