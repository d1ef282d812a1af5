"""All that a run learns which could differ on another day or machine: random numbers, and the rules of time zones.

A run does not stop for these. Whoever runs it stores what `Outside` has noted along with the run's other records, and
gives that back when the run is repeated.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from cell_model import Noun, digest, pack

RANDOM, UUID = "random", "uuid"  # Each is numbered apart, so that code which gains a `random()` keeps its ids.

# This gives the seconds by which a zone's clocks are ahead of UTC, or None if there is no such zone. It is asked about
# the zone's name, a space and a time in ISO 8601, which ends in `Z` or else is a reading of that zone's clocks.
ZoneRules = Callable[[str], int | None]


def installed_rules(question: str) -> int | None:
    """The answer of this machine's time-zone database. A reading that is skipped or repeated has the earlier offset."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # Most programs never need it.

    name, _, spelled = question.rpartition(" ")
    try:
        zone = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
    time = datetime.fromisoformat(spelled)
    offset = (time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)).utcoffset()
    assert offset is not None
    return int(offset.total_seconds())


class Observed(NamedTuple):
    """What the earlier runs of an invocation learned, for code that runs it again from the top."""

    # For each kind of draw, the seeds in order, each as `[seed, how many had been drawn when it was last used]`.
    draws: Mapping[str, Sequence[Noun]]
    # For each question about a zone, the answers that it has had, each as `[from which time on, offset]`.
    offsets: Mapping[str, Sequence[Noun]]


NOTHING_OBSERVED = Observed({}, {})


class Outside:
    """It answers from `earlier` as far as that goes, and then from `seed` and `rules`."""

    __slots__ = ("drawn", "earlier", "is_used", "offsets", "rules", "seed", "trunk")

    def __init__(self, seed: str, earlier: Observed = NOTHING_OBSERVED, rules: ZoneRules = installed_rules) -> None:
        self.seed, self.earlier, self.rules = seed, earlier, rules
        self.drawn: dict[str, int] = {}  # How many of each kind it has given, the earlier ones included.
        self.offsets: dict[str, int | None] = {}  # What `rules` has answered.
        self.is_used = False
        self.trunk: Outside | None = None

    def branch(self) -> "Outside":
        """A copy for repeating the next run. It gives the same draws, and what it learns of zones is noted here."""
        branch = copy(self)
        branch.drawn, branch.trunk = dict(self.drawn), self
        return branch

    def draw(self, kind: str, cell: Noun) -> bytes:
        """The next 32 random bytes. One seed may serve several cells, so the cell's id goes into them."""
        (self.trunk or self).is_used = True
        number, seeds = self.drawn.get(kind, 0), self.earlier.draws.get(kind, ())
        self.drawn[kind] = number + 1
        position = bisect_right(seeds, number, key=itemgetter(1))
        seed = seeds[position][0] if position < len(seeds) else self.seed
        return digest(pack((seed, cell, kind, number - (seeds[position - 1][1] if position else 0))))

    def offset(self, question: str, now: int) -> int | None:
        """The rules may have changed while an invocation waited, so each of its runs gets the answer of its time."""
        if answers := self.earlier.offsets.get(question):
            offset: int = answers[max(0, bisect_right(answers, now, key=itemgetter(0)) - 1)][1]
            return offset
        (self.trunk or self).is_used = True
        if question not in self.offsets:
            self.offsets[question] = self.rules(question)
        return self.offsets[question]
