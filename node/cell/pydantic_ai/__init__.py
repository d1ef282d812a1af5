"""Durable Pydantic AI agents: give an agent `capabilities=[CellDurability()]`, and run it in a workflow."""

from cell.extras import import_extra

import_extra("pydantic_ai", "pydantic-ai")

from cell.pydantic_ai.durability import CellDurability  # noqa: E402

__all__ = ["CellDurability"]
