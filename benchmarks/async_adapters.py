"""The effects as coroutines, for an event loop: `cell.open_async` and `cell serve`."""

from typing import Any

import cell


@cell.adapter("increment")
async def increment(effect: cell.Effect) -> Any:
    return effect.arguments + 1


@cell.adapter("one")
async def one(_: cell.Effect) -> int:
    return 1
