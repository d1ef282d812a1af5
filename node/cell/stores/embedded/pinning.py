"""Holding on to a directory itself, rather than to its name.

While a store is open its path can come to mean something else: the directory or a parent is moved or deleted, or
a symlink is repointed. Whatever then went by that path would write into a stranger's files.
"""

import os
from contextlib import suppress

DESCRIPTORS = "/proc/self/fd"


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
