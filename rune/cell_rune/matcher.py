"""Trying events on the `receive` at which a checkpoint waits. That changes nothing, and needs nothing but the event."""

from typing import NamedTuple

from cell_model import Chunks, Noun
from cell_model.errors import Faulted, Limit
from cell_rune.library.acts import Suspension
from cell_rune.library.waits import GUARD_REFUSED
from cell_rune.linker import Linker
from cell_rune.run import FuelSpent, Run
from cell_rune.stops import Subject
from cell_rune.values import Closure, Failure

MATCHER_STEPS = 100_000  # The patterns and guards of a `receive` may spend this many on one event.


class Choice(NamedTuple):
    """What a `receive` makes of one event."""

    steps: int
    arm: int | None = None  # The first arm that takes it.
    fits: bool = False  # A pattern fits it, whatever that arm's guard says.
    error: str | None = None  # The guards are at fault, so nobody can say.


class Matcher:
    def __init__(self, linker: Linker, closure: Closure, subject: Subject, inputs: Noun, chunks: Chunks) -> None:
        """`subject` has the time at which the wait began, so that an event which is declined once stays declined."""
        self.function = closure.function  # Within one program, this stands for the patterns.
        # Within one invocation, this stands for all else that the guards can read. It is None if that is not data.
        self.inputs = inputs
        self._linker, self._closure, self._subject, self._chunks = linker, closure, subject, chunks

    def choose(self, event: Noun) -> Choice:
        run = Run(self._subject, MATCHER_STEPS, (), self._chunks)
        try:
            verdict = self._linker.call(run, self._closure, event)
            run.spend(0)
        except Suspension:
            error = "the guard of a `receive` called a function that acts; do that in the arm's body"
        except FuelSpent:
            error = f"the guards of a `receive` took more than {MATCHER_STEPS:,} steps for one event"
        except (Failure, Faulted, Limit, RecursionError) as cause:
            error = f"the guard of a `receive` could not be run: {cause}"
        else:
            arm = None if verdict in (None, GUARD_REFUSED) else verdict
            return Choice(MATCHER_STEPS - run.fuel, arm, fits=verdict is not None)
        return Choice(MATCHER_STEPS - max(0, run.fuel), fits=True, error=error)
