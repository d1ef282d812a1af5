"""What a node's handles share: the link to the store, the tenant, and the worker if there is one."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cell import tracing
from cell.durations import Duration, in_seconds
from cell.link import Link
from cell.worker.adapters import Adapter
from cell.worker.calling import is_serving
from cell.worker.steps import Flow, LongRequest
from cell_engine.answers import Answer
from cell_engine.commands.base import DEFAULT_TENANT, Command, Progress, Request
from cell_engine.replies import Reply, Waiting
from cell_model import Noun
from cell_model.errors import Invalid

if TYPE_CHECKING:
    from cell.python.app import App
    from cell.python.runner import Runner
    from cell.worker.worker import Worker

A = TypeVar("A", bound=Answer)


class Advanced(NamedTuple):
    """The answers to a command that runs events: the one that it got at first, and the one at the end."""

    first: Any
    last: Any


class Session:
    def __init__(
        self,
        link: Link,
        tenant: str | None = None,
        *,
        owns_link: bool = True,
        confined: bool = False,
        cache: str | None = None,
    ) -> None:
        """A `confined` session is a tenant's, and not the store's owner's."""
        self.link, self.confined, self.cache = link, confined, cache
        # Given a cell's id and a large value of its view, this reads that value once the node has been closed.
        self.read_after_close: Callable[[str, Noun], Any] | None = None
        self.named, self.tenant = tenant, tenant or DEFAULT_TENANT
        self.worker: Worker | None = None
        self._owns_link = owns_link

    def start_worker(
        self, adapters: dict[str, Adapter], concurrency: int, runs_cells: bool = False, app: "App | None" = None
    ) -> Flow["Worker"]:
        from cell.worker.worker import Worker  # A short command has none, and starts sooner for that.

        runner = None if app is None else (yield from self.runner_for(app))
        self.worker = Worker(self.link, self.named, adapters, concurrency, runs_cells, runner=runner)
        yield from self.worker.start()
        return self.worker

    def runner_for(self, app: "App") -> Flow["Runner"]:
        """The store's owner also deploys the app. Anyone else only serves the programs that the owner has deployed."""
        from cell.python.app import require_app
        from cell.python.deploying import deploy, warn_unless_deployed
        from cell.python.runner import Runner

        require_app(app)
        if self.confined or self.link.tenant:
            yield from warn_unless_deployed(app, self.ask, self.link.tenant or self.tenant)
        else:
            yield from deploy(app, self.ask)
        return Runner(app)

    def stop_worker(self) -> Flow[None]:
        if self._owns_link:
            self.link.hurry()
        if self.worker:
            yield from self.worker.stop()

    def close_link(self) -> None:
        if self._owns_link:
            self.link.close()

    # Asking

    def request(self, command: Command[Any], cell: str | None = None) -> Request:
        id, trace = os.urandom(16).hex(), tracing.current_parent() if command.writes else None
        return Request(command, self.tenant, id, cell, self.named is None, self.confined, trace=trace)

    def accept(self, answer: A) -> A:
        """Hand an answer to its caller, or raise the refusal that it carries, with the answer on it."""
        answer.read_after_close = self.read_after_close
        if error := answer.refusal:
            answer.refusal, error.view = None, answer
            raise error
        return answer

    def ask(self, command: Command[A], cell: str | None = None, progress: Progress | None = None) -> Flow[A]:
        request = self.request(command, cell)
        reply: Reply = yield LongRequest(request, progress) if progress else request
        answer: A = self.accept(reply.answer)
        return answer

    def advance(self, command: Command[A], cell: str | None, wait: Duration | None) -> Flow[A]:
        """Send a command that runs events, and see them through as far as this node can, or for `wait` seconds."""
        answer: A = self.accept((yield from self.see_through(command, cell, check_seconds(wait, "wait"))).last)
        return answer

    def hand_over(self, command: Command[A], cell: str | None = None) -> Flow[A]:
        """Send a command whose caller waits for none of the effects that follow. A refusal is left on the answer."""
        request = self.request(command, cell)
        reply = (yield from self.worker.hand_over(request)) if self.worker else (yield request)
        answer: A = reply.answer
        answer.read_after_close = self.read_after_close
        return answer

    def see_through(self, command: Command[Any], cell: str | None, wait: float | None) -> Flow[Advanced]:
        worker, request = self.worker, self.request(command, cell)
        if worker is None:
            answer = (yield request).answer
            return Advanced(answer, answer)
        started, watched_since = worker.clock(), None
        if wait:  # A caller who has a time limit cannot run the effects itself.
            watched_since = worker.news_heard
            first = last = yield from worker.hand_over(request._replace(watcher=worker.name))
        elif worker.adapters and wait is None:
            first, last = yield from worker.see_through(request)
        else:
            first = last = yield request
        if type(last) is not Waiting or wait == 0:
            return Advanced(first.answer, last.answer)
        if last is first and is_serving(last.cell):  # The cell waits for this very caller, so it would never move.
            return Advanced(first.answer, last.answer)
        return Advanced(first.answer, (yield from worker.wait(request, last, started, wait, watched_since)))

    def clock(self) -> float:
        return self.worker.clock() if self.worker else time.monotonic()


def check_seconds(duration: Duration | None, parameter: str) -> float | None:
    seconds = in_seconds(duration)
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise Invalid(f"`{parameter}` is a timedelta or a number of seconds, not {seconds!r}")
    return seconds
