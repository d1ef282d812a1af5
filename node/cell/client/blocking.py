"""`cell.open`: a node for threads."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from cell.client import workflows
from cell.client.connecting import StoreLike, open_session
from cell.client.handle import CellMethods
from cell.client.methods import Blocking, BlockingNode, Found
from cell.client.node import NodeMethods
from cell.client.session import Session
from cell.durations import Duration
from cell.worker.adapters import Adapter, by_act
from cell.worker.threads import ThreadDriver
from cell_engine import checks
from cell_engine.commands.feed import DEFAULT_PAGE, FeedPage
from cell_engine.commands.queries import CommitRow
from cell_engine.commands.workflows import Execute
from cell_engine.views import EventView

if TYPE_CHECKING:
    from cell.client.workflows import Key
    from cell.python.app import App, Workflow

I = TypeVar("I")  # noqa: E741  (A workflow's argument.)
T = TypeVar("T")

DEFAULT_CONCURRENCY = 16


class Handle(CellMethods, Blocking):
    """One cell."""

    def __init__(self, node: "Node", found: Found) -> None:
        self.id, self._cell = found.id, found.unborn or found.id
        self.started = found.started  # This is what `start` answered, if that is where the handle came from.
        self.created = found.created  # This is what `create` answered, if that is where the handle came from.
        self._session, self._drive = node._session, node._drive
        self._decode, self._is_workflow = found.decode, found.is_workflow

    def __repr__(self) -> str:
        return f"<cell {self.id}>"

    def follow(self, after: int | None = None, *, states: bool = True) -> Iterator[CommitRow]:
        """Every commit after the index `after`, or from the first, and then each new one as it becomes durable."""
        last = -1 if after is None else after
        while True:
            for commit in self._drive(self._next_commits(last, states)):
                last = commit["index"]
                yield commit


if TYPE_CHECKING:

    class Run(Handle, Generic[T]):
        """The handle of an app's workflow."""

        def result(self, timeout: Duration | None = None) -> T: ...


class Node(NodeMethods, BlockingNode[Handle]):
    """It is safe to share between threads. Close it, or use it in a `with`."""

    def __init__(self, session: Session, driver: ThreadDriver | None = None) -> None:
        self._session, self._driver = session, driver or ThreadDriver(session.link)
        self._drive = self._driver.run
        self._closed = False

    def _handle(self, found: Found) -> Handle:
        return Handle(self, found)

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def start(self, program: Workflow[I, T], key: Key, value: I) -> Run[T]: ...
        @overload
        def start(self, program: str, key: Key, value: Any = None) -> Handle: ...
        @overload  # type: ignore[no-overload-impl]
        def execute(self, program: Workflow[I, T], key: Key, value: I, *, timeout: Duration | None = None) -> T: ...
        @overload
        def execute(self, program: str, key: Key, value: Any = None, *, timeout: Duration | None = None) -> Any: ...
        def workflow(self, program: Workflow[Any, T], key: Key) -> Run[T]: ...

    def cell(self, reference: str) -> Handle:
        """The cell with this id, prefix of an id, or name."""
        handle: Handle = self._drive(self._find(reference))
        return handle

    def follow(
        self, after: str | None = None, limit: int = DEFAULT_PAGE, *, program: str | None = None, states: bool = True
    ) -> Iterator[FeedPage]:
        """The pages of `feed`, for ever. It waits for new commits, so no page is empty."""
        while True:
            page = self._drive(self._next_of_feed(after, limit, program, states))
            after = page.cursor
            if page.commits:
                yield page

    def close(self) -> None:
        """Wait for the effects under way. Another process that uses the store then takes it over."""
        if not self._closed:
            self._closed = True
            try:
                self._driver.run(self._session.stop_worker())
                self._driver.close()
            finally:
                self._session.close_link()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def start_and_follow(node: Node, command: Execute, wait: float | None) -> EventView:
    """What `cell start` does: it stays as long as `submit` would, and answers with the workflow's view."""
    view: EventView = node._drive(workflows.follow(node._session, command, wait))
    return view


def deploy_app(node: Node, app: "App") -> None:
    """What `cell deploy` does with an app. No worker is started, so none of its code runs."""
    node._drive(node._session.runner_for(app))


def open(
    store: StoreLike = None,
    *,
    adapters: Iterable[Adapter] = (),
    app: "App | None" = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    tenant: str | None = None,
    key: str | None = None,
    create: bool = True,
) -> Node:
    """Open a store, making it if need be. The default is `$CELL_STORE`, then `bbg`.

    While it is open, the node fires timers, delivers messages, and runs `adapters`: up to `concurrency` effects at
    once in the background, besides those that a waiting `submit` runs on its own thread. They serve
    `tenant`'s cells. With none named the node acts in `local`, and its adapters serve every tenant.

    An `app` is deployed, and its workflows, actors and steps are served in the same way.

    `key` is for a server, in place of `$CELL_API_KEY`.
    """
    served, most = by_act(adapters), checks.count(concurrency, "`concurrency`", 1)
    node = Node(open_session(store, tenant, key, create=create, serve=True))
    try:
        node._drive(node._session.start_worker(served, most, app=app))
    except BaseException:
        node.close()
        raise
    return node
