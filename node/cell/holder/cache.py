"""The cells that were used lately, kept in memory up to a bound in bytes."""

from _thread import allocate_lock
from collections import OrderedDict

from cell_engine.state import Cell

CACHE_BYTES = 32 << 20


class CellCache:
    """A turn takes its cell out, and puts it back only if it commits. So the cache never holds a half-changed cell."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._cells: OrderedDict[bytes, Cell] = OrderedDict()  # The least recently used is first.
        self._sizes: dict[bytes, int] = {}
        self.size = 0

    def take(self, address: bytes) -> Cell | None:
        with self._lock:
            self.size -= self._sizes.pop(address, 0)
            return self._cells.pop(address, None)

    def put(self, cell: Cell) -> None:
        with self._lock:
            if self._cells:
                # Its caller has had time to read its state since, which loads more of that into memory.
                self._measure(next(reversed(self._cells.values())))
            self._cells[cell.address] = cell
            self._measure(cell)
            while self.size > CACHE_BYTES and len(self._cells) > 1:
                oldest, _ = self._cells.popitem(last=False)
                self.size -= self._sizes.pop(oldest)

    def _measure(self, cell: Cell) -> None:
        size = cell.size
        self.size += size - self._sizes.get(cell.address, 0)
        self._sizes[cell.address] = size
