"""A pack with its files read in, so that it can be stored, and the files may change or go."""

from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import cell
from cell_agent.models import KEY_NAMES
from cell_agent.secrets import Secrets

# The acts that a run serves. A loop may also use `emit` and `sleep`.
ACTS = ("brief", "model", "judge", "look", "act", "ask", "stall", "learn", "summarise", "budgets")
STOCK_LOOP = Path(__file__).with_name("loop.rune")
# Format 1 stored a copy of the stock loop in every pack that named no loop. This is that copy's SHA-256.
FORMAT_1_STOCK_LOOP = "c60fb9b8fe7d985f93b5ba05a61c5d6743ff2a79fed6a88da09d8025609ff6f9"


@dataclass(frozen=True)
class Budgets:
    steps: int = 25  # This many model calls may be made in a run.
    tokens: int = 500_000  # This many may be sent and received in a run.
    prompt: int = 16_000  # One model call has this many tokens, with its answer.
    answer: int = 2_048
    warm: int = 2_500  # Recalled notes may take this many tokens of a prompt.
    retries: int = 3  # One model call is tried again this many times.
    backoff_ms: int = 500

    def raised_to(self, other: "Budgets") -> "Budgets":
        """Return these budgets, with each one that can pause a run raised to the other's where that is larger."""
        names = ("steps", "tokens", "prompt", "answer")
        return replace(self, **{name: max(getattr(self, name), getattr(other, name)) for name in names})


@dataclass(frozen=True)
class Pack:
    name: str
    loop: str | None  # None stands for the stock loop, so that a stored pack gains its fixes.
    description: str = ""
    identity: str = ""
    skills: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    budgets: Budgets = field(default_factory=Budgets)
    tools: dict[str, Any] = field(default_factory=dict)
    policy: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # It was read from these, so no tool may touch them.

    @classmethod
    def of(cls, noun: dict[str, Any]) -> Self:
        is_stock = noun["loop"] is None or sha256(noun["loop"].encode()).hexdigest() == FORMAT_1_STOCK_LOOP
        return cls(**{**noun, "loop": None if is_stock else noun["loop"], "budgets": Budgets(**noun["budgets"])})

    def program(self) -> str:
        return STOCK_LOOP.read_text("utf-8") if self.loop is None else self.loop

    def noun(self) -> dict[str, Any]:
        return asdict(self)

    def secret_names(self) -> list[str]:
        servers = self.tools.get("mcp", {}).values()
        own_key = [self.model["key_env"]] if "key_env" in self.model else []
        return [*self.secrets, *own_key, *(name for server in servers for name in server.get("secrets", ()))]

    def guard(self) -> Secrets:
        """Return the secrets that the pack names, and the keys that are secret under any pack."""
        return Secrets([*self.secret_names(), *KEY_NAMES, "CELL_API_KEY"])

    def refuse_secrets(self) -> None:
        if self.guard().scrub(self.noun()) != self.noun():
            raise cell.Invalid("the pack holds a secret's value, and would be stored for good; give only its name")
