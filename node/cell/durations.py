"""Lengths of time, as a Python program gives them."""

from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

Duration = timedelta | float  # A number is seconds, as in asyncio.


def in_seconds(duration: timedelta | T) -> float | T:
    """Anything but a `timedelta` is left as it is, for the caller to check."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
