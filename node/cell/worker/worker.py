"""A worker: it asks the holder for work, sees its callers' events through, and keeps its lease alive.

Each method is a flow, and does no I/O of its own. Threads, asyncio and the simulation all drive this same code.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cell.backoff import delays
from cell.holder.polling import LONGEST_POLL_SECONDS, AskForNews, AskForWork, IsIdle, Offer, Recall
from cell.link import Link
from cell.log import log
from cell.worker.adapters import Adapter, by_act
from cell.worker.jobs import Jobs
from cell.worker.performer import Performer
from cell.worker.steps import Flow, Park, Protect, Signal, Spawn, StartLoop
from cell.worker.waiters import Waiter, Waiters
from cell_engine.commands.base import DEFAULT_TENANT, Command, Request
from cell_engine.commands.listing import ListTenants
from cell_engine.commands.working import Announce, Claim, Wait
from cell_engine.replies import Finished, Perform, Reply, RunRound, Waiting
from cell_engine.rules.leases import LEASE_MS
from cell_engine.state import READY
from cell_engine.views import View
from cell_model.errors import Busy, Error, NotFound, Storage

if TYPE_CHECKING:
    from cell.python.runner import Runner

A = TypeVar("A")

RENEWAL_SECONDS = LEASE_MS / 4000
OFFERS_AT_ONCE = 64
RESUMING_SECONDS = 10.0  # A worker with an app looks for stuck workflows when it starts, and then this often.
# `submit` stays for a sleep that ends this soon after it was called. A longer one comes back as `sleeping`.
SHORT_SLEEP_SECONDS = 5.0
# A waiter also looks again unasked, since news can be lost and a lease lapses without a commit. However many cells
# are waited for, that is kept to about this many looks a second.
LOOKS_A_SECOND = 500


class Seen(NamedTuple):
    """The reply to a request, and the last reply after the effects that the request led to."""

    first: Reply
    last: Reply


class Worker:
    """It serves its adapters for one tenant's cells, or with none named for everyone's.

    With an adapter, or with `runs_cells`, it also runs the cells that are `ready`.
    """

    def __init__(
        self,
        link: Link,
        tenant: str | None,
        adapters: dict[str, Adapter],
        concurrency: int,
        runs_cells: bool = False,
        clock: Callable[[], float] = time.monotonic,
        runner: "Runner | None" = None,
    ) -> None:
        adapters = by_act([*adapters.values(), *runner.adapters]) if runner else adapters
        self.runner = runner
        self.name = f"worker-{os.getpid()}-{os.urandom(6).hex()}"
        self.adapters, self.clock = adapters, clock
        self.poll_seconds = LONGEST_POLL_SECONDS
        self.failure: Error | None = None  # Why the store cannot be used, if it cannot.
        self._tenant, self._runs_cells = tenant, runs_cells or bool(adapters)
        self._is_remote = link.tenant is not None
        self._jobs = Jobs(concurrency)
        self.performer = Performer(self.name, tenant or DEFAULT_TENANT, link, adapters, self._jobs, clock, runner)
        self._is_resuming = False  # It is looking for stuck workflows that its code can carry on.
        self._waiters = Waiters()
        self._waiter_joined, self._stopping, self._stopped = Signal(), Signal(), Signal()

    def _ask(self, command: Command[A], **envelope: Any) -> Flow[A]:
        tenant = self._tenant or DEFAULT_TENANT
        reply = yield Request(command, tenant, os.urandom(16).hex(), everyone=not self._tenant, **envelope)
        answer: A = reply.answer
        return answer

    # For callers

    def see_through(self, request: Request) -> Flow[Seen]:
        """Send a request that takes its first operation in the same commit, and carry out the effects that follow."""
        seen: Seen = yield Protect(self._jobs.counted(self._see_through(request)))
        return seen

    def _see_through(self, request: Request) -> Flow[Seen]:
        first = yield request._replace(taker=self.performer.taker())
        return Seen(first, (yield from self.performer.perform_all(first, in_background=False)))

    def hand_over(self, request: Request) -> Flow[Reply]:
        """Send a request, and leave its effects to the background. If there is room, its commit takes the first."""
        reply: Reply = yield Protect(self._jobs.counted(self._hand_over(request))) if self.adapters else request
        return reply

    def _hand_over(self, request: Request) -> Flow[Reply]:
        has_room = self._jobs.reserve_room()
        try:
            taker = self.performer.taker(in_background=True) if has_room else None
            reply: Reply = yield request._replace(taker=taker)
            if not isinstance(reply, Perform | RunRound):
                return reply
            yield Spawn(self._jobs.counted(self._perform(reply._replace(follow=None)), takes_room=True))
            return reply.without_work()
        finally:
            if has_room:
                self._jobs.free_room()

    def _perform(self, taken: Perform | RunRound) -> Flow[None]:
        try:
            yield from self.performer.perform_all(taken, in_background=True)
        except Exception as error:
            cell = taken.effect.cell if isinstance(taken, Perform) else taken.task.start.cell
            log().error("work on cell %s stopped: %s", cell, error, exc_info=not isinstance(error, Error))

    @property
    def news_heard(self) -> int:
        return self._waiters.news_heard

    def wait(
        self, request: Request, waiting: Waiting, started: float, seconds: float | None, watched_since: int | None
    ) -> Flow[View]:
        """Wait until the events are done. Without `seconds`, it stays only while this node can move them on.

        If the request named this worker as its watcher, `watched_since` is what `news_heard` was before it was sent.
        """
        return (yield from self._jobs.counted(self._wait(request, waiting, started, seconds, watched_since)))

    def _wait(
        self, request: Request, waiting: Waiting, started: float, seconds: float | None, watched_since: int | None
    ) -> Flow[View]:
        request = request._replace(cell=waiting.cell, follow=waiting.follow, watcher=self.name)
        waiter = Waiter(waiting.cell, waiting.follow.until, stays=seconds is not None)
        deadline, pauses, is_hopeless = inf if seconds is None else started + seconds, delays(0.04, 1.0), False
        self._waiters.join(waiter)
        self._waiter_joined.set()
        try:
            if not (watched_since is None or self._jobs.stopping or self._waiters.has_news(waiter.cell, watched_since)):
                pause = max(next(pauses), len(self._waiters) / LOOKS_A_SECOND)
                is_hopeless = not (yield Park(waiter.signal, min(pause, max(0, deadline - self.clock()))))
            while True:
                waiter.signal.clear()
                is_last, pause = is_hopeless or self._jobs.stopping or self.clock() >= deadline, inf
                if is_last or self._waiters.is_first(waiter):
                    horizon_ms = round((started + SHORT_SLEEP_SECONDS - self.clock()) * 1000)
                    look = Wait(None if waiter.stays else self.performer.acts, horizon_ms, is_last)
                    reply = yield request._replace(command=look, id=os.urandom(16).hex())
                    if type(reply) is Finished:
                        view: View = reply.answer
                        return view
                    pause = max(next(pauses), len(self._waiters) / LOOKS_A_SECOND)
                pause = min(pause, max(0, deadline - self.clock()))
                is_hopeless = not (yield Park(waiter.signal, None if pause == inf else pause))
        finally:
            self._waiters.leave(waiter)

    def is_idle(self) -> Flow[bool]:
        started = self._jobs.started
        if self._jobs.room < self._jobs.concurrency or self._is_resuming:
            return False
        answer = yield from self._ask(IsIdle(self.performer.acts))
        self.performer.log_faults(answer.faults)
        return answer.idle and started == self._jobs.started

    # In the background

    def start(self) -> Flow[None]:
        yield StartLoop(self._repeat(self._await_news))
        if self._runs_cells:
            yield StartLoop(self._repeat(self._await_offers))
            yield StartLoop(self._keep_lease())
        if self.runner:
            self._is_resuming = True
            yield StartLoop(self._keep_resuming())

    def _repeat(self, poll: Callable[[], Flow[object]]) -> Flow[None]:
        pauses = None
        while not self._jobs.stopping:
            try:
                yield from poll()
                pauses = self.failure = None
            except Error as error:
                if self._jobs.stopping:
                    return
                if not isinstance(error, Busy):
                    self.failure = error
                log().error("cannot ask for work: %s", error)
                pauses = pauses or delays(0.5, 2.0)
                yield Park(Signal(), next(pauses))

    def _await_news(self) -> Flow[object]:
        """Asking a holder is also what has its timers served, and its store taken over when it dies."""
        self._waiter_joined.clear()
        if self._is_remote and not self._waiters and not self._jobs.stopping:  # A server needs neither.
            return (yield Park(self._waiter_joined, None))
        return (yield from self.hear_news())

    def hear_news(self) -> Flow[bool]:
        """Wake the callers whose cells have changed, and return whether there were any."""
        news = yield from self._ask(AskForNews(self.name, self.poll_seconds))
        for cell in news.cells:
            self._waiters.wake(cell)
        return bool(news.cells)

    def _await_offers(self) -> Flow[object]:
        self._jobs.room_freed.clear()
        if self._jobs.room <= 0 and not self._jobs.stopping:
            return (yield Park(self._jobs.room_freed, None))
        return (yield from self.take_offers())

    def take_offers(self) -> Flow[bool]:
        """Start a job for each cell that has work, and return whether there were any."""
        if not self._runs_cells:
            return False
        most = min(self._jobs.room, OFFERS_AT_ONCE)
        poll = AskForWork(self.name, [*self.performer.acts, READY], most, self.poll_seconds, self.performer.limited)
        answer = yield from self._ask(poll)
        if answer.raw["faults"]:
            self.performer.log_faults(answer.faults)
        offers = answer.offers
        for offer in offers:
            if (yield from self._reserve_room()):
                visit = self._jobs.counted(self._visit(offer), takes_room=True)
                self._jobs.free_room()
                yield Spawn(visit)
        return bool(offers)

    def _reserve_room(self) -> Flow[bool]:
        """`hand_over` may have taken the room that there was when the offers were asked for."""
        while True:
            self._jobs.room_freed.clear()
            if self._jobs.stopping or self._jobs.reserve_room():
                return not self._jobs.stopping
            if not (yield Park(self._jobs.room_freed, None)):
                return False

    def _visit(self, offer: Offer) -> Flow[None]:
        taker = self.performer.taker(invited=True)
        request = Request(Claim(), offer.tenant, os.urandom(16).hex(), offer.cell, taker=taker)
        try:
            try:
                reply = yield request
            except (Busy, Storage) as error:  # It may have taken an operation, which only the same id can find.
                reply = yield from self.performer.send_again(request, error)
            yield from self.performer.perform_all(reply, in_background=True)
        except NotFound:
            pass  # The cell has been purged since it was offered.
        except Exception as error:
            log().error("work on cell %s stopped: %s", offer.cell, error, exc_info=not isinstance(error, Error))

    def announce(self) -> Flow[None]:
        """Tell the store that this worker is alive, and what it serves. That only changes what people are shown."""
        with suppress(Error):
            yield from self._ask(
                Announce([*self.adapters, *(self.runner.run_acts if self.runner else ())]),
                taker=self.performer.taker(may_take=False),
            )

    def resume_matching(self) -> Flow[bool]:
        """Let the invocations go on that are stuck on another worker's code, and match this one's."""
        if not self.runner:
            return False
        tenants = [self._tenant] if self._tenant else (yield from self._ask(ListTenants())).tenants
        return (yield from self.runner.resume_matching(tenants))

    def _keep_resuming(self) -> Flow[None]:
        while not self._jobs.stopping:
            self._is_resuming = True
            try:
                yield from self._jobs.counted(self.resume_matching())
            except Error as error:
                log().warning("cannot look for stuck workflows: %s", error)
            finally:
                self._is_resuming = False
            yield Park(self._stopping, RESUMING_SECONDS)

    def _keep_lease(self) -> Flow[None]:
        while True:
            yield from self.announce()
            yield Park(self._stopped, RENEWAL_SECONDS)
            if self._stopped.is_set:
                break
            if self.performer.under_way:
                yield from self.performer.renew_all()
        if not self.failure:
            yield from self.performer.renew(alive=False)

    # Stopping

    def stop(self) -> Flow[None]:
        """Take nothing new, and wait until the effects under way have been reported and every caller is answered."""
        jobs = self._jobs
        jobs.stopped_at, jobs.stopping = self.clock(), True
        if not self._is_remote or self._runs_cells or jobs.started:  # Otherwise it has never polled.
            yield StartLoop(self._recall())
        for signal in (jobs.room_freed, self._waiter_joined, self._stopping):
            signal.set()
        self._waiters.wake_all()
        self.performer.give_up_overruns()
        try:
            while True:
                jobs.all_done.clear()
                if not jobs.under_way or not (yield Park(jobs.all_done, None)):
                    return
        finally:
            self._stopped.set()
            if self.runner:
                self.runner.close()

    def _recall(self) -> Flow[None]:
        with suppress(Error):  # The polls then end by themselves, within a second.
            yield from self._ask(Recall(self.name))
