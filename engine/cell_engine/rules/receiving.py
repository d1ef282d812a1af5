"""Settling a `receive`: with the oldest event that it wants, or else by its deadline.

A search records how far it came, so no wait tries an event twice, whichever process goes on with it. It also leaves
bookmarks for the next wait that has the same matcher, such as the next round of a loop.
"""

from typing import cast

from cell_engine import inbox
from cell_engine.head import Invocation
from cell_engine.history.fold import record
from cell_engine.operations import OperationState
from cell_engine.rules.matchers import Verdict, matcher_of
from cell_engine.turn import FIRST_SLICE_STEPS, Turn
from cell_model import records as r

EVENT_STEPS = 100  # What reading an event counts for in a turn, besides the steps of the matcher.


def settle(turn: Turn, operation: OperationState) -> None:
    """Settle the operation if it can be. If the turn has done its share before that is known, it is `unfinished`."""
    if not turn.cell.may_receive:
        return
    is_whole = _search(turn, operation) if turn.cell.has_unseen_events(operation) else True
    deadline = operation.record.deadline
    if not is_whole:
        turn.unfinished = True
    elif operation.id in turn.cell.open and deadline is not None and deadline <= turn.now:
        record(turn, operation.act.at_deadline(operation.id))


def _search(turn: Turn, operation: OperationState) -> bool:
    """Try the events that the operation has not seen, until one settles it. Return False if that was cut short."""
    cell, matcher = turn.cell, matcher_of(turn, operation)
    current, deadline, bookmarks = cast(Invocation, cell.current), operation.record.deadline, dict(cell.bookmarks)
    first_fit = max(cell.finished + 1, bookmarks.get(matcher.patterns, 0))
    start = max(first_fit, bookmarks.get(matcher.guards or b"", 0), current.looked.get(operation.id.hex(), 0))
    all_are_misfits = start == first_fit

    stop, is_whole = cell.admitted, True
    settlement: r.Record | None = None
    for tried, (position, admitted) in enumerate(inbox.waiting(turn, start)):
        if tried and turn.spent >= FIRST_SLICE_STEPS:
            stop, is_whole = position, False
            break
        turn.spent += EVENT_STEPS
        commit = turn.commit_at(admitted)
        if type(event := commit.records[0]) is not r.Event:
            continue  # An event that is redriven waits for an invocation of its own.
        if deadline is not None and commit.at > deadline and admitted > current.commit_of(operation):
            stop, settlement = position, operation.act.at_deadline(operation.id)
            break
        verdict = matcher.judge(event.value)
        if verdict is Verdict.WANTED:
            stop, settlement = position, r.Reception(operation.id, r.record_id(cell.id, event), position)
            break
        if verdict is Verdict.DECLINED and all_are_misfits:
            first_fit, all_are_misfits = position, False

    if stop > start or settlement is None:
        record(
            turn, r.Look(operation.id, stop, matcher.guards, matcher.patterns, stop if all_are_misfits else first_fit)
        )
    if settlement:
        record(turn, settlement)
    return is_whole
