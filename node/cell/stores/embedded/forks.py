"""Keeping RocksDB out of a forked child.

A child would wait for ever on threads that it did not inherit, run a compaction that its parent had queued, and
close its parent's tables as it exits, deleting files that it does not know. So before a fork the parent closes
its writers and ends those threads. The next checkpoint opens a writer again.

The threads are also ended when the last store closes, which leaves a later fork nothing to do.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Protocol

import rocksdict

from cell.stores.embedded.pinning import DESCRIPTORS

THREADS = "/proc/self/task"  # Only Linux has it.
POLL_SECONDS = 0.0001
BLIND_WAIT_SECONDS = 0.005  # What the threads get to end in, on a system that does not show them.


class Guarded(Protocol):
    def at_rest(self) -> AbstractContextManager[None]:
        """Have no work in the background, and start none, for the length of the block."""

    def abandon(self) -> None:
        """In a forked child, make sure that the parent's files are never touched."""


class Forks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.WeakSet[Guarded] = weakref.WeakSet()
        self._has_threads = False
        self._during_fork = ExitStack()
        os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)

    @contextmanager
    def opening(self, tables: Guarded) -> Iterator[None]:
        with self._lock:
            self._has_threads = True  # Opening a database starts them, even if it then fails.
            try:
                yield
                self._open.add(tables)
            finally:
                self._end_unneeded_threads()

    def closed(self, tables: Guarded) -> None:
        with self._lock:
            self._open.discard(tables)
            self._end_unneeded_threads()

    def _end_unneeded_threads(self) -> None:
        if self._has_threads and not self._open and not _may_have_other_writers():
            _end_threads()
            self._has_threads = False

    def _before(self) -> None:
        self._during_fork.enter_context(self._lock)
        for tables in self._open:
            self._during_fork.enter_context(tables.at_rest())
        if self._has_threads:
            _end_threads()

    def _in_parent(self) -> None:
        with self._during_fork.pop_all():
            if self._has_threads:
                _set_threads(1)

    def _in_child(self) -> None:
        with self._during_fork.pop_all():
            for tables in self._open:
                tables.abandon()
            self._open.clear()
            self._has_threads = False


def _set_threads(count: int) -> None:
    pools = rocksdict.Env()
    pools.set_background_threads(count)
    pools.set_high_priority_background_threads(count)


def _end_threads() -> None:
    """RocksDB does not say when they have ended, so this watches for it."""
    _set_threads(0)
    if not os.path.isdir(THREADS):
        time.sleep(BLIND_WAIT_SECONDS)
        return
    for thread in os.listdir(THREADS):
        while _is_background_thread(thread):
            time.sleep(POLL_SECONDS)


def _is_background_thread(thread: str) -> bool:
    try:
        with open(f"{THREADS}/{thread}/comm", "rb", buffering=0) as name:
            return name.read().startswith((b"rocksdb:low", b"rocksdb:high"))
    except OSError:
        return False


def _may_have_other_writers() -> bool:
    """Whether the program may have a RocksDB database of its own open, which shares the threads and needs them."""
    try:
        descriptors = os.listdir(DESCRIPTORS)
    except OSError:
        return True
    for descriptor in descriptors:
        with suppress(OSError):
            if os.readlink(f"{DESCRIPTORS}/{descriptor}").endswith("/LOCK"):
                return True
    return False


FORKS = Forks()
