"""What `receive`, `publish`, `undo` and the forms of `sleep` lower to. None of them needs a grant of its own."""

from math import ceil
from typing import NoReturn

from cell_rune.library.acts import ACTS, LONGEST_WAIT, RECORD_STEPS, Suspension, freeze_argument
from cell_rune.library.chance import DRAWS
from cell_rune.library.containers import UPDATE_STEPS, push
from cell_rune.library.registry import builtin, operation
from cell_rune.run import Run
from cell_rune.values import NUMBERS, Closure, Value, wrong_type

# The act of a `receive`. The dot keeps it apart from an adapter's act, since `host::receive` may well be one.
RECEIVE = "cell.receive"
GUARD_REFUSED = -1  # A matcher gives this if a pattern fits and no arm's guard holds, and null if no pattern fits.

SUSPENDING = ACTS | {"receive"}
IMPURE = SUSPENDING | DRAWS | {"publish", "undo"}


def _rounded_up(who: str, time: Value) -> int:
    if type(time) not in NUMBERS or time > LONGEST_WAIT:
        raise wrong_type(who, "a number of milliseconds below 2^53", time)
    rounded: int = ceil(time)
    return rounded


@operation("duration", gives=int)
def duration(run: Run, milliseconds: Value) -> int:
    return max(0, _rounded_up("a wait", milliseconds))


@operation("time_until", gives=int)
def time_until(run: Run, time: Value) -> int:
    now: int = run.subject.now
    return max(0, _rounded_up("`sleep_until`", time) - now)


@operation("receive", steps=RECORD_STEPS)
def receive(run: Run, matcher: Value, timeout: Value = ...) -> NoReturn:
    """The machine resumes it with `[arm, event]`, or with null once the time is up."""
    if type(matcher) is not Closure:
        raise wrong_type("`receive`", "a function", matcher)
    run.matcher = matcher
    raise Suspension(RECEIVE, [None], {} if timeout is ... else {"timeout": duration(run, timeout)})


@builtin("publish", steps=RECORD_STEPS)
def publish(run: Run, value: Value) -> None:
    run.published = (freeze_argument(run, value, "the argument of `publish`"),)


@operation("undo", steps=UPDATE_STEPS)
def undo(run: Run, block: Value) -> None:
    """A block is kept as data and not as a function, so that a checkpoint writes only the new ones."""
    if type(block) is not Closure:
        raise wrong_type("`undo`", "a function", block)
    if run.undoing is None:  # A compensation is not itself compensated.
        run.undos = push(run, run.undos, [block.function, block.captured], owned=list)
        run.sends_before_undo, run.late_effect_line = len(run.sends), 0
