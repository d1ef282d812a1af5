"""A fair lock for each cell. It saves wasted work; the conditional commit is what keeps history right."""

from _thread import allocate_lock
from collections import deque
from collections.abc import Callable

# It is called when the lock is free. It returns True to take the lock, or False to let the next in line have it.
Claimant = Callable[[], bool]


class CellLocks:
    """A lock is handed to those who wait for it in order, so one who keeps coming back cannot starve the others."""

    def __init__(self) -> None:
        self._mutex = allocate_lock()
        self._lines: dict[bytes, deque[Claimant] | None] = {}  # A cell is locked while it has an entry.

    def try_acquire(self, address: bytes, claimant: Claimant | None = None, urgent: bool = False) -> bool:
        """Take the lock if it is free. If it is not, `claimant` joins the line, at its front if it is `urgent`."""
        with self._mutex:
            if address not in self._lines:
                self._lines[address] = None
                return True
            if claimant:
                line = self._lines[address] = self._lines[address] or deque()
                if urgent:
                    line.appendleft(claimant)
                else:
                    line.append(claimant)
            return False

    def acquire(self, address: bytes, urgent: bool) -> None:
        if self.try_acquire(address):
            return
        gate = allocate_lock()
        gate.acquire()

        def open_gate() -> bool:
            gate.release()
            return True

        if self.try_acquire(address, open_gate, urgent):
            return
        try:
            gate.acquire()
        except BaseException:  # After Ctrl-C, the lock must not be handed to a thread that has left.
            if not self._leave_line(address, open_gate):
                self.release(address)
            raise

    def release(self, address: bytes) -> None:
        while True:
            with self._mutex:
                if not (line := self._lines[address]):
                    del self._lines[address]
                    return
                claimant = line.popleft()
            if claimant():
                return

    def _leave_line(self, address: bytes, claimant: Claimant) -> bool:
        with self._mutex:
            line = self._lines.get(address)
            if line and claimant in line:
                line.remove(claimant)
                return True
            return False
