"""Finding and loading plugins. None is imported until a pack names it."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import cell
from cell_agent.tools.tool import Tool

API = 1
GROUP = "cell_agent.plugins"


class MemoryProvider(Protocol):
    """Another place to remember in and recall from, beside the agent's own notes."""

    def remember(self, text: str, operation: str) -> object: ...

    def recall(self, query: str, limit: int) -> Sequence[str]: ...


class Agent(NamedTuple):
    """What a surface is given. `run` takes a task, and answers as `cell agent run --json` does."""

    node: cell.Node
    run: Callable[[str], dict[str, Any]]


Surface = Callable[[Agent, Sequence[str]], None]


class Plugin(NamedTuple):
    api: int  # This is the version that the plugin was written for. Give it as a literal, and not as `API`.
    tools: Sequence[Tool] = ()
    memories: Sequence[MemoryProvider] = ()
    surfaces: Mapping[str, Surface] = MappingProxyType({})


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


def find(name: str) -> EntryPoint:
    points = installed()
    if name not in points:
        known = f"Installed: {', '.join(sorted(points))}" if points else "None is installed"
        raise cell.Invalid(f"there is no plugin {name!r}; install its package with pip first. {known}")
    return points[name]


def load(name: str) -> Plugin:
    point = find(name)
    try:
        plugin = point.load()
    except Exception as error:
        raise cell.Invalid(f"the plugin {name} failed to load: {type(error).__name__}: {error}") from None
    if not isinstance(plugin, Plugin):
        raise cell.Invalid(f"the plugin {name} is broken: {point.value} is not a cell_agent.plugins.Plugin")
    if plugin.api != API:
        raise cell.Invalid(f"the plugin {name} is for version {plugin.api} of the API, and this is {API}; upgrade one")
    return plugin
