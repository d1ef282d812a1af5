"""Nouns hold no cycles, yet Python's cycle collector takes most of the time of making millions of them."""

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def uncollected(function: Callable[P, T]) -> Callable[P, T]:
    """Pause the collector during a call. Whichever call paused it starts it again, so threads cannot leave it off."""

    @wraps(function)
    def paused(*arguments: P.args, **options: P.kwargs) -> T:
        if not gc.isenabled():
            return function(*arguments, **options)
        gc.disable()
        try:
            return function(*arguments, **options)
        finally:
            gc.enable()

    return paused
