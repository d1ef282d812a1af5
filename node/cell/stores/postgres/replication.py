"""Seeing that nothing is acknowledged before the synchronous standby has it.

PostgreSQL hides a commit until the standby has it, unless that wait is cut short by a cancellation, a terminated
backend or a restart. Then the commit shows on the primary like any other, and a failover would lose it. So on a
server that requires a standby, whatever was read is in doubt until a later transaction has waited for the standby.
The standby receives the log in order, so that transaction confirms everything before it.
"""

import threading

from cell.stores.postgres import statements
from cell.stores.postgres.batching import Batcher
from cell.stores.postgres.database import Database, Interrupted


class _ThreadState(threading.local):
    server: str | None = None  # The server on which this thread first saw something doubtful, since its last `confirm`.


class Replication:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._doubts = 0  # Doubts are numbered as they arise.
        self._confirmed = 0  # This doubt and all before it are settled.
        self._confirmed_by: str | None = None
        self._thread = _ThreadState()
        self._waits = Batcher(self._await_standby)

    def doubt(self, server: str) -> None:
        """Note that the calling thread has seen something on `server` that its standby may lack."""
        self._thread.server = self._thread.server or server
        with self._lock:
            self._doubts += 1

    def mark(self) -> int:
        """Call this before a write is sent, and give the result to `settle` once it has waited for the standby."""
        return self._doubts

    def settle(self, mark: int, server: str) -> None:
        with self._lock:
            if mark > self._confirmed:
                self._confirmed, self._confirmed_by = mark, server

    def confirm(self) -> None:
        """Return once the standby has all that this node has seen. It costs nothing where none is required."""
        seen_on, self._thread.server = self._thread.server, None
        if self._confirmed < self._doubts:
            self._waits.ask(None)
        if seen_on not in (None, self._confirmed_by):
            # What one server's standby confirms says nothing of what was read from another.
            raise Interrupted(f"{self._database.name} restarted or failed over before its standby had answered")

    def _await_standby(self, waiting: list[None]) -> list[None]:
        mark = self.mark()
        result = self._database.run(statements.AWAIT_STANDBY)
        if result.warned:
            raise Interrupted(f"the wait for the standby of {self._database.name} was cancelled")
        self.settle(mark, result.server)
        return waiting
