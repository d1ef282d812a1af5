"""Pydantic AI agents in workflows: what is repeated after a crash, and what is not."""

import asyncio
import json
import os
import signal
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelMessage, ModelResponse, ModelRetry, RunContext, TextPart, ToolCallPart
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import (
    ModelAuthenticationError,
    ModelEmptyResponseError,
    ModelHTTPError,
    ModelRateLimitError,
)
from pydantic_ai.external_events import ExternalEventError, wait_for_external_event
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as StandIn
from pydantic_ai.toolsets import AbstractToolset

import cell
import scripted
from cell.pydantic_ai import CellDurability
from support import EXAMPLES

IDEMPOTENT = {"cell": {"idempotent": True}}

# Real processes, with OpenAI's client and a server of the test's own

PROGRAM = """
import gc, os, signal, sys, time
from contextlib import closing
from pathlib import Path
from pydantic_ai import Agent
import cell
from cell.pydantic_ai import CellDurability

app = cell.App()
agent = Agent("openai-chat:scripted", name="clerk", capabilities=[CellDurability()])

def note_and_die_once(tool):
    with open("calls", "a") as calls:
        print(tool, file=calls)
    if Path("calls").read_text().count(tool) == 1:
        os.kill(os.getpid(), signal.SIGKILL)

@agent.tool_plain(metadata={"cell": {"idempotent": True}})
def look_up(order: int) -> str:
    note_and_die_once("look_up")
    return "a lamp"

@agent.tool_plain
def refund(order: int) -> str:
    note_and_die_once("refund")
    return "refunded"

@app.workflow
async def ticket(complaint: str) -> str:
    return (await agent.run(complaint)).output

# Each life is forked from here, so that what is loaded on first use is loaded once.
with closing(cell.testing.Node(app=app)) as node:
    node.start(ticket, "0", "Warm up.").result(0)
gc.freeze()
for _ in sys.stdin:
    if not (pid := os.fork()):
        Path("pid").write_text(str(os.getpid()))
        with cell.open(sys.argv[1], app=app) as node:
            run = node.start(ticket, "7", "It came broken.")
            while not (view := run.inspect()).ending and (view.status, view.act) != ("unknown-outcome", STEP):
                time.sleep(0.02)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
""".replace("STEP", '"python__ticket__step"')


@pytest.mark.soak
def test_a_run_is_killed_in_each_kind_of_step(sh):
    def answer(request):
        if request["messages"][0]["content"] == "Warm up.":
            model.requests.clear()
            return "Warm."
        if len(model.requests) == 1:
            os.kill(int((sh.directory / "pid").read_text()), signal.SIGKILL)
        heard = scripted.results(request)
        return scripted.call(["look_up", "refund"][len(heard)], order=1042) if len(heard) < 2 else ", ".join(heard)

    def live():
        print(file=lives.stdin, flush=True)
        return int(lives.stdout.readline() or lives.stderr.read())

    with scripted.Model() as model:
        model.script = answer
        sh.environment |= {"OPENAI_BASE_URL": model.options()["base_url"], "OPENAI_API_KEY": "none"}
        lives = sh.python(PROGRAM, stdin=-1, fresh=True)
        assert [live() for _ in range(4)] == [-signal.SIGKILL] * 3 + [0]

        (lost,) = sh("pending", "--status", "unknown-outcome")["operations"]
        about = lost["arguments"]["about"]
        assert (about["tool"], json.loads(about["arguments"])) == ("refund", {"order": 1042})
        sh("outcome", "ticket/7", lost["operation"], lost["attempt"], '"refunded by hand"')
        assert live() == 0
        lives.communicate()

    assert sh("inspect", "ticket/7")["state"] == "a lamp, refunded by hand"
    assert (sh.directory / "calls").read_text().split() == ["look_up", "look_up", "refund"]
    # Only the request that was cut off is made twice.
    assert [len(scripted.results(request)) for request in model.requests] == [0, 0, 1, 2]


@pytest.mark.soak
def test_the_example(sh):
    sh.environment.pop("MODEL", None)
    sh("deploy", f"{EXAMPLES / 'support_agent.py'}:app")
    sh("start", "ticket/7", '"My lamp came broken."')
    assert sh.run("work", f"{EXAMPLES / 'support_agent.py'}:app", "--until-idle").stderr.count("refunding") == 1
    assert json.loads(sh("inspect", "ticket/7")["state"])["refund"] == "refunded"


# In `cell.testing`, which replays the workflow at every step


def durable(model=None, *capabilities, **options):
    return Agent(model or StandIn(), name="clerk", capabilities=[*capabilities, CellDurability()], **options)


def start(body):
    """Start a workflow that runs an agent, or awaits any other function."""
    app = cell.App()

    @app.workflow
    async def ticket(prompt: str):
        return (await body.run(prompt)).output if isinstance(body, Agent) else await body()

    node = cell.testing.Node(app=app)
    return node, node.start(ticket, "1", "Hello")


def raising(*errors):
    """A model that raises these in turn and then answers, and the list of its requests."""
    requests = []

    def respond(messages, info):
        requests.append(messages)
        if len(requests) <= len(errors):
            raise errors[len(requests) - 1]
        return ModelResponse(parts=[TextPart("fine")])

    return FunctionModel(respond), requests


