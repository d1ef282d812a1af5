"""What workers and streams ask of the holder. Most of these it sits on until there is news."""

from dataclasses import replace
from functools import partial
from typing import Self

from cell.holder.holder import Holder, HolderCommand
from cell.holder.work_queue import Allowance
from cell_engine import checks, keys, waiting
from cell_engine.answers import Answer, Row
from cell_engine.commands.base import Request, find_target
from cell_engine.commands.feed import Feed, FeedPage
from cell_engine.commands.working import Acknowledgement, FaultPlace
from cell_engine.port import rows
from cell_engine.roles import Caller
from cell_engine.rules.retries import RetryPolicy, check_policy
from cell_engine.rules.throttles import OWNERS_POOL, Throttle, pool_of
from cell_engine.state import READY
from cell_engine.turn import Turn, load
from cell_model.errors import Limit

LONGEST_POLL_SECONDS = 1.0  # A poll whose sender has died is then soon over.
MOST_ACTS = 1000


def _bounded(seconds: float) -> float:
    return max(0.0, min(seconds, LONGEST_POLL_SECONDS))


def _id_of(address: bytes) -> str:
    return address[-keys.ID_BYTES :].hex()


def _checked_acts(acts: list[str]) -> list[str]:
    if len(acts) > MOST_ACTS:
        raise Limit(f"a worker serves at most {MOST_ACTS:,} acts; share them between several")
    return [act if act == READY else checks.act(act) for act in dict.fromkeys(acts)]


class OfWorker:
    """A command that names its worker."""

    worker: str

    def on_behalf_of(self, caller: Caller) -> Self:
        return replace(self, worker=caller.worker(self.worker))  # type: ignore[type-var]


class Offer(Row):
    """A cell that has work."""

    tenant: str
    cell: str


class Offers(Answer):
    """The cells that are lent to a worker."""

    offers: list[Offer]
    faults: list[FaultPlace]  # These are for its log. They are of events that the scheduler ran.


class AskForWork(OfWorker, HolderCommand[Offers], name="offers"):
    """Up to `most` cells that have an operation of one of `acts`. The empty act stands for a cell that is ready."""

    role = "operator"
    polls = True

    worker: str
    acts: list[str]
    most: int
    seconds: float
    limited: dict[str, RetryPolicy] | None = None  # Those of the acts that have a `concurrency` or a `rate`.

    def serve(self, holder: Holder, request: Request) -> Offers:
        queue, acts = holder.background.work_queue, _checked_acts(self.acts)
        allowances = partial(self._allowances, holder, request) if self.limited else None
        found = queue.ask(self.worker, acts, request.scope, self.most, _bounded(self.seconds), allowances)
        found = [each for each in found if not (queue.is_ready(each) and holder.background.scheduler.adopt(each))]
        # All nodes go for the first cell in a limited act's line, which keeps its order. The act's row picks one.
        lent = [each for each in found if queue.act_of(each) in self.limited] if self.limited else []
        if others := [each for each in found if each not in lent]:
            lent += holder.lend(others)
        offers = [Offer(tenant=keys.tenant_of(address), cell=_id_of(address)) for address in lent]
        return Offers(offers=offers, faults=holder.background.scheduler.faults.take(request.scope))

    def _allowances(self, holder: Holder, request: Request) -> dict[str, Allowance]:
        pool, now = pool_of(request.tenant) if request.confined else OWNERS_POOL, holder.clock()
        found = {}
        for act, policy in (self.limited or {}).items():
            check_policy(policy)
            if not policy.is_limited:
                continue
            places, opens_at = Throttle(holder.store, pool, checks.act(act), now).room(policy)
            found[act] = Allowance(places, None if opens_at is None else (opens_at - now) / 1000)
        return found


class News(Answer):
    """The cells that have changed."""

    cells: list[str]


class AskForNews(OfWorker, HolderCommand[News], name="news"):
    """Which of the cells that the worker watches have changed. From the first of these on, timers are served."""

    role = "submitter"
    polls = True

    worker: str
    seconds: float

    def serve(self, holder: Holder, request: Request) -> News:
        holder.background.scheduler.start()
        return News(cells=[*map(_id_of, holder.watchers.collect(self.worker, _bounded(self.seconds)))])


class Recall(OfWorker, HolderCommand[Acknowledgement], name="recall"):
    """End a stopping worker's polls."""

    role = "submitter"

    worker: str

    def serve(self, holder: Holder, request: Request) -> Acknowledgement:
        holder.background.work_queue.recall(self.worker)
        holder.watchers.recall(self.worker)
        return Acknowledgement()


class Idleness(Answer):
    """Whether there is nothing to do now."""

    idle: bool
    faults: list[FaultPlace]  # These are for the worker's log. They are of events that the scheduler ran.


class IsIdle(HolderCommand[Idleness], name="idle"):
    """Whether a worker for these acts has nothing to do, short of timers that are not yet due."""

    role = "operator"

    acts: dict[str, RetryPolicy]

    def serve(self, holder: Holder, request: Request) -> Idleness:
        # Running a cell can make an operation, and settling one can make a cell ready, so it looks before and after.
        is_busy = self._has_runs(holder, request) or self._has_effects(holder, request)
        is_idle = not (is_busy or self._has_runs(holder, request))
        return Idleness(idle=is_idle, faults=holder.background.scheduler.faults.take(request.scope))

    def _has_runs(self, holder: Holder, request: Request) -> bool:
        background = holder.background
        background.scheduler.start()
        return background.scheduler.has_work(request.scope) or background.work_queue.has_offers(READY, request.scope)

    def _has_effects(self, holder: Holder, request: Request) -> bool:
        store = holder.store
        for act in _checked_acts([*self.acts]):
            for key, _ in rows(store, keys.waiting(act, request.scope)):
                cell = load(key[len(keys.waiting(act)) :], store)
                if waiting.has_work(Turn(cell, store, holder.clock()), self.acts):
                    return True
        return False


class Watch(HolderCommand[Acknowledgement], name="watch"):
    """Wait until the cell has a commit after the index `after`, or for `seconds`."""

    role = "reader"
    polls = True

    after: int
    seconds: float

    def serve(self, holder: Holder, request: Request) -> Acknowledgement:
        address, watcher = find_target(holder.store, request), f"{request.tenant} {request.id}"
        following = keys.OWNED + address + keys.COMMITS + keys.number(checks.count(self.after, "`after`", -1) + 1)
        holder.watchers.watch(address, watcher)
        try:
            if holder.store.get(following) is None:
                holder.watchers.collect(watcher, _bounded(self.seconds))
        finally:
            holder.watchers.forget(address, watcher)
        return Acknowledgement()


class FollowFeed(HolderCommand[FeedPage], name="follow_feed"):
    """The next page of the feed. If that is empty, it waits for a commit of the tenant, or for `seconds`."""

    role = "reader"
    polls = True

    after: str | None
    limit: int
    program: str | None
    states: bool
    seconds: float
    with_cursors: bool = False  # Each commit has the cursor after it.

    def serve(self, holder: Holder, request: Request) -> FeedPage:
        space, watcher = keys.space(request.tenant), f"{request.tenant} {request.id}"
        feed = Feed(self.after, self.limit, program=self.program, states=self.states)
        holder.watchers.watch(space, watcher)
        try:
            page = feed.read(holder.store, request.tenant, self.with_cursors)
            if page.raw["commits"] or not holder.watchers.collect(watcher, _bounded(self.seconds)):
                return page
        finally:
            holder.watchers.forget(space, watcher)
        return replace(feed, after=page.cursor).read(holder.store, request.tenant, self.with_cursors)
