"""The part of the fold that keeps the list of faults. An entry stays until a dismissal names it.

A cell has one row for each event and commit at which something went wrong, and the tenant's index orders those rows
by time. The index holds no reason, since a purge scrubs only the rows that a cell owns.

The head sums the rows up, so that a view costs no read. That sum never depends on a row's being there: a past moment
is folded over today's rows, of which some have been deleted since.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from cell_engine import checks, keys
from cell_engine.head import Ending, Invocation, Place
from cell_engine.port import rows
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import pack, unpack
from cell_model import records as r
from cell_model.records import Particle

FaultKind = Literal["bug", "half-done", "undelivered", "unread"]
BUG: FaultKind = "bug"
HALF_DONE: FaultKind = "half-done"
UNDELIVERED: FaultKind = "undelivered"
UNREAD: FaultKind = "unread"

# The causes of a fault: a runtime error, a limit or a missing grant; `fail(…)`; and an act's uncaught failure.
# The last is Python code that no longer asks for what was recorded.
ERROR, FAIL, ACT, DIFFERENCE = FAULT_CAUSES = ("error", "fail", "act", "difference")

HALF_DONE_KEPT = 100
LONGEST_REASON = 4096  # In code points. The history has the whole of it.


class Entry(NamedTuple):
    """One thing that went wrong."""

    kind: FaultKind
    event: Particle
    reason: str
    at: int
    commit: int  # The index of the commit that listed it.
    half_done: bool  # An effect has happened, which the state does not show and nothing has undone.
    where: Place | None
    # The index of the commit that first ran the invocation. Only an entry that has one can be redriven.
    started: int | None
    cancelled: bool  # Somebody cancelled the invocation, and no `undo` block of it is left to try again.

    @property
    def can_run(self) -> bool:
        return self.started is not None or self.is_migration

    @property
    def is_bounce(self) -> bool:
        return self.kind == UNDELIVERED and self.started is None

    @property
    def is_migration(self) -> bool:
        return self.kind == BUG and self.started is None


def list_fault(
    turn: Turn,
    kind: FaultKind,
    event: Particle,
    reason: str,
    *,
    half_done: bool = False,
    where: Place | None = None,
    started: int | None = None,
    cancelled: bool = False,
) -> None:
    """List something that went wrong with an event, as of the commit that is being made. Only the fold calls this."""
    cell, commit = turn.cell, turn.cell.index + 1
    half_done = half_done or kind == HALF_DONE
    entry = Entry(kind, event, reason[:LONGEST_REASON], turn.now, commit, half_done, where, started, cancelled)
    key = keys.fault(cell.address, event, commit)
    earlier = _decode(turn, turn.writes.get(key))
    turn.writes[key] = pack([*earlier, entry])
    if not earlier:
        cell.faults += 1
        turn.writes.update(dict.fromkeys(index_keys(cell, entry), b""))
    if entry.half_done:
        cell.half_done = [*cell.half_done, commit][-HALF_DONE_KEPT:]
    if entry.is_bounce:
        cell.bounced = reason


def cause_of(cell: Cell, fault: r.Fault) -> str:
    """Why an invocation faulted. Format 1 did not record that, so there it is told from the reason."""
    if fault.cause is not None:
        return fault.cause
    if fault.code != "faulted":
        return ERROR
    if any(operation.answer == (False, fault.reason) for operation in cell.batch.values()):
        return ACT
    return ERROR if fault.line is None or fault.reason.startswith("error: ") else FAIL


def list_ending(turn: Turn, current: Invocation, ending: Ending, cause: str | None) -> None:
    """List an invocation that faulted, or with no `cause` was cancelled, unless it left nothing to look into."""
    half_done = current.acted and not current.compensated
    if current.undo_failures is not None:
        reason = f"{ending.fault or 'it was cancelled'}; then an `undo` block failed: {current.undo_failures}"
        return list_fault(turn, HALF_DONE, current.id, reason, where=ending.where, started=current.started)
    if cause in (ERROR, DIFFERENCE) or (cause == ACT and not turn.cell.is_workflow and not current.compensated):
        kind = BUG
    elif half_done:
        kind = HALF_DONE
    elif cause is not None and not current.acted and not _is_told(current.event):
        kind = UNDELIVERED
    else:
        return
    reason = "it was cancelled after an effect had happened" if ending.fault is None else ending.fault
    list_fault(
        turn,
        kind,
        current.id,
        reason,
        half_done=half_done,
        where=ending.where,
        started=current.started,
        cancelled=cause is None,
    )


def _is_told(event: r.Event) -> bool:
    """Whether an event's sender learns of a refusal. A cell does not, unless it has called."""
    is_from_a_cell = len(event.origin) == 2 * keys.ID_BYTES and checks.is_hex(event.origin)
    return event.call or not is_from_a_cell


def fold_dismissal(turn: Turn, dismissal: r.Dismissal) -> None:
    cell = turn.cell
    if cell.last and dismissal.event in (None, cell.last.event):
        cell.last = cell.last._replace(dismissed=True)
    if cell.held_back and (dismissal.event is None or cell.held_back.commit in (dismissal.commits or ())):
        cell.held_back = None  # It tries the migration again when it is next run.
    if dismissal.event is None:
        _unlist(turn, list(entries(turn)))
        cell.faults, cell.half_done, cell.bounced = 0, [], None
        return
    commits = dismissal.commits or []
    dismissed = [entry for commit in commits for entry in entries_at(turn, dismissal.event, commit)]
    _unlist(turn, dismissed)
    cell.faults -= len(commits)
    cell.half_done = [commit for commit in cell.half_done if commit not in commits]
    if cell.bounced is not None and (not dismissed or any(entry.is_bounce for entry in dismissed)):
        cell.bounced = next((entry.reason for entry in entries(turn) if entry.is_bounce), None)


def _unlist(turn: Turn, dismissed: list[Entry]) -> None:
    for entry in dismissed:
        turn.writes[keys.fault(turn.cell.address, entry.event, entry.commit)] = None
        turn.writes.update(dict.fromkeys(index_keys(turn.cell, entry)))


def index_keys(cell: Cell, entry: Entry) -> list[bytes]:
    """Its places among the tenant's faults, and among its program's."""
    place = keys.fault_place(entry.at, cell.id, entry.commit, entry.event)
    return [keys.faults_of(cell.space, program) + place for program in dict.fromkeys([None, cell.program])]


def entries(turn: Turn, event: bytes = b"") -> Iterator[Entry]:
    """The cell's entries, in no useful order, or those of the events whose ids begin with `event`."""
    if not turn.cell.faults:
        return
    prefix = turn.cell.prefix + keys.FAULTS + event
    for key, row in rows(turn.reader, prefix):
        if key not in turn.writes:
            yield from (entry for entry in _decode(turn, row) if entry.commit <= turn.cell.index)
    for key in [key for key in turn.writes if key.startswith(prefix)]:
        yield from _decode(turn, turn.writes[key])


def entries_at(turn: Turn, event: Particle, commit: int) -> list[Entry]:
    return _decode(turn, turn.get(keys.fault(turn.cell.address, event, commit)))


def _decode(turn: Turn, row: bytes | None) -> list[Entry]:
    stored = [] if row is None else [Entry(*fields) for fields in unpack(row, turn.cell.chunks)]
    return [entry._replace(where=entry.where and Place(*entry.where)) for entry in stored]
