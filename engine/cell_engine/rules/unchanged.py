"""Refusing a command whose sender looked at the cell before somebody else changed the matter.

Each check compares only what its command is about, so that a busy cell can still be controlled. `seen` is the index of
the commit that the sender looked at. With None, the command applies to whatever it finds.
"""

from collections.abc import Callable

from cell_engine.history import reading
from cell_engine.operations import AttemptState, OperationState
from cell_engine.rules import faults
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import pack
from cell_model.errors import Conflict


def require_same_event(turn: Turn, seen: int | None) -> None:
    _require_same(turn, seen, "the event that the cell was running has ended", _current_event)


def require_same_invocation(turn: Turn, seen: int | None) -> None:
    require_same_event(turn, seen)
    _require_same(turn, seen, "the event has moved on", lambda cell: pack(list(cell.batch.values())))


def require_same_pause(turn: Turn, seen: int | None) -> None:
    _require_same(turn, seen, "the pause has changed", lambda cell: (cell.lifecycle, cell.pausing, cell.reason))


def require_same_faults(turn: Turn, seen: int | None, event: str | None) -> None:
    """While an `event` is listed, only its own faults matter."""
    if event is not None and seen is not None:
        _, listed = faults.find_listed(turn, event, turn.cell.last.event if turn.cell.last else None)
        if any(entry.commit > seen for entry in listed):
            raise Conflict(f"the event has faulted again since commit {seen}, so nothing was done")
        if listed:
            return
    _require_same(turn, seen, "the cell's faults have changed", lambda cell: (cell.faults, cell.fault, cell.half_done))


def require_unsettled(operation: OperationState, attempt: AttemptState) -> None:
    if attempt != operation.unsettled:
        fate = "was retried" if attempt.result is None else "was settled"
        raise Conflict(f"attempt {attempt.id.hex()} {fate} meanwhile, so nothing was done")


def _current_event(cell: Cell) -> bytes | None:
    return cell.current.id if cell.current else None


def _require_same(turn: Turn, seen: int | None, complaint: str, aspect: Callable[[Cell], object]) -> None:
    if seen is not None and aspect(reading.at(turn, seen).cell) != aspect(turn.cell):
        raise Conflict(f"{complaint} since commit {seen}, so nothing was done")
