"""The status of an operation and of a cell, as far as history decides it. Only a lease can make it `running`.

Views and the index of groups both take it from here, so that what is counted is what is listed. It must not depend
on the time, or on anything else that can change without a commit.
"""

from typing import Literal, get_args

from cell_engine.acts import WaitStatus
from cell_engine.operations import OperationState
from cell_engine.state import Cell

CellStatus = Literal["idle", "ready", "stuck", WaitStatus]

BY_URGENCY: tuple[WaitStatus, ...] = get_args(WaitStatus)


def status_unless_running(cell: Cell, operation: OperationState) -> WaitStatus:
    if attempt := operation.unsettled:
        return "unknown-outcome" if attempt.backoff is None else "retrying"
    if cell.needs_approval(operation):
        return "awaiting-approval"
    return "retrying" if operation.deferred else operation.act.status


def cell_status(cell: Cell, most_urgent: WaitStatus | None) -> CellStatus:
    """`most_urgent` is the first, in the order of `BY_URGENCY`, of the statuses of its open operations."""
    if most_urgent and cell.goes_in_rounds:  # Python code can be stuck, or ready, while it has open operations.
        if cell.operations.unsettled:
            return most_urgent
        if cell.stuck:
            return "stuck"
        if cell.is_round_due:
            return "ready"
    if most_urgent and not (cell.receives and cell.must_search):
        return most_urgent
    if cell.current is None:
        return "idle"
    return "stuck" if cell.current.stuck or cell.held_back else "ready"
