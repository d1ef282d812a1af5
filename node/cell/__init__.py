"""Durable, auditable actors. Start with `cell.open`."""

from typing import TYPE_CHECKING

from cell import supported as supported  # It comes first, since the other modules cannot be imported on Windows.
from cell.client.blocking import Handle, Node, open
from cell.worker.adapters import Absent, Adapter, Failed, Retry, Unsure, adapter
from cell.worker.calling import current_effect
from cell_engine.answers import Answer
from cell_engine.answers import OpenRow as Row
from cell_engine.part import Part
from cell_engine.replies import Effect
from cell_engine.views import EventView, Inspection, View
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
    from cell.client.aio import AsyncHandle, AsyncNode
    from cell.client.aio import AsyncNode as open_async
    from cell.client.offline import check, evaluate
    from cell.processes import supervised
    from cell.python.actors import actor
    from cell.python.app import App
    from cell.python.functions import (
        call,
        child,
        emit,
        key,
        now,
        patched,
        publish,
        random,
        receive,
        run_step,
        send,
        spawn,
        uuid,
    )

__all__ = [
    "Absent",
    "Adapter",
    "Answer",
    "App",
    "AsyncHandle",
    "AsyncNode",
    "Busy",
    "Conflict",
    "Corrupt",
    "Denied",
    "Effect",
    "Error",
    "EventView",
    "Failed",
    "Faulted",
    "Handle",
    "Inspection",
    "Invalid",
    "Legacy",
    "Lifecycle",
    "Limit",
    "Node",
    "NotFound",
    "Part",
    "Retry",
    "Row",
    "Storage",
    "Syntax",
    "UnknownOutcome",
    "Unsure",
    "View",
    "actor",
    "adapter",
    "call",
    "check",
    "child",
    "current_effect",
    "emit",
    "evaluate",
    "key",
    "now",
    "open",
    "open_async",
    "patched",
    "publish",
    "random",
    "receive",
    "run_step",
    "send",
    "spawn",
    "supervised",
    "testing",
    "uuid",
]  # fmt: skip

# Imported on first use, so that a one-command process does not pay for asyncio.
_LATER = {
    "AsyncHandle": "cell.client.aio:AsyncHandle",
    "AsyncNode": "cell.client.aio:AsyncNode",
    "open_async": "cell.client.aio:AsyncNode",
    "check": "cell.client.offline:check",
    "evaluate": "cell.client.offline:evaluate",
    "supervised": "cell.processes:supervised",
    "testing": "cell.testing",
    "App": "cell.python.app:App",
    "actor": "cell.python.actors:actor",
    "call": "cell.python.functions:call",
    "child": "cell.python.functions:child",
    "emit": "cell.python.functions:emit",
    "key": "cell.python.functions:key",
    "now": "cell.python.functions:now",
    "patched": "cell.python.functions:patched",
    "publish": "cell.python.functions:publish",
    "random": "cell.python.functions:random",
    "receive": "cell.python.functions:receive",
    "run_step": "cell.python.functions:run_step",
    "send": "cell.python.functions:send",
    "spawn": "cell.python.functions:spawn",
    "uuid": "cell.python.functions:uuid",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'cell' has no attribute {name!r}")
        from pkgutil import resolve_name

        found = globals()[name] = resolve_name(_LATER[name])
        return found
