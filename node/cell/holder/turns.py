"""Where the engine's decisions take effect: one turn on one cell, committed on condition of its head."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from cell import tracing
from cell.holder.cache import CellCache
from cell.holder.locks import CellLocks
from cell.holder.watchers import Watchers
from cell_engine import keys
from cell_engine.commands.base import Request, Transition
from cell_engine.commands.running import Begun, Pace, Ready, Then, take_turn
from cell_engine.lookup import missing
from cell_engine.port import Notice, Stale, Store
from cell_engine.reloading import reload_parent
from cell_engine.replies import Finished
from cell_engine.state import Cell
from cell_engine.turn import Turn, load
from cell_model.errors import Busy, Error, Storage

MOST_TRIES = 1000

Unlock = Callable[[], None]


class Patience(Enum):
    """What a turn's thread can afford to wait for."""

    NOTHING = auto()  # It is an event loop's, so the request must be done in this one turn.
    THE_STORE = auto()  # It serves many cells, so it does not wait for another node's long run.
    ANYTHING = auto()


class WouldWait(Exception):
    """The turn would have to wait for longer than its thread can afford. Nothing of it was committed."""


class Turns:
    def __init__(
        self, store: Store, clock: Callable[[], int], watchers: Watchers, hear: Callable[[Notice, bool], None]
    ) -> None:
        """`hear` is told how each turn left its cell, and whether it changed anything."""
        self._store, self._clock, self._watchers, self._hear = store, clock, watchers, hear
        self.locks = CellLocks()
        self.cache = CellCache()
        self.computing: set[bytes] = set()  # The cells that are in a long run.
        # Where nodes share a store, this keeps the others off a cell during a long run. They would otherwise take
        # its live reservation for an interrupted one.
        self.lock_across_nodes: Callable[[bytes], Unlock] | None = None

    def take(
        self,
        request: Request,
        address: bytes,
        transition: Transition[Any, Any],
        pace: Pace,
        begun: Begun | None = None,
        patience: Patience = Patience.ANYTHING,
    ) -> Ready:
        """Commit the request's next turn, and the long run that it may reserve. The caller has the cell's lock."""
        unlock, reserved, tries = None, False, 0
        try:
            while tries < MOST_TRIES:
                cell = self._load(address, transition)
                if self.lock_across_nodes and not unlock and cell.current and cell.current.reservations:
                    if patience is not Patience.ANYTHING:
                        raise WouldWait
                    unlock = self.lock_across_nodes(address)
                    continue  # Whoever reserved the run may have finished it meanwhile.
                may_guess = not (tries or reserved)  # A wrong guess would waste a long run.
                turn = Turn(cell, self._store, self._clock(), request.id, may_guess)
                turn.reserved, turn.trace = reserved, request.trace
                try:
                    ready = self._decide(turn, request, transition, pace, begun)
                    if patience is Patience.NOTHING and ready.then is not Then.REPLY:
                        raise WouldWait
                    if ready.then is Then.RUN_LONG:
                        self.computing.add(address)
                        if self.lock_across_nodes and not unlock:
                            unlock = self.lock_across_nodes(address)
                    self._commit(cell, request, ready)
                except Stale:
                    reserved, tries = False, tries + 1
                    continue
                if turn.traced:
                    self._report_traced(turn)
                if ready.then is not Then.RUN_LONG:
                    return ready
                self._store.sync()
                reserved, begun = True, ready.begun
            raise Busy(f"other nodes changed cell {cell.hex} each of the {MOST_TRIES:,} times; try again")
        finally:
            self.computing.discard(address)
            if unlock:
                unlock()

    def forget(self, address: bytes) -> None:
        """A cell's rows went without a turn."""
        self.cache.take(address)
        self._watchers.tell(address)

    def _report_traced(self, turn: Turn) -> None:
        with suppress(Error):  # The change is committed, so its reply must not be lost for the sake of a span.
            for event in turn.traced_events():
                tracing.report_event(event)

    def _load(self, address: bytes, transition: Transition[Any, Any]) -> Cell:
        cell = self.cache.take(address) or load(address, self._store)
        if cell.stored is None and not transition.creates:
            self._hear(Notice(address, None, []), False)
            raise missing(self._store, address)
        return cell

    def _decide(
        self, turn: Turn, request: Request, transition: Transition[Any, Any], pace: Pace, begun: Begun | None
    ) -> Ready:
        head = turn.cell.stored
        try:
            return take_turn(turn, request, transition, pace, begun)
        except Storage:
            raise
        except Exception:
            # A cached head that another node has moved does not fit the other rows, so anything can go wrong.
            if self._store.get(keys.HEADS + turn.cell.address) != head:
                raise Stale from None
            raise

    def _commit(self, cell: Cell, request: Request, ready: Ready) -> None:
        change, reply = ready.change, ready.reply
        watcher = request.watcher if reply and not isinstance(reply, Finished) and reply.follow else None
        if watcher:  # The commit checks the head, so no other node's change can slip in unheard.
            self._watchers.watch_events(cell.address, watcher)
        try:
            self._store.commit(change)
        except Stale:
            if reloaded := reload_parent(cell, change.writes, self._store):
                self.cache.put(reloaded)
            raise
        cell.chunks.fresh.clear()
        is_told_of_end = cell.ending and isinstance(reply, Finished) and request.follow
        if cell.stored and not is_told_of_end:  # Nothing more is likely to be asked of such a workflow.
            self.cache.put(cell)
        assert change.notice
        self._hear(change.notice, bool(change.writes))
