"""The third driver of `cell.worker.steps`. It has no threads: its caller chooses which flow takes the next step.

A step is carried out in one go, and its flow hears the result in another, so anything can happen between the two.
"""

from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from math import inf

import cell
from cell.worker.steps import LongRequest, Overran, Park, Protect, RunAdapter, Spawn, StartLoop
from cell_engine.commands.base import Request
from cell_engine.replies import Effect


class Task:
    """A flow under way. Its `kind` is caller, protected, spawned or loop."""

    def __init__(self, flow, kind, on_end=None):
        self.flow, self.kind, self.on_end = flow, kind, on_end
        self.step = None
        self.resume = partial(flow.send, None)  # This is None until the step has its result.
        self.wakes_at = inf
        self.polled_at = None  # How the world stood when its last poll came back empty.
        self.call = None
        self.waiter = None  # The task that waits for this protected one.

    def give(self, result):
        self.resume = partial(self.flow.send, result)

    def throw(self, error):
        self.resume = partial(self.flow.throw, error)


@dataclass(eq=False)
class Call:
    """An adapter at work."""

    effect: Effect
    task: Task
    overran: bool = False
    result: object = None
    late: Future = field(default_factory=Future)


class Driver:
    def __init__(self, process):
        self.process, self.world = process, process.world
        self.tasks, self.calls = [], []

    def start(self, flow, kind, on_end=None):
        """`on_end` is given the flow's value and its error, one of which is None."""
        self.tasks.append(task := Task(flow, kind, on_end))
        return task

    def can_step(self, task):
        if task.resume:
            return True
        match task.step:
            case Park(signal):
                return signal.is_set or task.wakes_at <= self.world.seconds
            case Request(command):
                # A real poll would wait for news, so an empty one is not repeated until something has happened.
                return not command.polls or task.polled_at != self._standing()
            case RunAdapter():
                return task.call is None
        return type(task.step) is LongRequest

    def _standing(self):
        return self.world.changes, self.world.seconds, self.process.is_stopping

    def step(self, task, chance):
        if task.resume:
            return self._resume(task)
        match task.step:
            case Park():
                task.give(True)
            case Request() as request:
                self._send(task, request, chance)
            case LongRequest(request):
                self._send(task, request, chance)
            case RunAdapter(_, effect):
                task.call = Call(effect, task)
                self.calls.append(task.call)
                self.world.tell("adapter started", self.process, task.call)

    def _send(self, task, request, chance):
        try:
            task.give(reply := self.process.call(request, chance))
        except cell.Corrupt:
            raise
        except cell.Error as error:
            self.world.tell("request failed", self.process, request, error)
            return task.throw(error)
        if request.command.polls:
            task.polled_at = None if any(reply.answer.raw.values()) else self._standing()

    def _resume(self, task):
        resume, task.resume, task.call = task.resume, None, None
        try:
            task.step = resume()
        except StopIteration as end:
            return self._end(task, end.value, None)
        except cell.Corrupt:
            raise
        except (cell.Error, Cancelled) as error:
            return self._end(task, None, error)
        match task.step:
            case Park(_, seconds):
                task.wakes_at = inf if seconds is None else self.world.seconds + seconds
            case Protect(flow):
                self.start(flow, "protected").waiter = task
            case Spawn(flow):
                self.start(flow, "spawned")
                task.give(None)
            case StartLoop(flow):
                self.start(flow, "loop")
                task.give(None)
            case step:
                assert isinstance(step, Request | LongRequest | RunAdapter), f"the driver lacks the step {step}"

    def _end(self, task, value, error):
        self.tasks.remove(task)
        assert not (error and task.kind == "loop"), f"a worker's loop died of {error!r}"
        if task.waiter and error:
            task.waiter.throw(error)
        elif task.waiter:
            task.waiter.give(value)
        if task.on_end:
            task.on_end(value, error)

    # What happens to flows from outside

    def cancel(self, task):
        """The caller gets the error in place of its step's result. A flow that it has protected goes on."""
        for other in self.tasks:
            if other.waiter is task:
                other.waiter = None
        if task.call in self.calls:
            self.calls.remove(task.call)
        task.throw(Cancelled())

    def overrun(self, call):
        call.overran = True
        call.task.give(Overran(call.late))

    def end_call(self, call, result):
        self.calls.remove(call)
        call.result = result
        self.world.tell("adapter ended", self.process, call)
        if call.overran:
            call.late.set_result(result)
        else:
            call.task.give(result)

    def kill(self):
        for task in self.tasks:
            task.flow.close()
        self.tasks, self.calls = [], []


class Cancelled(BaseException):
    """It stands for asyncio's `CancelledError`, and for `KeyboardInterrupt` in a caller."""
