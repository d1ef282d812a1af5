"""Carrying out effects: run the adapter, report what it said, and take the cell's next operation in the same commit."""

import os
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cell.backoff import delays
from cell.link import Link
from cell.log import log
from cell.worker.adapters import Absent, Adapter, Failed, Retry, Unsure
from cell.worker.calling import overdue, unfinished
from cell.worker.jobs import Jobs
from cell.worker.steps import AdapterResult, Flow, Overran, Park, Raised, Returned, RunAdapter, Signal, Spawn
from cell_engine import checks
from cell_engine.commands.base import Command, Request
from cell_engine.commands.rounds import ReportOutcomeAndRound
from cell_engine.commands.working import (
    FaultPlace,
    RenewLease,
    Report,
    ReportDoubt,
    ReportFailure,
    ReportFound,
    ReportNotFound,
    ReportOutcome,
    ReportRetry,
    Visit,
)
from cell_engine.replies import Effect, Follow, Perform, Reply, RunRound
from cell_engine.rules.effects import RetryPolicy, Taker
from cell_engine.rules.leases import Lease
from cell_engine.rules.throttles import OWNERS_POOL
from cell_engine.values import to_noun
from cell_model import measure
from cell_model.errors import Busy, Corrupt, Error, Invalid, Limit, Storage
from cell_model.jsontext import to_json

if TYPE_CHECKING:
    from cell.python.runner import Runner

# In the background, a job keeps taking one cell's operations for this long. Then the other cells have their turn.
TURN_SECONDS = 0.1
STORE_ERRORS = (Busy, Storage, Corrupt)
STORAGE_PATIENCE_SECONDS = 5.0  # A worker that is stopping keeps a result for this long from a store that has failed.
REASON_LENGTH = checks.REASON_BYTES // 8
COUNTED_AS = {
    ReportOutcome: "outcomes",
    ReportOutcomeAndRound: "outcomes",
    ReportFailure: "failures",
    ReportDoubt: "unknown",
    ReportRetry: "retries",
    ReportFound: "outcomes",
}
UNKNOWN = "the outcome of `%s` (operation %s) is unknown: %s"
UNANSWERED = "the lookup of `%s` (operation %s) gave no answer, and will be asked again: %s"


class Overrun(NamedTuple):
    act: str
    ended: Signal


