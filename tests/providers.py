"""The three APIs' formats, and the requests that their providers are known to refuse."""

import json
import re

SIGNATURE = "c2lnbmF0dXJl"


def schema_complaints(name, schema):
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        yield f"{name} is not a tool's name"
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        yield f"the schema of {name} must be a plain object at the top level"
    for part in (schema, *schema.get("properties", {}).values()):
        if isinstance(part, dict) and part.get("type") == "object" and "properties" not in part:
            yield f"an object in the schema of {name} is missing properties"
        if isinstance(part, dict) and part.get("type") == "array" and "items" not in part:
            yield f"an array in the schema of {name} is missing items"


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def pieces(text):
    return re.findall(r"(?s).{1,3}", text or "")


class ChatCompletions:
    """With thinking, it wants `reasoning_content` back as DeepSeek does, and a signature as Gemini does."""

    stopped, called, cut_off = "stop", "tool_calls", "length"

    def complaints(self, request, thinking):
        for tool in request.get("tools", ()):
            yield from schema_complaints(tool["function"]["name"], tool["function"]["parameters"])
        if request["model"].startswith("gpt-5") and "max_tokens" in request:
            yield "max_tokens is not supported with this model"
        if request["model"].startswith("gpt-5.6") and "tools" in request:
            yield "function tools with reasoning need /v1/responses"
        unanswered = []
        for message in request["messages"]:
            if message["role"] == "tool" and message["tool_call_id"] in unanswered:
                unanswered.remove(message["tool_call_id"])
                continue
            if unanswered or message["role"] == "tool":
                yield "each tool call must be followed by its result"
            calls = message.get("tool_calls", [])
            unanswered = [call["id"] for call in calls]
            if calls and thinking and message.get("reasoning_content") != thinking:
                yield "reasoning_content must be passed back"
            if calls and thinking and SIGNATURE not in json.dumps(calls[0].get("extra_content")):
                yield "a function call is missing its thought_signature"

    def answer(self, text, calls, ending, thinking):
        tool_calls = [
            {"id": "call", "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
            for name, arguments in calls
        ]
        message = {"role": "assistant", "content": text or None, "tool_calls": tool_calls or None}
        if thinking and calls:
            message["reasoning_content"] = thinking
            tool_calls[0]["extra_content"] = {"google": {"thought_signature": SIGNATURE}}
        return {
            "id": "answer", "object": "chat.completion", "created": 0, "model": "scripted",
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
        }  # fmt: skip

    closing_events = 1

    def events(self, whole):
        def chunk(delta, ending=None, usage=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": ending}]
            return whole | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}

        (choice,) = whole["choices"]
        message = choice["message"]
        yield chunk({"role": "assistant", "reasoning_content": message.get("reasoning_content")})
        yield from (chunk({"content": piece}) for piece in pieces(message["content"]))
        for index, call in enumerate(message["tool_calls"] or ()):
            yield chunk({"tool_calls": [call | {"index": index}]})
        yield chunk({}, choice["finish_reason"], whole["usage"])


class Responses:
    stopped, called, cut_off = "completed", "completed", "max_output_tokens"

    def complaints(self, request, thinking):
        for tool in request.get("tools", ()):
            yield from schema_complaints(tool["name"], tool["parameters"])
            if tool.get("strict") is not False:
                yield "a tool is strict unless it says otherwise, and these schemas have optional fields"
        items = request["input"]
        called, answered = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        if called != answered or len(set(called)) != len(called):
            yield "each function call needs an id of its own, and one output"
        if thinking and "reasoning.encrypted_content" not in request.get("include", ()):
            yield "reasoning that is not stored must be asked for"
        for before, item in zip([{}, *items], items, strict=False):
            if item.get("type") == "reasoning" and item.get("encrypted_content") != SIGNATURE:
                yield "the item was not found, since items are not kept when `store` is false"
            follows_reasoning = before.get("type") in ("reasoning", "function_call")
            if thinking and item.get("type") == "function_call" and not follows_reasoning:
                yield "a function call was provided without its required reasoning item"

    def answer(self, text, calls, ending, thinking):
        output = [
            {"type": "function_call", "id": "fc_1", "call_id": "call", "name": name, "arguments": as_text(arguments)}
            for name, arguments in calls
        ]
        if thinking and calls:
            summary = [{"type": "summary_text", "text": thinking}]
            output.insert(0, {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        is_status = ending in ("completed", "cancelled")
        return {
            "id": "resp_1", "object": "response", "created_at": 0, "model": "scripted", "output": output or [message],
            "status": ending if is_status else "incomplete",
            "incomplete_details": None if is_status else {"reason": ending},
            "usage": {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100},
        }  # fmt: skip

    closing_events = 1

    def events(self, whole):
        yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            empty = {"message": {"content": []}, "reasoning": {"summary": []}}.get(item["type"], {})
            yield {"type": "response.output_item.added", "item": item | empty, **at}
            for part in item.get("summary", ()):
                yield {"type": "response.reasoning_summary_part.added", "part": part, "summary_index": 0, **at}
            for part in item.get("content", ()):
                yield from ({"type": "response.output_text.delta", "delta": one, **at} for one in pieces(part["text"]))
            yield {"type": "response.output_item.done", "item": item, **at}
        yield {"type": f"response.{whole['status']}", "response": whole}


class Messages:
    stopped, called, cut_off = "end_turn", "tool_use", "max_tokens"

    def complaints(self, request, thinking):
        for tool in request.get("tools", ()):
            yield from schema_complaints(tool["name"], tool["input_schema"])
        if request.get("thinking", {}).get("budget_tokens", 0) >= request["max_tokens"]:
            yield "max_tokens must be greater than thinking.budget_tokens"
        if json.dumps(request).count('"cache_control"') > 4:
            yield "at most 4 blocks may have cache_control"
        if {request["messages"][0]["role"], request["messages"][-1]["role"]} != {"user"}:
            yield "the conversation must begin and end with the user"
        seen, unanswered = [], []
        for message in request["messages"]:
            blocks = message["content"]
            if [block.get("tool_use_id") for block in blocks[: len(unanswered)]] != unanswered:
                yield "tool_result blocks must come right after their tool_use blocks"
            if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
                yield "text blocks must not be blank"
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += unanswered
            thought = {"type": "thinking", "thinking": thinking, "signature": SIGNATURE}
            if unanswered and thinking and blocks[0] != thought:
                yield "a turn with tool_use must start with its thinking block, unchanged"
        if len(set(seen)) != len(seen):
            yield "tool_use ids must be unique"

    def answer(self, text, calls, ending, thinking):
        content = [{"type": "tool_use", "id": "call", "name": name, "input": arguments} for name, arguments in calls]
        if thinking and calls:
            content.insert(0, {"type": "thinking", "thinking": thinking, "signature": SIGNATURE})
        return {
            "id": "answer", "type": "message", "role": "assistant", "model": "scripted",
            "content": content or [{"type": "text", "text": text}], "stop_reason": ending,
            "usage": {"input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 10},
        }  # fmt: skip

    closing_events = 3

    def events(self, whole):
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": one} for one in pieces(block["text"])]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
            else:
                empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": as_text(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
        yield {"type": "message_stop"}


APIS = {"/v1/chat/completions": ChatCompletions(), "/v1/responses": Responses(), "/v1/messages": Messages()}
