"""Whether it is worth waiting for a cell: will anything that the caller runs move it on?"""

from cell_engine import keys, views
from cell_engine.effects import may_claim
from cell_engine.history.fold import nonce_row
from cell_engine.leases import is_running
from cell_engine.messages import call_chain, open_call
from cell_engine.operations import OperationState
from cell_engine.turn import Turn
from cell_model.errors import NotFound

Acts = dict[str, tuple[int, int]]


def will_move(turn: Turn, acts: Acts, horizon: int) -> bool:
    """With adapters for `acts`, and counting sleeps that end by the time `horizon`."""
    chain = list(call_chain(turn.reader, turn.cell))
    if any(cell.lifecycle == "paused" for cell in chain):
        return False
    last = Turn(chain[-1], turn.reader, turn.now)
    if open_call(last.cell) or not last.cell.open:
        return True  # a call or its answer is on its way
    return any(_will_settle(last, operation, acts, horizon) for operation in last.cell.open.values())


def _will_settle(turn: Turn, operation: OperationState, acts: Acts, horizon: int) -> bool:
    act = operation.record.act
    if operation.act.is_timer:
        return operation.due is not None and operation.due <= horizon
    if act not in acts:
        return False
    if attempt := operation.unsettled:
        return attempt.backoff is not None or is_running(turn, attempt)
    return may_claim(turn, operation, acts[act][0])


def has_work(turn: Turn, acts: Acts) -> bool:
    """Whether these adapters can take an operation now, or after an automatic retry that is to come."""
    operations = (operation for operation in turn.cell.open.values() if _will_settle(turn, operation, acts, -1))
    unattended = (not (operation.unsettled and is_running(turn, operation.unsettled)) for operation in operations)
    return turn.cell.lifecycle == "active" and any(unattended)


def followed_view(turn: Turn, until: int, origin: str | None, nonce: str | None) -> dict[str, object]:
    """The view for a caller who follows one event, or else every event admitted up to the commit `until`."""
    cell = turn.cell
    if origin is not None and nonce is not None:
        key = keys.nonce(cell.space, origin, nonce)
        if (bound := nonce_row(turn, key)) is None or bound[0] != cell.id:
            raise NotFound(f"cell {cell.hex} has no event with the nonce {nonce!r}")
        return views.event_view(turn, key)
    faulted = cell.last if cell.last and cell.last.at_index > until and cell.last.fault is not None else None
    ending = turn.fault or faulted
    return views.view(turn) | ({"refusal": views.refusal(turn, ending)} if ending else {})