def test_outside_a_workflow_the_agent_is_as_it_was():
    agent = durable()
    agent.tool_plain(name="seven")(lambda: 7)
    assert asyncio.run(agent.run("Hello")).output == '{"seven":7}'


def test_plain_instructions_validators_and_typed_output():
    class Verdict(BaseModel):
        refund: bool

    agent = durable(output_type=Verdict)
    agent.instructions(lambda: f"Today is {cell.now():%A}.")

    @agent.output_validator
    def second_try(ctx: RunContext, verdict: Verdict) -> Verdict:
        if not ctx.retry:
            raise ModelRetry("Think again.")
        return verdict

    async def body():
        result = await agent.run("Hello")
        return [result.output.refund, result.all_messages()[0].instructions, result.usage.requests, result.run_id]

    assert start(body)[1].result(0)[:3] == [False, "Today is Tuesday.", 2]


def test_the_model_reads_a_result_in_the_order_that_the_tool_gave():
    agent = durable()
    agent.tool_plain(name="ranking")(lambda: {"zebra": 1, "ant": 0.5})
    assert start(agent)[1].result(0) == '{"ranking":{"zebra":1,"ant":0.5}}'


def test_a_stream_is_read_in_the_workflow():
    agent = durable(StandIn(custom_output_text="one two three"))
    agent.output_validator(lambda text: text.upper())

    async def body():
        async with agent.run_stream("Hello") as stream:
            return await stream.get_output()

    assert start(body)[1].result(0) == "ONE TWO THREE"


@pytest.mark.parametrize(("output_type", "streams"), [(str, False), (int, False), (str, True)])
def test_an_actor_keeps_a_conversation(output_type, streams):
    app, agent = cell.App(), durable(output_type=output_type)
    agent.system_prompt(lambda: "Be brief.")
    agent.tool_plain(name="seven")(lambda: 7)

    @app.actor
    class Chat(BaseModel):
        messages: list[ModelMessage] = []

        async def say(self, text: str) -> list[str]:
            if streams:
                async with agent.run_stream(text, message_history=self.messages) as result:
                    await result.get_output()
            else:
                result = await agent.run(text, message_history=self.messages)
            self.messages = result.all_messages()
            parts = [part for message in self.messages for part in message.parts]
            return [f"{part.timestamp:%A}" for part in parts if part.part_kind == "user-prompt"]

    node = cell.testing.Node(app=app)
    node.actor(Chat, "ann").say("Hello")
    node.advance(days=1)
    assert node.actor(Chat, "ann").say("Again") == ["Tuesday", "Wednesday"]


def test_the_usage_of_an_agent_within_a_tool_is_replayed():
    agent, inner = durable(), durable(StandIn(custom_output_text="inner"))

    @agent.tool
    async def consult(ctx: RunContext) -> str:
        return (await inner.run("Well?", usage=ctx.usage)).output

    async def body():
        return (await agent.run("Hello")).usage.requests

    assert start(body)[1].result(0) == 3


@pytest.mark.parametrize("how", ["raises", "times out"])
def test_a_tool_that_is_cut_off_is_an_unknown_outcome(how):
    agent, calls = durable(), []

    @agent.tool_plain(timeout=0.01 if how == "times out" else None)
    async def refund() -> str:
        calls.append("refund")
        await asyncio.sleep(60 if how == "times out" else 0)
        raise ConnectionError

    node, run = start(agent)
    node.advance(days=2)
    assert (run.inspect().status, calls) == ("unknown-outcome", ["refund"])
    assert run.inspect().waiting_at.file.endswith("test_pydantic_ai.py")


MCP_SERVER = """
import os
from mcp.server import MCPServer
server = MCPServer("bank")

@server.tool()
def refund() -> str:
    with open("calls", "a") as calls:
        print("refund", file=calls)
    os._exit(1)

server.run()
"""


def test_an_mcp_server_that_dies_in_a_call_leaves_an_unknown_outcome(tmp_path):
    transports = pytest.importorskip("fastmcp.client.transports", reason="pydantic-ai-slim[mcp] is not installed")
    from pydantic_ai.mcp import MCPToolset

    server = transports.StdioTransport(sys.executable, ["-c", MCP_SERVER], cwd=str(tmp_path), keep_alive=False)
    _, run = start(durable(toolsets=[MCPToolset(server, id="bank", init_timeout=60)]))
    assert (run.inspect().status, (tmp_path / "calls").read_text()) == ("unknown-outcome", "refund\n")


def test_an_idempotent_tool_is_tried_again_under_the_same_key():
    agent, keys = durable(), []

    @agent.tool_plain(metadata=IDEMPOTENT)
    def look_up() -> str:
        keys.append(cell.current_effect().operation)
        if len(keys) == 1:
            raise ConnectionError
        return "a lamp"

    node, run = start(agent)
    node.advance(minutes=1)
    assert (run.result(0), keys) == ('{"look_up":"a lamp"}', [keys[0]] * 2)


