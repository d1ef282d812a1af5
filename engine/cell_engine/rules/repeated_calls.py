"""The rules by which a redrive, of rune or of Python code, may ask for an operation afresh."""

from cell_engine import keys
from cell_engine.acts import act_named
from cell_engine.history import reading
from cell_engine.history.fold_faults import entries
from cell_engine.inbox import event_at, nonce_row
from cell_engine.operations import OperationState
from cell_engine.rules.lifecycle import unknown_outcome
from cell_engine.rules.messages import target_of
from cell_engine.turn import Turn, load
from cell_model import records as r
from cell_model.errors import Conflict

UNCHANGED = "Nothing has changed"


def require_safe_to_call_again(turn: Turn, act: str, target: object, operation: str) -> None:
    """A call is not made afresh while its first event can still do, or has done, the work in the called cell."""
    cell, kind = turn.cell, act_named(act)
    if not kind.calls_target or kind.starts_target:  # A child that is asked for again is joined, not run twice.
        return
    if not (address := target_of(turn.reader, cell, str(target))):
        return
    called = Turn(load(address, turn.reader), turn.reader, turn.now)
    bound = nonce_row(turn, keys.nonce(cell.space, cell.hex, operation))
    if bound is None or bound.cell != called.cell.id or called.cell.stored is None:
        return
    event = reading.identify(called.cell, event_at(called, bound.admitted))
    if bound.finished is None or any(type(fact) is r.Result for fact in called.commit_at(bound.finished).records):
        raise Conflict(f"{target} is still answering this event's call. {UNCHANGED}; `cell work` lets it finish")
    if any(entry.started is not None for entry in entries(called, event)):
        raise Conflict(
            f"this event's call is listed as a fault of {target}, and a new call could do its work twice. "
            f"{UNCHANGED}; first run `cell redrive {called.cell.hex}`, or `cell dismiss` that cell"
        )


def require_known(turn: Turn, operation: OperationState) -> None:
    """A new operation has a new id, so it must not stand in for an attempt that only the same id made safe to retry."""
    for attempt in operation.attempts[-1:]:
        if attempt.result is None and attempt.retried != "asked":
            raise unknown_outcome(turn.cell, operation.id, attempt.id, "redrive")
