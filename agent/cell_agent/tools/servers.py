"""The tools of MCP servers.

What a server says of its own tools' effects is ignored. A tool is `admin` unless the pack gives it another class.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types

import cell
from cell_agent.secrets import Secrets
from cell_agent.tools.tool import Call, Tool

START_SECONDS = 60
MOST_PAGES = 100
LONGEST_NAME = 64  # what model providers take
LONGEST_DESCRIPTION = 1000
REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


@contextmanager
def connect(name: str, table: dict[str, Any], workspace: Path, secrets: Secrets) -> Iterator[list[Tool]]:
    """Start a server, and give its tools."""
    program, *arguments = table["command"]
    given = {secret: value for secret in table.get("secrets", ()) if (value := secrets.get(secret))}
    server = StdioServerParameters(
        command=program, args=arguments, env=table.get("environment", {}) | given, cwd=workspace
    )
    stack = ExitStack()
    try:
        complaints = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        portal = stack.enter_context(start_blocking_portal())
        try:
            client = Client(stdio_client(server, complaints), read_timeout_seconds=START_SECONDS)
            stack.enter_context(portal.wrap_async_context_manager(client))
            offered = portal.call(_offered, client)
        except Exception as error:
            complaints.seek(0)
            said = secrets.clip(f"{_cause(error)}. {complaints.read(2**20)}", 200, 600).strip()
            raise cell.Invalid(f"the MCP server {name} did not start; check tools.mcp.{name}: {said}") from None
        yield [
            Tool(
                re.sub(r"[^A-Za-z0-9_-]", "_", f"{name}__{tool.name}")[:LONGEST_NAME],
                secrets.clip(tool.description or "", LONGEST_DESCRIPTION),
                secrets.scrub(tool.input_schema),
                table.get("classes", {}).get(tool.name, "admin"),
                partial(_run, portal, client, tool.name),
                table.get("paths", ["path", "paths"]),
                table.get("urls", ["url"]),
            )
            for tool in offered
        ]
    finally:
        stack.close()  # not by `with`: an error of the caller's would come back from the SDK wrapped in a group


async def _offered(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError("its list of tools does not end")


def _run(portal: BlockingPortal, client: Client, name: str, call: Call) -> str:
    async def ask() -> types.CallToolResult:
        with anyio.fail_after(call.settings.timeout):
            return await client.call_tool(name, call.arguments, read_timeout_seconds=call.settings.timeout)

    try:
        result = portal.call(ask)
    except MCPError as error:
        raise (cell.Failed if error.code in REFUSALS else cell.Unsure)(f"{call.tool.name}: {error}") from None
    text = "\n".join(map(_text, result.content))
    if not text and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    if result.is_error:
        raise cell.Failed(text or f"{call.tool.name} failed")
    return text


def _text(part: types.ContentBlock) -> str:
    holder = part.resource if isinstance(part, types.EmbeddedResource) else part
    return getattr(holder, "text", f"[{part.type} left out]")


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error) or type(error).__name__
