"""Which cells have an alarm that is due. It follows the store's index with a cursor, and the board's lock guards it."""

from collections.abc import Iterator

from cell_engine import keys
from cell_engine.port import Reader, past

ALARMS_AT_ONCE = 1000
NEVER = 1 << 63


class Alarms:
    def __init__(self, store: Reader) -> None:
        self._store = store
        self._put_off: dict[bytes, int] = {}  # those that could not be served yet, and when to try again
        self.rewind()

    def rewind(self) -> None:
        self._unread = keys.TIMERS  # the alarms before this key have been given out
        self._next_stored = 0

    def expect(self, due: int) -> bool:
        """Learn of a new alarm. Gives whether it is now the first."""
        self._unread = min(self._unread, keys.TIMERS + keys.number(due))
        is_first, self._next_stored = due < self._next_stored, min(due, self._next_stored)
        return is_first

    def put_off(self, address: bytes, until: int) -> None:
        self._put_off[address] = until

    @property
    def next_due(self) -> int:
        return min(self._next_stored, min(self._put_off.values(), default=NEVER))

    def take_due(self, now: int) -> Iterator[bytes]:
        """The addresses whose time has come since the last call, up to a page of them."""
        for address in [address for address, until in self._put_off.items() if until <= now]:
            del self._put_off[address]
            yield address
        if self._next_stored > now:
            return
        page = self._store.scan(self._unread, past(keys.TIMERS), ALARMS_AT_ONCE)
        self._next_stored = 0 if len(page) == ALARMS_AT_ONCE else NEVER
        for key, _ in page:
            due, address = keys.split_timer(key)
            if due > now:
                self._next_stored = due
                return
            self._unread = key + b"\0"
            yield address