class Performer:
    def __init__(
        self,
        name: str,
        tenant: str,
        link: Link,
        adapters: dict[str, Adapter],
        jobs: Jobs,
        clock: Callable[[], float],
        runner: "Runner | None",
    ) -> None:
        self.name, self._tenant, self.adapters, self._runner = name, tenant, adapters, runner
        self._link, self._jobs, self._clock = link, jobs, clock
        self._lock = threading.Lock()
        self._overruns: dict[str, Overrun] = {}  # These are by attempt.
        self._places: dict[str, str] = {}  # The act of each attempt that has a place under a `concurrency`.
        self.acts = self._served_acts()
        self.limited = {act: policy for act, policy in self.acts.items() if policy.is_limited}
        self.reported = dict.fromkeys([*COUNTED_AS.values(), "faults"], 0)
        self.under_way = 0  # This counts the attempts that the lease must be kept alive for.

    def taker(self, may_take: bool = True, invited: bool = False, in_background: bool = False) -> Taker:
        lease = Lease(self.name, self._link.holds_store)
        return Taker(lease, self.acts, int(may_take and not self._jobs.stopping), invited, OWNERS_POOL, in_background)

    def renew(self, alive: bool, overrun: str | None = None) -> Flow[None]:
        """Renew or end the worker's lease, or that of one of its attempts whose adapter is past its time-out."""
        places: dict[str, list[str]] = {}
        if alive and overrun is None:
            for attempt, act in self._places.copy().items():
                places.setdefault(act, []).append(attempt)
        try:
            yield Request(
                RenewLease(alive, overrun, places), self._tenant, os.urandom(16).hex(), taker=self.taker(False)
            )
        except Error as error:
            log().warning("cannot renew the lease: %s", error)

    def renew_all(self) -> Flow[None]:
        yield from self.renew(alive=True)
        for attempt in [*self._overruns]:
            yield from self.renew(attempt in self._overruns, attempt)

    def perform_all(self, reply: Reply, in_background: bool) -> Flow[Reply]:
        """Carry out the effect that a reply has taken, and each that its report takes in turn."""
        started = self._clock()
        while True:
            if type(reply.answer) is Visit and reply.answer.raw["faults"]:
                self.log_faults(reply.answer.faults)
            if type(reply) is RunRound:
                may_take = not in_background or self._clock() - started < TURN_SECONDS
                reply = yield from self._run_round(reply, may_take)
                continue
            if type(reply) is not Perform:
                return reply
            effect = reply.effect
            adapter = self.adapters[effect.act]
            has_place = adapter.options.concurrency is not None and not effect.is_lookup
            if has_place:
                self._places[effect.attempt] = effect.act
            self._count_attempt(1)
            try:
                if self._runner and effect.act in self._runner.closure_acts:
                    adapter = yield from self._runner.with_closure(adapter, effect)
                result: AdapterResult = yield RunAdapter(adapter.for_lookup() if effect.is_lookup else adapter, effect)
                may_take = not in_background or self._clock() - started < TURN_SECONDS
                report = self._report_lookup if effect.is_lookup else self._report
                reply = yield from report(effect, result, reply.follow, may_take)
            finally:
                if has_place and effect.attempt not in self._overruns:
                    self._places.pop(effect.attempt, None)
                self._count_attempt(-1)

    def _run_round(self, asked: RunRound, may_take: bool) -> Flow[Reply]:
        def send(command: Command[Any]) -> Flow[Reply]:
            cell, taker = asked.task.start.cell, self.taker(may_take)
            request = Request(command, asked.tenant, os.urandom(16).hex(), cell, taker=taker, follow=asked.follow)
            try:
                reply: Reply = yield request
            except (Busy, Storage) as error:  # It may have taken an operation, which only the same id can find.
                if asked.follow and not isinstance(error, Busy):
                    raise
                reply = yield from self.send_again(request, error)
            return reply

        assert self._runner
        return self._runner.run(asked, send)

    def _count_attempt(self, change: int) -> None:
        with self._lock:
            self.under_way += change

    def log_faults(self, faults: list[FaultPlace]) -> None:
        for fault in faults:
            place = f" at {fault.file}:{fault.line}" if fault.line else ""
            faulted = f"cell {fault.name or fault.cell} faulted{place}"
            discreet = f"{faulted}; `cell history` says why"  # A server's log never quotes a payload, as a reason may.
            message = discreet if fault.reason is None else f"{faulted}: {fault.reason!r}"
            log().warning("%s", message, extra={"discreet": discreet})
        with self._lock:
            self.reported["faults"] += len(faults)

    # Reporting

    def _report(self, effect: Effect, result: AdapterResult, follow: Follow | None, may_take: bool) -> Flow[Reply]:
        report: Report
        match result:
            case Returned(value):
                try:
                    return (yield from self._report_outcome(effect, value, follow, may_take))
                except (Invalid, Limit) as error:
                    log().error(UNKNOWN, effect.act, effect.operation, error)
                    reason = "the adapter returned a value that has no JSON form, or is past a limit"
                    report = ReportDoubt(effect.operation, effect.attempt, reason)
            case Raised(Failed() as failure):
                report = ReportFailure(effect.operation, effect.attempt, _reason_of(failure))
            case Raised(Retry() as retry):
                policy = self.adapters[effect.act].policy
                report = ReportRetry(effect.operation, effect.attempt, _reason_of(retry), retry.after_ms, policy)
            case Raised(raised):
                report = _doubt(effect, raised)
            case Overran():
                doubted = Signal()
                yield Spawn(self._jobs.counted(self._await_overrun(effect, result, doubted, self._add_overrun(effect))))
                try:
                    report = _doubt(effect, overdue(self.adapters[effect.act]), overrunning=True)
                    return (yield from self._send(effect, report, follow, may_take))
                finally:
                    doubted.set()
        return (yield from self._send(effect, report, follow, may_take))

    def _report_outcome(self, effect: Effect, value: Any, follow: Follow | None, may_take: bool) -> Flow[Reply]:
        report = ReportOutcome(effect.operation, effect.attempt, value)
        if self._runner and effect.round:
            send = partial(self._send, effect, follow=follow, may_take=may_take)
            return self._runner.report_with_round(effect, report, self._link, send)
        return self._send(effect, report, follow, may_take)

    def _report_lookup(
        self, effect: Effect, result: AdapterResult, follow: Follow | None, may_take: bool
    ) -> Flow[Reply]:
        adapter = self.adapters[effect.act]
        if type(result) is Returned:
            try:
                found = ReportFound(effect.operation, effect.attempt, result.value)
                return (yield from self._send(effect, found, follow, may_take))
            except (Invalid, Limit) as refusal:
                result = Raised(refusal)
        error = result.error if type(result) is Raised else overdue(adapter)
        if not isinstance(error, Absent):
            trace = None if isinstance(error, Unsure | Retry) else error
            log().warning(UNANSWERED, effect.act, effect.operation, error, exc_info=trace)
        report = ReportNotFound(effect.operation, effect.attempt, isinstance(error, Absent), adapter.policy)
        return (yield from self._send(effect, report, follow, may_take))

    def _send(self, effect: Effect, report: Report, follow: Follow | None, may_take: bool) -> Flow[Reply]:
        taker = self.taker(may_take)
        if self._places and effect.attempt in self._places and not effect.is_lookup:
            report.releases = not (isinstance(report, ReportDoubt) and report.overrunning)
        request = Request(report, effect.tenant, os.urandom(16).hex(), effect.cell, taker=taker, follow=follow)
        try:
            reply: Reply = yield request
        except STORE_ERRORS as error:
            if follow and not isinstance(error, Busy):  # The caller is told, and the result is kept all the same.
                yield Spawn(self._jobs.counted(self._keep_in_background(request._replace(follow=None))))
                raise
            reply = yield from self.send_again(request, error)
        if counted_as := COUNTED_AS.get(type(report)):
            with self._lock:
                self.reported[counted_as] += 1
        return reply

    def send_again(self, request: Request, error: Error) -> Flow[Reply]:
        """A result exists nowhere else, so it is kept until a holder has it, whatever goes wrong with the store."""
        pauses, is_report = delays(0.05, 1.0), isinstance(request.command, Report)
        while True:
            if self._jobs.stopping and not (is_report and self._is_worth_keeping(error)):
                raise error
            if is_report:
                log().warning("still holding a result for cell %s: %s", request.cell, error)
            if not (yield Park(Signal(), next(pauses))):
                raise error
            try:
                reply: Reply = yield request
                return reply
            except STORE_ERRORS as again:
                error = again

    def _is_worth_keeping(self, error: Error) -> bool:
        return isinstance(error, Busy) or self._clock() - self._jobs.stopped_at < STORAGE_PATIENCE_SECONDS

    def _keep_in_background(self, request: Request) -> Flow[None]:
        self._count_attempt(1)
        try:
            reply = yield from self.send_again(request, Storage("the store failed"))
        except Exception as error:
            return log().error("a result for cell %s is lost: %s", request.cell, error)
        finally:
            self._count_attempt(-1)
        yield from self.perform_all(reply, in_background=True)

    # Plain adapters that are past their time-out

    def _served_acts(self) -> dict[str, RetryPolicy]:
        """An act whose adapter hangs on as many threads as the worker has jobs is not taken until one comes back."""
        hanging = Counter(overrun.act for overrun in self._overruns.values())
        rounds = self._runner.run_acts if self._runner else {}
        return rounds | {
            act: adapter.policy for act, adapter in self.adapters.items() if hanging[act] < self._jobs.concurrency
        }

    def _add_overrun(self, effect: Effect) -> Signal:
        with self._lock:
            overrun = self._overruns[effect.attempt] = Overrun(effect.act, Signal())
            self.acts = self._served_acts()
        return overrun.ended

    def _await_overrun(self, effect: Effect, overran: Overran, doubted: Signal, ended: Signal) -> Flow[None]:
        overran.late.add_done_callback(lambda _: ended.set())
        self._count_attempt(1)
        try:
            yield Park(doubted, None)  # The doubt starts the adapter's lease, so it must come before that ends.
            if not self._jobs.stopping:
                yield Park(ended, None)
            if overran.late.done():
                yield from self._end_overrun(effect, overran.late.result())
        except Exception as error:
            log().error("the late result of operation %s is lost: %s", effect.operation, error)
        finally:
            self._count_attempt(-1)

    def _end_overrun(self, effect: Effect, late: Returned | Raised) -> Flow[None]:
        """The result is recorded before the lease lets a retry start."""
        try:
            ended = Raised(overdue(self.adapters[effect.act])) if unfinished(late) else late
            yield from self._report(effect, ended, None, may_take=False)
        finally:
            with self._lock:
                del self._overruns[effect.attempt]
                self._places.pop(effect.attempt, None)
                self.acts = self._served_acts()
        yield from self.renew(alive=False, overrun=effect.attempt)

    def give_up_overruns(self) -> None:
        """A worker that stops does not wait for adapters that are past their time-out."""
        for overrun in list(self._overruns.values()):
            overrun.ended.set()


def _doubt(effect: Effect, error: BaseException, overrunning: bool = False) -> ReportDoubt:
    """An error's text may quote a secret, and history is for good, so only the log gets it."""
    is_told = isinstance(error, Unsure)
    reason = _reason_of(error) if is_told else f"the adapter raised {type(error).__name__}"
    log().error(UNKNOWN, effect.act, effect.operation, reason, exc_info=None if is_told else error)
    return ReportDoubt(effect.operation, effect.attempt, reason, overrunning)


def _reason_of(error: BaseException) -> str:
    """A reason is text. One that was given as data is written as JSON, which a program can read."""
    text = str(error)
    if error.args and type(error).__str__ is BaseException.__str__:
        try:
            given = to_noun(error.args[0] if len(error.args) == 1 else error.args)
            measure(given)
            text = given if isinstance(given, str) else to_json(given)
        except (Invalid, Limit):
            pass  # It is something like an exception, whose text is the reason.
    return text[:REASON_LENGTH].encode(errors="backslashreplace").decode()
