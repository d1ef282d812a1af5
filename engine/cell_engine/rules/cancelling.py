"""A cancel that cannot end its invocation at once: an effect must settle first, or `undo` blocks must run.

Such a cancel is recorded as a request, which closes the operations that nobody has taken. Once the others are settled,
the machine is resumed with an answer that says so, and the invocation ends as any run does.
"""

from cell_engine.code import machine
from cell_engine.head import FORCED, Invocation
from cell_engine.history.fold import record
from cell_engine.history.fold_waits import holds_up_cancel
from cell_engine.turn import Turn
from cell_model import records as r
from cell_rune import has_undo_blocks, is_undoing


def must_wait(turn: Turn, live: Invocation, force: bool) -> bool:
    cell = turn.cell
    if any(holds_up_cancel(cell, operation, force) for operation in cell.open.values()):
        return True
    if force or live.cancel == FORCED or live.code is None:
        return False
    if cell.goes_in_rounds:
        # A bug has passed through the code's handlers already, so a cancel would find nothing more to run.
        has_met_a_bug = live.stuck and cell.last and cell.last.code == "faulted"
        return bool(live.rounds and (live.rounds.differs or not has_met_a_bug))
    # The `undo` that follows an effect is registered only by the run that is given its outcome.
    has_outcome = any(operation.answer for operation in cell.batch.values())
    return has_undo_blocks(live.frames) or (has_outcome and machine(turn, live.code.program).can_undo)


def request(turn: Turn, live: Invocation, force: bool) -> bool:
    """Return whether the invocation will end as cancelled. One that is undoing after a failure is left to finish."""
    is_on_its_way = not live.stuck and (live.cancel is not None or is_undoing(live.frames))
    if not is_on_its_way or (force and live.cancel != FORCED):
        record(turn, r.CancelRequest(live.id, force))
    return live.cancel is not None
