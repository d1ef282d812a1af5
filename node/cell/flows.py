"""Commands that take more than one request, written once for both kinds of caller.

A flow is a generator. It yields a request and is sent the reply, or yields a function that blocks and is
sent its result. `cell.open` drives flows on the caller's thread, and `cell.open_async` on the event loop.
"""

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from cell.core.request import DEFAULT_TENANT, Follow, Link, Progress, Reply, Request
from cell.view import View
from cell.work.adapters import Adapter
from cell_model import Noun, limits, measure, plain
from cell_model.errors import Error, Invalid, Limit

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from cell.work.worker import Worker

T = TypeVar("T")
Flow = Generator[Request | Callable[[], Any], Any, T]

# `submit` stays for a sleep that ends this soon after it was called; a longer one comes back as `sleeping`.
SHORT_SLEEP_SECONDS = 5.0
BATCH_EVENTS = 512
BATCH_BYTES = 4 * limits.MIB


class Session:
    """What a node's handles share: the way to the store, the tenant, and the worker if there is one."""

    def __init__(
        self, link: Link, tenant: str | None, reopen: Callable[[str, Any], Any], cache: str | None = None
    ) -> None:
        self.link, self.reopen, self.cache = link, reopen, cache
        self.named, self.tenant = tenant, tenant or DEFAULT_TENANT
        self.worker: Worker | None = None

    def start_worker(
        self,
        adapters: dict[str, Adapter],
        concurrency: int,
        runs_cells: bool = False,
        loop: "AbstractEventLoop | None" = None,
    ) -> "Worker":
        from cell.work.worker import Worker  # a short command has none, and starts sooner for that

        self.worker = Worker(self.link, self.named, adapters, runs_cells, loop)
        self.worker.start(concurrency)
        return self.worker

    def close(self) -> None:
        if hurry := getattr(self.link, "hurry", None):  # On PostgreSQL, the worker may be stuck behind a lock.
            hurry()
        try:
            if self.worker:
                self.worker.stop()
        finally:
            self.link.close()

    def request(self, command: str, cell: str | None, **arguments: Any) -> Request:
        return Request(command, self.tenant, os.urandom(16).hex(), cell, arguments, None, None, self.named is None)

    def view(self, reply: Reply) -> View:
        """Raises the refusal that a reply carries, with the view on it."""
        if "until" in reply:
            del reply["until"]
        refusal = reply.pop("refusal", None)
        view = View(reply, self.reopen)
        if refusal:
            error = Error.from_json(refusal)
            error.view = view
            raise error
        return view

    def ask(self, command: str, cell: str | None, **arguments: Any) -> Flow[View]:
        return self.view((yield self.request(command, cell, **arguments)))

    def work_through(self, command: str, cell: str | None, progress: Progress | None, **arguments: Any) -> Flow[View]:
        """A command that may take long, and tells `progress` how far it is."""
        return self.view((yield partial(self.link.call, self.request(command, cell, **arguments), progress)))

    def advance(self, command: str, cell: str, wait: float | None, **arguments: Any) -> Flow[Reply]:
        """Send a command that admits or runs events, and see them through as far as this node can, or for `wait`."""
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise Invalid(f"`wait` is a number of seconds, not {wait!r}")
        worker, started = self.worker, time.monotonic()
        # The first effect is taken in the same commit as the event, which saves a sync.
        taker = worker.taker() if worker and worker.adapters and wait is None else None
        request = Request(command, self.tenant, os.urandom(16).hex(), cell, arguments, taker)
        first = reply = yield request
        if "until" not in first or wait == 0 or worker is None or (worker.is_serving(cell) and "effects" not in first):
            return first  # type: ignore[no-any-return]
        follow = Follow(first["until"], arguments.get("origin"), first.get("nonce"))
        if "effects" in reply:
            reply = yield partial(worker.see_through, self.tenant, reply, follow)
        while "until" in reply and not reply.get("stalled"):
            passed = time.monotonic() - started
            if wait is not None and passed >= wait:
                break
            horizon = round((SHORT_SLEEP_SECONDS - passed) * 1000)
            acts, seconds = (worker.acts, 1.0) if wait is None else (None, wait - passed)
            waiting = self.request("wait", cell, acts=acts, horizon=horizon, seconds=seconds)
            reply = yield partial(worker.wait, waiting._replace(follow=follow))
        merged: Reply = {**first, "until": None, **reply}
        for passing in ("effects", "stalled"):
            merged.pop(passing, None)
        return merged

    def submit_many(
        self,
        command: str,
        cell: str,
        values: Iterable[Noun],
        prefix: str | None,
        wait: float | None,
        progress: Callable[[int], None] | None,
        **sender: Any,
    ) -> Flow[View]:
        if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
            raise Invalid(f"`submit_many` needs a list or a stream of events, not {type(values).__name__}")
        minted, prefix = prefix is None, os.urandom(16).hex() if prefix is None else prefix
        totals = {"admitted": 0, "duplicates": 0, "faulted": 0}
        reply: Reply = {}
        done, fault = 0, None
        try:
            for batch in _batches(values):
                reply = yield from self.advance(
                    command, cell, wait, values=batch, prefix=prefix, first=done + 1, **sender
                )
                done += reply["admitted"] + reply["duplicates"]
                totals = {name: count + reply[name] for name, count in totals.items()}
                fault = fault or reply.get("refusal")
                if stopped := reply.get("stopped"):
                    raise Error.from_json(stopped)
                if progress:
                    progress(done)
        except Error as error:
            way = f"The {done:,} before it are in; submit them all again under the nonce {prefix!r} to add the rest"
            raise type(error)(
                f"{error}. {way}" if done else str(error), **error.details, nonce=prefix, done=done
            ) from None
        if minted:  # a repeat under a prefix that nobody else knew is only a request that was sent twice
            totals |= {"admitted": done, "duplicates": 0}
        if fault and totals["faulted"] > 1:
            fault["error"] = f"{totals['faulted']:,} of {done:,} events faulted. The first: {fault['error']}"
        return self.view(reply | totals | {"nonce": prefix, "refusal": fault})

    def collect(self, command: str, field: str, **filters: Any) -> Flow[list[Reply]]:
        found, after = [], None
        while True:
            page = yield self.request(command, None, after=after, **filters)
            found += page[field]
            if (after := page["next"]) is None:
                return found


def _batches(values: Iterable[Noun]) -> Iterator[list[Noun]]:
    """Always at least one. Whatever stops the values is raised after those before it have been given."""
    batch: list[Noun] = []
    size = given = 0
    try:
        for value in values:
            try:
                value_size = measure(value, limits.NESTING)[0]
                if value_size > limits.VALUE_BYTES:
                    raise Limit("it is larger than the limit of 16 MiB")
            except (Invalid, Limit) as error:
                number = given + len(batch) + 1
                raise type(error)(f"event {number}: {error}", number=number) from None
            batch.append(plain(value))  # a copy, since a generator may change and yield one object again
            size += value_size
            if len(batch) == BATCH_EVENTS or size >= BATCH_BYTES:
                yield batch
                given, batch, size = given + len(batch), [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch or not given:
        yield batch
