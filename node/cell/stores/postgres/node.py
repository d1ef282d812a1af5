"""A node on a store that others share. Its cache may be stale; its answers never are, as each checks the head."""

from functools import partial

from cell.core.core import Core, Slot
from cell.core.request import Progress, Reply, Request
from cell.stores.postgres.notices import Listener
from cell.stores.postgres.store import PostgresStore


class PostgresNode(Core):
    def __init__(self, store: PostgresStore, listen: bool) -> None:
        super().__init__(store, store.database.clock)
        self._postgres = store
        hear = partial(self.board.hear, changed=True)
        self._listener = Listener(store.database, hear, self.board.forget) if listen else None

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        """A request that was cut off is sent again. Its id makes that harmless, whether or not it had committed."""
        # The board has not heard of a commit whose answer was lost, so it reads the indexes again.
        return self._postgres.database.resending(partial(super().call, request, progress), self.board.forget)

    def call_at_once(self, request: Request) -> None:
        """Everything here waits for the network."""

    def _run_long(self, address: bytes, slot: Slot) -> bool:
        """Without this, another node would take a live reservation for an interrupted one."""
        if slot.release:
            return False
        slot.release = self._postgres.lock_cell(address)
        return True

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        return self._postgres.lend(addresses)

    def reindex(self) -> None:
        super().reindex()
        self._postgres.announcer.announce_unknown_changes()

    def hurry(self) -> None:
        """Call this before waiting for a worker to stop, whose threads may be stuck behind a lock."""
        self._postgres.database.hurry()

    def close(self) -> None:
        self.hurry()
        self.board.close()
        if self._listener:
            self._listener.close()
        super().close()
