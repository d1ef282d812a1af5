"""OpenTelemetry. A trace is stored with its event as a W3C `traceparent`, so any process can go on with it.

Cell never imports OpenTelemetry by itself. It makes spans in a process that has done so, and elsewhere only passes the
trace on. A span holds names and ids, and never a value or the text of an error.
"""

import re
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cell_engine.replies import Effect
from cell_engine.turn import TracedEvent

if TYPE_CHECKING:
    from opentelemetry.trace import Span

HEADER = "traceparent"
_FORMAT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")

# The trace of the HTTP request or the effect that is being served.
_inherited: ContextVar[str | None] = ContextVar("inherited", default=None)


def _is_in_use() -> bool:
    return "opentelemetry.trace" in sys.modules


def valid(parent: str | None) -> str | None:
    """The standard asks that a malformed one be ignored."""
    return parent if parent and _FORMAT.fullmatch(parent) else None


def inherit(parent: str | None) -> None:
    """Let the events that this task submits belong to a trace that has come from another process."""
    _inherited.set(valid(parent))


def current_parent() -> str | None:
    if _is_in_use():
        span = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
        if span.is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return _inherited.get()


def _start(name: str, parent: str, attributes: dict[str, str], at_ms: int | None = None) -> "Span":
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    context = TraceContextTextMapPropagator().extract({HEADER: parent})
    return trace.get_tracer("cell").start_span(name, context, attributes=attributes, start_time=at_ms and at_ms * 10**6)


def _mark_failed(span: "Span", kind: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def report_event(event: TracedEvent) -> None:
    """An event may last for months and many processes, so its span is made whole once its end is committed."""
    if _is_in_use():
        attributes = {"cell.id": event.cell, "cell.event": event.id}
        span = _start(f"event {event.program or 'cell'}", event.parent, attributes, event.admitted_at)
        if event.error:
            _mark_failed(span, event.error)
        span.end(event.ended_at * 10**6)


class EffectSpan:
    """The span of one attempt. It is the current one while the adapter runs, so what that calls is nested in it."""

    def __init__(self, effect: Effect, parent: str) -> None:
        ids = {"cell.id": effect.cell, "cell.event": effect.event, "cell.operation": effect.operation}
        name = f"{'lookup' if effect.is_lookup else 'effect'} {effect.act}"
        self._parent = parent
        self._span = _start(name, parent, ids | {"cell.attempt": effect.attempt}) if _is_in_use() else None

    def call(self, function: Any, effect: Effect) -> Any:
        with self._current():
            result = function(effect)
        if hasattr(result, "__await__"):
            return self._finish(result)
        self._end()
        return result

    async def _finish(self, awaitable: Awaitable[Any]) -> Any:
        with self._current():
            result = await awaitable
        self._end()
        return result

    def _end(self) -> None:
        if self._span:
            self._span.end()

    @contextmanager
    def _current(self) -> Iterator[None]:
        outside = _inherited.set(self._parent)
        try:
            if self._span is None:
                yield
                return
            from opentelemetry.trace import use_span

            with use_span(self._span, record_exception=False, set_status_on_exception=False):
                yield
        except BaseException as error:
            if self._span:
                _mark_failed(self._span, type(error).__name__)
            self._end()
            raise
        finally:
            _inherited.reset(outside)
