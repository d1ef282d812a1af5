"""Remembering and recalling. The model can only add short notes: it cannot change, delete or rank them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cell
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool

if TYPE_CHECKING:
    from cell_agent import Memory
    from cell_agent.tools.plugins import MemoryProvider

NOTE = record({"content": TEXT | {"maxLength": 2000}})
QUESTION = record({"query": TEXT | {"maxLength": 1000}}, limit={"type": "integer", "minimum": 1, "maximum": 50})
RECALLED = 5


class Notes:
    """The agent's own memory, as a provider."""

    def __init__(self, memory: "Memory") -> None:
        self._memory = memory

    def remember(self, text: str, operation: str | None) -> None:
        try:
            self._memory.notes.add(content=text, tags=["remembered"], nonce=operation)
        except (cell.Invalid, cell.Limit) as refusal:  # nothing was written, so the model can be told
            raise cell.Failed(str(refusal)) from None

    def recall(self, query: str, limit: int) -> list[str]:
        return [found["content"] for found in self._memory.search(query, limit, kinds=["note"])]


def tools(providers: Sequence["MemoryProvider"]) -> list[Tool]:
    def remember(call: Call) -> str:
        for done, provider in enumerate(providers):
            try:
                provider.remember(call.secrets.scrub(call.arguments["content"]), call.operation)
            except cell.Failed as refusal:
                if not done:
                    raise
                return f"remembered, but only in {done} of {len(providers)} memories: {refusal}"
        return "remembered"

    def recall(call: Call) -> str:
        query, limit = call.arguments["query"], int(call.arguments.get("limit", RECALLED))
        found = dict.fromkeys(text for provider in providers for text in provider.recall(query, limit))
        return "\n".join(f"- {text}" for text in found) or "[nothing found]"

    return [
        Tool("remember", "Keep a short fact or lesson for later tasks.", NOTE, "writes_files", remember),
        Tool("recall", "Search what was remembered.", QUESTION, "read_only", recall),
    ]
