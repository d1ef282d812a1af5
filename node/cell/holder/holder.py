"""The holder: it answers requests on a store that is open in this process.

A command locks its cell, lets the engine decide, and commits. It then unlocks, and only afterwards waits for the
sync, so the commands that arrive meanwhile share the next one. No reply leaves before that wait, be it a view or a
refusal, since either may show what an earlier command has not yet made durable.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from cell.holder.turns import Patience, Turns, WouldWait
from cell.holder.watchers import Watchers
from cell.link import Link, needs_sync
from cell_engine.commands.base import (
    CellCommand,
    Command,
    Progress,
    Query,
    Request,
    StoreCommand,
    Transition,
    find_target,
)
from cell_engine.commands.running import Pace
from cell_engine.lookup import missing
from cell_engine.port import Notice, Store
from cell_engine.replies import Finished, Reply
from cell_engine.turn import Turn, load
from cell_engine.upcoming import has_overdue_message
from cell_model.errors import Error, Storage

if TYPE_CHECKING:
    from cell.holder.background import Background

A = TypeVar("A")
A_co = TypeVar("A_co", covariant=True)


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class Closing(Storage):
    """The holder began to close before a request's last turn. The next holder can finish it, under the same id."""


class HolderCommand(Command[A_co]):
    """A command about what the holder has in memory: its offers of work, and its news of changes."""

    def serve(self, holder: "Holder", request: Request) -> A_co:
        raise NotImplementedError


class Holder(Link):
    def __init__(
        self,
        store: Store,
        clock: Callable[[], int] = wall_clock,
        *,
        exclusive: bool = False,
        borrowed: bool = False,
        scheduler_threads: int = 1,
    ) -> None:
        """An `exclusive` holder is the store's only one. A `borrowed` store stays open, for its user to close."""
        self.store, self.clock = store, clock
        self._exclusive, self._borrowed, self._scheduler_threads = exclusive, borrowed, scheduler_threads
        self.watchers = Watchers()
        self.turns = Turns(store, clock, self.watchers, self.hear)
        self._background: dict[None, Background] = {}  # It is a dict for `setdefault`, which has one winner.
        self._closing = False

    @property
    def holds_store(self) -> bool:
        return self._exclusive

    def holders_time(self) -> int | None:
        return self.clock() if self._exclusive else None

    @property
    def background(self) -> "Background":
        """What only a long-lived holder needs. A short command does not even import it."""
        if not self._background:
            from cell.holder.background import Background

            made = Background(self.store, self.clock, self.turns, self._scheduler_threads)
            if self._background.setdefault(None, made) is made and self._closing:
                made.close()
        return self._background[None]

    # Requests

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        try:
            reply = self._answer(request, progress, Patience.ANYTHING)
        except Error:
            self.store.sync()
            raise
        if needs_sync(request, reply):
            self.store.sync()
        return reply

    def call_at_once(self, request: Request) -> Reply | None:
        try:
            return self._answer(request, None, Patience.NOTHING) if request.command.quick else None
        except WouldWait:
            return None

    def sync(self) -> None:
        self.store.sync()

    def _answer(self, request: Request, progress: Progress | None, patience: Patience) -> Reply:
        match command := request.command:
            case CellCommand():
                address, transition = command.prepare(self, request)
                if transition.delivers and not request.follow:
                    self._deliver_overdue(request, address, patience)
                return self._take_turns(request, address, transition, patience)
            case Query():
                return Finished(command.read(self.read(find_target(self.store, request))))
            case StoreCommand():
                return Finished(command.run(self, request, progress))
            case HolderCommand():
                return Finished(command.serve(self, request))
        raise TypeError(f"{type(command).__name__} is no kind of command that a holder knows")

    def _deliver_overdue(self, request: Request, address: bytes, patience: Patience) -> None:
        """Do the scheduler's job for one cell, on the caller's thread. The request itself then runs that cell."""
        from cell.holder.jobs import deliver

        turn = self.read(address)
        if turn.cell.lifecycle != "active" or not has_overdue_message(turn):
            return
        if patience is not Patience.ANYTHING:
            raise WouldWait
        part = request._replace(taker=None, watcher=None)
        steps = deliver(address, None, self.background.scheduler.chains)
        with suppress(StopIteration):
            target, transition, _ = next(steps)
            while True:
                pace = Pace.NONE if target == address else Pace.SHORT
                answer = self._take_turns(part._replace(id=os.urandom(16).hex()), target, transition, patience, pace)
                target, transition, _ = steps.send(answer.answer)

    def _take_turns(
        self,
        request: Request,
        address: bytes,
        transition: Transition[Any, Any],
        patience: Patience,
        pace: Pace | None = None,
    ) -> Reply:
        """The lock is let go between two turns, so that other commands get in."""
        background = self._background.get(None)
        scheduler = background.scheduler if background and background.scheduler.started else None
        # What a worker's own visit leaves undone is offered to workers again, behind the other cells.
        is_visit = request.taker is not None and not (request.follow or transition.waits)
        pace = pace or (Pace.ONE_RUN if is_visit else Pace.OWN_EVENTS if scheduler else Pace.ALL_EVENTS)
        locks, begun = self.turns.locks, None
        while True:
            if patience is Patience.ANYTHING:
                locks.acquire(address, urgent=not (transition.advances or transition.waits or begun))
            elif not locks.try_acquire(address):
                raise WouldWait
            try:
                if is_visit and scheduler and scheduler.has_backlog(address):
                    pace = Pace.SHORT  # A worker that stops waits for its visits, so they do not queue long runs.
                ready = self.turns.take(request, address, transition, pace, begun, patience)
            finally:
                locks.release(address)
            if ready.reply:
                if ready.unfinished and scheduler and not is_visit:
                    scheduler.run_backlog(address)
                return ready.reply
            if self._closing:
                raise Closing("the store was closed before the events had run. They are kept, and `run` goes on")
            begun = ready.begun

    # What the engine's rules ask of it

    def read(self, address: bytes) -> Turn:
        cell = load(address, self.store)
        if cell.stored is None:
            raise missing(self.store, address)
        return Turn(cell, self.store, self.clock())

    def apply(self, request: Request, address: bytes, transition: Transition[A, Any]) -> A:
        part = request._replace(taker=None, follow=None, watcher=None)
        answer: A = self._take_turns(part, address, transition, Patience.ANYTHING).answer
        return answer

    def forget(self, address: bytes) -> None:
        self.turns.forget(address)

    def reindex(self) -> None:
        self.read_indexes_again()

    # News of changes

    def hear(self, notice: Notice, changed: bool = True) -> None:
        """Learn how a turn, here or on another node, left its cell."""
        if changed:
            self.watchers.tell(notice.address, notice.midway)
        if background := self._background.get(None):
            background.hear(notice, changed)

    def read_indexes_again(self) -> None:
        self.watchers.tell_all()
        if background := self._background.get(None):
            background.read_indexes_again()

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        """Those of the offers that no other node's worker has just been given."""
        return addresses

    # Closing

    def stop(self) -> None:
        """End all waiting and all work in the background. Short requests can still be answered."""
        self._closing = True
        self.watchers.close()
        if background := self._background.get(None):
            background.close()

    def close(self) -> None:
        self.stop()
        if not self._borrowed:
            self.store.close()
