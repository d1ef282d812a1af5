"""One request to a model. The SDKs retry nothing here, so each attempt is one in history.

An answer with an error's status, or a connection that was never made, is a definite failure, which the loop may
retry. A connection that was cut may have been paid for: its outcome is unknown, and the core retries it as such.
"""

import json
import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import cell
from cell_agent.briefs import Brief, to_anthropic, to_openai
from cell_agent.models.settings import Model
from cell_agent.secrets import Secrets

ERROR_LENGTH = 500
ANTHROPIC_TOKENS = ("input", "cache_read_input", "cache_creation_input", "output")
PASSING = (408, 409, 429)  # after any other status below 500, the same request would fail again

Said = tuple[str, list[tuple[Any, Any, Any]], int, bool]  # text; calls; tokens; whether it was cut off


class Caller:
    def __init__(self, model: Model, secrets: Secrets) -> None:
        self._model, self._secrets = model, secrets
        self._sdk = import_module(model.provider)
        client = self._sdk.OpenAI if model.provider == "openai" else self._sdk.Anthropic
        key = os.environ.get(model.key_env, "").strip() or "none"  # a server of one's own may need no key
        url = model.base_url
        if url and model.provider == "anthropic":
            url = url.rstrip("/").removesuffix("/v1")  # its SDK adds that
        self._client = client(api_key=key, base_url=url, timeout=model.timeout, max_retries=0)

    def close(self) -> None:
        self._client.close()

    def __call__(self, brief: Brief) -> dict[str, Any]:
        """A call's malformed `arguments` are kept as text, for policy to refuse."""
        try:
            text, calls, tokens, cut_off = (self._openai if self._model.provider == "openai" else self._anthropic)(
                brief
            )
            said = {"text": _unicode(text), "calls": _calls(calls), "tokens": int(tokens) or brief.receipt.tokens}
        except self._sdk.APIStatusError as error:
            # Scrubbed before it is cut, since half a secret is no longer recognised.
            words = _unicode(self._secrets.scrub(error.response.text))[:ERROR_LENGTH]
            status = error.status_code
            verb = "answered" if status >= 500 or status in PASSING else "refused the request with"
            if status == 404:
                words += f" (at {error.request.url})"
            elif status == 400 and "context" in words:
                words += " (give the server a larger context, or lower `budgets.prompt` for a new run)"
            raise cell.Failed(f"the model {verb} {status}: {words}{_pause(error.response.headers)}") from None
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            if type(cause).__name__ in ("ConnectError", "ConnectTimeout"):
                raise cell.Failed(f"cannot reach the model at {self._client.base_url}: {cause}") from None
            if isinstance(error, self._sdk.APITimeoutError):
                raise cell.Unsure(
                    f"the model took over {self._model.timeout} seconds; `--timeout` allows more"
                ) from None
            raise cell.Unsure(f"the model's answer did not arrive: {cause}") from None
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise cell.Failed(
                f"the answer from {self._client.base_url} is not in {self._model.provider}'s format"
            ) from None
        if not (text.strip() or calls):
            raise cell.Failed("the model said nothing; `budgets.answer` may be too small for it")
        return {**said, "cut_off": cut_off, "model": self._model.name}

    def _openai(self, brief: Brief) -> Said:
        answer = self._client.chat.completions.create(model=self._model.name, **to_openai(brief))
        message = answer.choices[0].message
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        tokens = (answer.usage and answer.usage.total_tokens) or 0
        return message.content or message.refusal or "", calls, tokens, answer.choices[0].finish_reason == "length"

    def _anthropic(self, brief: Brief) -> Said:
        answer = self._client.messages.create(model=self._model.name, **to_anthropic(brief))
        text = "".join(block.text for block in answer.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in answer.content if block.type == "tool_use"]
        tokens = sum(getattr(answer.usage, f"{kind}_tokens", 0) or 0 for kind in ANTHROPIC_TOKENS)
        return text, calls, tokens, answer.stop_reason == "max_tokens"


def _calls(given: list[tuple[Any, Any, Any]]) -> list[dict[str, Any]]:
    calls: dict[str, dict[str, Any]] = {}
    for id, name, arguments in given:
        id = _unicode(str(id or "call"))
        while id in calls:
            id += f"_{len(calls)}"
        calls[id] = {"id": id, "name": _unicode(str(name or "unnamed")), "arguments": _arguments(arguments)}
    return [*calls.values()]


def _arguments(given: Any) -> Any:
    """Read by rune's strict JSON, since history holds only nouns."""
    text = _unicode(given if isinstance(given, str) else json.dumps(given or {}))
    try:
        return cell.evaluate("from_json(event)", event=text.strip() or "{}").state
    except cell.Error:
        return text


def _unicode(text: str) -> str:
    return text.encode(errors="replace").decode()


def _pause(headers: Mapping[str, str]) -> str:
    seconds = headers.get("retry-after", "")
    return f"; retry after ms: {seconds}000" if seconds.isdecimal() and int(seconds) else ""
