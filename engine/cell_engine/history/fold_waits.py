"""The part of the fold that follows a `receive` through the inbox, and a cancel to its end."""

from cell_engine import inbox
from cell_engine.head import FORCED, GRACEFUL, Bookmark, Invocation, Place
from cell_engine.history.fold_attempts import update_operation
from cell_engine.history.fold_faults import HALF_DONE, list_fault
from cell_engine.operations import OperationState, Settlement
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Corrupt

BOOKMARKS_KEPT = 16
KEPT_EFFECT = "it was cancelled, and its last effect happened and has no `undo` block, so that one was not undone"


def _open_receive(turn: Turn, id: r.Particle) -> tuple[Invocation, OperationState]:
    cell = turn.cell
    if cell.current is None or id not in cell.receives:
        raise Corrupt(f"a record speaks of operation {id.hex()}, which is not a `receive` that waits")
    return cell.current, cell.receives[id]


def fold_look(turn: Turn, look: r.Look) -> None:
    cell, (current, _) = turn.cell, _open_receive(turn, look.operation)
    looked = current.looked | {look.operation.hex(): look.before}
    current.looked = {id: looked[id] for id in sorted(looked) if bytes.fromhex(id) in cell.receives}
    added = [Bookmark(look.guards, look.before)] if look.guards else []
    added.append(Bookmark(look.patterns, look.first_fit))
    others = [bookmark for bookmark in cell.bookmarks if bookmark.matcher not in (look.guards, look.patterns)]
    cell.bookmarks = [*others, *added][-BOOKMARKS_KEPT:]


def fold_reception(turn: Turn, reception: r.Reception) -> tuple[r.Event, int]:
    """Return the event that was taken, and the index of the commit that admitted it."""
    cell, (current, operation) = turn.cell, _open_receive(turn, reception.operation)
    found = inbox.entry(turn, reception.position) if cell.finished < reception.position < cell.admitted else None
    event = found and turn.commit_at(found.admitted).records[0]
    if found is None or type(event) is not r.Event or (found.taken_at or cell.index + 1) <= cell.index:
        raise Corrupt(f"a `receive` takes event {reception.event.hex()}, which is not in the inbox")
    inbox.take(turn, reception.position)
    if event.hops > current.hops:
        current.chain = event.chain
    current.hops = event.hops and max(event.hops, current.hops)  # An event from outside begins a new chain.
    update_operation(turn, operation, operation.with_attempts((), Settlement(True, event.value)))
    return event, found.admitted


def holds_up_cancel(cell: Cell, operation: OperationState, force: bool) -> bool:
    """A workflow also waits for the retry of an attempt that may have happened, or nothing would undo that attempt."""
    return operation.unsettled is not None or (cell.is_workflow and not force and operation.needs_idempotent_adapter)


def fold_cancel_request(turn: Turn, current: Invocation, request: r.CancelRequest) -> None:
    current.cancel = FORCED if request.force else GRACEFUL
    current.cancelled_batch = current.batch
    # Whatever held the invocation up must not hold up its `undo` blocks, which get a budget of their own.
    current.stuck, current.denied, current.steps, current.reservations = False, None, 0, 0
    if current.rounds:  # Python code says for itself what it stops waiting for.
        current.rounds.differs = False
        return
    for operation in list(turn.cell.open.values()):
        if not holds_up_cancel(turn.cell, operation, request.force):
            update_operation(turn, operation, operation._replace(closed=True))


def fold_undone(turn: Turn, current: Invocation, undone: r.Undone) -> None:
    current.compensated = undone.blocks > 0 and undone.failures is None
    current.undo_failures = undone.failures
    if undone.kept_line and current.code:
        where = Place(current.code.source, current.code.file, undone.kept_line, 1)
        list_fault(turn, HALF_DONE, current.id, KEPT_EFFECT, where=where, started=current.started, cancelled=True)
