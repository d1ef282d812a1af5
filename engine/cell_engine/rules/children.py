"""What a workflow does with the messages of a parent: it is started, joined or cancelled.

A parent that asks for a workflow which exists, with the value that it was started with, *joins* it: it is given the
same result as whoever started it. So a parent that is run again never starts a child twice.
"""

from cell_engine import checks, keys
from cell_engine.history.fold import record
from cell_engine.inbox import event_at
from cell_engine.lookup import address_for
from cell_engine.programs.births import START_COMMIT, start_workflow
from cell_engine.rules import cancelling
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import limits
from cell_model import records as r
from cell_model.errors import Limit


def address_of_child(parent: Cell, name: str) -> bytes:
    return address_for(keys.tenant_of(parent.address), name)


def start(turn: Turn, name: str, event: r.Event) -> bool:
    """Start the workflow unless it exists. Return whether the sender must join it in order to get its result."""
    if start_workflow(turn, checks.label(name, "a workflow's name"), event) or not event.call:
        return False
    first = event_at(turn, START_COMMIT)
    return (first.origin, first.nonce) != (event.origin, event.nonce) and _join_by(event) not in turn.cell.joins


def join(turn: Turn, event: r.Event) -> None:
    if len(turn.cell.joins) >= limits.JOINS:
        raise Limit(f"{limits.JOINS:,} others wait for the workflow {turn.cell.name} already, which is the limit")
    record(turn, _join_by(event))


def _join_by(event: r.Event) -> r.Join:
    return r.Join(event.origin, bytes.fromhex(event.nonce))


def cancel(turn: Turn, parent: Cell) -> None:
    """Cancel the workflow if this parent started it. Unlike an operator's cancel, this outlasts an unknown outcome."""
    cell = turn.cell
    if not cell.is_workflow or cell.current is None or cell.current.event.origin != parent.hex:
        return
    if cell.live and cancelling.must_wait(turn, cell.live, force=False):
        cancelling.request(turn, cell.live, force=False)
    else:
        record(turn, r.Cancel(cell.current.id))
        turn.seal()
