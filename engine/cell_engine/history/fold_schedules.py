"""The part of the fold that follows a schedule. Its timer is a delayed message to its own cell, called a *tick*."""

from cell_engine.head import Timetable
from cell_engine.history.fold_outbox import add_to_outbox
from cell_engine.outbox import ONE_WAY, START_ALONE, TICK
from cell_engine.turn import Turn
from cell_model import digest, pack
from cell_model import records as r
from cell_model.errors import Corrupt


def fold_schedule(turn: Turn, terms: r.Schedule) -> None:
    """New terms keep the counts, unless the schedule had been removed."""
    old = turn.cell.timetable
    _set_tick(turn, old._replace(terms=terms) if old and old.next else Timetable(terms), terms, terms.next)


def fold_unschedule(turn: Turn, removal: r.Unschedule) -> None:
    turn.cell.timetable = _timetable(turn)._replace(next=None)


def _timetable(turn: Turn) -> Timetable:
    if turn.cell.timetable is None:
        raise Corrupt(f"a record speaks of a schedule, which cell {turn.cell.hex} is not")
    return turn.cell.timetable


def fold_occurrence(turn: Turn, occurrence: r.Occurrence) -> None:
    cell, table = turn.cell, _timetable(turn)
    table = table._replace(skipped=table.skipped + occurrence.skipped)
    if occurrence.target is not None:
        # The id is the event's nonce. It depends on the time alone, so that nothing can deliver one time twice.
        id = digest(pack(("occurrence", cell.id, occurrence.time)))
        add_to_outbox(turn, START_ALONE if table.terms.starts else ONE_WAY, id, occurrence.target, table.terms.value)
        table = table._replace(fired=table.fired + 1, last=occurrence.time)
    _set_tick(turn, table, occurrence, occurrence.next)


def _set_tick(turn: Turn, table: Timetable, cause: r.Record, due: int | None) -> None:
    cell = turn.cell
    cell.timetable = table._replace(next=due)
    if due is not None:
        add_to_outbox(turn, TICK, r.record_id(cell.id, cause), cell.hex, None, due)
