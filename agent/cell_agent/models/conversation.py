"""A brief as Pydantic AI's messages, and a response as the replay that a later request gives back."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from cell_agent.briefs import Brief, Message
from cell_agent.briefs.renderers import OPENING

RESPONSE = TypeAdapter(ModelResponse)
PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def to_replay(response: ModelResponse, author: str) -> str | None:
    """Return None if the text and the calls say it all. Arguments are left out, since the calls have them."""
    parts = [part for part in response.parts if isinstance(part, TextPart | ThinkingPart | ToolCallPart)]
    if not any(isinstance(part, ThinkingPart) or part.provider_details for part in parts):
        return None
    kept = ModelResponse(
        [replace(part, args=None) if isinstance(part, ToolCallPart) else part for part in parts],
        model_name=response.model_name,
        model_id=author,
        provider_name=response.provider_name,
        provider_url=response.provider_url,
        canonical_system=response.canonical_system,
    )
    return RESPONSE.dump_json(kept, exclude={"usage", "timestamp"}, exclude_none=True).decode()


def to_messages(brief: Brief, replays: Mapping[int, str], author: str, *, plain_ids: bool) -> list[ModelMessage]:
    """`replays` are by the index of their message. Only those by the same `author` are used.

    With `plain_ids`, calls get ids that are plain and differ throughout, which some models' own are not.
    """
    messages: list[ModelMessage] = []
    request: list[ModelRequestPart] = [SystemPromptPart(brief.system)] if brief.system else []
    if not brief.messages or brief.messages[0].role != "user":
        request.append(UserPromptPart(OPENING.content))
    calls: dict[str | None, ToolCallPart] = {}
    used_ids: set[str] = set()
    for index, message in enumerate(brief.messages):
        if message.role == "assistant":
            for call in message.tool_calls:
                id = call.id
                if plain_ids and (id in used_ids or not PLAIN_ID.fullmatch(id)):
                    id = f"renamed_{len(used_ids)}"
                used_ids.add(id)
                calls[call.id] = ToolCallPart(call.name, call.arguments, id)
            made = [calls[call.id] for call in message.tool_calls]
            messages += [ModelRequest(request)] if request else []
            messages.append(_response(message, made, replays.get(index), author))
            request = []
        elif message.role == "tool":
            asked = calls[message.tool_call_id]
            result = ToolReturnPart(asked.tool_name, message.content, asked.tool_call_id)
            request.append(replace(result, outcome="failed") if message.is_error else result)
        elif request and isinstance(previous := request[-1], UserPromptPart):
            # Some chat templates refuse two turns in a row from the user.
            request[-1] = UserPromptPart(f"{previous.content}\n\n{message.content}")
        else:
            request.append(UserPromptPart(message.content))
    return [*messages, ModelRequest(request)] if request else messages


def _response(message: Message, calls: list[ToolCallPart], replay: str | None, author: str) -> ModelResponse:
    """The brief has the last word on text and arguments, which it may have shortened. The replay adds the rest."""
    text = [TextPart(message.content)] if message.content.strip() else []
    original = RESPONSE.validate_json(replay) if replay else None
    if original is None or original.model_id != author or len(original.tool_calls) != len(calls):
        return ModelResponse([*text, *calls])
    is_whole = text_of(original) == message.content
    remaining = iter(calls)
    parts: list[ModelResponsePart] = []
    for part in original.parts:
        if isinstance(part, ToolCallPart):
            call = next(remaining)
            details = part.provider_details
            parts.append(replace(call, id=part.id, provider_name=part.provider_name, provider_details=details))
        elif is_whole or not isinstance(part, TextPart):
            parts.append(part)
        elif text:
            parts.append(replace(part, content=text.pop().content))
    return replace(original, parts=parts, model_id=None)


def text_of(response: ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, TextPart))
