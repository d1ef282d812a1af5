"""One process's way to a store directory: it holds the store if that is free, and else asks the holder.

The holder is whoever has the directory's lock, which the kernel frees when a process dies. A short command
holds it briefly and answers nobody; the others wait their turn. A long-lived holder listens on a socket.
When that breaks, its clients race for the lock, and send what was unanswered again under the same request ids.
"""

import os
import threading
import time
import weakref
from contextlib import AbstractContextManager, closing, suppress
from typing import TYPE_CHECKING

from cell.holder.holder import Holder
from cell.link import FORKED, Link
from cell.log import log
from cell.stores.embedded import directory
from cell.stores.embedded.outcome_notes import OutcomeNote, OutcomeNotes, read_notes
from cell.stores.embedded.store import EmbeddedStore
from cell.transport.socket.patience import WORD_SECONDS, HolderGone, Silence, process_that_locks
from cell_engine.commands.base import Progress, Request
from cell_engine.commands.purging import scrub
from cell_engine.commands.working import ReportOutcome
from cell_engine.replies import Effect, Reply
from cell_engine.rules import leases
from cell_model import Noun
from cell_model.errors import Conflict, Corrupt, Error, Invalid, NotFound, Storage

if TYPE_CHECKING:
    from cell.transport.socket.client import Client
    from cell.transport.socket.listener import Listener

_open: "weakref.WeakSet[SharedStore]" = weakref.WeakSet()
_inherited: list[object] = []  # A forked child must never finalise its parent's RocksDB handle.


class SharedStore(Link):
    def __init__(self, path: str, create: bool, serve: bool) -> None:
        self.path, self._serve = os.path.abspath(path), serve
        self._lock = threading.Lock()
        self._holder: Holder | None = None
        self._listener: Listener | None = None
        self._client: Client | None = None
        self._silence = Silence(self.path)
        self._unusable: Exception | None = None
        self._directory = directory.Directory(self.path, create)
        self._notes = OutcomeNotes(os.path.join(self._directory.pinned_path, directory.NOTES_FILE))
        _open.add(self)
        try:
            self._attach(create)
        except BaseException:
            self.close()
            raise

    @property
    def holds_store(self) -> bool:
        return self._holder is not None

    def holders_time(self) -> int | None:
        return self._holder.holders_time() if self._holder else None

    def noting_outcome(self, effect: Effect, value: Noun) -> AbstractContextManager[bool]:
        if not self._holder:
            return super().noting_outcome(effect, value)
        return self._notes.keeping(OutcomeNote(effect.tenant, effect.cell, effect.operation, effect.attempt, value))

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        while True:
            if self._unusable:
                raise self._unusable.with_traceback(None)
            if self._holder:
                return self._holder.call(request, progress)
            client = self._client
            try:
                if client:
                    return client.call(request, progress)
            except HolderGone:
                pass
            with self._lock:
                if self._client is client and not self._holder and not self._unusable:
                    self._client = None
                    if client:
                        client.close()
                    self._attach(False)

    def call_at_once(self, request: Request) -> Reply | None:
        return self._holder.call_at_once(request) if self._holder and not self._unusable else None

    def sync(self) -> None:
        if self._holder:
            self._holder.sync()

    def hurry(self) -> None:
        self._silence.hurried = True

    def _attach(self, create: bool) -> None:
        if not (self._directory.try_lock() or self._await_holder()):
            return
        try:
            self._hold(create)
        except BaseException as error:
            self._directory.unlock()
            if isinstance(error, OSError):
                raise Storage(f"cannot open the store {self.path}: {error.strerror}") from None
            raise

    def _await_holder(self) -> bool:
        """Connect to the holder and return False, or return True once the lock has become ours."""
        started, pauses = time.monotonic(), None
        while not self._connect():
            from cell.backoff import delays  # It is slow to import, and most commands never have to wait.

            waited, pauses = time.monotonic() - started, pauses or delays(0.002, 0.04)
            self._silence.lasts(waited, process_that_locks(self.path) if waited >= WORD_SECONDS else None)
            time.sleep(next(pauses))
            if self._directory.try_lock():
                return True
        return False

    def _connect(self) -> bool:
        if os.path.exists(os.path.join(self.path, directory.SOCKET_FILE)):
            from cell.transport.socket.client import Client

            with suppress(HolderGone):
                self._client = Client(self._directory, self._silence, self.call)
        return self._client is not None

    def _hold(self, create: bool) -> None:
        making = not self._directory.is_made(create)
        if making:
            self._directory.begin_making()
        elif os.path.exists(self._notes.path):
            self._record_noted_outcomes()
        store = EmbeddedStore(self._directory, making)
        holder = Holder(store, exclusive=True)
        try:
            if making:
                self._directory.finish_making()
            store.commit_lazily(leases.lapsed(store, holder.clock(), new_holder=True))
            _resume_scrub(store)
            if self._serve:
                from cell.transport.socket.listener import Listener

                self._listener = Listener(self._directory.pinned_path, holder)
        except BaseException:
            holder.close()
            raise
        self._holder = holder

    def _record_noted_outcomes(self) -> None:
        """Report what the last holder died with. If the store cannot take that now, the notes wait for the next one.

        The store is opened for this alone, since one that has failed a write cannot even be read.
        """
        try:
            with closing(Holder(EmbeddedStore(self._directory), exclusive=True)) as holder:
                for note in read_notes(self._notes.path):
                    report = ReportOutcome(note.operation, note.attempt, note.value)
                    with suppress(Conflict, NotFound):  # It has been settled otherwise, or purged.
                        holder.call(Request(report, note.tenant, os.urandom(16).hex(), note.cell))
            os.unlink(self._notes.path)
        except (Error, OSError) as error:
            log().warning("the outcomes that the store's last holder left are not recorded yet: %s", error)

    def close(self) -> None:
        if self._unusable:
            return
        self._silence.closed = True  # A thread that waits for a silent holder may have the lock.
        with self._lock:
            self._unusable = Storage(f"the store {self.path} is closed")
            try:
                if self._client:
                    self._client.close()
                if self._holder:
                    self._notes.close()
                    self._holder.stop()
                    if self._listener:
                        self._listener.close()
                    self._holder.close()
            finally:
                self._directory.close()

    def _abandon(self) -> None:
        if not self._unusable:
            self._unusable = Invalid(FORKED)
            _inherited.append(self._holder)
            self._directory.close()
            if end := self._listener or self._client:
                end.abandon()


def _resume_scrub(store: EmbeddedStore) -> None:
    """Finish the purges that were cut short. The store is usable even if that fails again."""
    try:
        scrub(store)
    except (Storage, Corrupt) as error:
        log().warning("%s", error)


def _after_fork() -> None:
    for store in _open:
        store._abandon()


os.register_at_fork(after_in_child=_after_fork)
