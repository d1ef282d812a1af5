"""A brief as a provider's request, less the model's name, or as plain text."""

import re
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from cell_agent.briefs.brief import Brief
from cell_agent.briefs.content import Content, Message, Tool, json_text

# Stands for the user where a request would otherwise not open with one. Every budget pays for it.
OPENING = Message("user", "(continue)")
_DEFAULT_ANSWER_TOKENS = 1024  # Anthropic needs a figure even when the budget holds nothing back.


def as_text(content: Content) -> str:
    """Every word of `content` that any renderer sends, so this is also what the budget counts."""
    if isinstance(content, str):
        return f"{content}\n\n"
    if isinstance(content, Tool):
        return f"tool {content.name}: {content.description}\n{json_text(_schema(content))}\n\n"
    images = " [image]" * len(content.images)
    if content.role == "tool":
        return f"result {content.tool_call_id}: {_result(content)}{images}\n\n"
    calls = "".join(f"\ncall {call.id}: {call.name} {json_text(call.arguments)}" for call in content.tool_calls)
    return f"{content.role}: {content.content}{images}{calls}\n\n"


def to_text(brief: Brief) -> str:
    pieces: list[Content] = [brief.system, *brief.tools, *brief.messages]
    return "".join(as_text(piece) for piece in pieces if piece).removesuffix("\n\n")


def to_openai(brief: Brief) -> dict[str, Any]:
    """For `client.chat.completions.create(model=..., **request)`."""
    system = [{"role": "system", "content": brief.system}] if brief.system else []
    request: dict[str, Any] = {"messages": [*system, *map(_openai_message, _with_images_apart(_conversation(brief)))]}
    if brief.tools:
        request["tools"] = [
            {"type": "function", "function": tool.to_json() | {"parameters": _schema(tool)}} for tool in brief.tools
        ]
    if brief.receipt.reserved:
        request["max_completion_tokens"] = brief.receipt.reserved
    return request


def to_anthropic(brief: Brief) -> dict[str, Any]:
    """For `client.messages.create(model=..., **request)`. Roles alternate, and tool results speak as the user."""
    messages: list[dict[str, Any]] = []
    ids = _CallIds()
    for turn in _conversation(brief):
        role = "assistant" if turn.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _anthropic_blocks(turn, ids)
    if messages[-1]["role"] == "assistant":  # The answer goes on from here, and may not follow white space.
        ending = messages[-1]["content"][-1]
        ending["text"] = ending["text"].rstrip()
    request: dict[str, Any] = {"messages": messages, "max_tokens": brief.receipt.reserved or _DEFAULT_ANSWER_TOKENS}
    if brief.system:
        request["system"] = brief.system
    if brief.tools:
        request["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": _schema(tool)} for tool in brief.tools
        ]
    return request


def _conversation(brief: Brief) -> list[Message]:
    turns = list(brief.messages)
    return turns if turns and turns[0].role == "user" else [OPENING, *turns]


def _schema(tool: Tool) -> dict[str, Any]:
    return tool.parameters | {"type": "object"}


def _result(turn: Message) -> str:
    return f"error: {turn.content}" if turn.is_error else turn.content


def _with_images_apart(turns: list[Message]) -> Iterator[Message]:
    """OpenAI takes only text as a tool's result, so images follow the last result as a message from the user."""
    for are_results, run in groupby(turns, lambda turn: turn.role == "tool"):
        together = [*run]
        yield from together
        if are_results and (images := [url for turn in together for url in turn.images]):
            yield Message("user", images=images)


def _openai_message(turn: Message) -> dict[str, Any]:
    if turn.role == "tool":
        return {"role": "tool", "tool_call_id": turn.tool_call_id, "content": _result(turn)}
    message: dict[str, Any] = {"role": turn.role, "content": turn.content}
    if turn.images:
        text = [{"type": "text", "text": turn.content}] if turn.content else []
        message["content"] = [*text, *({"type": "image_url", "image_url": {"url": url}} for url in turn.images)]
    if turn.tool_calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_text(call.arguments)}}
            for call in turn.tool_calls
        ]
    return message


class _CallIds:
    """Anthropic wants plain ids that differ throughout a request; other models reuse theirs from turn to turn."""

    def __init__(self) -> None:
        self.latest: dict[str | None, str] = {}
        self._taken: set[str] = set()
        self._numbers = count()

    def assign(self, given: str) -> str:
        chosen = given
        while chosen in self._taken or not re.fullmatch(r"[A-Za-z0-9_-]+", chosen):
            chosen = f"c{next(self._numbers)}"
        self._taken.add(chosen)
        self.latest[given] = chosen
        return chosen


def _anthropic_image(url: str) -> dict[str, Any]:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _anthropic_blocks(turn: Message, ids: _CallIds) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = [{"type": "text", "text": turn.content}] if turn.content.strip() else []
    blocks += map(_anthropic_image, turn.images)
    if turn.role == "tool":
        answered = ids.latest[turn.tool_call_id]
        return [{"type": "tool_result", "tool_use_id": answered, "content": blocks, "is_error": turn.is_error}]
    return blocks + [
        {"type": "tool_use", "id": ids.assign(call.id), "name": call.name, "input": call.arguments}
        for call in turn.tool_calls
    ]
