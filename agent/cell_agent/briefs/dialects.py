"""Reading messages and tools as others write them: OpenAI's two APIs, Anthropic's, MCP, and the memory's turn rows.

Each function gives plain fields, which `content.py` then checks. What a brief cannot carry is refused by name, except
a model's reasoning, which is left out.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import cell

Fields = dict[str, Any]

TEXT_PARTS = ("text", "input_text", "output_text")
REASONING = ("thinking", "redacted_thinking", "reasoning")
INSTRUCTING = ("system", "developer")
# Fields that providers add to a message, and that say nothing to the next model.
INCIDENTAL = frozenset(
    {"id", "type", "status", "phase", "annotations", "model", "usage", "stop_reason", "stop_sequence", "stop_details",
     "container", "cache_control", "reasoning", "reasoning_content", "parsed"}
)  # fmt: skip
SCHEMA_NAMES = ("parameters", "input_schema", "inputSchema")


class Parts(NamedTuple):
    text: str
    images: list[str]
    calls: list[Fields]
    results: list[Fields]


def _fields(data: object) -> Fields:
    """The SDKs give pydantic models. A null stands for a field that is not given."""
    if dump := getattr(data, "model_dump", None):
        data = dump(by_alias=True)
    if not isinstance(data, Mapping):
        raise cell.Invalid(f"a message, a part of one or a tool is an object, not {type(data).__name__}")
    return {name: value for name, value in data.items() if value is not None}


def tool(data: object) -> Fields:
    given = _fields(data)
    if given.get("type", "function") not in ("function", "custom"):
        raise cell.Invalid(f"a brief holds tools that you run, and not a provider's own, such as {given['type']!r}")
    given = _fields(given["function"]) if "function" in given else given
    schemas = [given.pop(name) for name in SCHEMA_NAMES if name in given]
    if not schemas:  # Whatever else it has may be a misspelt schema, and is refused as an unknown field.
        return {name: value for name, value in given.items() if name not in ("type", "strict")}
    return {"name": given.get("name"), "description": given.get("description", ""), "parameters": schemas[0]}


def _call(data: object) -> Any:
    if not isinstance(data, Mapping) and not hasattr(data, "model_dump"):
        return data
    given = _fields(data)
    inner = _fields(given["function"]) if "function" in given else given
    arguments = inner.get("arguments", inner.get("input", {}))
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            raise cell.Invalid(f"the arguments of a call to {inner.get('name')} are not JSON") from None
    return {"id": given.get("call_id", given.get("id")), "name": inner.get("name"), "arguments": arguments}


def _image(part: Fields) -> Any:
    where = part.get("image_url", part.get("source"))
    if isinstance(where, Mapping):
        is_inline = where.get("type") == "base64"
        where = f"data:{where.get('media_type')};base64,{where.get('data')}" if is_inline else where.get("url")
    if where is None:
        raise cell.Invalid("an image needs its URL or its data; a provider's file id cannot go in a brief")
    return where


def _result(call_id: object, content: object, is_error: object = False) -> Fields:
    parts = read_parts(content)
    return {
        "role": "tool",
        "tool_call_id": call_id,
        "content": parts.text,
        "images": parts.images,
        "is_error": is_error,
    }


def read_parts(content: object) -> Parts:
    if isinstance(content, str):
        return Parts(content, [], [], [])
    if not isinstance(content, list | tuple):
        raise cell.Invalid("a message's content must be text, or a list of parts")
    texts: list[Any] = []
    images, calls, results = [], [], []
    for part in map(_fields, content):
        kind = part.get("type")
        if kind in (*TEXT_PARTS, "refusal"):
            texts.append(part.get("text", part.get("refusal")))
        elif kind in ("image", "image_url", "input_image"):
            images.append(_image(part))
        elif kind == "tool_use":
            calls.append(_call(part))
        elif kind == "tool_result":
            results.append(_result(part.get("tool_use_id"), part.get("content", ""), part.get("is_error", False)))
        elif kind not in REASONING:
            raise cell.Invalid(f"a brief holds text, images and tool calls, and no part of the type {kind!r}")
    if not all(isinstance(text, str) for text in texts):
        raise cell.Invalid("a text part needs its `text`")
    return Parts("\n\n".join(texts), images, calls, results)


def _turn_row(row: Fields) -> Fields:
    """A turn may have any role, and a tool's has no call. Those are told to the model as what someone said."""
    is_known = row["role"] in ("user", "assistant", *INSTRUCTING)
    speaker = row.get("name") if row["role"] == "user" else None if is_known else row.get("name", row["role"])
    content = f"{speaker}: {row['content']}" if speaker else row["content"]
    return {"role": row["role"] if is_known else "user", "content": content}


def _messages(given: Fields) -> Iterator[Fields]:
    """One of Anthropic's messages may hold several results, and each is a message here."""
    if "turn_id" in given:
        yield _turn_row(given)
    elif given.get("type") == "function_call_output":
        yield _result(given.get("call_id"), given.get("output", ""))
    elif given.get("type") not in REASONING:
        message = {name: value for name, value in given.items() if name not in INCIDENTAL}
        refusal, speaker = message.pop("refusal", ""), message.pop("name", None)
        parts, calls = read_parts(message.get("content", refusal)), message.get("tool_calls", [])
        if not isinstance(calls, list | tuple):
            raise cell.Invalid("tool_calls must be a list")
        yield from parts.results
        if parts.text or parts.images or not parts.results:
            text = f"{speaker}: {parts.text}" if speaker and message.get("role") == "user" else parts.text
            images = {"images": parts.images} if parts.images else {}
            yield message | images | {"content": text, "tool_calls": [*map(_call, calls), *parts.calls]}


def conversation(history: Iterable[object], ready: type) -> tuple[list[str], list[Any]]:
    """The texts of the system messages, and the other messages. One of the type `ready` is left as it is."""
    instructions: list[str] = []
    turns: list[Any] = []
    for entry in history:
        if isinstance(entry, ready):
            turns.append(entry)
        elif (given := _fields(entry)).get("type") == "function_call":
            # The Responses API lists an answer's calls one by one, after its text.
            if not (turns and isinstance(turns[-1], dict) and turns[-1].get("role") == "assistant"):
                turns.append({"role": "assistant"})
            turns[-1]["tool_calls"] = [*turns[-1].get("tool_calls", ()), _call(given)]
        else:
            for message in _messages(given):
                if message.get("role") in INSTRUCTING:
                    instructions.append(message["content"])
                else:
                    turns.append(message)
    return instructions, turns
