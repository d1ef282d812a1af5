"""The part of a worker that runs an app's programs. Like the rest of the worker, it is flows and does no I/O."""

import os
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from inspect import isawaitable
from itertools import product
from typing import Any

from cell.link import Link
from cell.python import conversion
from cell.python.app import App
from cell.python.invocation import Different, Invocation, stop_on
from cell.python.rebuilding import new_invocation, read_later_rounds, read_rounds, rebuild
from cell.worker.adapters import Adapter, Failed, Retry, adapter
from cell.worker.steps import Flow
from cell_engine.commands.base import Command, Request
from cell_engine.commands.listing import ListCells
from cell_engine.commands.rounds import ReportOutcomeAndRound, ReportRound
from cell_engine.commands.working import Claim, Report, ReportOutcome
from cell_engine.replies import Effect, Reply, RunRound
from cell_engine.rounds.acts import closure_act, run_act
from cell_engine.rounds.protocol import Given, Stop, Task
from cell_engine.rules.effects import BY_HAND
from cell_model.errors import Invalid, Limit
from cell_model.small import NotSmall, freeze_small

MOST_ALIVE = 2000  # The coroutines of those that were used longest ago are dropped, and rebuilt when they are needed.

Send = Callable[[Command[Any]], Flow[Reply]]
SendReport = Callable[[Report], Flow[Reply]]


@dataclass(eq=False)
class _Alive:
    invocation: Invocation
    lock: threading.Lock = field(default_factory=threading.Lock)  # It is held while the code runs.
    reports_under_way: int = 0


