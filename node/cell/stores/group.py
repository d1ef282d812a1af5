"""Group commit: callers that arrive during one trip to the disk share the next."""

from _thread import LockType, allocate_lock
from collections.abc import Callable


class Group:
    def __init__(self, flush: Callable[[], None]) -> None:
        self._flush = flush
        self._lock = allocate_lock()
        self._waiting: list[LockType] | None = None  # None while nobody leads
        self._heir: LockType | None = None

    def join(self) -> None:
        """Return after a `flush` that began after this call did. Only the caller that ran it sees its error."""
        with self._lock:
            if self._waiting is None:
                self._waiting, gate = [], None
            else:
                gate = allocate_lock()
                gate.acquire()
                self._waiting.append(gate)
        if gate is not None:
            try:
                gate.acquire()
            except BaseException:  # Ctrl-C: the others must not wait for a leader who has left
                self._leave(gate)
                raise
            if self._heir is not gate:
                return
        self._lead()

    def _lead(self) -> None:
        with self._lock:
            followers, self._waiting, self._heir = self._waiting or [], [], None
        try:
            self._flush()
        finally:
            for gate in followers:
                gate.release()
            with self._lock:
                self._pass_on()

    def _pass_on(self) -> None:
        if self._waiting:
            self._heir = self._waiting.pop()
            self._heir.release()
        else:
            self._waiting = None

    def _leave(self, gate: LockType) -> None:
        with self._lock:
            if self._heir is gate:
                self._pass_on()
            elif self._waiting and gate in self._waiting:
                self._waiting.remove(gate)
