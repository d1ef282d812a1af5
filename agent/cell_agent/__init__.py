"""Agents on cells: long-term memory, briefs, and runs that survive a kill at any point."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cell_agent.briefs import Brief, BriefBuilder, Source, TokenBudget
    from cell_agent.memory import Memory

__all__ = ["Brief", "BriefBuilder", "Memory", "Source", "TokenBudget"]


def __getattr__(name: str) -> Any:
    """Imported on first use, since briefs need no search library."""
    if name not in __all__:
        raise AttributeError(f"module 'cell_agent' has no attribute {name!r}")
    return resolve_name(f"cell_agent.{'memory' if name == 'Memory' else 'briefs'}:{name}")
