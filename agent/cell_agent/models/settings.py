"""Which model a run uses: options win over the environment, and that over the pack."""

import os
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import urlsplit

import cell

PROVIDERS = ("openai", "anthropic")
KEY_NAMES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
APIS = ("chat", "responses")
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
SETTINGS: dict[str, type] = {
    "provider": str,
    "name": str,
    "base_url": str,
    "key_env": str,
    "timeout": int,
    "api": str,
    "effort": str,
    "temperature": float,
    "cache": bool,
}
VARIABLES = {
    "provider": "CELL_MODEL_PROVIDER",
    "name": "CELL_MODEL",
    "base_url": "CELL_MODEL_URL",
    "api": "CELL_MODEL_API",
}

UNSET = (
    "no model is set, so nothing was sent anywhere. Give --model NAME, with --base-url URL for a server of your own "
    "or --provider anthropic; or set $CELL_MODEL, $CELL_MODEL_URL and $CELL_MODEL_PROVIDER; "
    "or fill in [model] in agent.toml and run `cell agent deploy agent.toml`"
)


class Model(NamedTuple):
    provider: str
    name: str
    base_url: str | None
    key_env: str  # This names the variable that holds the key.
    timeout: int = 300
    api: str | None = None  # Which of OpenAI's APIs is spoken. By default, the address and the name decide.
    effort: Effort | None = None
    temperature: float | None = None
    cache: bool = True


def check_settings(table: Mapping[str, Any]) -> None:
    if table.get("provider", PROVIDERS[0]) not in PROVIDERS:
        raise cell.Invalid(f"there is no provider {table['provider']!r}; choose from {', '.join(PROVIDERS)}")
    if table.get("timeout", 1) < 1:
        raise cell.Invalid("`model.timeout` is a number of seconds, at least 1")
    if table.get("api") not in (None, *APIS):
        raise cell.Invalid(f"there is no API {table['api']!r}; choose from {', '.join(APIS)}")
    if table.get("effort") not in (None, *get_args(Effort)):
        raise cell.Invalid(f"`model.effort` is one of {', '.join(get_args(Effort))}")
    if not 0 <= (table.get("temperature") or 0) <= 2:
        raise cell.Invalid("`model.temperature` is a number from 0 to 2")
    if table.get("base_url") is not None and not _is_plain_address(table["base_url"]):
        raise cell.Invalid(
            "a model's base URL looks like http://127.0.0.1:11434/v1. "
            "It is recorded, so it has no password or query: the key comes from the environment"
        )


def _is_plain_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        reachable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return reachable and text.isprintable() and not url.query and "@" not in url.netloc


def choose(settled: Mapping[str, Any], options: Mapping[str, Any]) -> Model:
    """`settled` is the pack's table, or the model of a run that is being continued."""
    chosen = {"provider": PROVIDERS[0], **settled}
    given = {key: value for key, name in VARIABLES.items() if (value := options.get(key) or os.environ.get(name))}
    if given.get("provider", chosen["provider"]) != chosen["provider"]:
        if settled.get("name") and "name" not in given:
            raise cell.Invalid("the pack's [model] is for another provider, so give --model too")
        chosen = {}  # One provider's key and address are not for another.
    if timeout := options.get("timeout"):
        chosen["timeout"] = timeout
    chosen |= given
    prefix = chosen["provider"].upper()
    chosen = {"base_url": os.environ.get(f"{prefix}_BASE_URL") or None, "key_env": f"{prefix}_API_KEY", **chosen}
    check_settings(chosen)
    if not chosen.get("name"):
        raise cell.Invalid(UNSET)
    model = Model(**chosen)
    key = os.environ.get(model.key_env, "").strip()
    if not key and not model.base_url:
        raise cell.Invalid(f"{model.provider} needs a key: set ${model.key_env}, or give --base-url for another server")
    if not (key.isascii() and key.isprintable()):
        raise cell.Invalid(f"${model.key_env} holds characters that no key has; set it again")
    return model
