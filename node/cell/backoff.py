"""How long to pause before trying something again."""

import random
from collections.abc import Iterator

# The operating system's generator leaves a user's seeded `random` alone, and differs between forked processes.
_jitter = random.SystemRandom()


def delays(first: float, longest: float) -> Iterator[float]:
    """Yield endless pauses in seconds, which double from about `first` and never pass `longest`.

    Each is shortened at random by up to a half, so that callers who failed together do not return together.
    """
    ceiling = min(first, longest)
    while True:
        yield _jitter.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, longest)
