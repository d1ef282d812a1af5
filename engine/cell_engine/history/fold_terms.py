"""The part of the fold that follows the cell itself: its birth, its code, its grants and its lifecycle."""

from cell_engine import keys
from cell_engine.head import COPIED, PAUSING, REQUESTED, Code, HeldBack
from cell_engine.history.fold_faults import (
    BUG,
    list_fault,
)
from cell_engine.history.fold_outbox import (
    fill_window,
)
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.records import Particle

FORMAT_1_COPY_REASON = "it came by"  # Format 1 recorded no cause of a pause, and began a copy's reason with this.


def fold_birth(turn: Turn, birth: r.Birth) -> None:
    cell = turn.cell
    cell.name, cell.state, cell.grants, cell.steps = birth.name, birth.state, dict(birth.grants), birth.steps
    cell.code = Code(birth.source, birth.program, birth.file)
    cell.created_at = turn.now
    if birth.version is None:
        _use_code(turn, birth.source, birth.program)
    else:
        cell.program, _, cell.key = (birth.name or "").partition("/")
        cell.version, cell.is_workflow = birth.version, birth.workflow
    if birth.name is not None:
        turn.writes[keys.name(cell.space, birth.name)] = cell.id


def fold_upgrade(turn: Turn, upgrade: r.Upgrade) -> None:
    turn.cell.code = Code(upgrade.source, upgrade.program, upgrade.file)
    turn.cell.state, turn.cell.stranded = upgrade.state, False
    if upgrade.version is None:
        _use_code(turn, upgrade.source, upgrade.program, upgrade.migration_source, upgrade.migration_program)
    else:
        turn.cell.version, turn.cell.steps = upgrade.version, upgrade.steps or 0
        _set_grants(turn, dict(upgrade.grants or {}))


def fold_migration_fault(turn: Turn, fault: r.MigrationFault) -> None:
    cell = turn.cell
    cell.held_back = HeldBack(fault.event, fault.version, fault.latest, fault.was_latest, fault.reason, cell.index + 1)
    list_fault(turn, BUG, fault.event, fault.reason)


def _use_code(turn: Turn, *particles: Particle | None) -> None:
    cell = turn.cell
    for particle in filter(None, particles):
        turn.writes[cell.prefix + keys.OWN_CODE + particle] = b""
        turn.writes[keys.CODE_USERS + cell.space + particle + cell.id] = b""


def fold_grant(turn: Turn, grant: r.Grant) -> None:
    grants = {**turn.cell.grants, grant.act: grant.mode}
    _set_grants(turn, {act: mode for act, mode in sorted(grants.items()) if mode})


def _set_grants(turn: Turn, grants: dict[str, str]) -> None:
    turn.cell.grants = grants
    for operation in list(turn.cell.open.values()):  # The grant decides which of them wait for approval.
        turn.cell.keep(operation)
    fill_window(turn)


def fold_lifecycle(turn: Turn, change: r.Lifecycle) -> None:
    cell = turn.cell
    cell.pausing = change.lifecycle == PAUSING
    if cell.pausing:
        return
    if change.held != cell.held:
        for due, tag in map(keys.split_message, turn.outbox_keys()):
            if change.held:
                turn.writes[keys.timer(due, cell.address, tag)] = None
            else:
                turn.set_timer(due, tag)
    if change.lifecycle == "retired" and cell.lifecycle != "retired":
        cell.retired_at = turn.now
    if cell.timetable and cell.pause_cause == REQUESTED:  # An import's pause is only downtime.
        cell.timetable = cell.timetable._replace(resumed_at=turn.now)
    cell.lifecycle, cell.reason, cell.held = change.lifecycle, change.reason, change.held
    cell.stranded = cell.stranded or change.stranded
    cell.pause_cause = _pause_cause(change)
    fill_window(turn)


def _pause_cause(change: r.Lifecycle) -> str | None:
    if change.lifecycle != "paused" and not change.held:
        return None
    is_old_copy = change.held and (change.reason or "").startswith(FORMAT_1_COPY_REASON)
    return change.cause or (COPIED if is_old_copy else REQUESTED)
