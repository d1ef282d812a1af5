"""What a plugin's author imports. docs/guides/tools.md describes it."""

from cell_agent.tools.plugins import API, Agent, MemoryProvider, Plugin, Surface
from cell_agent.tools.tool import Call, Tool

__all__ = ["API", "Agent", "Call", "MemoryProvider", "Plugin", "Surface", "Tool"]
