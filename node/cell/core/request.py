"""The one shape in which every interface asks for something, and the thing that it asks."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from cell_engine.effects import Taker

FORKED = "this node was opened before the process forked; call `cell.open` in the child"
DEFAULT_TENANT = "local"
LONGEST_POLL_SECONDS = 1.0  # so that a caller notices soon when it has been told to stop

Reply = dict[str, Any]
Progress = Callable[[int, int], None]  # how much is done, of how much


class Follow(NamedTuple):
    """The caller waits for the events admitted up to the commit `until`, or for the one under this nonce."""

    until: int
    origin: str | None
    nonce: str | None


class Request(NamedTuple):
    command: str
    tenant: str
    id: str  # random, minted by the caller, and kept when the request has to be sent again
    cell: str | None
    arguments: dict[str, Any]
    taker: Taker | None = None  # the caller has adapters, and takes operations in the same commit
    follow: Follow | None = None
    everyone: bool = False  # the owner has named no tenant, so workers and whole-store commands reach them all


class HolderGone(Exception):
    """The request may or may not have been applied. Send it again, under the same id, to the next holder."""


class Link(Protocol):
    """A way to a store. A reply is given only once all that it shows is durable."""

    @property
    def holds_store(self) -> bool:
        """Whether this process has the store, and no other can at the same time."""

    def call(self, request: Request, progress: Progress | None = None) -> Reply: ...

    def call_at_once(self, request: Request) -> tuple[Reply, Callable[[], None]] | None:
        """Do it only if that takes no waiting. The reply counts once the function beside it has returned."""

    def close(self) -> None: ...
