"""The capability that tells Pydantic AI how to run in a workflow: its steps, clock, ids and waits."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import anyio
import pydantic_ai
import pydantic_graph
from pydantic import JsonValue
from pydantic_ai import Agent, AgentRunResult, ModelMessage, ModelRequest, RunContext, UserError
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    ExternalEventError,
    ExternalEventWaiter,
    JournalOperationNamer,
    conversation_id_from_run_id,
    durable_unit_scope,
    replay_scope,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset, ExternalToolset, FunctionToolset

from cell.pydantic_ai.steps import METADATA_KEY, StepBackend
from cell.python import functions, places
from cell.python.execution import Execution, current
from cell.python.loop import InlineExecutor

places.pass_over(pydantic_ai, pydantic_graph, anyio)


class CellDurability(BaseDurabilityCapability[AgentDepsT]):
    """In a workflow or an actor, each model request and tool call of the agent is a step. Elsewhere nothing changes.

    A tool that is safe to repeat says so with `metadata={"cell": {"idempotent": True}}`.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="cell",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        # The workflow's loop has no I/O, so a toolset connects within each step that needs it.
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        thread_wakeable_loop=False,
    )

    def __init__(
        self,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        retry_model_errors: bool = True,
    ) -> None:
        """`name` stands in for the agent's own in the names of steps. `models` are the others that a run may choose.

        Without `retry_model_errors`, a rate limit or an outage is raised in the workflow and not waited out.
        """
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._retry_model_errors = retry_model_errors

    @property
    def in_durable_context(self) -> bool:
        return isinstance(asyncio._get_running_loop(), Execution)

    def get_durable_operation_backend(self) -> StepBackend:
        namer = JournalOperationNamer(self.name, default_model_id=self.default_model_id or "default")
        return StepBackend(namer, self._retry_model_errors)

    def get_default_run_id(self) -> str | None:
        return str(functions.uuid()) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        # A tool may ask how much time is left, and it runs outside the workflow's loop.
        return partial(functions.time_of, current("An agent's clock")) if self.in_durable_context else None

    async def durable_sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def external_event_waiter(self) -> ExternalEventWaiter:
        return _InboxWaiter(self.name)

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        if self.in_durable_context:
            toolset.apply(_refuse_unrecorded)
        return super().get_wrapper_toolset(toolset)

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        # Plain functions that are not tools, such as instructions and validators, would otherwise go to a thread.
        with Agent.using_thread_executor(InlineExecutor()), replay_scope(is_replaying=current("A run").is_replaying):
            result = await super().wrap_run(ctx, handler=handler)
        _stamp_latest_requests(result.all_messages(), ctx.run_id)
        return result

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.in_durable_context:
            _stamp_latest_requests(ctx.messages, ctx.run_id)
        return await super().prepare_model_request(ctx, request_context)


def _stamp_latest_requests(messages: list[ModelMessage], run_id: str | None) -> None:
    """Give them the workflow's time. They have the machine's, so a history that is kept would differ at each replay."""
    for message in reversed(messages):
        if not isinstance(message, ModelRequest) or message.run_id != run_id:
            return
        message.timestamp = functions.now()
        for part in message.parts:
            if hasattr(part, "timestamp"):
                part.timestamp = message.timestamp


def _refuse_unrecorded(toolset: AbstractToolset[Any]) -> None:
    """Pydantic AI makes steps only of its own kinds of toolset. Any other's tools would run again at each replay."""
    kinds = {kind.__name__ for kind in type(toolset).__mro__}  # `MCPToolset` cannot be imported without its extra.
    is_own = type(toolset).__module__.startswith("pydantic_ai.")
    if not (
        is_own or isinstance(toolset, FunctionToolset | ExternalToolset) or kinds & {"MCPToolset", "DynamicToolset"}
    ):
        raise UserError(
            f"The tools of {type(toolset).__name__} would not be steps, so they would run again after a restart. "
            'Give the agent `DynamicToolset(lambda ctx: toolset, id="NAME")` in its place.'
        )


class _InboxWaiter(ExternalEventWaiter):
    """A run waits for the event `{"token", "payload"}`, or for `{"token", "error"}`."""

    def __init__(self, agent_name: str) -> None:
        self._agent_name = agent_name

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        token = str(functions.uuid())

        async def hand_over() -> JsonValue:
            with durable_unit_scope():
                return await ask(token)

        answer: JsonValue = await functions.run_step(
            f"{self._agent_name}__ask:{name}", hand_over, returns=Any, about={"token": token}
        )
        if answer is not None:
            return answer
        try:
            event = await functions.receive({"token": token}, timeout=timeout)
        except TimeoutError:
            raise ExternalEventError(f"Nobody answered {name!r} within {timeout}.") from None
        if "error" in event:
            raise ExternalEventError(str(event["error"]))
        payload: JsonValue = event.get("payload")
        return payload
