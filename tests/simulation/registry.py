"""What a file in features/ can add to the simulation. features/timers.py is a short example.

A feature keeps what it must remember in a class of its own, and `world.notes(ThatClass)` gives the run's instance.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from cell_engine.rules.effects import RetryPolicy


class Move(NamedTuple):
    make: Callable
    weight: float
    is_rival: bool


class Bug(NamedTuple):
    planting: AbstractContextManager
    symptom: str
    favours: tuple[Callable, ...]


DEEDS: dict[str, str] = {}
GRANTS: list[str] = []
ACTS: dict[str, RetryPolicy] = {}  # The acts that workers have adapters for.
MOVES: list[Move] = []
BUGS: dict[str, Bug] = {}
HOOKS: dict[str, list[Callable]] = {
    "effect taken": [],  # (world, process, effect): a worker has been told that an attempt is its own.
    "adapter started": [],  # (world, process, call)
    "adapter ended": [],  # (world, process, call): this is also when one that overran comes back.
    "request failed": [],  # (world, process, request, error)
    "worker stopped": [],  # (world, process): `Worker.stop` has returned.
    "calm": [],  # (world): every flow has gone as far as it can, with no fault, and time stands still.
    "ending": [],  # (world): the faults are over and time has passed, and the workers are about to be stopped.
    "at rest": [],  # (world, handles): every cell has finished all its work.
}


def deed(name, code, grants=()):
    """Add something that an event can ask of its cell. The rune `code` can use `event` and `onward`, a next event."""
    DEEDS[name] = code
    GRANTS.extend(grant for grant in grants if grant not in GRANTS)


def move(weight, rival=False):
    """Add a function of the world and a seeded generator. A `rival` may also be made amid another node's commit."""

    def add(make):
        MOVES.append(Move(make, weight, rival))
        return make

    return add


def on(moment):
    """Add a function that checks an invariant, or takes notes for one, at one of the moments in `HOOKS`."""

    def add(hook):
        HOOKS[moment].append(hook)
        return hook

    return add


def plant(name, planting, symptom, favours=()):
    """Add a bug that must be caught, with an error that matches `symptom`. The favoured moves find it sooner."""
    BUGS[name] = Bug(planting, symptom, tuple(favours))
