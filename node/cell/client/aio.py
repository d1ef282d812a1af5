"""`cell.open_async`: the same node, for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Generator, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from cell.client.blocking import DEFAULT_CONCURRENCY
from cell.client.connecting import StoreLike, open_session
from cell.client.handle import CellMethods
from cell.client.methods import Awaited, AwaitedNode, Found
from cell.client.node import NodeMethods
from cell.client.session import Session
from cell.client.workflows import Key, key_text
from cell.durations import Duration
from cell.link import Link
from cell.worker.adapters import Adapter, by_act
from cell.worker.aio import AsyncioDriver
from cell_engine import checks
from cell_engine.commands.feed import DEFAULT_PAGE, FeedPage
from cell_engine.commands.queries import CommitRow
from cell_engine.programs.versions import cell_name

if TYPE_CHECKING:
    from cell.python.app import App, Workflow

I = TypeVar("I")  # noqa: E741  (A workflow's argument.)
T = TypeVar("T")


class AsyncCellMethods(CellMethods, Awaited):
    def __init__(self, node: "AsyncNode", reference: str) -> None:
        self._node, self._cell = node, reference
        self._session, self._drive = node._session, node._drive

    def __repr__(self) -> str:
        return f"<cell {self._cell}>"

    async def follow(self, after: int | None = None, *, states: bool = True) -> AsyncIterator[CommitRow]:
        """Every commit after the index `after`, or from the first, and then each new one as it becomes durable."""
        last = -1 if after is None else after
        while True:
            for commit in await self._drive(self._next_commits(last, states)):
                last = commit["index"]
                yield commit


class AsyncHandle(AsyncCellMethods):
    """One cell."""

    def __init__(self, node: "AsyncNode", found: Found) -> None:
        super().__init__(node, found.unborn or found.id)
        self.id, self._decode, self._is_workflow = found.id, found.decode, found.is_workflow
        self.started = found.started  # This is what `start` answered, if that is where the handle came from.
        self.created = found.created  # This is what `create` answered, if that is where the handle came from.


if TYPE_CHECKING:

    class AsyncRun(AsyncHandle, Generic[T]):
        """The handle of an app's workflow."""

        async def result(self, timeout: Duration | None = None) -> T: ...


class PendingHandle(AsyncCellMethods, Coroutine[Any, Any, AsyncHandle]):
    """Await it for the handle, or call a command on it at once: `await node.cell("wallet").inspect()`."""

    @cached_property
    def _finding(self) -> Coroutine[Any, Any, AsyncHandle]:
        return self._find()

    def _find(self) -> Coroutine[Any, Any, AsyncHandle]:
        finding: Coroutine[Any, Any, AsyncHandle] = self._drive(self._node._find(self._cell))
        return finding

    def __await__(self) -> Generator[Any, None, AsyncHandle]:
        return self._finding.__await__()

    def send(self, value: Any) -> Any:
        return self._finding.send(value)

    def throw(self, *error: Any) -> Any:
        return self._finding.throw(*error)

    def close(self) -> None:
        self._finding.close()


class RunLookup(PendingHandle, Generic[T]):
    """The same for an app's workflow: `await node.workflow(checkout, key).result()`."""

    _is_workflow = True

    def __init__(self, node: "AsyncNode", program: "Workflow[Any, T]", key: Key) -> None:
        super().__init__(node, cell_name(program.name, key_text(key)))
        self._program, self._key, self._decode = program, key, program.decode_result

    def _find(self) -> Coroutine[Any, Any, AsyncHandle]:
        return super(AsyncNode, self._node).workflow(self._program, self._key)

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, None, AsyncRun[T]]: ...
        async def result(self, timeout: Duration | None = None) -> T: ...


class AsyncNode(NodeMethods, AwaitedNode[AsyncHandle]):
    """Use it in an `async with`, or await it and later `close` it. It belongs to the loop that opened it."""

    _runs_cells = False

    def __init__(
        self,
        store: StoreLike = None,
        *,
        adapters: Iterable[Adapter] = (),
        app: "App | None" = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        tenant: str | None = None,
        key: str | None = None,
        create: bool = True,
    ) -> None:
        self._adapters, self._concurrency = by_act(adapters), checks.count(concurrency, "`concurrency`", 1)
        self._connect = partial(open_session, store, tenant, key, create=create, serve=True)
        self._app = app
        self._closing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        connecting = asyncio.ensure_future(asyncio.to_thread(self._connect))
        try:
            self._session = await asyncio.shield(connecting)
        except asyncio.CancelledError:  # The thread goes on, and would hold the store with nobody to close it.
            connecting.add_done_callback(_close_unwanted)
            raise
        self._driver = self._driver_for(self._session.link)
        self._drive = self._driver.run
        try:
            await self._drive(
                self._session.start_worker(self._adapters, self._concurrency, self._runs_cells, self._app)
            )
        except BaseException:
            await self.close()
            raise
        return self

    def _driver_for(self, link: Link) -> AsyncioDriver:
        return AsyncioDriver(link)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __enter__(self) -> None:
        raise TypeError("`cell.open_async` needs `async with`; for a plain `with`, use `cell.open`")

    def __exit__(self, *_: object) -> None:
        """Python looks for it before it calls `__enter__`."""

    def _handle(self, found: Found) -> AsyncHandle:
        return AsyncHandle(self, found)

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        async def start(self, program: Workflow[I, T], key: Key, value: I) -> AsyncRun[T]: ...
        @overload
        async def start(self, program: str, key: Key, value: Any = None) -> AsyncHandle: ...
        @overload  # type: ignore[no-overload-impl]
        async def execute(
            self, program: Workflow[I, T], key: Key, value: I, *, timeout: Duration | None = None
        ) -> T: ...
        @overload
        async def execute(
            self, program: str, key: Key, value: Any = None, *, timeout: Duration | None = None
        ) -> Any: ...

    def workflow(self, program: "Workflow[Any, T]", key: Key) -> "RunLookup[T]":
        """An app's workflow that has been started. Its `result` has the function's type."""
        return RunLookup(self, program, key)

    def cell(self, reference: str) -> PendingHandle:
        """The cell with this id, prefix of an id, or name."""
        return PendingHandle(self, reference)

    async def follow(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, *, program: str | None = None, states: bool = True
    ) -> AsyncIterator[FeedPage]:
        """The pages of `feed`, for ever. It waits for new commits, so no page is empty."""
        while True:
            page = await self._drive(self._next_of_feed(after, limit, program, states))
            after = page.cursor
            if page.commits:
                yield page

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for the effects under way, also those of callers who were cancelled."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        try:
            await self._drive(self._session.stop_worker())
        finally:
            await self._driver.close(self._session.close_link)


def _close_unwanted(connecting: "asyncio.Future[Session]") -> None:
    if not (connecting.cancelled() or connecting.exception()):
        connecting.result().close_link()
