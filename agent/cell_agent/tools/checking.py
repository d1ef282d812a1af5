"""Checking a pack's [tools] table, without loading any tool."""

from typing import Any

from cell_agent.policy import Policy
from cell_agent.tools import plugins
from cell_agent.tools.settings import BUILTIN, Settings


def check_settings(table: dict[str, Any], policy: Policy | None = None) -> None:
    """Raise `cell.Invalid` for a faulty [tools] table. No plugin is imported and no server is started."""
    settings = Settings.of(table)
    for name in settings.plugins:
        plugins.find(name)
    if policy and not (settings.plugins or settings.mcp):
        policy.require_known(BUILTIN)
