"""Adapters: the functions that carry out acts."""

import re
from collections.abc import Callable
from inspect import iscoroutinefunction, signature
from math import ceil
from typing import Any, NamedTuple, TypeVar

from cell.durations import Duration, in_seconds
from cell_engine import checks
from cell_engine.acts import RUNTIME_ACTS
from cell_engine.replies import Effect
from cell_engine.rules.retries import LONGEST_PAUSE_MS, Rate, RetryPolicy
from cell_model.errors import Invalid

F = TypeVar("F", bound=Callable[[Effect], Any])

SETTLE_AFTER_SECONDS = 30.0
PERIODS_MS = {"second": 1000, "minute": 60_000, "hour": 3_600_000, "day": 86_400_000}


class Failed(Exception):
    """Raised by an adapter that knows its effect did not happen. The program can catch the reason."""


class Retry(Exception):
    """Raised by an adapter that knows its effect did not happen, and that it may work later.

    The operation is offered again under the same id, after a back-off, or after `after` seconds.
    """

    def __init__(self, reason: object = "the adapter asked for a retry", after: Duration | None = None) -> None:
        super().__init__(reason)
        self.after = after
        # A bad `after` often comes from another system's header. To raise here would make the outcome unknown.
        try:
            self.after_ms = None if after is None else _clamped_ms(after)
        except (TypeError, ValueError):
            self.after_ms = None


class Absent(Exception):
    """Raised by a lookup that knows the effect has not happened. The operation is offered again."""


class Unsure(Exception):
    """Raised by an adapter that cannot tell whether its effect happened. Only this error's text is recorded."""


class Lookup:
    """An adapter's way to ask the other system what became of an attempt. Use it as a decorator."""

    def __init__(self, act: str, settle_after_ms: int) -> None:
        self.act, self.settle_after_ms = act, settle_after_ms
        self.function: Callable[[Effect], Any] | None = None

    def __call__(self, function: F) -> F:
        _require_callable(function, f"the lookup of `{self.act}`")
        self.function = function
        return function


class Adapter(NamedTuple):
    act: str
    function: Callable[[Effect], Any]
    options: RetryPolicy
    timeout: float | None
    is_async: bool
    lookup: Lookup

    def __call__(self, effect: Effect) -> Any:
        return self.function(effect)

    @property
    def policy(self) -> RetryPolicy:
        """What the holder is told of it. The lookup is added after the adapter is made."""
        if self.lookup.function is None:
            return self.options
        return self.options._replace(settle_after_ms=self.lookup.settle_after_ms)

    def for_lookup(self) -> "Adapter":
        """The lookup in the form of an adapter, so that it is run in the same way and within the same time-out."""
        assert self.lookup.function
        return self._replace(function=self.lookup.function, is_async=iscoroutinefunction(self.lookup.function))


def adapter(
    act: str,
    *,
    idempotent: bool = False,
    timeout: Duration | None = None,
    attempts: int | None = None,
    backoff: Duration = 0.2,
    settle_after: Duration = SETTLE_AFTER_SECONDS,
    concurrency: int | None = None,
    rate: str | None = None,
) -> Callable[[Callable[[Effect], Any]], Adapter]:
    """Make a function, plain or async, the adapter of an act. What it returns is the outcome.

    It is tried again under the same operation id if it raises `Retry`, or if it is `idempotent` and its outcome is
    unknown, as it is after `timeout` seconds. That goes on for `attempts` in all, or else for a day. The first pause
    is about `backoff` seconds, and each is twice the last. A lookup is asked `settle_after` seconds after a loss.
    `concurrency` and `rate`, such as "100/minute", hold across all of the store's workers.
    """
    if callable(act):
        raise Invalid('an adapter needs its act\'s name: write @cell.adapter("NAME")')
    if checks.act(act) in RUNTIME_ACTS:
        raise Invalid(f"the runtime serves `{act}` itself, so it cannot have an adapter")
    timeout, backoff, settle_after = in_seconds(timeout), in_seconds(backoff), in_seconds(settle_after)
    if not (backoff >= 0 and settle_after >= 0) or (timeout is not None and not timeout > 0):
        raise Invalid("`timeout`, `backoff` and `settle_after` are seconds, and must be positive")
    options = RetryPolicy(
        attempts=None if attempts is None else checks.count(attempts, "`attempts`", 1),
        first_backoff_ms=_clamped_ms(backoff),
        idempotent=bool(idempotent) and attempts != 1,
        concurrency=None if concurrency is None else checks.count(concurrency, "`concurrency`", 1),
        rate=None if rate is None else _parse_rate(rate),
    )

    def decorate(function: Callable[[Effect], Any]) -> Adapter:
        _require_callable(function, f"the adapter of `{act}`")
        lookup = Lookup(act, _clamped_ms(settle_after))
        return Adapter(act, function, options, timeout, iscoroutinefunction(function), lookup)

    return decorate


def _clamped_ms(span: Duration) -> int:
    seconds = float(in_seconds(span))
    return ceil(round(min(max(seconds * 1000, 0), LONGEST_PAUSE_MS), 3))


def _parse_rate(rate: str) -> Rate:
    units = "|".join(PERIODS_MS)
    found = re.fullmatch(rf" *([1-9][0-9]{{0,8}}) */ *([1-9][0-9]{{0,3}})? *({units})s? *", str(rate))
    if not found:
        raise Invalid(
            f'a rate is a count per second, minute, hour or day, as in "100/minute" or "5/10 seconds", not {rate!r}'
        )
    return Rate(int(found[1]), int(found[2] or 1) * PERIODS_MS[found[3]])


def _require_callable(function: Callable[[Effect], Any], what: str) -> None:
    """A call that could never start would leave each operation with an unknown outcome."""
    try:
        signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        raise Invalid(f"{what} must be a function of one argument, the effect") from None
    except ValueError:
        pass  # Some built-ins do not say what they take.


def by_act(adapters: Any) -> dict[str, Adapter]:
    table: dict[str, Adapter] = {}
    for given in [adapters] if isinstance(adapters, Adapter) else adapters:
        if not isinstance(given, Adapter):
            raise Invalid(f'{given!r} is not an adapter; decorate it with @cell.adapter("NAME")')
        if table.setdefault(given.act, given) is not given:
            raise Invalid(f"there are two adapters for the act `{given.act}`; keep one")
    return table
