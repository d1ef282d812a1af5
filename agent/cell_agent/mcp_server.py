"""Memory and cells, offered to an MCP client.

The client is usually a model, so it gets less than the owner has. It cannot grant, approve, settle or control. An
event can make a cell use its grants, or change which pack the agent runs, so the client may send events only to
the cells that it made and to those that the owner names.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

import cell
from cell_agent import Memory
from cell_agent.secrets import Secrets
from cell_agent.tools.notes import LONGEST_NOTE, Notes

ORIGIN = "mcp"
PREFIX = "mcp-"  # of the names of the client's cells, which keeps them from standing in for any other
LONGEST_ANSWER = 100_000

Count = Annotated[int, Field(ge=1, le=200)]
Answering = Callable[..., Mapping[str, Any]]


def build(
    node: cell.Node, memory: Memory, secrets: Secrets, cells: Sequence[str], acts: Sequence[str], read_only: bool
) -> MCPServer:
    """`cells` may be sent events, and `acts` are granted to the cells that the client makes."""
    server = MCPServer("cell", log_level="WARNING")
    notes, named = Notes(memory), {node.cell(reference).id for reference in cells}

    def tool(writes: bool = False) -> Callable[[Answering], None]:
        def offer(function: Answering) -> None:
            @wraps(function)
            def answer(**arguments: Any) -> str:
                try:
                    fields = dict(function(**secrets.scrub(arguments)))
                except cell.Error as error:
                    raise ToolError(secrets.scrub(f"{error.code}: {error}")) from None
                return secrets.clip(json.dumps(fields, ensure_ascii=False), LONGEST_ANSWER)

            if not (writes and read_only):
                server.add_tool(answer, annotations=ToolAnnotations(read_only_hint=not writes), structured_output=False)

        return offer

    @tool()
    def recall(query: str, limit: Count = 5) -> Mapping[str, Any]:
        """Search long-term memory."""
        return {"results": notes.recall(query, limit)}

    @tool(writes=True)
    def remember(content: Annotated[str, Field(min_length=1, max_length=LONGEST_NOTE)]) -> Mapping[str, Any]:
        """Keep a short fact or lesson in long-term memory."""
        notes.remember(content, None)
        return {"remembered": True}

    @tool()
    def list_cells(status: str | None = None) -> Mapping[str, Any]:
        """List the cells, which are durable actors, or those with one status."""
        return {"cells": node.list(status=status, states=False)}

    @tool()
    def inspect_cell(cell: str, at: int | None = None) -> Mapping[str, Any]:
        """A cell's state and status, now or as of a commit's index. `cell` is a name or an id."""
        return node.cell(cell).inspect(at)

    @tool()
    def cell_history(cell: str, after: int | None = None, limit: Count = 20) -> Mapping[str, Any]:
        """A page of a cell's commits. Pass its `next` as `after` for the following one."""
        return node.cell(cell).history(after, limit, states=False)

    @tool()
    def pending_operations() -> Mapping[str, Any]:
        """The effects that wait for an adapter, an approval or a person's decision."""
        return {"operations": node.pending()}

    @tool(writes=True)
    def create_cell(name: str, source: str) -> Mapping[str, Any]:
        """Make a cell, whose name gets the prefix mcp-. Its rune `source` gives the next state: `~mem + event`."""
        return node.create(source, name=PREFIX + name.removeprefix(PREFIX), allow=acts).inspect()

    @tool(writes=True)
    def submit_event(cell: str, event: Any, nonce: str | None = None) -> Mapping[str, Any]:
        """Send a cell a JSON event. Sent again with the same `nonce`, it counts once."""
        handle = node.cell(cell)
        if handle.id not in named and not (handle.inspect().name or "").startswith(PREFIX):
            raise ToolError("denied: this cell takes no events from here; its owner can run `cell mcp --cell NAME`")
        return handle.submit(event, nonce=nonce, origin=ORIGIN)

    return server
