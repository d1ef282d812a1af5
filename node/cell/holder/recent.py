"""The cells that changed lately, in order, for those who follow a whole tenant. It is a hint: history is the truth."""

import os
import threading
from collections import deque
from itertools import islice

KEPT = 10_000


class RecentChanges:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._recent: deque[bytes] = deque(maxlen=KEPT)
        self._count = 0
        self._is_followed = False
        self._epoch = os.urandom(8).hex()  # A cursor of another process, or from before a reset, means nothing here.

    def add(self, address: bytes) -> None:
        if not self._is_followed:
            return
        with self._changed:
            self._recent.append(address)
            self._count += 1
            self._changed.notify_all()

    def reset(self) -> None:
        with self._changed:
            self._epoch = os.urandom(8).hex()
            self._changed.notify_all()

    def since(self, cursor: str | None, seconds: float) -> tuple[list[bytes] | None, str]:
        """The addresses, or None if they are no longer known; and the next cursor."""
        self._is_followed = True
        with self._changed:
            self._changed.wait_for(lambda: cursor != self._cursor(), seconds)
            epoch, _, seen = (cursor or "").partition(":")
            behind = self._count - int(seen) if epoch == self._epoch and seen.isdecimal() else -1
            known = 0 <= behind <= len(self._recent)
            return list(dict.fromkeys(islice(reversed(self._recent), behind))) if known else None, self._cursor()

    def _cursor(self) -> str:
        return f"{self._epoch}:{self._count}"
