"""A finished brief, and the receipt that accounts for it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from cell_agent.briefs.content import Message, Plain, Tool


@dataclass(frozen=True)
class Entry(Plain):
    """An item that a source offered. `reason` says why it was dropped, if it was."""

    source: str
    item: str
    tokens: int
    reason: str | None = None


@dataclass(frozen=True)
class Redaction(Plain):
    """Where a rule changed text. The text itself is not recorded, since receipts are kept."""

    source: str
    item: str
    field: str
    rule: str


@dataclass(frozen=True)
class Failure(Plain):
    source: str
    error: str


@dataclass(frozen=True)
class Receipt(Plain):
    """`tokens` is `framing` plus the tokens in `sources`, and is at most `available`."""

    tokens: int
    available: int
    reserved: int
    framing: int
    sources: dict[str, int]
    kept: Sequence[Entry]
    dropped: Sequence[Entry]
    redactions: Sequence[Redaction]
    failures: Sequence[Failure]

    def __post_init__(self) -> None:
        self._read_list("kept", Entry)
        self._read_list("dropped", Entry)
        self._read_list("redactions", Redaction)
        self._read_list("failures", Failure)


@dataclass(frozen=True)
class Brief(Plain):
    """What a model is shown for one turn, tied to no provider."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[Tool]
    receipt: Receipt

    def __post_init__(self) -> None:
        self._read_list("messages", Message)
        self._read_list("tools", Tool)
        object.__setattr__(self, "receipt", Receipt.from_json(self.receipt))

    # It is also a coroutine that gives itself, so that `build` can be awaited, gathered, or made a task.

    def __await__(self) -> Generator[Any, None, "Brief"]:
        yield from ()
        return self

    def send(self, value: None) -> Any:
        return self._steps().send(value)

    def throw(self, *error: Any) -> Any:
        return self._steps().throw(*error)

    def close(self) -> None:
        self._steps().close()

    def _steps(self) -> Generator[Any, None, "Brief"]:
        return self.__await__()
