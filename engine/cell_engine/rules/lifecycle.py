"""What an operator does to a cell as a whole: pause, resume, cancel and retire."""

from cell_engine import checks
from cell_engine.head import PAUSING
from cell_engine.history.fold import record
from cell_engine.lookup import matching
from cell_engine.rules import cancelling
from cell_engine.rules.leases import is_running
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Conflict, Lifecycle, UnknownOutcome


def require_active(cell: Cell, command: str) -> None:
    require_unretired(cell, command)
    if cell.lifecycle == "paused":
        why = f" ({cell.reason})" if cell.reason else ""
        raise Lifecycle(f"cell {cell.hex} is paused{why}, so it refuses `{command}`. `cell resume {cell.hex}` goes on")


def require_unretired(cell: Cell, command: str) -> None:
    if cell.lifecycle == "retired":
        way = "`cell fork` makes a new one from it"
        if cell.is_workflow:
            way = f"The workflow has ended as {cell.ending or 'cancelled'}, and another needs a new key"
        raise Lifecycle(f"cell {cell.hex} is retired, so it refuses `{command}`. {way}")


def unknown_outcome(cell: Cell, operation: r.Particle, attempt: r.Particle, command: str) -> UnknownOutcome:
    ids = f"{cell.hex} {operation.hex()} {attempt.hex()}"
    return UnknownOutcome(
        f"an attempt has no result yet and its effect may have happened, so `{command}` is refused. Find out, then "
        f"run `cell outcome {ids} VALUE`, or `cell fail` or `cell retry` with the same ids",
        operation=operation.hex(),
        attempt=attempt.hex(),
    )


def pause(turn: Turn, after_current: bool) -> None:
    cell = turn.cell
    require_unretired(cell, "pause")
    lifecycle = PAUSING if after_current and cell.live else "paused"
    if cell.lifecycle == "active" and not (cell.pausing and lifecycle == PAUSING):
        record(turn, r.Lifecycle(lifecycle, reason=None, held=False, after=cell.commit))


def resume(turn: Turn) -> None:
    cell = turn.cell
    if cell.lifecycle == "retired" and cell.held:  # It was imported with messages that are still to be delivered.
        record(turn, r.Lifecycle("retired", reason=None, held=False, after=cell.commit))
        return
    require_unretired(cell, "resume")
    if cell.stranded:
        raise Lifecycle(f"cell {cell.hex} cannot go on ({cell.reason}). Give it new code with `cell upgrade` first")
    if cell.lifecycle == "paused" or cell.pausing:
        record(turn, r.Lifecycle("active", reason=None, held=False, after=cell.commit))


def cancel(turn: Turn, force: bool = False, event: str | None = None) -> list[str]:
    """End `event`, or without one the live invocation, and return the ids of the events that were cancelled."""
    if event is not None:
        _require_current(turn.cell, event)
    _require_settled(turn, "cancel", may_be_running=turn.cell.is_workflow)
    if (live := turn.cell.live) and cancelling.must_wait(turn, live, force):
        return [live.id.hex()] if cancelling.request(turn, live, force) else []
    # A first round leaves no record until it ends, so it may be one that hangs or kills its worker.
    awaits_first_round = (turn.cell.is_workflow or force) and turn.cell.current and turn.cell.goes_in_rounds
    return [_cancel_current(turn)] if turn.cell.live or event or awaits_first_round else []


def _require_current(cell: Cell, event: str) -> None:
    checks.id_prefix(checks.text(event, "an event", checks.LABEL_BYTES), "an event's id")
    if not (cell.current and matching([cell.current.id], event)):
        raise Conflict(
            f"event {event} is not the one that the cell is running, so nothing was cancelled. "
            f"`cell inspect {cell.hex}` shows which is"
        )


def retire(turn: Turn) -> list[str]:
    """Cancel every event in the inbox and end the cell. Return the ids of those events."""
    cell = turn.cell
    _require_settled(turn, "retire")
    cancelled = []
    while cell.current:
        cancelled.append(_cancel_current(turn))
    if cell.lifecycle != "retired":
        record(turn, r.Lifecycle("retired", reason=None, held=cell.held, after=cell.commit))
    return cancelled


def _require_settled(turn: Turn, command: str, may_be_running: bool = False) -> None:
    for operation in turn.cell.operations.unsettled.values():
        if not (may_be_running and is_running(turn, operation.attempts[-1])):
            raise unknown_outcome(turn.cell, operation.id, operation.attempts[-1].id, command)


def _cancel_current(turn: Turn) -> str:
    assert turn.cell.current
    event = turn.cell.current.id
    record(turn, r.Cancel(event))
    turn.seal()
    return event.hex()
