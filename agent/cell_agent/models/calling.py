"""One request to a model, through Pydantic AI's direct interface.

An answer with an error's status, or a connection that was never made, did nothing, and raises `cell.Retry` if it may
work later. A connection that was cut may have been paid for: its outcome is unknown, and the core retries it as such.
"""

import json
import string
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from threading import Event
from typing import Any

from anyio.from_thread import start_blocking_portal
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

import cell
from cell_agent.briefs import Brief
from cell_agent.models.connecting import connect
from cell_agent.models.conversation import text_of, to_messages, to_replay
from cell_agent.models.replay import with_replay
from cell_agent.models.settings import Model
from cell_agent.models.tool_schemas import acceptable
from cell_agent.secrets import Secrets

ERROR_LENGTH = 500
DEFAULT_ANSWER_TOKENS = 1024
TRANSIENT_STATUSES = (408, 409, 429)  # After any other status below 500, the same request would fail again.
# These are the providers' own words. The library's summary of them takes a missing ending for a clean one.
CLEAN_ENDINGS = ("stop", "eos", "end_turn", "stop_sequence", "completed", "tool_calls", "tool_use")
LONGEST_PAUSE_SECONDS = 60
KEY_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
INTERRUPT_CHECK_SECONDS = 0.05
# The SDKs do not check an answer's shape, so a wrong one can surface as almost any error.
MALFORMED = (
    exceptions.UnexpectedModelBehavior,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class _Transcript:
    """The text of an answer as it arrives. It is passed on in whole words, so that a key is never cut in two."""

    def __init__(self, secrets: Secrets, stream: Callable[[str], None] | None) -> None:
        self._secrets, self.stream = secrets, stream
        self.pieces: list[str] = []
        self._held = ""

    def add(self, piece: str) -> None:
        self.pieces.append(piece)
        self._held += piece
        self._pass_on(len(self._held.rstrip(KEY_CHARACTERS)))

    def finish(self) -> None:
        self._pass_on(len(self._held))

    def _pass_on(self, length: int) -> None:
        words, self._held = self._held[:length], self._held[length:]
        if words and self.stream:
            self.stream(_unicode(self._secrets.scrub(words)))


class Caller:
    """The library is asynchronous, so requests run on an event loop in a thread of its own, until `close`."""

    def __init__(self, model: Model, secrets: Secrets) -> None:
        self._model, self._secrets = model, secrets
        self._connection = connect(model)
        self._url = self._connection.model.base_url
        self._author = f"{self._connection.api} {model.name}"
        self._resources = ExitStack()
        self._portal = self._resources.enter_context(start_blocking_portal())

    def close(self) -> None:
        with self._resources:
            self._portal.call(self._connection.close)
            self._portal.call(self._portal.stop, True)  # An interrupted run does not wait for its request.

    def __call__(
        self,
        brief: Brief,
        replays: Mapping[int, str] | None = None,
        stream: Callable[[str], None] | None = None,
        interrupt: Event | None = None,
    ) -> dict[str, Any]:
        """Ask the model. `replays` are what earlier steps must be given back, by the index of their message.

        `stream` is given the text as it arrives. Once `interrupt` is set, the answer is what had come by then.
        """
        transcript = _Transcript(self._secrets, stream)
        try:
            response = self._wait_for(partial(self._request, brief, replays or {}, transcript), interrupt or Event())
            if response is None:
                said = {"text": _unicode("".join(transcript.pieces)), "calls": [], "tokens": 0, "cut_off": False}
                return said | {"model": self._model.name, "interrupted": True}
            calls = with_replay(_calls(response.tool_calls), to_replay(response, self._author))
        except exceptions.ModelHTTPError as error:
            raise self._status_failure(error) from None
        except exceptions.ModelConnectionError as error:
            raise self._connection_failure(error) from None
        except (exceptions.ModelRequestRejectedError, exceptions.UserError) as error:
            raise cell.Failed(f"the model refused the request: {self._quote(error)}") from None
        except MALFORMED as error:
            expected = f"{self._model.provider}'s format"
            raise cell.Retry(f"the answer from {self._url} is not in {expected}: {self._quote(error)}") from None
        except exceptions.ModelAPIError as error:
            raise cell.Retry(f"the model answered with an error: {self._quote(error)}") from None

        text, cut_off = _unicode(text_of(response)), response.finish_reason == "length"
        if not cut_off:
            self._require_clean_ending(response)
            if not (text.strip() or calls):
                raise cell.Retry("the model said nothing; `budgets.answer` may be too small for it")
        tokens = response.usage.total_tokens or brief.receipt.tokens
        return {"text": text, "calls": calls, "tokens": tokens, "cut_off": cut_off, "model": self._model.name}

    def _wait_for(self, request: Callable[[], Awaitable[ModelResponse]], interrupt: Event) -> ModelResponse | None:
        if interrupt.is_set():
            return None
        answer = self._portal.start_task_soon(request)
        while not wait([answer], INTERRUPT_CHECK_SECONDS).done:
            if interrupt.is_set() and answer.cancel():
                return None
        return answer.result()

    async def _request(self, brief: Brief, replays: Mapping[int, str], transcript: _Transcript) -> ModelResponse:
        connection = self._connection
        # Strict mode would have the provider refuse most schemas that were not written for it.
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=acceptable(tool.parameters),
                strict=False,
            )
            for tool in brief.tools
        ]
        messages = to_messages(brief, replays, self._author, plain_ids=connection.api != "chat")
        options: dict[str, Any] = {
            "model_settings": connection.settings
            | ModelSettings(max_tokens=brief.receipt.reserved or DEFAULT_ANSWER_TOKENS),
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
            "instrument": False,
        }
        if transcript.stream is None:
            return await model_request(connection.model, messages, **options)
        async with model_request_stream(connection.model, messages, **options) as events:
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        transcript.add(text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        transcript.add(text)
            transcript.finish()
            return events.get()

    def _require_clean_ending(self, response: ModelResponse) -> None:
        """Nothing of an answer that ended in any other way may be run, remembered or given as the answer."""
        details = response.provider_details or {}
        ending = details.get("finish_reason")
        if response.finish_reason == "content_filter":
            raise cell.Failed(
                f"the model refused to finish its answer: {self._quote(details.get('refusal') or ending)}"
            )
        if ending not in CLEAN_ENDINGS:
            how = f"with `{self._quote(ending)}`" if ending else "for no stated reason"
            raise cell.Retry(f"the model's answer ended {how}, so it may not be whole")

    def _status_failure(self, error: exceptions.ModelHTTPError) -> cell.Failed | cell.Retry:
        status, words = error.status_code, self._quote(error.body)
        if status == 404:
            words += f" (at {self._url}, with the {self._connection.api} API)"
        elif status == 400 and "context" in words:
            words += " (give the server a larger context, or lower `budgets.prompt` for a new run)"
        if status >= 500 or status in TRANSIENT_STATUSES:
            after = min(error.retry_after, LONGEST_PAUSE_SECONDS) if error.retry_after else None
            return cell.Retry(f"the model answered {status}: {words}", after)
        return cell.Failed(f"the model refused the request with {status}: {words}")

    def _connection_failure(self, error: exceptions.ModelConnectionError) -> cell.Retry | cell.Unsure:
        if error.phase in ("pool", "connect"):
            return cell.Retry(f"cannot reach the model at {self._url}: {error}")
        if isinstance(error, exceptions.ModelTimeoutError):
            return cell.Unsure(f"the model took over {self._model.timeout} seconds; `--timeout` allows more")
        return cell.Unsure(f"the model's answer did not arrive: {error}")

    def _quote(self, said: object) -> str:
        """Secrets are scrubbed before the text is cut, since half a secret is no longer recognised."""
        return _unicode(self._secrets.scrub(str(said)))[:ERROR_LENGTH]


def _calls(parts: Sequence[ToolCallPart]) -> list[dict[str, Any]]:
    calls: dict[str, dict[str, Any]] = {}
    for part in parts:
        id = _unicode(part.tool_call_id or "call")
        while id in calls:
            id += f"_{len(calls)}"
        calls[id] = {"id": id, "name": _unicode(part.tool_name or "unnamed"), "arguments": _arguments(part.args)}
    return list(calls.values())


def _arguments(given: object) -> Any:
    """Read them by rune's strict JSON, since history holds only nouns. Malformed ones stay text, for policy."""
    text = _unicode(given if isinstance(given, str) else json.dumps(given or {}))
    try:
        return cell.evaluate("from_json(event)", event=text.strip() or "{}").state
    except cell.Error:
        return text


def _unicode(text: str) -> str:
    return text.encode(errors="replace").decode()
