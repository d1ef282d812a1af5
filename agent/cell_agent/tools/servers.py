"""The tools of MCP servers.

What a server says of its own tools' effects is ignored. A tool is `admin` unless the pack gives it another class.
"""

import json
import logging
import os
import re
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types

import cell
from cell_agent.secrets import Secrets
from cell_agent.tools.tool import Call, Tool

START_SECONDS = 60
MOST_PAGES = 100
LONGEST_NAME = 64  # Model providers take no longer one.
LONGEST_DESCRIPTION = 1000
# The SDK does not say which process it started, so a shell writes its own id down and then becomes that process.
RECORD_PROCESS_ID = 'echo $$ > "$0" && exec "$@"'

# Many servers print stray lines. With no handler, the SDK would copy each to the terminal unscrubbed, with a traceback.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


@contextmanager
def connect(name: str, table: dict[str, Any], workspace: Path, secrets: Secrets) -> Iterator[list[Tool]]:
    """Start a server, and give its tools."""
    with closing(Server(name, table, workspace, secrets)) as server:
        offered = server.start().tools
        names = _provider_names(name, [tool.name for tool in offered])
        yield [
            Tool(
                names[tool.name],
                secrets.clip(tool.description or "", LONGEST_DESCRIPTION),
                secrets.scrub(tool.input_schema),
                table.get("classes", {}).get(tool.name, "admin"),
                partial(server.run, tool.name),
                table.get("paths", ["path", "paths"]),
                table.get("urls", ["url"]),
            )
            for tool in offered
        ]


class Connection(NamedTuple):
    portal: BlockingPortal
    client: Client
    process_id: int
    tools: list[types.Tool]


class Server:
    """One server's process. It is killed when a call times out, and started again for the next call."""

    def __init__(self, name: str, table: dict[str, Any], workspace: Path, secrets: Secrets) -> None:
        self._name, self._table, self._workspace, self._secrets = name, table, workspace, secrets
        self._resources = ExitStack()
        self._connection: Connection | None = None
        self._one_call = threading.Lock()

    def start(self) -> Connection:
        enter = self._resources.enter_context
        scratch = Path(enter(tempfile.TemporaryDirectory()))
        complaints = enter((scratch / "stderr").open("w+", errors="replace"))
        portal = enter(start_blocking_portal())
        secrets = {name: value for name in self._table.get("secrets", ()) if (value := self._secrets.get(name))}
        parameters = StdioServerParameters(
            command="/bin/sh",
            args=["-c", RECORD_PROCESS_ID, str(scratch / "pid"), *cell.supervised(self._table["command"])],
            env=self._table.get("environment", {}) | secrets,
            cwd=self._workspace,
        )
        try:
            client = Client(stdio_client(parameters, complaints), read_timeout_seconds=START_SECONDS)
            enter(portal.wrap_async_context_manager(client))
            tools = portal.call(_list_tools, client)
        except Exception as error:
            complaints.seek(0)
            said = self._secrets.clip(f"{_cause(error)}. {complaints.read(2**20)}", 200, 600).strip()
            self.close()
            name = self._name
            raise cell.Invalid(f"the MCP server {name} did not start; check tools.mcp.{name}: {said}") from None
        self._connection = Connection(portal, client, int((scratch / "pid").read_text()), tools)
        return self._connection

    def close(self) -> None:
        # With `with`, an error of the caller's would come back from the SDK wrapped in a group.
        self._connection = None
        self._resources.close()

    def run(self, name: str, call: Call) -> str:
        """Call a tool. Once the request is sent, no error shows that the tool did nothing.

        A server reports any exception as an error result or an error code, even one raised after the tool has acted.
        """
        with self._one_call:
            try:
                connection = self._connection or self.start()
            except cell.Invalid as error:
                raise cell.Failed(str(error)) from None
            try:
                result = connection.portal.call(_call_tool, connection.client, name, call)
            except TimeoutError:
                with suppress(ProcessLookupError):
                    os.kill(connection.process_id, signal.SIGUSR1)
                self.close()
                seconds = call.settings.timeout
                raise cell.Unsure(f"{call.tool.name} timed out after {seconds:g} seconds") from None
            except MCPError as error:
                if error.code == types.CONNECTION_CLOSED:
                    self.close()
                raise cell.Unsure(f"{call.tool.name}: {error}") from None
        text = _result_text(result)
        if result.is_error:
            raise cell.Unsure(text or f"{call.tool.name} reported an error")
        return text


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        has_news = any(tool.name not in tools for tool in page.tools)
        tools |= {tool.name: tool for tool in page.tools}
        # An empty cursor is a cursor like any other. Some servers do end their list with one, and then start over.
        if page.next_cursor is None or (cursor == "" and page.tools and not has_news):
            return list(tools.values())
        cursor = page.next_cursor
    raise ValueError("its list of tools does not end")


async def _call_tool(client: Client, name: str, call: Call) -> types.CallToolResult:
    seconds = call.settings.timeout
    with anyio.fail_after(seconds):  # The SDK's own limit is set later, so that a time-out takes only this form.
        return await client.call_tool(name, call.arguments, read_timeout_seconds=seconds + START_SECONDS)


def _provider_names(server: str, names: list[str]) -> dict[str, str]:
    """Give each tool a name that providers accept. Where two would be the same, an altered one gains a hash."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}__{name}")[:LONGEST_NAME] for name in names}
    uses = Counter(plain.values())
    for name, spelling in plain.items():
        if uses[spelling] > 1 and spelling != f"{server}__{name}":
            suffix = "_" + sha256(name.encode()).hexdigest()[:8]
            plain[name] = spelling[: LONGEST_NAME - len(suffix)] + suffix
    return plain


def _result_text(result: types.CallToolResult) -> str:
    texts = [_block_text(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not any(_repeats(text, structured) for text in texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(texts)


def _repeats(text: str, structured: Any) -> bool:
    """Return whether a text block already says what the structured content does, as the protocol recommends."""
    readings: list[Any] = [text]
    with suppress(ValueError, RecursionError):
        readings.append(json.loads(text))
    # The Python SDK wraps a value that is not an object.
    return any(structured in (reading, {"result": reading}) for reading in readings)


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}] {block.description or ''}".strip()
    holder = block.resource if isinstance(block, types.EmbeddedResource) else block
    return getattr(holder, "text", f"[{block.type} left out]")


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error) or type(error).__name__
