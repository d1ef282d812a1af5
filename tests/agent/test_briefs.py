import asyncio
import itertools
import json
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import TypeAdapter

import cell
from cell_agent import Brief, BriefBuilder, Memory, TokenBudget, briefs
from cell_agent.briefs import Item, Message, Priority, Redact, Reject, Tool, ToolCall


def source(name, fetch):
    return SimpleNamespace(name=name, fetch=fetch)


def offering(*items):
    return BriefBuilder().source(source("own", lambda context: items))


def chat():
    return BriefBuilder().source(briefs.UserMessage()).source(briefs.History())


def reasons(brief):
    return {entry.item: entry.reason for entry in brief.receipt.dropped}


def call(id, **arguments):
    return {"role": "assistant", "tool_calls": [{"id": id, "name": "read", "arguments": arguments}]}


def result(id, content="done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


# Properties

texts = st.sampled_from(["", " \n", "plain words ", "key", '{"a": [1, 2]}', "数据库迁移", "🎉 key key", "long " * 60])
ids = st.sampled_from(["a", "b", "c0", "odd.id:1"])
calls = st.lists(ids, min_size=1, max_size=3, unique=True)
runs = st.one_of(
    st.tuples(texts),
    st.tuples(st.builds(Tool, st.sampled_from(["read", "write"]), texts, st.just({"properties": {"p": {}}}))),
    st.tuples(st.builds(Message, st.sampled_from(["user", "assistant"]), texts)),
    st.builds(
        lambda ids, text, interrupted: (
            Message("assistant", text, [ToolCall(id, "read", {"path": text}) for id in ids]),
            *([Message("user", "wait")] if interrupted else []),
            *(Message("tool", text, tool_call_id=id, is_error=interrupted) for id in reversed(ids)),
        ),
        calls,
        texts,
        st.booleans(),
    ),
)


@st.composite
def scenes(draw):
    contents = [content for run in draw(st.lists(runs, max_size=10)) for content in run]
    priorities = st.sampled_from([*Priority, Priority.LOW, Priority.NORMAL])
    items = [Item(str(n), each, draw(priorities), draw(st.integers(0, 4)) / 4) for n, each in enumerate(contents)]
    counter = draw(st.sampled_from([briefs.estimate_tokens, len]))
    return items, TokenBudget(draw(st.integers(200, 1200)), 100, counter), draw(st.sampled_from(["", "#" * 40]))


def build_scene(scene):
    items, budget, replacement = scene
    builder = offering(*items).governance(Redact("keys", "key", replacement))
    try:
        return builder.budget(budget).build()
    except cell.Limit as refusal:
        assert refusal.details["needed"] > budget.available
        return builder.budget(TokenBudget(100_000, 100, budget.counter)).build()


@settings(max_examples=80)
@given(scenes())
def test_the_budget_holds_and_the_receipt_accounts_for_everything(scene):
    items, budget, _ = scene
    brief = build_scene(scene)
    receipt, dropped = brief.receipt, reasons(brief)
    assert budget.counter(briefs.to_text(brief)) <= receipt.tokens <= receipt.available
    assert receipt.tokens == receipt.framing + sum(entry.tokens for entry in receipt.kept)
    assert receipt.tokens == receipt.framing + sum(receipt.sources.values())
    assert sorted(int(entry.item) for entry in (*receipt.kept, *receipt.dropped)) == list(range(len(items)))
    for item in items:
        assert item.priority < Priority.CRITICAL or dropped.get(item.id) in (None, "empty", "duplicate")
    assert "key" not in briefs.to_text(brief)
    assert Brief.from_json(json.loads(json.dumps(brief.to_json()))) == brief


OPENAI, ANTHROPIC = TypeAdapter(CompletionCreateParamsNonStreaming), TypeAdapter(MessageCreateParamsNonStreaming)


def drained(value):
    """pydantic checks an Iterable only as it is read, and leaves out keys that it does not know."""
    if isinstance(value, dict):
        return {key: drained(inner) for key, inner in value.items()}
    return value if isinstance(value, str | int | None) else [drained(inner) for inner in value]


@settings(max_examples=60)
@given(scenes())
def test_requests_satisfy_the_sdks_and_never_part_a_call_from_its_result(scene):
    brief = build_scene(scene)
    request = briefs.to_openai(brief) | {"model": "any"}
    assert drained(OPENAI.validate_python(request)) == request
    waiting = set()
    for message in request["messages"]:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = {each["id"] for each in message.get("tool_calls", [])}
    assert not waiting

    request = briefs.to_anthropic(brief) | {"model": "any"}
    assert drained(ANTHROPIC.validate_python(request)) == request
    assert len({tool["name"] for tool in request.get("tools", [])}) == len(brief.tools)
    seen, asked = [], []
    for message, role in zip(request["messages"], itertools.cycle(["user", "assistant"])):
        blocks = message["content"]
        assert message["role"] == role and blocks
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert sorted(block["tool_use_id"] for block in blocks[: len(asked)]) == sorted(asked)
        assert all(block["type"] != "tool_result" for block in blocks[len(asked) :])
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += asked
    assert not asked and len(set(seen)) == len(seen) and all(re.fullmatch(r"[\w-]+", id) for id in seen)


# Pruning


def test_the_lowest_priority_goes_first_then_the_lowest_importance():
    ranks = [(Priority.HIGH, 0), (Priority.LOW, 1), (Priority.NORMAL, 0.9), (Priority.NORMAL, 0.1)]
    builder = offering(*(Item(str(n), "x" * 100, *rank) for n, rank in enumerate(ranks)))
    for total, gone in [(500, ""), (400, "1"), (300, "13"), (200, "123")]:
        assert reasons(builder.budget(TokenBudget(total, 0, len)).build()) == dict.fromkeys(gone, "over-budget")


def test_an_item_that_could_never_fit_takes_no_other_with_it():
    brief = offering(Item("huge", "word " * 9000, Priority.HIGH), Item("small", "hello", Priority.LOW)).build()
    assert (brief.system, reasons(brief)) == ("hello", {"huge": "too-large"})


def test_critical_items_that_overflow_are_an_error():
    with pytest.raises(cell.Limit, match=r"critical items \(user\) need \d+ tokens.*leaves 6976"):
        chat().build("word " * 9000)


def test_half_an_exchange_is_dropped():
    brief = chat().build({"message": "go on", "history": [result("lost"), call("a"), call("b"), result("b")]})
    assert reasons(brief) == {"0": "unpaired", "1": "unpaired"}
    assert [turn.role for turn in brief.messages] == ["assistant", "tool", "user"]


def test_in_the_middle_of_a_task_the_task_and_the_newest_steps_stay():
    history = [{"role": "user", "content": "Fix the build"}]
    history += [turn for n in range(100) for turn in (call("same", step=n), result("same", f"step {n}"))]
    brief = chat().budget(TokenBudget(300)).build({"history": history})
    assert (brief.messages[0].content, brief.messages[-1].content) == ("Fix the build", "step 99")
    assert brief.receipt.dropped


@pytest.mark.parametrize(
    ("text", "floor"), [("数据库", 9), ("🎉", 4), ('{"a":[1,2]}', 11), ("It is so", 3), ("\ud800", 3)]
)
def test_the_default_counter_charges_in_full_for_all_but_words(text, floor):
    assert floor <= briefs.estimate_tokens(text) <= len(text.encode(errors="surrogatepass"))


# Governance


def test_redaction_reaches_every_part_and_records_no_secret():
    def failing(context):
        raise OSError("cannot use 4111")

    builder = chat().source(briefs.ToolCatalogue([Tool("pay", "Card 4111")])).source(source("bank", failing))
    history = [call("a", cards=[{"4111": 4111}], count=2), result("a", "paid by 4111")]
    brief = builder.governance(Redact("cards", "4111")).build({"message": "hello", "history": history})
    assert "4111" not in json.dumps(brief.to_json())
    assert brief.messages[0].tool_calls[0].arguments == {"cards": [{"[redacted]": "[redacted]"}], "count": 2}
    assert [(each.item, each.field, each.rule) for each in brief.receipt.redactions] == [
        ("0", "arguments", "cards"),
        ("1", "content", "cards"),
        ("pay", "description", "cards"),
    ]


def test_a_rule_rejects_only_what_survived_pruning():
    builder = offering(Item("plans", "secret " * 50)).governance(Reject("no-secrets", "secret"))
    with pytest.raises(cell.Denied, match="rule no-secrets rejects item plans of own"):
        builder.build()
    assert builder.budget(TokenBudget(50)).build().system == ""


# Sources


def test_the_snapshot_and_earlier_receipts_join_the_system_prompt():
    builder = BriefBuilder().source(briefs.SystemPrompt("Be brief.")).source(briefs.SystemPrompt("Be kind."))
    builder.source(briefs.Perception()).source(briefs.EarlierReceipts())
    brief = builder.build({"snapshot": {"tab": "é"}, "receipts": ["paid"]})
    assert brief.system == 'Be brief.\n\nBe kind.\n\nCurrent state: {"tab": "é"}\n\nEarlier receipt: paid'
    assert list(brief.receipt.sources) == ["system", "system#2", "perception", "receipts"]


def test_memory_gives_its_tiers_and_a_tight_budget_keeps_the_higher_level(tmp_path):
    with cell.open(tmp_path / "store") as node:
        memory = Memory(node)
        memory.set_bootstrap("identity", "You run releases.")
        memory.set_hot("Version 2 shipped.")
        raw = memory.notes.add(content="The deploy failed on Friday.")
        principle = memory.notes.add(content="Never deploy without a backup.", abstraction_level=2)
        memory.notes.add(content="Lunch is at noon.")
        builder = chat().source(briefs.Recall(memory))
        full = builder.build("deploy Friday").receipt
        tight = builder.budget(TokenBudget(full.tokens - 1)).build("deploy Friday")
    assert {entry.item for entry in full.kept} == {"bootstrap", "hot", raw.id, principle.id, "message"}
    assert reasons(tight) == {raw.id: "over-budget"}
    assert tight.system.startswith("You run releases.")


def test_sources_are_asked_at_once():
    meeting = threading.Barrier(3, timeout=5)
    builder = BriefBuilder()
    for name in "abc":
        builder.source(source(name, lambda context: [Item(str(meeting.wait()), "here")]))
    assert len(builder.build().receipt.kept) == 3


def test_failing_and_slow_sources_are_reported_and_the_rest_go_on():
    release = threading.Event()
    builder = chat().source(source("broken", lambda context: 1 / 0)).source(source("odd", lambda context: ["text"]))
    builder.source(source("stuck", lambda context: release.wait()), timeout=0.02)
    builder.source(source("asleep", lambda context: asyncio.sleep(60)), timeout=0.02)
    builder.source(source("endless", lambda context: itertools.repeat(Item("again", "again"))), timeout=0.02)
    brief = builder.build("hello")
    release.set()
    assert (brief.system, brief.messages) == ("", (Message("user", "hello"),))
    assert {failure.source: failure.error for failure in brief.receipt.failures} == {
        "broken": "ZeroDivisionError: division by zero",
        "odd": "Invalid: a source must give Items",
        **dict.fromkeys(["stuck", "asleep", "endless"], "timed out after 0.02 s"),
    }


def test_a_stuck_source_lets_the_process_exit_and_no_sdk_is_imported():
    program = """
import sys, time, types
from cell_agent import BriefBuilder
stuck = types.SimpleNamespace(name="stuck", fetch=lambda context: time.sleep(600))
print(len(BriefBuilder().source(stuck, timeout=0.01).build().receipt.failures))
print({"openai", "anthropic", "tantivy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=30) == "1\nset()\n"


def test_build_is_called_or_awaited_inside_a_running_loop():
    async def fetch(context):
        return [Item("loop", str(id(asyncio.get_running_loop())))]

    async def main():
        on_this_loop = await BriefBuilder().source(source("async", fetch)).build()
        assert on_this_loop.system == str(id(asyncio.get_running_loop()))
        assert BriefBuilder().source(source("async", fetch)).build().system.isdigit()
        assert chat().build("hello") == await chat().build("hello") == await outside == outside
        assert chat().build("hello").to_json() == outside.to_json()
        with pytest.raises(cell.Limit):
            await chat().build("word " * 9000)

    outside = chat().build("hello")
    asyncio.run(main())


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: TokenBudget(100, 100),
        lambda: Tool("has space"),
        lambda: Redact("broken", "("),
        lambda: BriefBuilder().source("text"),
        lambda: chat().build({"mesage": "hello"}),
        lambda: chat().build({"history": [{"role": "tool", "content": "no id"}]}),
        lambda: chat().build({"history": [call("a", when=object())]}),
        lambda: offering(Item("half", Message.from_json(call("a")), Priority.CRITICAL)).build(),
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(cell.Invalid):
        mistake()


def test_a_build_can_be_run_gathered_or_made_a_task():
    builder = BriefBuilder().source(briefs.UserMessage())

    async def several():
        return await asyncio.gather(builder.build("a"), asyncio.create_task(builder.build("b")))

    built = [*asyncio.run(several()), asyncio.run(builder.build("c"))]
    assert [brief.messages[0].content for brief in built] == ["a", "b", "c"]


def test_what_is_critical_stays_when_its_source_then_fails():
    class Failing:
        name = "memory"

        def fetch(self, context):
            yield from (Item("policies", "Never pay.", Priority.CRITICAL), Item("note", "A note."))
            raise OSError("the index is gone")

    brief = BriefBuilder().source(Failing()).build()
    assert (brief.system, len(brief.receipt.failures)) == ("Never pay.", 1)
