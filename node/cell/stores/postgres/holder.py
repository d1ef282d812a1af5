"""A holder of a store that others share. Its cache may be stale; its answers never are, as each checks the head."""

from functools import partial

from cell.holder.holder import Holder
from cell.stores.postgres.notices import Listener
from cell.stores.postgres.store import PostgresStore
from cell_engine.commands.base import Progress, Request
from cell_engine.port import Notice
from cell_engine.replies import Reply

SCHEDULER_THREADS = 4  # A slice spends most of its time waiting for the database.


class PostgresHolder(Holder):
    def __init__(self, store: PostgresStore, listen: bool) -> None:
        super().__init__(store, store.database.clock, scheduler_threads=SCHEDULER_THREADS)
        self._postgres = store
        self.turns.lock_across_nodes = store.lock_cell
        self._listener = Listener(store.database, self._hear_between_turns, self.read_indexes_again) if listen else None

    def _hear_between_turns(self, notice: Notice) -> None:
        """A turn that is under way may have read the cell before this commit, and would take the new offer back."""

        def hear_and_pass_lock_on() -> bool:
            self.hear(notice)
            return False

        if self.turns.locks.try_acquire(notice.address, hear_and_pass_lock_on):
            try:
                self.hear(notice)
            finally:
                self.turns.locks.release(notice.address)

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        """A request that was cut off is sent again. Its id makes that harmless, whether or not it had committed."""
        # Nobody has heard of a commit whose answer was lost, so the indexes are read again.
        return self._postgres.database.resending(partial(super().call, request, progress), self.read_indexes_again)

    def call_at_once(self, request: Request) -> None:
        """Everything here waits for the network."""

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        return self._postgres.lend(addresses)

    def reindex(self) -> None:
        super().reindex()
        self._postgres.announcer.announce_unknown_changes()

    def hurry(self) -> None:
        self._postgres.database.hurry()

    def close(self) -> None:
        self.hurry()
        self.stop()
        if self._listener:
            self._listener.close()
        super().close()
