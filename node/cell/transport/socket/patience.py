"""Waiting for a holder that does not answer, as when its process has been stopped."""

import os
import sys
import time
from contextlib import suppress

from cell_model.errors import Busy, Storage

PATIENCE_SECONDS = 60
WORD_SECONDS = 3  # After this long, a person at a terminal is told what the wait is for.


class HolderGone(Exception):
    """The request may or may not have been applied. Send it again, under the same id, to the next holder."""


class Silence:
    def __init__(self, path: str) -> None:
        self._path = path
        self._told_at = -PATIENCE_SECONDS - 1.0
        self.closed = False
        self.hurried = False  # The node is closing, so it gives up as soon as the holder seems to have stopped.

    def lasts(self, seconds: float, process: int | None) -> None:
        """Note that the holder has said nothing for this long. It raises once that is too long."""
        if self.closed:
            raise Storage(f"the store {self._path} is closed")
        if seconds < WORD_SECONDS:
            return
        holder = f"process {process}" if process else "another process"
        if seconds >= PATIENCE_SECONDS or self.hurried:
            raise Busy(
                f"{holder} has held the store {self._path} for {seconds:.0f} seconds without answering. "
                "Wait for it or stop it, then repeat the command with its nonce"
            )
        if time.monotonic() > self._told_at + PATIENCE_SECONDS and sys.stderr and sys.stderr.isatty():
            self._told_at = time.monotonic()
            print(f"waiting for {holder}, which holds the store {self._path!r} and does not answer", file=sys.stderr)


def process_that_locks(path: str) -> int | None:
    """The process that has `flock` on a file, where the system says."""
    with suppress(OSError), open("/proc/locks") as locks:
        inode = os.stat(path).st_ino
        for line in locks:
            _, kind, _, _, process, place, *_ = line.split()
            if kind == "FLOCK" and place.endswith(f":{inode}"):
                return int(process)
    return None
