"""What briefs are made of. Each piece checks itself, so whatever exists can be counted and rendered."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import cell
from cell_agent.briefs import dialects

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # Both providers accept such a name.
IMAGE = re.compile(r"https?://\S|data:image/[\w.+-]+;base64,")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def require(condition: object, message: str) -> None:
    if not condition:
        raise cell.Invalid(message)


def json_text(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise cell.Invalid(f"a brief holds only JSON data: {error}") from None


class Plain:
    """A dataclass that converts to and from JSON data. Its constructor takes nested pieces in either form."""

    @classmethod
    def from_json(cls, data: Self | Mapping[str, Any]) -> Self:
        if isinstance(data, cls):
            return data
        if not isinstance(data, Mapping):
            raise cell.Invalid(f"a {cls.__name__} is made from an object, not from {type(data).__name__}")
        try:
            return cls(**data)
        except TypeError as error:
            raise cell.Invalid(f"this object is no {cls.__name__}: {error}") from None

    def to_json(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in vars(self).items()}

    def _read_list(self, name: str, kind: type["Plain"]) -> None:
        """Turn a field that lists objects or their JSON into a tuple of objects."""
        pieces = getattr(self, name)
        require(isinstance(pieces, list | tuple), f"{name} must be a list")
        object.__setattr__(self, name, tuple(map(kind.from_json, pieces)))


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(piece) for piece in value]
    return value.to_json() if isinstance(value, Plain) else value


@dataclass(frozen=True)
class ToolCall(Plain):
    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(isinstance(self.id, str) and self.id, "a tool call needs an id, as text")
        require(isinstance(self.name, str) and self.name, "a tool call needs the tool's name, as text")
        require(isinstance(self.arguments, dict), "a tool call's arguments must be an object")
        json_text(self.arguments)


@dataclass(frozen=True)
class Message(Plain):
    """A turn. An assistant's may call tools, and each result is a turn in the role `tool`.

    Each of its `images` is a URL, or a `data:` URL in base 64.
    """

    role: str
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    images: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._read_list("tool_calls", ToolCall)
        calls = self.tool_calls
        if self.images != ():
            require(isinstance(self.images, list | tuple), "a message's images must be a list")
            require(
                all(isinstance(url, str) and IMAGE.match(url) for url in self.images),
                "an image is an http, https or base-64 data URL",
            )
            require(self.role != "assistant" or not self.images, "an assistant's message has no images")
            object.__setattr__(self, "images", tuple(self.images))
        require(self.role in ("user", "assistant", "tool"), "a message's role is user, assistant or tool")
        require(isinstance(self.content, str), "a message's content must be text")
        require(isinstance(self.is_error, bool), "a message's is_error must be true or false")
        require(self.role == "assistant" or not calls, "only an assistant's message has tool_calls")
        require(len({call.id for call in calls}) == len(calls), "the tool calls of one message need different ids")
        require(
            isinstance(self.tool_call_id, str) if self.role == "tool" else self.tool_call_id is None,
            "a message has a tool_call_id when its role is tool, and only then",
        )

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "images" or value}


@dataclass(frozen=True)
class Tool(Plain):
    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})

    def __post_init__(self) -> None:
        require(
            isinstance(self.name, str) and TOOL_NAME.fullmatch(self.name),
            f"{self.name!r} cannot name a tool: use 1 to 64 letters, digits, '_' or '-'",
        )
        require(isinstance(self.description, str), f"the description of {self.name} must be text")
        require(
            isinstance(self.parameters, dict) and self.parameters.get("type", "object") == "object",
            f"the parameters of {self.name} must be the JSON Schema of an object",
        )
        json_text(self.parameters)

    @classmethod
    def from_json(cls, data: Self | Mapping[str, Any]) -> Self:
        """It also reads a tool as OpenAI, Anthropic and MCP describe one."""
        return data if isinstance(data, cls) else super().from_json(dialects.tool(data))


Content = str | Message | Tool


class Priority(IntEnum):
    LOW = 0
    NORMAL = 1
    HIGH = 2
    CRITICAL = 3


@dataclass(frozen=True)
class Item:
    """One thing that a source offers. Text joins the system prompt; `id` names the item in the receipt."""

    id: str
    content: Content
    priority: Priority = Priority.NORMAL
    importance: float = 0.5
    last: bool = False  # If true, it goes after the items of every other source.

    def __post_init__(self) -> None:
        require(isinstance(self.id, str), "an item's id must be text")
        require(isinstance(self.content, Content), "an item's content is text, a Message or a Tool")
        require(isinstance(self.priority, Priority), "an item's priority must be a Priority")
        require(0 <= self.importance <= 1, "an item's importance is from 0 to 1")


@dataclass(frozen=True)
class Context(Plain):
    """What the sources are told about this turn. `extra` is for sources of your own.

    `message` and `history` may be in a provider's own form. The message's images then go to `images`, and the
    history's system messages to `instructions`.
    """

    message: str = ""
    history: Sequence[Message] = ()
    snapshot: Any = None
    receipts: Sequence[Any] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    images: Sequence[str] = ()
    instructions: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.message, list):
            parts = dialects.read_parts(self.message)
            object.__setattr__(self, "message", parts.text)
            object.__setattr__(self, "images", (*self.images, *parts.images))
        require(isinstance(self.message, str), "the context's message must be text, or a list of parts")
        require(isinstance(self.history, list | tuple), "history must be a list")
        instructions, turns = dialects.conversation(self.history, Message)
        object.__setattr__(self, "instructions", (*self.instructions, *instructions))
        object.__setattr__(self, "history", turns)
        require(isinstance(self.receipts, list | tuple), "receipts must be a list")
        self._read_list("history", Message)

    @property
    def request(self) -> str:
        """What the user last asked for."""
        return self.message or next((turn.content for turn in reversed(self.history) if turn.role == "user"), "")
