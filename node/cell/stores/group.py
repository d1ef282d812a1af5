"""Group commit: callers that arrive during one trip to the disk share the next.

Every lock here is taken by a `with` statement, so a Ctrl-C at any point leaves none of them held.
"""

from _thread import allocate_lock
from collections.abc import Callable


class _Flush:
    """One flush. Its leader holds `lock` from before anyone joins until the flush has ended."""

    __slots__ = ("has_begun", "lock")

    def __init__(self) -> None:
        self.lock = allocate_lock()
        self.has_begun = False


class GroupCommit:
    def __init__(self, flush: Callable[[], None]) -> None:
        self._flush = flush
        self._joining = allocate_lock()  # Guards `_next`.
        self._flushing = allocate_lock()
        self._next: _Flush | None = None

    def join(self) -> None:
        """Return after a `flush` that began after this call did. Only the caller that ran it sees its error."""
        while True:
            own = _Flush()
            with own.lock:
                with self._joining:
                    joined = self._next
                    if joined is None or joined.has_begun or not joined.lock.locked():
                        joined = self._next = own
                if joined is own:
                    with self._flushing:
                        own.has_begun = True
                        return self._flush()
            with joined.lock:
                if joined.has_begun:  # Otherwise its leader was interrupted, and someone else must lead.
                    return
