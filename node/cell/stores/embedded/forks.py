"""Keeping RocksDB out of a forked child.

A child would wait for ever on threads that it did not inherit, run a compaction that its parent had queued, and
close its parent's tables as it exits, deleting files that it does not know. So before a fork the parent closes
its writers and ends those threads. The next checkpoint opens a writer again.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Protocol

import rocksdict

PAUSE_SECONDS = 0.005


class Guarded(Protocol):
    def at_rest(self) -> AbstractContextManager[None]: ...

    def abandon(self) -> None: ...


class Forks:
    def __init__(self) -> None:
        self.depth = 0  # how many forks lie behind this process
        self._opening = threading.Lock()
        self._opened: weakref.WeakSet[Guarded] = weakref.WeakSet()
        self._has_run = False
        self._held = ExitStack()
        os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)

    @contextmanager
    def opening(self, tables: Guarded) -> Iterator[None]:
        with self._opening:
            self._has_run = True
            yield
            self._opened.add(tables)

    def _before(self) -> None:
        self._held.enter_context(self._opening)
        for tables in self._opened:
            self._held.enter_context(tables.at_rest())
        if self._has_run:
            _set_threads(0)
            time.sleep(PAUSE_SECONDS)  # RocksDB does not say when they have ended, and only Linux shows it
            while _has_threads():
                time.sleep(PAUSE_SECONDS)

    def _in_parent(self) -> None:
        with self._held.pop_all():
            if self._has_run:
                _set_threads(1)

    def _in_child(self) -> None:
        with self._held.pop_all():
            for tables in self._opened:
                tables.abandon()
            self._opened.clear()
            self.depth += 1


def _set_threads(count: int) -> None:
    pools = rocksdict.Env()
    pools.set_background_threads(count)
    pools.set_high_priority_background_threads(count)


def _has_threads() -> bool:
    from pathlib import Path

    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            if name.read_bytes().startswith((b"rocksdb:low", b"rocksdb:high")):
                return True
    return False


FORKS = Forks()
