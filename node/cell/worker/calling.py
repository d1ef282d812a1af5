"""Calling an adapter, plain or async, within its time-out. Whatever it raises comes back as a value."""

import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from cell.tracing import EffectSpan
from cell.worker.adapters import Adapter, Unsure
from cell.worker.steps import Raised, Returned
from cell_engine.replies import Effect
from cell_model import plain

if TYPE_CHECKING:
    from concurrent.futures import Future

_serving: ContextVar[tuple[Effect, ...]] = ContextVar("serving", default=())


def is_serving(cell: str) -> bool:
    """Whether the caller is an adapter that this cell waits for, so that waiting for the cell would never end."""
    return any(effect.cell == cell for effect in _serving.get())


def current_effect() -> Effect:
    """The effect that the calling step or adapter is carrying out. Its `operation` serves as an idempotency key."""
    if not (effects := _serving.get()):
        raise RuntimeError("`cell.current_effect` can be used only in a step or an adapter that a node is running")
    return effects[-1]._replace(arguments=plain(effects[-1].arguments))


def overdue(adapter: Adapter) -> Unsure:
    return Unsure(f"the adapter did not answer within {adapter.timeout} seconds")


def call(function: Callable[[Effect], Any], effect: Effect) -> Returned | Raised:
    """For an async adapter, the value is what `finish` must await."""
    outside = _serving.set((*_serving.get(), effect))
    try:
        given = Effect(plain(effect.arguments), *effect[1:])
        return Returned(EffectSpan(effect, effect.trace).call(function, given) if effect.trace else function(given))
    except BaseException as error:
        return Raised(error)
    finally:
        _serving.reset(outside)


def call_aside(adapter: Adapter, effect: Effect) -> "Future[Returned | Raised]":
    """Call it on a thread of its own, which the process does not wait for, since the adapter may hang for ever."""
    from concurrent.futures import Future

    future: Future[Returned | Raised] = Future()
    context = copy_context()
    threading.Thread(
        target=lambda: future.set_result(context.run(call, adapter.function, effect)), name="cell-adapter", daemon=True
    ).start()
    return future


def unfinished(result: object) -> Awaitable[Any] | None:
    """What is still to be awaited of an adapter's result."""
    return result.value if type(result) is Returned and hasattr(result.value, "__await__") else None


async def finish(adapter: Adapter, effect: Effect, awaitable: Awaitable[Any]) -> Returned | Raised:
    import asyncio

    outside, limit = _serving.set((*_serving.get(), effect)), asyncio.timeout(adapter.timeout)
    try:
        async with limit:
            return Returned(await awaitable)
    except GeneratorExit:
        raise
    except BaseException as error:  # Even `SystemExit` is caught, as asyncio would let it end the whole loop.
        return Raised(overdue(adapter) if limit.expired() else error)
    finally:
        _serving.reset(outside)
