"""Running each of an agent's operations as a step, and deciding which of them may be repeated."""

import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ModelResponse, RunContext, RunUsage, UserError
from pydantic_ai.capabilities import AbstractCapability, ModelFallback, RetryOnModelErrors
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    DurableOperation,
    DurableOperationBackend,
    DurableOperationNamer,
    ToolsetCallToolId,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
    ToolsetValidateToolArgumentsId,
    durable_unit_scope,
    is_non_retryable,
)

from cell.pydantic_ai import errors
from cell.python import conversion
from cell.python.functions import run_step
from cell.worker.adapters import Failed, Retry, Unsure

METADATA_KEY = "cell"
# The result is kept as JSON text, since a stored map is sorted, and a model reads a tool's result in its own order.
RESULT_FIELD = "pydantic_ai"
USAGE_FIELD = "usage"
READ_ONLY = (ToolsetGetToolsId, ToolsetGetInstructionsId, ToolsetValidateToolArgumentsId)
# Pydantic AI turns a time-out, and the loss of an MCP server, into a `ModelRetry`. Only the text tells.
CUT_OFF = re.compile(
    "Timed out after |Request '[^']*' timed out|Connection closed|SSE stream |HTTP request failed"
    "|Failed to parse JSON response"
)

Operation = DurableOperation[Any, Any, Any]
ToolOptions = dict[str, bool]  # Pydantic AI takes a tool's options to be a mapping.


class StepBackend(DurableOperationBackend[ToolOptions]):
    def __init__(self, namer: DurableOperationNamer, retry_model_errors: bool) -> None:
        self._namer, self._retry_model_errors = namer, retry_model_errors

    def bind(self, operation: Operation) -> "_Step":
        is_model = operation.config_role == "model"
        is_tool = isinstance(operation.operation_id, ToolsetCallToolId)
        kind = _ModelStep if is_model else _ToolStep if is_tool else _Step
        return kind(operation, self._namer, self._retry_model_errors)

    def config_for_tool(self, operation: Operation, *, tool: Any, tool_name: str) -> ToolOptions:
        options = ((tool and tool.tool_def.metadata) or {}).get(METADATA_KEY, {})
        if options not in ({}, {"idempotent": True}, {"idempotent": False}):
            raise UserError(
                f'The metadata "{METADATA_KEY}" of the tool {tool_name!r} is {options!r}, '
                'but it can only be {"idempotent": True} or {"idempotent": False}.'
            )
        return dict(options)

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Step:
    """An operation that is neither a model request nor a tool call, such as listing tools or handling an event."""

    operation: Operation
    namer: DurableOperationNamer
    retry_model_errors: bool

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        async def perform() -> dict[str, Any]:
            try:
                return {RESULT_FIELD: json.dumps(await self._perform(params), ensure_ascii=False)}
            except Exception as error:
                if is_non_retryable(error):
                    raise errors.as_failure(error) from error
                raise

        recorded = await self._run(params, perform, isinstance(self.operation.operation_id, READ_ONLY))
        return self._load(recorded)

    async def _run(self, params: Any, perform: Callable[[], Any], idempotent: bool, about: Any = None) -> Any:
        """This is the workflow's side of the step, and `perform` is the worker's."""
        label = self.operation.invocation_label and self.operation.invocation_label(params)
        name = self.namer.invocation_name(self.operation.operation_id, label=label).operation_name
        try:
            return await run_step(name, perform, idempotent=idempotent, returns=Any, about=about)
        except Failed as failure:
            raise errors.rebuilt(failure) from None

    async def _perform(self, params: Any) -> Any:
        with durable_unit_scope():
            return self.operation.result_codec.dump(await self.operation.handler(params))

    def _load(self, recorded: Any) -> Any:
        return self.operation.result_codec.load(json.loads(recorded[RESULT_FIELD]) if _is_own(recorded) else recorded)


class _ModelStep(_Step):
    """A request changes nothing but the bill, so one that is cut off is made again."""

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        waits_out_errors = self.retry_model_errors and not _handles_model_errors(params.run_context)

        async def perform() -> Any:
            try:
                result = {RESULT_FIELD: json.dumps(await self._perform(params), ensure_ascii=False)}
                return conversion.encode(result, "the model's response")
            except (Failed, Retry):
                raise
            except Exception as error:
                if waits_out_errors and (retry := errors.as_retry(error)):
                    raise retry from error
                # Any other error ends the step, or a bug would pay for the same request over and over.
                raise errors.as_failure(error) from error

        return self._load(await self._run(params, perform, idempotent=True))


class _ToolStep(_Step):
    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        idempotent = bool(config and config.get("idempotent"))
        usage_before = deepcopy(params.ctx.usage)

        async def perform() -> dict[str, Any]:
            # A tool that runs another agent adds to the usage. That is recorded, so that a replay counts it too.
            usage = deepcopy(usage_before)
            result = await self._perform(replace(params, ctx=replace(params.ctx, usage=usage)))
            if not idempotent and result["kind"] == "model_retry" and CUT_OFF.match(result["message"]):
                raise Unsure(result["message"])  # The model would be told to call it again.
            recorded = {RESULT_FIELD: json.dumps(result, ensure_ascii=False)}
            if usage != usage_before:
                recorded[USAGE_FIELD] = JSON_CODEC.dump(RunUsage, usage - usage_before)
            return recorded

        about = {"tool": params.name, "arguments": _arguments_as_sent(params.ctx)}
        recorded = await self._run(params, perform, idempotent, about)
        if not _is_own(recorded):  # Someone has settled an unknown outcome with what the tool would have returned.
            return self.operation.result_codec.load({"kind": "tool_return", "result": recorded})
        if USAGE_FIELD in recorded:
            params.ctx.usage.incr(JSON_CODEC.load(RunUsage, recorded[USAGE_FIELD]))
        return self._load(recorded)


def _is_own(recorded: Any) -> bool:
    return isinstance(recorded, dict) and RESULT_FIELD in recorded


def _arguments_as_sent(ctx: RunContext[Any]) -> str | None:
    """The model's own text is the same at each replay, where validated arguments may have a fresh default in them."""
    response = next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)
    calls = response.tool_calls if response else []
    return next((call.args_as_json_str() for call in calls if call.tool_call_id == ctx.tool_call_id), None)


def _handles_model_errors(ctx: RunContext[Any] | None) -> bool:
    """Such an agent must hear of an outage at once, to move to another model or to keep its own count of tries."""
    capabilities: list[AbstractCapability[Any]] = []
    if ctx and ctx.root_capability:
        ctx.root_capability.apply(capabilities.append)
    return any(isinstance(each, ModelFallback | RetryOnModelErrors) for each in capabilities)
