"""Holding on to a directory itself, rather than to its name.

While a store is open its path can come to mean something else: the directory or a parent is moved or deleted, or
a symlink is repointed. Whatever then went by that path would write into a stranger's files.
"""

import os
import time
from contextlib import suppress

DESCRIPTORS = "/proc/self/fd"
CLOCK_TICK_NS = 20_000_000  # Two changes to a directory that are closer than this may get the same time stamp.


def still_names(path: str, file: os.stat_result) -> bool:
    """Whether `path` leads to `file`. The file must be open, or its number could have gone to another."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return found.st_ino == file.st_ino and found.st_dev == file.st_dev


class Pin:
    """An open directory. On Linux, `path` follows it wherever it goes; elsewhere that is its real path as of now."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.identity = os.fstat(self.descriptor)
        self.path = f"{DESCRIPTORS}/{self.descriptor}"
        with suppress(OSError):
            if self.is_reachable():
                return
        self.path = os.path.realpath(path)

    def is_reachable(self) -> bool:
        return still_names(self.path, self.identity)

    def close(self) -> None:
        """After this `path` must not be used, since the descriptor's number goes to the next file that is opened."""
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class DirectoryWatch:
    """Tells, with one system call, whether a path still leads to a directory with the same open entries.

    It looks at the entries only when the directory has changed. Asking Linux for the status of the journal makes
    it record the time of the next write exactly, which made each sync a third slower.
    """

    def __init__(self, path: str, directory: os.stat_result, entries: dict[str, os.stat_result]) -> None:
        self._path, self._inode, self._device = os.path.abspath(path), directory.st_ino, directory.st_dev
        self._entries = entries
        self._checked_change: int | None = None

    def is_in_place(self) -> bool:
        try:
            found = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if found.st_ino != self._inode or found.st_dev != self._device:
            return False
        if found.st_ctime_ns != self._checked_change:
            is_settled = time.time_ns() - found.st_ctime_ns > CLOCK_TICK_NS
            if not all(still_names(f"{self._path}/{name}", entry) for name, entry in self._entries.items()):
                return False
            self._checked_change = found.st_ctime_ns if is_settled else None
        return True
