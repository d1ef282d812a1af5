"""The tools of one pack, behind its policy. Every call passes through here, whoever wrote the tool."""

import json
import re
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import cell
from cell_agent.briefs.content import TOOL_NAME
from cell_agent.policy import CLASSES, Decision, Policy, Request
from cell_agent.policy.hosts import Host
from cell_agent.policy.places import Places
from cell_agent.policy.schemas import fault
from cell_agent.secrets import Secrets
from cell_agent.tools import commands, conversing, editing, files, notes, plugins, web
from cell_agent.tools.settings import BUILTIN, Settings
from cell_agent.tools.tool import Call, Refused, Tool, enforce

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

LONGEST_PATH = 4096
LONGEST_REASON = 500
LONGEST_DIFF = 100_000
SURROGATE = re.compile("[\ud800-\udfff]")  # Python spells a file name that is not UTF-8 with these.


class Toolbox:
    """Enter it to start the pack's MCP servers. `protected` are the store and the pack's files."""

    def __init__(
        self,
        tools: dict[str, Any],
        policy: Policy,
        workspace: Path,
        own_notes: notes.OwnNotes | None,
        secrets: Secrets,
        protected: list[Path],
        *,
        session: str | None = None,
        user_id: str | None = None,
    ) -> None:
        self.policy, self._secrets, self._settings = policy, secrets, Settings.of(tools)
        self._session, self._user_id = session, user_id
        self._places = Places(workspace, protected)
        self._resources = ExitStack()
        for table in self._settings.mcp.values():
            secrets.add(table.get("secrets", ()))

        loaded = [plugins.load(name) for name in self._settings.plugins]
        providers: list[plugins.MemoryProvider] = [] if own_notes is None else [own_notes]
        if user_id is None:  # A plugin's memory is not told who asks, so it would pass one user's words to another.
            providers += [provider for plugin in loaded for provider in plugin.memories]
        builtin = [*files.TOOLS, *editing.TOOLS, *web.TOOLS, *commands.TOOLS]
        builtin += [*(notes.tools(providers) if providers else ()), *conversing.TOOLS]
        self._tools = {tool.name: tool for tool in builtin if tool.name in self._settings.builtin}
        self._add(tool for plugin in loaded for tool in plugin.tools)

    def __enter__(self) -> Self:
        with ExitStack() as started:
            for name, table in self._settings.mcp.items():
                from cell_agent.tools.servers import connect

                self._add(started.enter_context(connect(name, table, self._places.workspace, self._secrets)))
            self.policy.require_known({**dict.fromkeys(BUILTIN), **self._tools})
            self._resources.push(started.pop_all())
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def catalogue(self) -> list[dict[str, Any]]:
        return [
            {"name": tool.name, "description": tool.description, "schema": tool.schema, "class": tool.kind}
            for tool in self._tools.values()
        ]

    def decide(self, name: str, arguments: Any) -> Decision:
        """Return what policy says of a call. Nothing is run, and no name is looked up."""
        decision = self._decide(name, arguments)
        return decision._replace(reason=self._bounded(decision.reason, LONGEST_REASON))

    def preview(self, name: str, arguments: dict[str, Any]) -> str | None:
        """Return the diff that a call would make if it were approved, or None if there is none to show."""
        tool = self._tools[name]
        call = self._call(tool, arguments, operation="", approved=True)
        try:
            return self._bounded(tool.preview(call), LONGEST_DIFF) if tool.preview else None
        except cell.Failed:
            return None

    def run(self, name: str, arguments: Any, approved: bool, operation: str) -> str:
        """Judge a call again and run it. Raises `cell.Failed` if nothing happened, `cell.Unsure` if that is unknown."""
        enforce(self.decide(name, arguments), approved)
        tool, most = self._tools[name], self._settings.output
        call = self._call(tool, arguments, operation, approved)
        try:
            return self._bounded(self._result(call), most)
        except Exception as error:
            # A plugin may have acted before it asked for a path that policy refuses.
            may_have_acted = isinstance(error, Refused) and name not in BUILTIN
            harmless = tool.kind == "read_only" or (isinstance(error, cell.Failed) and not may_have_acted)
            is_explained = isinstance(error, cell.Failed | cell.Unsure)
            reason = str(error) if is_explained else f"{name} failed: {type(error).__name__}: {error}"
        # It is raised out here so that it does not carry the error that was not scrubbed.
        raise (cell.Failed if harmless else cell.Unsure)(self._bounded(reason, most))

    def _call(self, tool: Tool, arguments: dict[str, Any], operation: str, approved: bool) -> Call:
        return Call(
            tool,
            arguments,
            operation,
            approved,
            self.policy,
            self._places,
            self._secrets,
            self._settings,
            session=self._session,
            user_id=self._user_id,
        )

    def _result(self, call: Call) -> str:
        result = call.tool.run(call)
        if isinstance(result, Awaitable):
            result = self._portal.call(_awaited, result)
        # The tool has acted by now, so a value that is not JSON, such as a date, is given as its text.
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)

    @cached_property
    def _portal(self) -> "BlockingPortal":
        """Async tools share one event loop, since a client that they keep is tied to the loop that opened it."""
        from anyio.from_thread import start_blocking_portal

        return self._resources.enter_context(start_blocking_portal())

    def _add(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            if tool.name in self._tools or tool.name in BUILTIN:
                raise cell.Invalid(f"two tools are called {tool.name}; turn off the plugin or server that adds one")
            if not TOOL_NAME.fullmatch(tool.name) or tool.kind not in CLASSES:
                raise cell.Invalid(
                    f"the tool {tool.name!r} needs a name of letters, digits, _ and -, and a class among {CLASSES}"
                )
            self._tools[tool.name] = tool

    def _decide(self, name: str, arguments: Any) -> Decision:
        if not (tool := self._tools.get(name)):
            return Decision("deny", "call:unknown-tool", f"there is no tool {name!r}; use {', '.join(self._tools)}")
        if not isinstance(arguments, dict):
            return Decision("deny", "call:arguments", "the arguments must be a JSON object")
        if found := fault(tool.schema, arguments, "arguments"):
            return Decision("deny", "call:arguments", found)
        try:
            requests = [*self._requests(tool, arguments)]
        except (ValueError, OSError, RecursionError) as error:
            return Decision("deny", "call:arguments", str(error))
        return self.policy.judge(requests or [Request(name, tool.kind)])

    def _requests(self, tool: Tool, arguments: dict[str, Any]) -> Iterator[Request]:
        for path in _texts(tool, arguments, tool.paths):
            if len(path) > LONGEST_PATH or "\0" in path:
                raise ValueError(f"a path has at most {LONGEST_PATH} characters, and no NUL")
            yield Request(tool.name, tool.kind, place=self._places.find(path, writing=tool.kind != "read_only"))
        for url in _texts(tool, arguments, tool.urls):
            yield Request(tool.name, tool.kind, host=Host.of(url))

    def _bounded(self, text: str, most: int) -> str:
        return SURROGATE.sub("\ufffd", self._secrets.clip(text, most - most // 4, most // 4))


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _texts(tool: Tool, arguments: dict[str, Any], names: Sequence[str]) -> Iterator[str]:
    """Give the texts in these arguments. One that is left out counts as its schema's default."""
    for name in names:
        field = tool.schema.get("properties", {}).get(name)
        value = arguments.get(name, field.get("default") if isinstance(field, dict) else None)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                yield item
            elif item is not None:
                raise ValueError(f"{name} must be text")
