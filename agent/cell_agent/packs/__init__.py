"""Packs: all that an agent can do, as one value. docs/guides/agent.md describes the manifest."""

from cell_agent.packs.manifest import STARTERS, read_pack, starter, write_starter
from cell_agent.packs.pack import ACTS, Budgets, Pack

__all__ = ["ACTS", "STARTERS", "Budgets", "Pack", "read_pack", "starter", "write_starter"]
