"""`cell mcp`."""

import click

from cell_cli.agent_common import open_agent
from cell_cli.common import command


@command("mcp", "cell mcp --store /srv/bbg --cell counter")
@click.option("--cell", "cells", multiple=True, metavar="CELL", help="Let the client send this cell events.")
@click.option("--allow", "acts", multiple=True, metavar="ACT", help="Grant this act to the cells that it makes.")
@click.option("--read-only", is_flag=True, help="Offer nothing that writes.")
def mcp(cells: tuple[str, ...], acts: tuple[str, ...], read_only: bool) -> None:
    """Offer memory and cells to an MCP client, over stdio.

    The client can remember, recall, read cells, and make and run cells of its own. It cannot grant, approve or settle.
    """
    with open_agent(create=True) as node:
        from cell_agent import mcp_server
        from cell_agent.states import States

        mcp_server.serve(mcp_server.Offer(node, cells, acts), States(node).pack().guard(), read_only)
