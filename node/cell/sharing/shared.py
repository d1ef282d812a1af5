"""One process's way to a store directory: it holds the store if that is free, and else asks the holder.

The holder is whoever has the directory's lock, which the kernel frees when a process dies. A short command
holds it briefly and answers nobody; the others wait their turn. A long-lived holder listens on a socket.
When that breaks, its clients race for the lock, and send what was unanswered again under the same request ids.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from cell.core.core import Core
from cell.core.request import FORKED, HolderGone, Progress, Reply, Request
from cell.stores.embedded import directory
from cell.stores.embedded.store import EmbeddedStore
from cell_engine import keys, leases
from cell_engine.port import past
from cell_model.errors import Busy, Invalid, Storage

if TYPE_CHECKING:
    from cell.sharing.client import Client
    from cell.sharing.listener import Listener

PATIENCE_SECONDS = 60

_open: "weakref.WeakSet[SharedStore]" = weakref.WeakSet()
_inherited: list[object] = []  # a forked child must never finalise its parent's RocksDB handle


class SharedStore:
    def __init__(self, path: str, create: bool, serve: bool) -> None:
        self.path, self._serve = os.path.abspath(path), serve
        self._lock = threading.Lock()
        self._core: Core | None = None
        self._listener: Listener | None = None
        self._client: Client | None = None
        self._unusable: Exception | None = None
        self._directory = directory.Directory(self.path, create)
        _open.add(self)
        try:
            self._attach(create)
        except BaseException:
            self.close()
            raise

    @property
    def holds_store(self) -> bool:
        return self._core is not None

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        while True:
            if self._unusable:
                raise self._unusable.with_traceback(None)
            if self._core:
                return self._core.call(request, progress)
            client = self._client
            try:
                if client:
                    return client.call(request, progress)
            except HolderGone:
                pass
            with self._lock:
                if self._client is client and not self._core and not self._unusable:
                    self._client = None
                    if client:
                        client.close()
                    self._attach(False)

    def call_at_once(self, request: Request) -> tuple[Reply, Callable[[], None]] | None:
        return self._core.call_at_once(request) if self._core and not self._unusable else None

    def _attach(self, create: bool) -> None:
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.001
        while not self._directory.try_lock():
            if os.path.exists(os.path.join(self.path, directory.SOCKET_FILE)):
                from cell.sharing.client import Client

                try:
                    self._client = Client(self._directory, self.call)
                    return
                except HolderGone:
                    pass
            if time.monotonic() > deadline:
                raise Busy(
                    f"another process has held the store {self.path} for {PATIENCE_SECONDS} seconds without "
                    "answering. Wait for it or stop it, then try again"
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.025)
        try:
            self._hold(create)
        except BaseException as error:
            self._directory.unlock()
            if isinstance(error, OSError):
                raise Storage(f"cannot open the store {self.path}: {error.strerror}") from None
            raise

    def _hold(self, create: bool) -> None:
        making = not self._directory.is_made(create)
        if making:
            self._directory.begin_making()
        store = EmbeddedStore(self._directory, making)
        core = Core(store, holds_store=True)
        try:
            if making:
                self._directory.finish_making()
            store.commit_lazily(leases.lapsed(store, core.clock(), new_holder=True))
            if core.store.scan(keys.UNSCRUBBED, past(keys.UNSCRUBBED), 1):
                from cell.core.purging import resume_scrub

                resume_scrub(core)
            if self._serve:
                from cell.sharing.listener import Listener

                self._listener = Listener(self._directory.pinned_path, core)
        except BaseException:
            core.close()
            raise
        self._core = core

    def close(self) -> None:
        if self._unusable:
            return
        with self._lock:
            self._unusable = Storage(f"the store {self.path} is closed")
            try:
                if self._client:
                    self._client.close()
                if self._core:
                    self._core.board.close()
                    if self._listener:
                        self._listener.close()
                    self._core.close()
            finally:
                self._directory.close()

    def _abandon(self) -> None:
        if not self._unusable:
            self._unusable = Invalid(FORKED)
            _inherited.append(self._core)
            self._directory.close()
            if end := self._listener or self._client:
                end.abandon()


def _after_fork() -> None:
    for store in _open:
        store._abandon()


os.register_at_fork(after_in_child=_after_fork)
