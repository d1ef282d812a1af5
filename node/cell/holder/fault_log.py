"""The faults of events that the scheduler ran, kept until a worker fetches them for its log."""

import threading
from collections import deque
from collections.abc import Iterable

from cell_engine.commands.working import FaultPlace

FAULTS_KEPT = 1000  # A holder may never have a worker. `cell faults` has them all.


class FaultLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: deque[tuple[bytes, FaultPlace]] = deque(maxlen=FAULTS_KEPT)

    def add(self, address: bytes, faults: Iterable[FaultPlace]) -> None:
        with self._lock:
            self._kept.extend((address, fault) for fault in faults)

    def take(self, scope: bytes) -> list[FaultPlace]:
        """Remove and return the faults of the cells whose addresses begin with `scope`."""
        if not self._kept:
            return []
        with self._lock:
            taken = [fault for address, fault in self._kept if address.startswith(scope)]
            self._kept = deque((kept for kept in self._kept if not kept[0].startswith(scope)), FAULTS_KEPT)
        return taken