class Runner:
    def __init__(self, app: App) -> None:
        self.app = app
        # With this, each round is run twice, and it is told if the two do not come out the same.
        self.on_difference: Callable[[Different], None] | None = None
        self._lock = threading.Lock()
        self._alive: OrderedDict[str, _Alive] = OrderedDict()  # These are by cell.
        self.run_acts = {run_act(name): BY_HAND for name in app.programs}  # A round has no attempts to retry.
        self._tried: set[tuple[str, str]] = set()  # The stuck cells that do not match this code, each with its head.
        self._closures = [
            adapter(closure_act(name, idempotent), idempotent=idempotent)(_not_rebuilt)
            for name in app.programs
            for idempotent in (False, True)
        ]
        self.closure_acts = {each.act for each in self._closures}

    @property
    def adapters(self) -> list[Adapter]:
        adapters = [*(step.adapter for step in self.app.steps.values()), *self._closures]
        return [each._replace(timeout=each.timeout or self.app.step_timeout) for each in adapters]

    # Rounds

    def run(self, reply: RunRound, send: Send) -> Flow[Reply]:
        """Run the round that a reply asks for, and report it. `send` sends a command as part of the same work."""
        task, is_fresh = reply.task, False
        while (alive := self._find(task)) and alive.invocation.rounds > task.number:
            # Another of this worker's jobs has run that round. Its report will bring the next, if there is one.
            if alive.reports_under_way:
                return reply.without_work()
            if is_fresh:
                break  # The report was not recorded, so the coroutine is ahead of history.
            fresh = yield from send(Claim())
            if type(fresh) is not RunRound:
                return fresh
            task, is_fresh = fresh.task, fresh.task.number == task.number
        return (yield from self._run_and_report(task, reply.tenant, alive, send))

    def _run_and_report(self, task: Task, tenant: str, alive: _Alive | None, send: Send) -> Flow[Reply]:
        try:
            alive = yield from self._at(task, tenant, alive)
        except Different as difference:
            return (yield from send(ReportRound(stop_on(difference, task))))
        if alive is None or (stop := self._run_round(alive, task)) is None:
            return (yield from send(Claim()))
        if alive.invocation.has_outrun_cancel(stop):
            # The round is run afresh without its last answer, so that the cancel finds the code at an await.
            self._drop(task.start.cell, alive)
            sooner = task._replace(answers=[*task.answers[:-2], task.answers[-1]])
            return (yield from self._run_and_report(sooner, tenant, None, send))
        try:
            if self.on_difference:
                yield from self._run_again(task, tenant, stop, self.on_difference)
            return (yield from send(ReportRound(stop)))
        finally:
            self._end_report(alive, stop)

    def report_with_round(self, effect: Effect, outcome: ReportOutcome, link: Link, send: SendReport) -> Flow[Reply]:
        """Report a step's outcome. If the code waits for that alone, its next round is run first, and goes with it.

        That is done only in the process that holds the store, since only there can the outcome be noted meanwhile.
        Should the holder have anything else to tell the code, it ignores the round, and the coroutine is rebuilt.
        """
        alive, now = self._alive.get(effect.cell), link.holders_time()
        task = _task_after(alive.invocation, effect, outcome.value, now) if alive and now is not None else None
        if alive and task:
            with link.noting_outcome(effect, task.answers[0].value) as is_noted:
                if is_noted:
                    return (yield from self._run_ahead(alive, task, outcome, send))
        return (yield from send(outcome))

    def _run_ahead(self, alive: _Alive, task: Task, outcome: ReportOutcome, send: SendReport) -> Flow[Reply]:
        try:
            stop = self._run_round(alive, task)
        except BaseException:  # The round was interrupted, and the outcome must still be recorded.
            yield from send(outcome)
            raise
        if stop:
            try:
                return (yield from send(ReportOutcomeAndRound(outcome.operation, outcome.attempt, outcome.value, stop)))
            except (Invalid, Limit):
                pass  # It is the round that was refused, which must not cost the outcome.
            finally:
                self._end_report(alive, stop)
        return (yield from send(outcome))

    def _end_report(self, alive: _Alive, stop: Stop) -> None:
        with self._lock:
            alive.reports_under_way -= 1
        if stop.ending:
            self._drop(alive.invocation.execution.start.cell, alive)

    def _at(self, task: Task, tenant: str, alive: _Alive | None) -> Flow[_Alive | None]:
        """The invocation as it stood before the task's round, or None if history has gone beyond that."""
        if alive and (alive.invocation.rounds, alive.invocation.last_round) == (task.number, task.previous):
            return alive
        if task.number == 0:
            return self._keep(new_invocation(self.app, task.start))
        alive = yield from self._up_to_date(tenant, task.start.cell, alive)
        return alive if alive and alive.invocation.last_round == task.previous else None

    def _up_to_date(self, tenant: str, cell: str, alive: _Alive | None) -> Flow[_Alive | None]:
        """The invocation after its last recorded round, or None if it has had none. It raises `Different`.

        Workers take turns at a long workflow, so one that is merely behind replays only the rounds that it missed.
        """
        if alive and (first := alive.invocation.read_until) is not None:
            later = yield from read_later_rounds(tenant, cell, first)
            with alive.lock:
                if later.follow_on_from(alive.invocation):
                    try:
                        later.replay_on(alive.invocation)
                    except BaseException:
                        self._discard(cell, alive.invocation)
                        raise
                    return alive
        invocation = yield from rebuild(self.app, tenant, cell)
        return self._keep(invocation) if invocation else None

    def _run_round(self, alive: _Alive, task: Task) -> Stop | None:
        """It returns None if another thread has just run the round, or dropped the coroutine."""
        with alive.lock:
            invocation = alive.invocation
            if invocation.last_round != task.previous or invocation.execution.is_closed():
                return None
            with self._lock:
                alive.reports_under_way += 1
            try:
                return invocation.run(task, os.urandom(16).hex())
            except BaseException:
                self._discard(task.start.cell, invocation)
                raise

    def _discard(self, cell: str, invocation: Invocation) -> None:
        """It stopped halfway through a round, so it is of no more use. The caller has its lock."""
        with self._lock:
            self._alive.pop(cell, None)
        invocation.close()

    def _run_again(self, task: Task, tenant: str, stop: Stop, tell: Callable[[Different], None]) -> Flow[None]:
        if stop.ending and stop.ending.how == "bug":
            return
        try:
            again = (yield from rebuild(self.app, tenant, task.start.cell)) if task.number else None
            again = again or new_invocation(self.app, task.start)
            try:
                again.repeat(task, stop)
            finally:
                again.close()
        except Different as difference:
            tell(difference)

    # Invocations that are stuck on other code

    def resume_matching(self, tenants: list[str]) -> Flow[bool]:
        """Return whether any was resumed. A cell that does not match is not tried again until it has changed."""
        tried, resumed = set[tuple[str, str]](), False
        for tenant, program in product(tenants, self.app.programs):
            after = None
            while True:
                command = ListCells(program=program, status="stuck", states=False, after=after)
                page = (yield Request(command, tenant, os.urandom(16).hex())).answer
                for row in page.cells:
                    if (seen := (row.cell, row.head.commit)) not in self._tried:
                        resumed |= yield from self._resume(tenant, row.cell)
                    tried.add(seen)
                if (after := page.next) is None:
                    break
        self._tried = tried
        return resumed

    def _resume(self, tenant: str, cell: str) -> Flow[bool]:
        def send(command: Command[Any]) -> Flow[Reply]:
            reply: Reply = yield Request(command, tenant, os.urandom(16).hex(), cell)
            return reply

        if (row := (yield from read_rounds(tenant, cell, None)).raw["stuck_round"]) is None:
            return False  # It has met a bug, and waits for `redrive`.
        task = Task.from_row(row)
        try:
            alive = yield from self._at(task, tenant, None)
        except Different:
            return False
        if alive:
            yield from self._run_and_report(task, tenant, alive, send)
        return alive is not None

    # The coroutines that are alive

    def _find(self, task: Task) -> _Alive | None:
        with self._lock:
            alive = self._alive.get(task.start.cell)
            if alive is None or alive.invocation.execution.start.event != task.start.event:
                return None
            self._alive.move_to_end(task.start.cell)
            return alive

    def _keep(self, invocation: Invocation) -> _Alive:
        cell = invocation.execution.start.cell
        with self._lock:
            dropped = [self._alive.pop(cell)] if cell in self._alive else []
            alive = self._alive[cell] = _Alive(invocation)
            if len(self._alive) > MOST_ALIVE:
                dropped.append(self._alive.popitem(last=False)[1])
        for each in dropped:
            _close(each)
        return alive

    def _drop(self, cell: str, alive: _Alive) -> None:
        with self._lock:
            if self._alive.get(cell) is alive:
                del self._alive[cell]
        _close(alive)

    def close(self) -> None:
        with self._lock:
            dropped, self._alive = self._alive, OrderedDict()
        for alive in dropped.values():
            _close(alive)

    # The closures of `run_step`

    def with_closure(self, given: Adapter, effect: Effect) -> Flow[Adapter]:
        """The adapter of a `run_step`, with the closure that the code gave. That may take a replay."""
        alive = self._alive.get(effect.cell)
        # A run of a round that lost to another worker's has other draws and times, and so other closures.
        is_at_hand = alive and effect.round in alive.invocation.round_ids
        closure = alive.invocation.closure(effect.number) if alive and is_at_hand else None
        if closure is None:
            try:
                is_of_event = alive and alive.invocation.execution.start.event == effect.event
                alive = yield from self._up_to_date(effect.tenant, effect.cell, alive if is_of_event else None)
            except Exception:
                return given
            if alive is None or (closure := alive.invocation.closure(effect.number)) is None:
                return given._replace(function=_withdrawn)
        return given._replace(function=lambda _: _call(closure))


def _task_after(invocation: Invocation, effect: Effect, value: Any, now: int) -> Task | None:
    """The task that the holder would give once it had the effect's outcome, if that can be told without asking."""
    execution = invocation.execution
    if invocation.last_round != effect.round or len(execution.open) != 1 or effect.number not in execution.open:
        return None
    try:
        answer = Given(effect.number, True, freeze_small(value))  # The code must get it as a replay will.
    except NotSmall:
        return None
    return Task(execution.start, invocation.rounds, effect.round, now, [answer])


def _close(alive: _Alive) -> None:
    with alive.lock:
        alive.invocation.close()


def _call(closure: Callable[[], Any]) -> Any:
    result = closure()
    return _finish(result) if isawaitable(result) else conversion.encode_result(result)


async def _finish(result: Awaitable[Any]) -> Any:
    return conversion.encode_result(await result)


def _not_rebuilt(effect: Effect) -> None:
    raise Retry("this worker could not rebuild the step's closure from the workflow's history")


def _withdrawn(effect: Effect) -> None:
    raise Failed("refused: the code stopped waiting for the step before it began")
