"""Firing a schedule. The commit is conditional on its cell's head, so only one node records each occurrence."""

from cell_engine.history.fold import record
from cell_engine.programs.versions import SEPARATOR
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import records as r

NAME_PREFIX = "schedule:"  # A schedule's cell is named by this and the schedule's name.
COUNTED_AT_ONCE = 1000  # After a long downtime, the missed occurrences are counted over several turns.


def name_of(cell: Cell) -> str:
    return (cell.name or "").removeprefix(NAME_PREFIX)


def tick(turn: Turn, due: int) -> None:
    """Fire the latest occurrence that is due, and count those before it. One that fell in a pause is only counted."""
    from cell_engine.rules import cron  # Most processes never fire a schedule.

    cell, table = turn.cell, turn.cell.timetable
    if table is None or table.next != due or cell.lifecycle == "retired":
        return  # The tick has been served already, or the schedule has changed since.
    terms, time, count = table.terms, due, 1
    later = cron.times_after(terms.cron, terms.zone, due)
    while (following := next(later, None)) is not None and following <= turn.now and count < COUNTED_AT_ONCE:
        time, count = following, count + 1
    is_latest = following is None or following > turn.now
    if is_latest and cell.lifecycle == "active" and time > table.resumed_at:
        target = f"{terms.target}{SEPARATOR}{name_of(cell)}@{cron.as_text(time)}" if terms.starts else terms.target
        record(turn, r.Occurrence(time, target, count - 1, following))
    else:
        record(turn, r.Occurrence(time, None, count, following))
