"""Where the engine's decisions take effect.

A command locks its cell, lets the engine decide, and commits. It then unlocks, and only afterwards waits for
the sync, so the commands that arrive meanwhile share the next one. No reply leaves before that wait, be it
a view or a refusal, since either may show what an earlier command has not yet made durable.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from cell.core import registry
from cell.core.board import Board
from cell.core.request import Progress, Reply, Request
from cell_engine import effects, keys, views
from cell_engine.commands import QUERIES, TRANSITIONS, Report, Transition
from cell_engine.invocation import advance
from cell_engine.lookup import address_of, find_cell, missing
from cell_engine.port import Change, Stale, Store
from cell_engine.state import READY, Cell
from cell_engine.turn import Turn, load
from cell_engine.waiting import followed_view
from cell_model.errors import Busy, Error, Invalid, Storage

CELLS_KEPT = 10_000
MOST_TRIES = 1000


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class Slow(Exception):
    """A command that was to be done at once would have to wait. Nothing of it was committed."""


class Slot:
    """A cell's place in the cache. Its lock saves wasted work; the conditional commit is what keeps history right."""

    __slots__ = ("cell", "lock", "release")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.cell: Cell | None = None
        self.release: Callable[[], None] | None = None  # of what `_run_long` took


class Core:
    def __init__(self, store: Store, clock: Callable[[], int] = wall_clock, holds_store: bool = False) -> None:
        self.store, self.clock, self.holds_store = store, clock, holds_store
        self.board = Board(store, clock)
        self._slots: OrderedDict[bytes, Slot] = OrderedDict()

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        try:
            reply = self._dispatch(request, progress)
        except Error:
            self.store.sync()
            raise
        self.store.sync()
        return reply

    def call_at_once(self, request: Request) -> tuple[Reply, Callable[[], None]] | None:
        if transition := TRANSITIONS.get(request.command):
            try:
                return self.act(request, self.find(request), transition, at_once=True), self.store.sync
            except (Slow, Error):
                pass  # a refusal changed nothing, and `call` will give it after a sync
        return None

    def _dispatch(self, request: Request, progress: Progress | None) -> Reply:
        if transition := TRANSITIONS.get(request.command):
            return self.act(request, self.find(request), transition)
        if query := QUERIES.get(request.command):
            return query(self.read(self.find(request)), **request.arguments)
        return registry.find(request.command)(registry.Call(self, request, progress), **request.arguments)

    def find(self, request: Request) -> bytes:
        """A whole id is taken at its word, which saves a read: `read` and `act` notice if there is no such cell."""
        if not isinstance(reference := request.cell, str):
            raise Invalid(f"a cell is named by text, not by {type(reference).__name__}")
        return address_of(request.tenant, reference) or find_cell(self.store, request.tenant, reference)

    def read(self, address: bytes) -> Turn:
        """A turn for reading. It takes no lock, so a long run on the cell does not hold it up."""
        cell = load(address, self.store)
        if cell.stored is None:
            raise missing(self.store, address)
        return Turn(cell, self.store, self.clock())

    def act(
        self, request: Request, address: bytes, transition: Transition, at_once: bool = False, may_be_new: bool = False
    ) -> Reply:
        """Apply a transition to one cell. The caller syncs before anyone sees the reply."""
        slot = self._slots.get(address) or self._new_slot(address)
        if not slot.lock.acquire(not at_once):
            raise Slow
        try:
            for tried in range(MOST_TRIES):
                cell, slot.cell = slot.cell or load(address, self.store), None  # put back only if the turn ends well
                if cell.stored is None and not may_be_new:
                    self.board.withdraw(address)
                    raise missing(self.store, address)
                if cell.current and cell.current.reservations and self._run_long(address, slot):
                    continue  # whoever reserved it may have finished meanwhile
                turn = Turn(cell, self.store, self.clock(), request.id, not tried)
                try:
                    reply = self._take_turn(turn, slot, request, transition, at_once)
                except Stale:
                    continue
                except Storage:
                    raise
                except Exception:
                    # A cached head that another node has moved does not fit the other rows, so anything can go wrong.
                    if self.store.get(keys.HEADS + address) != turn.stored_head:
                        continue
                    raise
                slot.cell = cell if cell.stored else None
                return reply
            raise Busy(f"other nodes changed cell {cell.hex} each of the {MOST_TRIES:,} times; try again")
        finally:
            if slot.release:
                slot.release()
                slot.release = None
            slot.lock.release()

    def _take_turn(self, turn: Turn, slot: Slot, request: Request, transition: Transition, at_once: bool) -> Reply:
        cell, taker, follow = turn.cell, request.taker, request.follow
        report = _decide(turn, request, transition)
        until = follow.until if follow else turn.until
        if transition.advances and not turn.unfinished:
            advance(turn)
        while True:
            while turn.unfinished:
                if at_once:
                    raise Slow
                if turn.reserved:
                    self._run_long(cell.address, slot)
                self._commit(turn)
                self.store.sync()
                turn.now = self.clock()
                advance(turn)
            if not (taker and cell.open) or (until is not None and cell.is_done_with(until)):
                break
            turn.taken = effects.claim(turn, taker)
            if cell.waiting_on != READY:
                break
            advance(turn)  # taking showed that the act was denied, or too late
        turn.seal()
        reply = _reply(turn, request, report, until)
        self._commit(turn)
        return reply

    def _commit(self, turn: Turn) -> None:
        change = turn.change()
        self.store.commit(change)
        turn.stored_head = turn.cell.stored
        turn.cell.chunks.fresh.clear()
        self.board.hear(change.notice, bool(change.writes))  # type: ignore[arg-type]

    # Where other nodes share the store, these three involve them.

    def _run_long(self, address: bytes, slot: Slot) -> bool:
        """Become the only one who may act on a cell that has a reservation. Gives whether that meant asking others."""
        return False

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        """Those of the board's offers that no other node's worker has just been given."""
        return addresses

    def reindex(self) -> None:
        """Rows came or went without a turn."""
        self.board.forget()

    def write(self, writes: dict[bytes, bytes | None]) -> None:
        """Change rows that lie outside history."""
        self.store.commit(Change({}, writes))

    def _new_slot(self, address: bytes) -> Slot:
        if len(self._slots) >= CELLS_KEPT:
            oldest, slot = self._slots.popitem(last=False)
            if slot.lock.locked():
                self._slots[oldest] = slot
        return self._slots.setdefault(address, Slot())

    def evict(self, address: bytes) -> None:
        self._slots.pop(address, None)

    def close(self) -> None:
        self.board.close()
        self.store.close()


def _decide(turn: Turn, request: Request, transition: Transition) -> Report | None:
    if not transition.once:
        return transition.decide(turn, **request.arguments)
    key = turn.cell.prefix + keys.REQUESTS + bytes.fromhex(request.id)
    if turn.get(key) is not None:
        return None
    report = transition.decide(turn, **request.arguments)
    if turn.records or turn.writes:
        turn.writes[key] = b""
    return report


def _reply(turn: Turn, request: Request, report: Report | None, until: int | None) -> Reply:
    cell, taken = turn.cell, turn.taken
    reply: Reply
    if request.follow and report is None:
        reply = {"cell": cell.hex} if taken else followed_view(turn, *request.follow)
    elif request.taker and report is None:
        reply = {"cell": cell.hex, "faults": turn.faults}  # a worker in the background reads no view
    else:
        reply = report(turn) if report else views.view(turn)
    if taken:
        reply["effects"] = [
            (id.hex(), attempts[-1].id.hex(), asked.act, asked.arguments, asked.event.hex(), asked.number)
            for id, asked, _, attempts, *_ in taken
        ]
    if until is not None and not cell.is_done_with(until):
        reply["until"] = until
    return reply
