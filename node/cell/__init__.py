"""Durable, auditable actors. Start with `cell.open`."""

from typing import TYPE_CHECKING, Any

from cell import supported as supported  # It comes first, since the other modules cannot be imported on Windows.
from cell.node import Handle, Node, open
from cell.part import Part
from cell.view import Row, View
from cell.work.adapters import Adapter, Effect, Failed, Unsure, adapter
from cell_model.errors import (
    Busy,
    Conflict,
    Corrupt,
    Denied,
    Error,
    Faulted,
    Invalid,
    Legacy,
    Lifecycle,
    Limit,
    NotFound,
    Storage,
    Syntax,
    UnknownOutcome,
)

if TYPE_CHECKING:
    from cell import testing
    from cell.aio import AsyncHandle, AsyncNode
    from cell.aio import AsyncNode as open_async
    from cell.offline import check, evaluate
    from cell.processes import supervised

__all__ = [
    "Adapter", "AsyncHandle", "AsyncNode", "Busy", "Conflict", "Corrupt", "Denied", "Effect", "Error", "Failed",
    "Faulted", "Handle", "Invalid", "Legacy", "Lifecycle", "Limit", "Node", "NotFound", "Part", "Row", "Storage",
    "Syntax", "UnknownOutcome", "Unsure", "View", "adapter", "check", "evaluate", "open", "open_async", "supervised",
    "testing",
]  # fmt: skip

# Imported on first use, so that a one-command process does not pay for asyncio.
_LATER = {
    "AsyncHandle": "cell.aio:AsyncHandle",
    "AsyncNode": "cell.aio:AsyncNode",
    "open_async": "cell.aio:AsyncNode",
    "check": "cell.offline:check",
    "evaluate": "cell.offline:evaluate",
    "supervised": "cell.processes:supervised",
    "testing": "cell.testing",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'cell' has no attribute {name!r}")
    from pkgutil import resolve_name

    return resolve_name(_LATER[name])
