"""Which cells have a timer that is due. It follows the store's index with a cursor."""

from heapq import heappop, heappush

from cell_engine import keys
from cell_engine.port import Reader, past

TIMERS_AT_ONCE, FEWEST_AT_ONCE = 1000, 8
NEVER = 1 << 63


class Timers:
    """It has no lock of its own: the scheduler's guards it."""

    def __init__(self, store: Reader) -> None:
        self._store = store
        self._put_off: list[tuple[int, bytes]] = []  # A heap of the cells that are to be looked at again, by time.
        self._put_off_cells: set[bytes] = set()
        self._latest = 0  # The latest time at which timers were given out.
        self._page_size = FEWEST_AT_ONCE  # It follows how many were due, since most timers are far-off deadlines.
        self.rewind()

    def rewind(self) -> None:
        self._unread = keys.TIMERS  # The timers before this key have been given out.
        self._next_stored = 0

    def expect(self, due: int) -> None:
        """Learn of a new timer."""
        self._unread = min(self._unread, keys.TIMERS + keys.number(due))
        self._next_stored = min(due, self._next_stored)

    def put_off(self, address: bytes, until: int) -> None:
        if address not in self._put_off_cells:
            self._put_off_cells.add(address)
            heappush(self._put_off, (until, address))

    def note_time(self, now: int) -> None:
        """If the clock has stepped back, a timer that was given out may not have been due when it was served."""
        if now < self._latest:
            self.rewind()
            self._put_off = [(now, address) for address in sorted(self._put_off_cells)]
        self._latest = now

    @property
    def next_due(self) -> int:
        return min(self._next_stored, self._put_off[0][0] if self._put_off else NEVER)

    def take_due(self, now: int) -> list[bytes]:
        """The cells whose time has come since the last call, up to a page of them."""
        self.note_time(now)
        found = self._take_stored(now) if self._next_stored <= now else []
        while self._put_off and self._put_off[0][0] <= now:
            found.append(heappop(self._put_off)[1])
            self._put_off_cells.remove(found[-1])
        return found

    def _take_stored(self, now: int) -> list[bytes]:
        page, found = self._store.scan(self._unread, past(keys.TIMERS), self._page_size), []
        self._next_stored = 0 if len(page) == self._page_size else NEVER
        for key, _ in page:
            due, address = keys.split_timer(key)
            if due > now:
                self._next_stored = due
                break
            self._unread = key + b"\0"
            found.append(address)
        self._page_size = min(max(4 * len(found), FEWEST_AT_ONCE), TIMERS_AT_ONCE)
        return found
