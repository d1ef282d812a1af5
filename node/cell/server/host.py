"""The one node that a server opens, and each tenant's share of it."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, TypeVar

from prometheus_client import CollectorRegistry, Gauge, Histogram

from cell.client.aio import AsyncNode
from cell.client.blocking import Node
from cell.client.session import Session
from cell.link import Link
from cell.python.app import App
from cell.server.receipts import Signer
from cell.worker.adapters import Adapter
from cell.worker.aio import THREADS, AsyncioDriver
from cell.worker.steps import Flow
from cell_engine.answers import Answer
from cell_engine.commands.access import SigningKey
from cell_engine.commands.base import Command
from cell_model.errors import Error

T = TypeVar("T")
A = TypeVar("A", bound=Answer)

REQUESTS_AT_ONCE = 128  # A tenant's further requests wait their turn, so that it cannot take all the threads.
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)


class Limits(NamedTuple):
    rate: int  # Each tenant may make this many requests a second.
    body: int  # This and `bundle` are the most bytes that a request may bring.
    bundle: int
    stall: float  # The reader of a stream may take nothing for this many seconds.


class Host(AsyncNode):
    """The owner's node, which also runs the cells that are ready, as `cell work` does."""

    _runs_cells = True

    def __init__(
        self, store: str, adapters: Iterable[Adapter], app: App | None, concurrency: int, limits: Limits
    ) -> None:
        super().__init__(store, adapters=adapters, app=app, concurrency=concurrency)
        self.limits = limits
        self.on_connected: Callable[[Link], object] = lambda link: None  # It is called before any work is taken.
        self._tenants: dict[str, Tenant] = {}

    def _driver_for(self, link: Link) -> AsyncioDriver:
        self.on_connected(link)
        return AsyncioDriver(link, THREADS)  # One tenant's long requests must leave threads for the others.

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        seed = (await self.ask(SigningKey(new_seed=os.urandom(32)))).seed
        assert seed
        self.signer = Signer(seed)
        return self

    @property
    def failure(self) -> Error | None:
        """Why the store can no longer be used, if it cannot."""
        return self._session.worker.failure if self._session.worker else None

    def tenant(self, name: str) -> "Tenant":
        if name not in self._tenants:
            self._tenants[name] = Tenant(self, self._session, self._driver, name)
        return self._tenants[name]

    async def ask(self, command: Command[A]) -> A:
        """Ask as the store's owner."""
        return await self._driver.run(self._session.ask(command))

    async def aside(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call a function that blocks, on another thread."""
        return await self._driver.in_thread(work, *arguments)


class _TenantNode(Node):
    def close(self) -> None:
        """Its worker and its threads are the host's."""


class Tenant:
    """A tenant's share of the server: a session that is held to its terms, its allowance of requests, its metrics."""

    def __init__(self, host: Host, owner: Session, driver: AsyncioDriver, name: str) -> None:
        self.host, self._driver = host, driver
        self.session = Session(owner.link, name, owns_link=False, confined=True, cache=owner.cache)
        self.session.worker = owner.worker
        self.node: Node = _TenantNode(self.session, driver.threads)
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

    def ask(self, command: Command[A], cell: str | None = None) -> A:
        """Ask as the tenant. This blocks, so it must not be called on the event loop."""
        return self._driver.threads.run(self.session.ask(command, cell))

    async def drive(self, flow: Flow[T], large: bool, wait: float | None = None) -> T:
        """A `large` request would hold up the event loop, so all of it goes to a thread.

        One that may `wait` gives up its place meanwhile, since what it waits for may be another request.
        """
        if not wait:
            return await (self.host.aside(self._driver.threads.run, flow) if large else self._driver.run(flow))
        self.room.release()
        try:
            with self._waiting.track_inprogress():
                async with self._waiting_room:
                    return await self.drive(flow, large)
        finally:
            await self.room.acquire()

    def is_within_rate(self) -> bool:
        """Count a request. Up to one second's worth may come at once."""
        now, rate = time.monotonic(), self.host.limits.rate
        self._allowance, self._counted_at = min(rate, self._allowance + (now - self._counted_at) * rate), now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True
