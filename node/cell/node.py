"""`cell.open`: a node for threads."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from cell.base import BaseNode
from cell.connecting import StoreLike, open_session
from cell.core.request import Request
from cell.flows import Flow, Session
from cell.handle import BaseHandle
from cell.view import Row, View
from cell.work.adapters import Adapter, by_act
from cell_engine import checks

DEFAULT_CONCURRENCY = 16


class Handle(BaseHandle[View]):
    def follow(self, after: int | None = None, *, states: bool = True) -> Iterator[Row]:
        """Every commit after the index `after`, or from the first, and then each new one as it becomes durable."""
        last = -1 if after is None else after
        while True:
            for commit in self._drive(self._next_page(last, states)).history:
                last = commit["index"]
                yield commit


class Node(BaseNode[View, Handle, list[Row]]):
    """Safe to share between threads. Close it, or use it in a `with`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._closed = False

    def _handle(self, id: str, created: View | None) -> Handle:
        return Handle(self, id, created)

    def _drive(self, flow: Flow[Any]) -> Any:
        call = self._session.link.call
        try:
            step = next(flow)
            while True:
                try:
                    answer = call(step) if isinstance(step, Request) else step()
                except Exception as error:
                    step = flow.throw(error)
                else:
                    step = flow.send(answer)
        except StopIteration as end:
            return end.value

    def close(self) -> None:
        """Waits for the effects under way. Another process that uses the store then takes it over."""
        if not self._closed:
            self._closed = True
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(
    store: StoreLike = None,
    *,
    adapters: Iterable[Adapter] = (),
    concurrency: int = DEFAULT_CONCURRENCY,
    tenant: str | None = None,
    key: str | None = None,
    create: bool = True,
) -> Node:
    """Open a store, making it if need be. The default is `$CELL_STORE`, then `bbg`.

    While it is open, the node fires timers, delivers messages, and runs `adapters`: up to `concurrency` effects at
    once in the background, besides those that a waiting `submit` runs on its own thread. They serve
    `tenant`'s cells. With none named the node acts in `local`, and its adapters serve every tenant.

    `key` is for a server, in place of `$CELL_API_KEY`.
    """
    work = by_act(adapters), checks.count(concurrency, "`concurrency`", 1)
    session = open_session(store, tenant, key, create=create, serve=True)
    session.start_worker(*work)
    return Node(session)
