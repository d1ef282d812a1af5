"""One invocation of a Python program, alive in a worker: its coroutines, and what they are waiting for."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

from cell.python import guard, places
from cell.python.loop import Dropped, PrivateLoop
from cell_engine.acts import CHILD, RECEIVE, SLEEP
from cell_engine.rounds.protocol import CANCEL, Given, Start, Where
from cell_model import Noun, digest

Body = Callable[[], Coroutine[Any, Any, "Result"]]

# A task that is started while an error is being handled does that handler's work, though it cannot see the error.
_handled: ContextVar[BaseException | None] = ContextVar("handled", default=None)


class Result(NamedTuple):
    state: Noun
    reply: Noun


@dataclass(eq=False, slots=True)
class Asked:
    """Something that the code has asked for. It gets its number when its round ends."""

    act: str
    arguments: Noun  # It must be frozen, since a replay compares its bytes with those that were stored.
    target: str | None = None
    wait_ms: int | None = None
    where: Where | None = None
    # This is what waits for the answer. An emit or a send has nothing.
    waiter: "asyncio.Future[Given] | asyncio.TimerHandle | None" = None
    function: Callable[[], Any] | None = None  # The closure of a `run_step`.
    handling: BaseException | None = None  # The error in whose handler a step, a call or a child was asked for.
    number: int | None = None

    @property
    def is_withdrawn(self) -> bool:
        return self.waiter is not None and self.waiter.cancelled()


class Execution(PrivateLoop):
    def __init__(self, start: Start, body: Body) -> None:
        super().__init__(salt=int(start.event[:8], 16))
        guard.install()
        self.start, self._body = start, body
        self.main: asyncio.Task[Result] | None = None
        self.now = 0  # The time of the round, in Unix milliseconds.
        self.open: dict[int, Asked] = {}  # What earlier rounds asked for, and has been neither answered nor withdrawn.
        self.was_cancelled = False
        self._is_cancel_held = False  # A cancel has come, and the code has not been told.
        self.has_unheard_effect = False  # A step succeeded after the code had stopped waiting for it.
        self._abandoned: set[int] = set()
        self.patches: dict[str, bool] = {}
        self.compensations: list[tuple[BaseException, bool]] = []  # An error, and whether a step for it succeeded.
        self._seed, self._draws, self._began_at = "", 0, 0
        self._outside_error: BaseException | None = None

        # What the round under way has done.
        self.asked: list[Asked] = []
        self.withdrawn: list[int] = []
        self.progress: list[Noun] = []
        self.new_patches: list[str] = []
        self._recorded_patches: list[str] | None = None  # This is None unless the round is being replayed.

    def run_round(self, id: str, now: int, answers: list[Given], recorded_patches: list[str] | None) -> None:
        """Give the code its answers, one at a time, and let it run as far as it can after each."""
        self.asked, self.withdrawn, self.progress, self.new_patches = [], [], [], []
        self._recorded_patches, self._outside_error = recorded_patches, sys.exception()
        if self.main is None:
            self._seed, self._began_at = id, now
        self.now = max(self.now, now)
        self.seconds = (self.now - self._began_at) / 1000
        if self.main is None:
            self.run_until_idle(self._begin)
        for given in answers:
            self.run_until_idle(lambda given=given: self._deliver(given))  # type: ignore[misc]
            if self._is_cancel_held and not self._is_compensating():
                self.run_until_idle(self._cancel)
        self.asked = [asked for asked in self.asked if not asked.is_withdrawn]

    @property
    def has_ended(self) -> bool:
        return self.main is not None and self.main.done()

    def is_replaying(self) -> bool:
        """Whether the code is repeating a recorded round, or is being unwound. Neither is new work."""
        return self._recorded_patches is not None or self.is_closed()

    def _begin(self) -> None:
        # The context is empty, since one worker's context variables would not be another's.
        self.main = super().create_task(self._body(), context=Context())

    def _is_compensating(self) -> bool:
        """Whether an error's handler waits for a step or a call. A cancel would cut it short, so it waits for that.

        It does not wait for a child, which may take days and has handlers of its own.
        """
        waits = (*self.open.values(), *self.asked)
        return any(asked.handling and asked.act != CHILD and not asked.is_withdrawn for asked in waits)

    def _cancel(self) -> None:
        assert self.main
        self._is_cancel_held, self.was_cancelled = False, self.main.cancel()

    def _deliver(self, given: Given) -> None:
        if given.number == CANCEL:
            self._is_cancel_held = True
        elif (asked := self.open.pop(given.number, None)) and not asked.is_withdrawn:
            if asked.handling:
                self.compensations.append((asked.handling, given.ok))
            if isinstance(asked.waiter, asyncio.Future):
                asked.waiter.set_result(given)
            elif asked.waiter:
                self.make_ready(asked.waiter)
        elif given.ok and given.number in self._abandoned:
            self.has_unheard_effect = True

    # What the code asks for

    def tell(self, asked: Asked) -> None:
        if self.is_closed():
            raise Dropped
        self.asked.append(asked)

    async def ask(self, asked: Asked) -> Given:
        asked.waiter = waiter = self.create_future()
        self.tell(asked)
        try:
            given: Given = await waiter
            return given
        except asyncio.CancelledError:
            self._withdraw(asked)
            raise

    def _withdraw(self, asked: Asked) -> None:
        if asked.number is not None and self.open.pop(asked.number, None) is not None:
            self.withdrawn.append(asked.number)
            if asked.act not in (SLEEP, RECEIVE):
                self._abandoned.add(asked.number)

    def handled_error(self) -> BaseException | None:
        """The error whose `except` or `finally` block is running, if any."""
        error = sys.exception()
        return _handled.get() if error is self._outside_error else error

    def draw(self) -> bytes:
        """Random bytes that a replay draws again."""
        self._draws += 1
        return digest(f"{self._seed} {self._draws}".encode())

    def is_patched(self, name: str) -> bool:
        if name not in self.patches:
            self.patches[name] = self._recorded_patches is None or name in self._recorded_patches
            if self.patches[name]:
                self.new_patches.append(name)
        return self.patches[name]

    # What asyncio asks of its loop

    def create_task(self, coro: Any, *, name: str | None = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        outside = _handled.set(self.handled_error())
        try:
            return super().create_task(coro, name=name, context=context)
        finally:
            _handled.reset(outside)

    def call_at(self, when: float, callback: Any, *arguments: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        """A timer is a durable `sleep`."""
        timer = _Timer(when, callback, arguments, self, context)
        if when <= self.seconds:
            self.make_ready(timer)
        elif when != float("inf"):
            milliseconds = ceil(round((when - self.seconds) * 1000, 3))  # Rounding first undoes the float's error.
            timer.asked = Asked(SLEEP, milliseconds, where=places.of_caller(), waiter=timer)
            self.tell(timer.asked)
        return timer

    def _timer_handle_cancelled(self, timer: "_Timer") -> None:
        if timer.asked:
            self._withdraw(timer.asked)


class _Timer(asyncio.TimerHandle):
    asked: Asked | None = None


def current(what: str) -> Execution:
    if not isinstance(loop := asyncio._get_running_loop(), Execution):
        raise RuntimeError(f"{what} can be used only in a workflow or an actor's method, and not in a step or outside")
    return loop