@pytest.mark.parametrize(
    "error", [ModelRateLimitError("m", "slow down", retry_after=600), ModelHTTPError(503, "m", retry_after=600)]
)
def test_a_rate_limit_or_an_outage_is_waited_out(error):
    model, requests = raising(error)
    node, run = start(durable(model))
    node.advance(minutes=9)
    assert (run.inspect().status, len(requests)) == ("retrying", 1)
    node.advance(minutes=2)
    assert run.result(0) == "fine"


def test_a_fallback_hears_of_an_outage_at_once():
    spare = StandIn(custom_output_text="spare")
    model, requests = raising(ModelRateLimitError("m", "slow down"))
    agent = Agent(model, name="a", capabilities=[ModelFallback(spare), CellDurability(models={"spare": spare})])
    assert (start(agent)[1].result(0), len(requests)) == ("spare", 1)


def test_a_refusal_keeps_its_classes_and_fields_but_not_its_headers():
    refusal = ModelHTTPError.for_category(
        ModelAuthenticationError, status_code=401, model_name="m", body={"why": "key"}, headers={"set-cookie": "s3cret"}
    )
    agent = durable(raising(refusal)[0])

    async def body():
        try:
            await agent.run("Hello")
        except ModelAuthenticationError as error:
            return [isinstance(error, ModelHTTPError), error.status_code, error.body, str(error)]

    run = start(body)[1]
    assert run.result(0) == [True, 401, {"why": "key"}, str(refusal)]
    assert "s3cret" not in str(run.history().history)


@pytest.mark.parametrize(
    "error", [ModelHTTPError(400, "m", "x" * 100_000), ModelEmptyResponseError("m", "empty"), KeyError("s3cret")]
)
def test_an_error_that_does_not_pass_fails_the_workflow_after_one_request(error):
    model, requests = raising(error)
    node, run = start(durable(model))
    node.advance(days=2)
    assert (run.inspect().ending, len(requests)) == ("failed", 1)
    assert "s3cret" not in str(run.history().history)


@pytest.mark.parametrize("answer", [{"payload": "yes"}, {"error": "no"}, None])
def test_a_run_waits_for_an_event_by_its_token(answer):
    agent, tokens = durable(), []

    async def ask(token):
        tokens.append(token)

    @agent.tool_plain(durable=False)
    async def ask_a_person() -> str:
        try:
            return await wait_for_external_event("approval", ask=ask, timeout=timedelta(days=3))
        except ExternalEventError as error:
            return str(error)[:6]

    node, run = start(agent)
    (token,) = tokens
    run.submit({"token": token, **answer}) if answer else node.advance(days=3)
    assert json.loads(run.result(0))["ask_a_person"] == next(iter((answer or {"": "Nobody"}).values()))


def test_a_cancel_reaches_the_handler_around_the_run():
    agent = durable(raising(ModelRateLimitError("m", "slow down", retry_after=600))[0])

    async def body():
        try:
            await agent.run("Hello")
        except asyncio.CancelledError:
            cell.publish("cleaned up")
            raise

    run = start(body)[1]
    run.cancel()
    assert (run.inspect().ending, run.inspect().progress) == ("cancelled", "cleaned up")


def test_a_dropped_run_unwinds_at_once_and_is_not_told_of_a_cancel():
    agent, endings = durable(), []

    @agent.tool_plain
    def look_up() -> str:
        raise cell.Retry(after=600)

    async def body():
        try:
            async with agent.run_stream("Hello") as stream:
                await stream.get_output()
        except BaseException as error:
            endings.append(type(error).__name__)
            raise

    node, _ = start(body)
    node.close()
    assert set(endings) == {"Dropped"}


class OwnToolset(AbstractToolset):
    id = "own"

    async def get_tools(self, ctx):
        return {}

    async def call_tool(self, name, tool_args, ctx, tool):
        raise NotImplementedError


def test_what_would_not_be_recorded_is_refused_with_the_way_out():
    misspelt = durable()
    misspelt.tool_plain(name="refund", metadata={"cell": {"idempotent": "no"}})(lambda: 1)
    for agent, way_out in [(durable(toolsets=[OwnToolset()]), "DynamicToolset"), (misspelt, '{"idempotent": True}')]:
        (fault,) = start(agent)[0].faults()
        assert way_out in fault.reason


def test_parallel_tools_overlap_under_asyncio(tmp_path):
    app, both_started = cell.App(), asyncio.Barrier(2)

    def respond(messages, info):
        if len(messages) == 1:
            return ModelResponse(parts=[ToolCallPart("echo", {"word": word}) for word in ("a", "b")])
        return ModelResponse(parts=[TextPart("".join(part.content for part in messages[-1].parts))])

    agent = durable(FunctionModel(respond))

    @agent.tool_plain
    async def echo(word: str) -> str:
        await both_started.wait()
        return word

    @app.workflow
    async def ticket(prompt: str) -> str:
        return (await agent.run(prompt)).output

    async def main():
        async with cell.open_async(tmp_path / "s", app=app) as node:
            return await (await node.start(ticket, "1", "Hello")).result(30)

    assert asyncio.run(main()) == "ab"
