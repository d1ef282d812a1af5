"""The built-in sources."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from cell_agent.briefs.content import Context, Item, Message, Plain, Priority, Tool, json_text, require

_LONGEST_QUERY = 2000  # This is in characters. A pasted document would make the search slow, or be refused.
_RECALL_FILTERS = ("user_id", "agent_id", "namespace", "within", "trajectory_id", "metadata")


@dataclass(frozen=True)
class SystemPrompt:
    text: str
    name: str = "system"

    def __post_init__(self) -> None:
        require(isinstance(self.text, str), "a system prompt must be text")

    def fetch(self, context: Context) -> Iterator[Item]:
        yield Item("prompt", self.text, Priority.CRITICAL)


class UserMessage:
    """The context's `message`, which ends the conversation."""

    name = "user"

    def fetch(self, context: Context) -> Iterator[Item]:
        if context.message or context.images:
            yield Item("message", Message("user", context.message, images=context.images), Priority.CRITICAL, last=True)


class ToolCatalogue:
    """Tools, most important first."""

    name = "tools"

    def __init__(self, tools: Iterable[Tool | Mapping[str, Any]]) -> None:
        self._tools = [Tool.from_json(tool) for tool in tools]

    def fetch(self, context: Context) -> Iterator[Item]:
        for place, tool in enumerate(self._tools):
            yield Item(tool.name, tool, Priority.HIGH, 1 - place / len(self._tools))


class Perception:
    """The context's `snapshot`: what the agent sees now, as text or JSON data."""

    name = "perception"

    def fetch(self, context: Context) -> Iterator[Item]:
        if context.snapshot is not None:
            yield Item("snapshot", f"Current state: {_text(context.snapshot)}", Priority.HIGH)


class History:
    """The context's `history`; the newer a turn, the more important.

    With no new message the agent is in the middle of a task, so the last user turn is the user message, and critical.
    """

    name = "history"

    def fetch(self, context: Context) -> Iterator[Item]:
        for place, text in enumerate(context.instructions):
            yield Item(f"instruction {place}", text, Priority.CRITICAL)
        turns = context.history
        asked = [place for place, turn in enumerate(turns) if turn.role == "user"]
        task = asked[-1] if asked and not (context.message or context.images) else None
        for place, turn in enumerate(turns):
            priority = Priority.CRITICAL if place == task else Priority.NORMAL
            yield Item(str(place), turn, priority, (place + 1) / len(turns))


class EarlierReceipts:
    """The context's `receipts`, oldest first: records of what was already done, as text or JSON data."""

    name = "receipts"

    def fetch(self, context: Context) -> Iterator[Item]:
        for place, receipt in enumerate(context.receipts):
            yield Item(str(place), f"Earlier receipt: {_text(receipt)}", importance=(place + 1) / len(context.receipts))


class Tiers(Protocol):
    """The part of `cell_agent.Memory` that a brief needs."""

    def bootstrap(self) -> str: ...

    def hot(self, **only: Any) -> str: ...

    def warm(self, query: str, tokens: int | None, **only: Any) -> Iterable[Mapping[str, Any]]: ...


@dataclass(frozen=True)
class Recall:
    """The bootstrap text, the rolling summary, and up to `tokens` of notes that bear on the user's request.

    It asks as `user_id` and `agent_id`, and the other fields are the filters of `Memory.search`.
    """

    memory: Tiers
    tokens: int | None = None  # By default it is the memory's own cap.
    name: str = "memory"
    _: KW_ONLY
    user_id: str | None = None
    agent_id: str | None = None
    namespace: str | None = None
    within: str | None = None
    trajectory_id: str | None = None
    metadata: dict[str, Any] | None = None

    def fetch(self, context: Context) -> Iterator[Item]:
        # A source runs on a thread, so there is no need to await the memory of an asyncio node.
        memory: Tiers = getattr(self.memory, "blocking", lambda: self.memory)()
        only = {name: value for name in _RECALL_FILTERS if (value := getattr(self, name)) is not None}
        if bootstrap := memory.bootstrap():
            yield Item("bootstrap", bootstrap, Priority.CRITICAL)
        if summary := memory.hot(**only):
            yield Item("hot", f"Summary of earlier work: {summary}", importance=0.95)
        query = context.request.strip()[:_LONGEST_QUERY]
        notes = list(memory.warm(query, self.tokens, **only)) if query else []
        for place, note in enumerate(notes):
            # Each level has a band of its own, so a higher one outlasts a lower; within it, the better match does.
            importance = 0.3 + 0.2 * (note["abstraction_level"] + 1 - place / len(notes))
            yield Item(note["id"], f"From memory: {cited(note)}", importance=importance)


def cited(note: Mapping[str, Any]) -> str:
    """A note for a model to read, with the id to correct it by and the day that it dates from."""
    return f"[{note['id']}, {note['created_at'][:10]}] {note['content']}"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value.to_json() if isinstance(value, Plain) else value)
