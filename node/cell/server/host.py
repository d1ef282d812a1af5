"""The one node that a server opens, and each tenant's share of it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from prometheus_client import CollectorRegistry, Gauge, Histogram

from cell.aio import AsyncNode
from cell.core.request import Link, Progress, Reply, Request
from cell.flows import Flow, Session
from cell.node import Node
from cell.server.receipts import Signer
from cell.server.tenants import CONFINED
from cell.work.adapters import Adapter
from cell_model.errors import Error

T = TypeVar("T")

REQUESTS_AT_ONCE = 128  # of one tenant; more wait their turn, so that it cannot take all the threads
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)


class Limits(NamedTuple):
    rate: int  # requests a second, for each tenant
    body: int  # bytes
    bundle: int
    stall: float  # seconds for which the reader of a stream may take nothing


class Host(AsyncNode):
    """The owner's node, which also runs the cells that are ready, as `cell work` does."""

    _runs_cells = True

    def __init__(self, store: str, adapters: Iterable[Adapter], concurrency: int, limits: Limits) -> None:
        super().__init__(store, adapters=adapters, concurrency=concurrency)
        self.limits = limits
        self._tenants: dict[str, Tenant] = {}

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self.signer = Signer((await self.aside(partial(self.ask, "signing_key", make=True)))["seed"])
        return self

    @property
    def failure(self) -> Error | None:
        """Why the store can no longer be used, if it cannot."""
        return self._session.worker.failure if self._session.worker else None

    def tenant(self, name: str) -> "Tenant":
        if name not in self._tenants:
            self._tenants[name] = Tenant(self, self._session, name)
        return self._tenants[name]

    def ask(self, command: str, **arguments: Any) -> Reply:
        """As the owner. It blocks."""
        return self._session.link.call(self._session.request(command, None, **arguments))

    def aside(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return self._loop.run_in_executor(self._threads, work, *arguments)


def _confine(request: Request) -> Request:
    if request.command not in CONFINED:
        return request
    return request._replace(command="confined", arguments={"inner": request.command, **request.arguments})


class Confined:
    """The host's way to the store without the owner's rights, which is all that a node opened on a tenant's gets."""

    def __init__(self, link: Link, tenant: str) -> None:
        self._link, self.tenant = link, tenant

    @property
    def holds_store(self) -> bool:
        return self._link.holds_store

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        return self._link.call(_confine(request), progress)

    def call_at_once(self, request: Request) -> tuple[Reply, Callable[[], None]] | None:
        return self._link.call_at_once(_confine(request))

    def close(self) -> None:
        pass


class Tenant(Session):
    """A session that is kept to what the owner allows, with the tenant's own allowance of requests and metrics."""

    def __init__(self, host: Host, owner: Session, name: str) -> None:
        super().__init__(Confined(owner.link, name), name, owner.reopen, owner.cache)
        self.worker = owner.worker
        self.host, self.node = host, Node(self)
        self.room = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._waiting_room = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self.streams = 0
        self._allowance, self._counted_at = float(host.limits.rate), time.monotonic()
        self.metrics = CollectorRegistry()
        self.latency = Histogram(
            "cell_request_seconds", "Time to answer a request.", ["method", "route", "status"],
            buckets=LATENCY_BUCKETS, registry=self.metrics,
        )  # fmt: skip
        Gauge("cell_streams", "Open WebSockets.", registry=self.metrics).set_function(lambda: self.streams)
        self._waiting = Gauge("cell_waiting", "Requests that wait for an event to be done.", registry=self.metrics)

    def call(self, command: str, cell: str | None = None, **arguments: Any) -> Reply:
        """It blocks."""
        return self.link.call(self.request(command, cell, **arguments))

    async def drive(self, flow: Flow[T], large: bool, wait: float | None = None) -> T:
        """A `large` request would hold up the event loop, so all of it goes to a thread.

        One that may `wait` gives up its place meanwhile, since what it waits for may be another request.
        """
        if not wait:
            return await (self.host.aside(self.node._drive, flow) if large else self.host._drive(flow, self.link))  # type: ignore[no-any-return]
        self.room.release()
        try:
            with self._waiting.track_inprogress():
                async with self._waiting_room:
                    return await self.drive(flow, large)
        finally:
            await self.room.acquire()

    def close(self) -> None:
        """The worker is the host's."""

    def is_within_rate(self) -> bool:
        """Count a request. Up to one second's worth may come at once."""
        now, rate = time.monotonic(), self.host.limits.rate
        self._allowance, self._counted_at = min(rate, self._allowance + (now - self._counted_at) * rate), now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True
