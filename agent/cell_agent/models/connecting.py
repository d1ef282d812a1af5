"""Setting up Pydantic AI for a model. Each SDK takes a second or so to import, so only the one in use is loaded."""

import os
from collections.abc import Awaitable, Callable
from functools import cache
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httpx2
from pydantic_ai import models
from pydantic_ai.settings import ModelSettings

from cell_agent.models.settings import Model

OPENAI_HOSTS = (".api.openai.com",)
AZURE_HOSTS = (".azure.com",)
# Reading the certificate authorities takes longer than a whole step, and a session connects anew for each turn.
_tls_context = cache(httpx2.create_ssl_context)


class Connection(NamedTuple):
    model: models.Model
    api: str  # "chat", "responses" or "messages"
    settings: ModelSettings
    close: Callable[[], Awaitable[None]]


def connect(model: Model) -> Connection:
    """Nothing is sent yet. The SDKs retry nothing, so that each request is an attempt in history."""
    key = os.environ.get(model.key_env, "").strip() or "none"  # A server of one's own may need no key.
    settings = ModelSettings(timeout=model.timeout, cache=model.cache)
    if model.temperature is not None:
        settings["temperature"] = model.temperature
    return (_anthropic if model.provider == "anthropic" else _openai)(model, key, settings)


def _openai(model: Model, key: str, common: ModelSettings) -> Connection:
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles import merge_profile
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    from cell_agent.models.lenient_chat import LenientChatModel

    http = DefaultAsyncHttpxClient(verify=_tls_context())
    client = AsyncOpenAI(api_key=key, base_url=model.base_url, max_retries=0, http_client=http)
    provider = OpenAIProvider(openai_client=client)
    profile = provider.model_profile(model.name) or {}
    host = f".{urlsplit(str(client.base_url)).hostname}"
    settings = cast(OpenAIResponsesModelSettings, common)
    if model.effort:
        settings["openai_reasoning_effort"] = model.effort

    needs_responses = host.endswith(OPENAI_HOSTS) or profile.get("openai_chat_function_tools_require_reasoning_off")
    if model.api == "responses" or (model.api is None and needs_responses):
        # The conversation is kept in history and not by the provider, so its reasoning travels with it, encrypted.
        settings["openai_store"] = False
        if model.effort not in (None, "none"):
            profile = merge_profile(profile, OpenAIModelProfile(openai_supports_encrypted_reasoning_content=True))
        responses = OpenAIResponsesModel(model.name, provider=provider, profile=profile)
        return Connection(responses, "responses", settings, client.close)

    # OpenAI's reasoning models refuse `max_tokens`, and servers such as Ollama ignore `max_completion_tokens`.
    is_openai = host.endswith(OPENAI_HOSTS + AZURE_HOSTS) or bool(profile.get("openai_supports_reasoning"))
    profile = merge_profile(profile, OpenAIModelProfile(openai_chat_supports_max_completion_tokens=is_openai))
    return Connection(LenientChatModel(model.name, provider=provider, profile=profile), "chat", settings, client.close)


def _anthropic(model: Model, key: str, common: ModelSettings) -> Connection:
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient
    from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
    from pydantic_ai.providers.anthropic import AnthropicProvider

    url = model.base_url and model.base_url.rstrip("/").removesuffix("/v1")  # The SDK adds that itself.
    # Later versions of the API take no temperature for any model.
    headers = {} if model.temperature is None else {"anthropic-version": "2023-06-01"}
    http = DefaultAsyncHttpxClient(verify=_tls_context())
    client = AsyncAnthropic(api_key=key, base_url=url, max_retries=0, default_headers=headers, http_client=http)
    claude = AnthropicModel(model.name, provider=AnthropicProvider(anthropic_client=client))
    settings = cast(AnthropicModelSettings, common)
    if model.effort:
        settings["thinking"] = False if model.effort == "none" else model.effort
    if claude.profile.get("anthropic_binds_thinking_blocks") and model.effort != "none":
        # These models refuse a thinking block once the prompt before it has changed, as it does when old steps are
        # pruned. Asking to have such a block dropped spares the library a second request that history would not show.
        settings["anthropic_thinking"] = {
            "type": "adaptive",
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    return Connection(claude, "messages", settings, client.close)
