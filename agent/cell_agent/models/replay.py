"""What a provider needs to be given back with a step's tool calls: thinking blocks, signatures and the ids of items.

A replay is JSON text, kept under the key `replay` of a step's first call. A loop passes the calls on as it got them,
so every loop carries it without knowing of it. This module reads a replay without importing the models' library.
"""

import json
from typing import Any

KEY = "replay"


def take_replay(message: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return a message without its replay, and the replay if it has one."""
    calls = message.get("tool_calls") or []
    replay = next((call[KEY] for call in calls if KEY in call), None)
    if replay is None:
        return message, None
    plain = [{key: value for key, value in call.items() if key != KEY} for call in calls]
    return message | {"tool_calls": plain}, replay


def with_replay(calls: list[dict[str, Any]], replay: str | None) -> list[dict[str, Any]]:
    return [calls[0] | {KEY: replay}, *calls[1:]] if calls and replay else calls


def thinking_in(replay: str | None) -> str:
    """Return the reasoning that is in plain text, which takes up room in a prompt."""
    parts = json.loads(replay)["parts"] if replay else []
    return "".join(part["content"] for part in parts if part["part_kind"] == "thinking")
