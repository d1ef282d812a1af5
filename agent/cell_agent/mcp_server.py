"""Memory and cells, offered to an MCP client.

The client is usually a model, so it gets less than the owner has. It cannot grant, approve, settle or control. An
event can make a cell use its grants, or change which pack the agent runs, so the client may send events only to
the cells that it made and to those that the owner names. The cells of the memory hold every owner's notes, deleted
ones too, and a run's history holds what the run recalled, so the client cannot read those.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

import cell
from cell_agent.own import MEMORY, STATES, birth_of_run
from cell_agent.policy.schemas import TEXT, check, record
from cell_agent.secrets import Secrets
from cell_agent.tools.notes import EDIT, LISTED, NOTE, ONE, PAGE, QUESTION, RECALLED, OwnNotes

ORIGIN = "mcp"
PREFIX = "mcp-"  # The client's cells are named so, which keeps them from standing in for any other.
LONGEST_ANSWER = 100_000

Answer = Mapping[str, Any]
CELL = TEXT | {"description": "A name or an id"}
INDEX = {"type": "integer", "minimum": 0}
READS = {
    "recall": QUESTION,
    "list_notes": PAGE,
    "show_note": ONE,
    "list_cells": record({}, status=TEXT),
    "inspect_cell": record({"cell": CELL}, at=INDEX),
    "cell_history": record({"cell": CELL}, after=INDEX, limit={"type": "integer", "minimum": 1, "maximum": 200}),
    "pending_operations": record({}),
}
WRITES = {
    "remember": NOTE,
    "edit_note": EDIT,
    "forget": ONE,
    "create_cell": record({"name": TEXT, "source": TEXT}, initial={}),
    "submit_event": record({"cell": CELL, "event": {}}, nonce=TEXT),
}


class Offer:
    """Each method is a tool, and its docstring is what the client is told.

    `cells` may be sent events, and `acts` are granted to the cells that the client makes.
    """

    def __init__(self, node: cell.Node, notes: OwnNotes, cells: Sequence[str], acts: Sequence[str]) -> None:
        self._node, self._notes, self._acts = node, notes, acts
        named = [node.cell(reference).inspect() for reference in cells]
        if any(_is_memory(view.name) for view in named):
            raise cell.Invalid("the memory's cells cannot be offered; the client has tools for its own notes")
        self._named = {view.cell for view in named}

    def recall(self, query: str, limit: int = RECALLED) -> Answer:
        """Search long-term memory."""
        return {"results": self._notes.recall(query, limit)}

    def remember(self, content: str, supersedes: str | None = None) -> Answer:
        """Keep a short fact or lesson in long-term memory. To correct a note, give its id as `supersedes`."""
        return {"remembered": True, "id": self._notes.remember(content, None, supersedes)}

    def list_notes(self, after: str | None = None, limit: int = LISTED) -> Answer:
        """A page of notes, oldest first. Pass its `next` as `after` for the following one."""
        return self._notes.page(after, limit)

    def show_note(self, id: str) -> Answer:
        """One note, with its sources and its date."""
        return self._notes.show(id)

    def edit_note(self, id: str, content: str) -> Answer:
        """Replace a note's text."""
        self._notes.edit(id, content, None)
        return {"edited": id}

    def forget(self, id: str) -> Answer:
        """Erase a note for good, with what was derived from it."""
        return {"forgotten": self._notes.forget(id)}

    def list_cells(self, status: Any = None) -> Answer:
        """List the cells, which are durable actors, or those with one status."""
        return {"cells": [row for row in self._node.list(status=status, states=False) if self._may_read(row)]}

    def inspect_cell(self, cell: str, at: int | None = None) -> Answer:
        """A cell's state and status, now or as of a commit's index."""
        return self._readable(cell).inspect(at)

    def cell_history(self, cell: str, after: int | None = None, limit: int = 20) -> Answer:
        """A page of a cell's commits. Pass its `next` as `after` for the following one."""
        return self._readable(cell).history(after, limit, states=False)

    def pending_operations(self) -> Answer:
        """The effects that wait for an adapter, an approval or a person's decision."""
        return {"operations": [row for row in self._node.pending() if self._may_read(row)]}

    def create_cell(self, name: str, source: str, **initial: Any) -> Answer:
        """Make a cell, whose name gets the prefix mcp-. Its rune `source` gives the next state: `~mem + event`."""
        return self._node.create(source, name=PREFIX + name.removeprefix(PREFIX), allow=self._acts, **initial).inspect()

    def submit_event(self, cell: str, event: Any, nonce: str | None = None) -> Answer:
        """Send a cell a JSON event. Sent again with the same `nonce`, it counts once."""
        return self._writable(cell).submit(event, nonce=nonce, origin=ORIGIN)

    def _may_read(self, row: Mapping[str, Any]) -> bool:
        id, name = row["cell"], row["name"]
        return id in self._named or not (_is_memory(name) or birth_of_run(self._node, id, name))

    def _readable(self, reference: str) -> cell.Handle:
        handle = self._node.cell(reference)
        if not self._may_read(handle.inspect()):
            raise cell.Denied("this cell belongs to the agent's memory or runs; use `recall` or `list_notes`")
        return handle

    def _writable(self, reference: str) -> cell.Handle:
        handle = self._node.cell(reference)
        if handle.id not in self._named and not (handle.inspect().name or "").startswith(PREFIX):
            raise cell.Denied("this cell takes no events from here; its owner can run `cell mcp --cell NAME`")
        return handle


def _is_memory(name: str | None) -> bool:
    return (name or "").startswith((MEMORY, STATES))


def serve(offer: Offer, secrets: Secrets, read_only: bool) -> None:
    """Answer on standard input and output, until the client hangs up."""
    schemas = READS if read_only else READS | WRITES
    methods: dict[str, Callable[..., Answer]] = {name: getattr(offer, name) for name in schemas}

    def answer(name: str, arguments: dict[str, Any]) -> tuple[Answer, bool]:
        try:
            if name not in schemas:
                raise cell.NotFound(f"there is no tool {name!r}; use {', '.join(schemas)}")
            check(schemas[name], arguments, "arguments")
            return dict(methods[name](**secrets.scrub(arguments))), False
        except cell.Failed as refusal:
            return {"code": "failed", "error": str(refusal)}, True
        except cell.Error as error:
            return error.to_json(), True

    async def call_tool(context: Any, asked: types.CallToolRequestParams) -> types.CallToolResult:
        fields, refused = await anyio.to_thread.run_sync(answer, asked.name, asked.arguments or {})
        text = secrets.clip(json.dumps(fields, ensure_ascii=False), LONGEST_ANSWER)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=refused)

    async def list_tools(context: Any, asked: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, methods[name], schemas[name]) for name in schemas])

    async def run() -> None:
        server = Server("cell", on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    anyio.run(run)


def _described(name: str, method: Callable[..., Answer], schema: dict[str, Any]) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=name in READS)
    return types.Tool(name=name, description=method.__doc__, input_schema=schema, annotations=hints)
