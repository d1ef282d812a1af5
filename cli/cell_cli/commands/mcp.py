"""`cell mcp`."""

from pathlib import Path

import click

from cell_cli.agent_common import open_agent
from cell_cli.common import command


@command("mcp", "cell mcp --store /srv/bbg --cell counter")
@click.option("--cell", "cells", multiple=True, metavar="CELL", help="Let the client send this cell events.")
@click.option("--allow", "acts", multiple=True, metavar="ACT", help="Grant this act to the cells that it makes.")
@click.option("--read-only", is_flag=True, help="Offer nothing that writes.")
@click.option("--user", "user_id", metavar="ID", help="The person whose notes the client reads and writes.")
@click.option("--agent", "agent_id", metavar="ID", help="The agent whose notes it reads and writes.")
def mcp(
    cells: tuple[str, ...], acts: tuple[str, ...], read_only: bool, user_id: str | None, agent_id: str | None
) -> None:
    """Offer memory and cells to an MCP client, over stdio.

    The client can keep notes, read cells, and make and run cells of its own. It cannot grant, approve or settle.
    """
    with open_agent(create=True) as node:
        from cell_agent import Memory, mcp_server
        from cell_agent.memory.owners import Owner
        from cell_agent.projects import find_agent
        from cell_agent.states import States
        from cell_agent.tools.notes import OwnNotes

        notes = OwnNotes(Memory(node), **Owner.named(user_id, agent_id)._asdict())
        agent = find_agent(node, Path()) if agent_id is None else States(node, agent_id)
        mcp_server.serve(mcp_server.Offer(node, notes, cells, acts), agent.pack().guard(), read_only)
