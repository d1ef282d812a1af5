"""Briefs take messages and tools as providers and the memory write them."""

import pytest

import cell
from cell_agent import BriefBuilder, Memory, TokenBudget
from cell_agent.briefs import Brief, History, Redact, ToolCatalogue, UserMessage, to_anthropic, to_openai

PIXEL = "data:image/png;base64,iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
ASKED = {"type": "text", "text": "Where is this order?"}
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [ASKED, {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}}]},
    {"role": "assistant", "content": None, "refusal": None, "annotations": [], "tool_calls": [
        {"id": id, "type": "function", "function": {"name": "find", "arguments": '{"id": "7"}'}} for id in "ab"
    ]},
    {"role": "tool", "tool_call_id": "a", "name": "find", "content": "shipped"},
    {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "paid"}]},
]  # fmt: skip
RESPONSES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [ASKED | {"type": "input_text"}, {"type": "input_image", "image_url": PIXEL}]},
    {"type": "reasoning", "id": "r", "summary": []},
    *({"type": "function_call", "id": "x", "call_id": id, "name": "find", "arguments": '{"id": "7"}'} for id in "ab"),
    {"type": "function_call_output", "call_id": "a", "output": "shipped"},
    {"type": "function_call_output", "call_id": "b", "output": "paid"},
]
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
ANTHROPIC = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]},
    {"role": "user", "content": [ASKED, IMAGE_BLOCK]},
    {"role": "assistant", "content": [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        *({"type": "tool_use", "id": id, "name": "find", "input": {"id": "7"}} for id in "ab"),
    ]},
    {"role": "user", "content": [
        {"type": "tool_result", "tool_use_id": "a", "content": "shipped"},
        {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "paid"}]},
    ]},
]  # fmt: skip
NAMED = {"name": "find", "description": "Look it up"}
TOOLS = [
    {"type": "function", "function": NAMED | {"parameters": SCHEMA, "strict": False}},
    {"type": "function", **NAMED, "parameters": SCHEMA},
    NAMED | {"input_schema": SCHEMA},
    NAMED | {"inputSchema": SCHEMA, "annotations": {}},
]


def build(context, tools=(), *rules, budget=8000):
    builder = BriefBuilder().source(ToolCatalogue(tools)).source(History()).source(UserMessage())
    return builder.governance(*rules).budget(TokenBudget(budget)).build(context)


def test_every_providers_form_gives_the_same_brief_and_it_can_be_read_back():
    forms = zip([CHAT, RESPONSES, ANTHROPIC, CHAT], TOOLS, strict=True)
    first, *others = [build({"history": history}, [tool]) for history, tool in forms]
    assert others == [first] * 3 and Brief.from_json(first.to_json()) == first
    assert (first.system, first.tools[0].parameters, first.messages[0].images) == ("Be brief.", SCHEMA, (PIXEL,))
    assert [message.role for message in first.messages] == ["user", "assistant", "tool", "tool"]
    assert to_anthropic(first)["messages"][0]["content"] == [ASKED, IMAGE_BLOCK]
    for request in (to_openai(first), to_anthropic(first)):
        again = build({"history": request["messages"]}, request["tools"])
        assert (again.messages, again.tools) == (first.messages, first.tools)


def test_an_sdks_own_message_is_read():
    from openai.types.chat import ChatCompletionMessage

    answer = ChatCompletionMessage.model_validate(CHAT[2])
    assert build({"history": [*CHAT[:2], answer, *CHAT[3:]]}) == build({"history": CHAT})


def test_the_memorys_turns_are_a_history():
    memory = Memory(cell.testing.Node())
    scope = memory.scopes.add(trajectory_id=memory.trajectories.add(title="chat").id)
    for role, name, content in [("user", "Ann", "Hello"), ("assistant", None, "Hi"), ("tool", None, "7 rows")]:
        memory.turns.add(scope_id=scope.id, role=role, name=name, content=content)
    brief = build({"history": memory.turns.list(scope_id=scope.id).turns})
    said = [(message.role, message.content) for message in brief.messages]
    assert said == [("user", "Ann: Hello"), ("assistant", "Hi"), ("user", "tool: 7 rows")]


def test_an_image_is_counted_governed_and_sent_where_the_provider_takes_it():
    with pytest.raises(cell.Limit):
        build({"message": [IMAGE_BLOCK]}, budget=1000)
    signed = {"type": "image_url", "image_url": {"url": "https://example.com/a.png?key=hunter2"}}
    assert build({"message": [signed, IMAGE_BLOCK]}, (), Redact("key", "hunter2")).messages[0].images == (PIXEL,)
    history = [*CHAT[:3], {"role": "tool", "tool_call_id": "a", "content": [IMAGE_BLOCK]}, CHAT[4]]
    *_, first, second, shown = to_openai(build({"history": history}))["messages"]
    assert (first["role"], second["role"], shown["content"][0]["image_url"]["url"]) == ("tool", "tool", PIXEL)


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        ({"role": "user", "content": [{"type": "input_audio"}]}, "input_audio"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": "cat.png"}]}, "URL"),
        ({"role": "user", "contents": "misspelt"}, "contents"),
        ({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{"}}]}, "JSON"),
    ],
)
def test_what_a_brief_cannot_hold_is_named(message, hint):
    with pytest.raises(cell.Invalid, match=hint):
        build({"history": [message]})
