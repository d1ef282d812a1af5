"""Adapters: the functions that carry out acts."""

from collections.abc import Callable
from inspect import iscoroutinefunction, signature
from typing import Any, NamedTuple

from cell_engine import checks
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.replies import Effect
from cell_model.errors import Invalid

DEFAULT_ATTEMPTS = 5


class Failed(Exception):
    """Raised by an adapter that knows its effect did not happen. The program can catch the reason."""


class Unsure(Exception):
    """Raised by an adapter that cannot tell whether its effect happened. Only this error's text is recorded."""


class Adapter(NamedTuple):
    act: str
    function: Callable[[Effect], Any]
    attempts: int
    backoff: float
    timeout: float | None
    is_async: bool

    def __call__(self, effect: Effect) -> Any:
        return self.function(effect)


def adapter(
    act: str,
    *,
    idempotent: bool = False,
    timeout: float | None = None,
    attempts: int | None = None,
    backoff: float = 0.2,
) -> Callable[[Callable[[Effect], Any]], Adapter]:
    """Make a function, plain or async, the adapter of an act. What it returns is the outcome.

    After `timeout` seconds the outcome is unknown. Only an `idempotent` adapter is then tried again, under the
    same operation id: `attempts` times in all, first after `backoff` seconds and then twice as long each time.
    """
    if callable(act):
        raise Invalid('an adapter needs its act\'s name: write @cell.adapter("NAME")')
    if checks.act(act) in RUNTIME_ACTS:
        raise Invalid(f"the runtime serves `{act}` itself, so it cannot have an adapter")
    if attempts is not None and not idempotent:
        raise Invalid("only an adapter with idempotent=True is tried again, so `attempts` needs that")
    if not backoff >= 0 or (timeout is not None and not timeout > 0):
        raise Invalid("`timeout` and `backoff` are seconds, and must be positive")
    most = checks.count(DEFAULT_ATTEMPTS if attempts is None else attempts, "`attempts`", 1) if idempotent else 1
    return lambda function: Adapter(
        act, _callable(act, function), most, backoff, timeout, iscoroutinefunction(function)
    )


def _callable(act: str, function: Callable[[Effect], Any]) -> Callable[[Effect], Any]:
    """A call that could never start would leave each operation with an unknown outcome."""
    try:
        signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise Invalid(f"the adapter of `{act}` must be a function of one argument, the effect") from None
    except ValueError:
        pass  # some built-ins do not say what they take
    return function


def by_act(adapters: Any) -> dict[str, Adapter]:
    table: dict[str, Adapter] = {}
    for given in [adapters] if isinstance(adapters, Adapter) else adapters:
        if not isinstance(given, Adapter):
            raise Invalid(f'{given!r} is not an adapter; decorate it with @cell.adapter("NAME")')
        if table.setdefault(given.act, given) is not given:
            raise Invalid(f"there are two adapters for the act `{given.act}`; keep one")
    return table
