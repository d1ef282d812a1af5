"""Work for a tenant's remote workers.

The holder's board lends each offer to one worker, whoever's it is, so a remote one is kept away from it. Each
follows the tenant's changes instead, and is told of the cells that it could take from. Two may be told of the same
cell; `claim` has one winner.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from cell.core.request import Reply

ASKERS_KEPT = 256
LOOK_AT_ALL_SECONDS = 5.0  # which finds an offer that was lost on its way to the worker
LONGEST_WAIT_SECONDS = 0.5  # a worker cannot stop sooner
QUIET_SECONDS = 0.01


def changed_cells(call: Callable[..., Reply], cursor: str | None, seconds: float) -> tuple[list[str] | None, str]:
    """The tenant's cells with commits since `cursor`, or None if any may have some; and the next cursor."""
    changes = call("changes", cursor=cursor, seconds=seconds if cursor else 0)
    if not (changes["cells"] or changes["reset"]):
        time.sleep(QUIET_SECONDS)  # or each commit of a busy neighbour would cost this tenant a round
    return None if changes["reset"] else changes["cells"], changes["cursor"]


@dataclass
class Asker:
    cursor: str | None = None
    looked_at_all: float = 0
    untold: dict[str, None] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Offers:
    def __init__(self, call: Callable[..., Reply]) -> None:
        self._call = call
        self._asker = lru_cache(ASKERS_KEPT)(lambda *identity: Asker())

    def ask(self, acts: list[str], most: int, seconds: float, asker: str) -> list[str]:
        state, deadline = self._asker(asker, *acts), time.monotonic() + min(seconds, LONGEST_WAIT_SECONDS)
        with state.lock:
            while not state.untold:
                self._look(state, acts, max(0, deadline - time.monotonic()))
                if time.monotonic() >= deadline:
                    break
            told = list(islice(state.untold, most))
            for cell in told:
                del state.untold[cell]
            return told

    def _look(self, state: Asker, acts: list[str], seconds: float) -> None:
        recent = time.monotonic() < state.looked_at_all + LOOK_AT_ALL_SECONDS
        cells, state.cursor = changed_cells(self._call, state.cursor if recent else None, seconds)
        if cells is None:
            state.looked_at_all = time.monotonic()
        if cells != []:
            state.untold = dict.fromkeys(self._call("offered", acts=acts, cells=cells)["cells"])
