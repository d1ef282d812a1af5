"""Flows: what takes more than one request is written once, for threads, for asyncio and for the simulation.

A flow is a generator. It yields a step, a driver carries that out, and the flow is sent the result or thrown the
error. The plainest step is a `Request`, whose result is the reply.
"""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cell.worker.adapters import Adapter
from cell_engine.commands.base import Progress, Request
from cell_engine.replies import Effect

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Flow = Generator["Step", Any, T]


class Signal:
    """Lets one flow wake another that is parked. Any thread may set it."""

    def __init__(self) -> None:
        self.is_set = False
        self._wake: Callable[[], object] | None = None

    def set(self) -> None:
        self.is_set = True
        if wake := self._wake:
            wake()

    def clear(self) -> None:
        self.is_set = False

    def on_set(self, wake: Callable[[], object] | None) -> None:
        """A driver gives the way to wake its flow, which must be harmless to call twice."""
        self._wake = wake
        if wake and self.is_set:
            wake()


class Park(NamedTuple):
    """Wait for the signal, or for the time. The result is False if the driver knows that neither can ever come."""

    signal: Signal
    seconds: float | None


class LongRequest(NamedTuple):
    """A request that may take long, and tells `progress` how far it is."""

    request: Request
    progress: Progress | None


class Protect(NamedTuple):
    """Run a flow, and give its result. If the caller is cancelled or interrupted, the flow still runs to its end."""

    flow: "Flow[Any]"


class Spawn(NamedTuple):
    """Start a flow beside this one. Closing waits for it."""

    flow: "Flow[Any]"


class StartLoop(NamedTuple):
    """Start a flow that holds nothing of value. It has a thread of its own, and closing waits for it only briefly."""

    flow: "Flow[None]"


class RunAdapter(NamedTuple):
    """Carry out an effect. The result is one of the three classes below."""

    adapter: Adapter
    effect: Effect


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    error: BaseException


class Overran(NamedTuple):
    """A plain adapter is past its time-out. A thread cannot be stopped, so its result may still come."""

    late: "Future[Returned | Raised]"


AdapterResult = Returned | Raised | Overran
Step = Request | LongRequest | Park | Protect | Spawn | StartLoop | RunAdapter
