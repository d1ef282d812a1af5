"""Who is to be told when a cell next changes. It is a hint: whoever waits also looks again now and then."""

import threading
import time
from collections import OrderedDict

from cell_engine import keys

MOST_WATCHED = 100_000
FORGOTTEN_SECONDS = 60.0  # A watcher that has not asked for its news for this long is gone.
SETTLING = b"\0"  # Before an address, this stands for the changes that are not `midway`.


class _Mailbox:
    def __init__(self) -> None:
        self.changed: list[bytes] = []
        self.arrived = threading.Event()
        self.asked_at = time.monotonic()


class Watchers:
    """A watcher is a worker, which asks once for the news of all the cells that its callers wait for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: OrderedDict[bytes, set[str]] = OrderedDict()
        self._mailboxes: OrderedDict[str, _Mailbox] = OrderedDict()  # The one asked for longest ago is first.
        self._closed = False

    def watch(self, address: bytes, watcher: str) -> None:
        """Tell the watcher of the cell's next change, once. A tenant's space stands for any of its cells."""
        with self._lock:
            if watcher not in self._mailboxes:
                self._open_mailbox(watcher)
            self._watched.setdefault(address, set()).add(watcher)
            if len(self._watched) > MOST_WATCHED:
                self._watched.popitem(last=False)

    def watch_events(self, address: bytes, watcher: str) -> None:
        """Tell the watcher of the cell's next change, unless a worker only goes from one effect to the next in it."""
        self.watch(SETTLING + address, watcher)

    def tell(self, address: bytes, midway: bool = False) -> None:
        if self._watched:
            if not midway:
                self._tell(SETTLING + address)
            self._tell(address)
            self._tell(keys.space_of(address))

    def _tell(self, watched: bytes) -> None:
        if watched in self._watched:
            with self._lock:
                for watcher in self._watched.pop(watched, ()):
                    if mailbox := self._mailboxes.get(watcher):
                        mailbox.changed.append(watched)
                        mailbox.arrived.set()

    def tell_all(self) -> None:
        for address in list(self._watched):
            self._tell(address)

    def collect(self, watcher: str, seconds: float) -> list[bytes]:
        """The watched cells that have changed. It waits for one, but no longer than `seconds`."""
        with self._lock:
            mailbox = self._open_mailbox(watcher)
        if not self._closed:
            mailbox.arrived.wait(seconds)
        with self._lock:
            mailbox.arrived.clear()
            changed, mailbox.changed = mailbox.changed, []
        return changed

    def recall(self, watcher: str) -> None:
        """End the watcher's wait, or its next one."""
        with self._lock:
            self._open_mailbox(watcher).arrived.set()

    def forget(self, address: bytes, watcher: str) -> None:
        """Drop a watcher that has watched only this cell."""
        with self._lock:
            self._mailboxes.pop(watcher, None)
            self._watched.get(address, set()).discard(watcher)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for mailbox in self._mailboxes.values():
                mailbox.arrived.set()

    def _open_mailbox(self, watcher: str) -> _Mailbox:
        mailbox = self._mailboxes[watcher] = self._mailboxes.get(watcher) or _Mailbox()
        self._mailboxes.move_to_end(watcher)
        mailbox.asked_at = time.monotonic()
        while next(iter(self._mailboxes.values())).asked_at < mailbox.asked_at - FORGOTTEN_SECONDS:
            self._mailboxes.popitem(last=False)
        return mailbox
