"""A cell takes the versions that it has missed, one commit for each, just before its next invocation."""

from collections.abc import Iterator
from typing import NamedTuple

from cell_engine.code import machine
from cell_engine.history.fold import record
from cell_engine.programs import versions
from cell_engine.programs.versions import Version
from cell_engine.state import Cell, Code
from cell_engine.turn import Turn
from cell_engine.upgrading import run_migration
from cell_model import records as r
from cell_rune import Done, Fault


class Step(NamedTuple):
    """One version for a cell to take."""

    before: Version | None  # None if `repair` could not save it.
    version: Version
    migration: Code | None  # The version's own, or the correction that has been deployed for it since.
    steps: int  # The limit for the migration.


def catch_up(turn: Turn) -> bool:
    """Bring a program's cell to the latest version. Return False if a migration holds it back.

    The read of the latest version is no condition of the commit, or all of a program's cells would have to take
    turns. An invocation that starts while a deploy is under way may therefore run on either version.
    """
    cell = turn.cell
    if cell.program is None or cell.version is None:
        return True
    if turn.version_checked:
        return cell.held_back is None
    turn.version_checked = True
    latest = versions.latest(turn.reader, cell.space, cell.program)
    if latest is None or latest.number <= cell.version:
        return True
    if cell.held_back and cell.held_back.latest == latest.number:
        return False  # A migration gives the same each time, so only a deploy can help.
    steps = list(steps_to_latest(turn))
    if cell.live and any(step.migration for step in steps):
        return False  # The invocation would go on with a state of the old shape.
    turn.seal()
    return all(_take(turn, step, steps[-1].version.number) for step in steps)


def steps_to_latest(turn: Turn, proposed: Version | None = None) -> Iterator[Step]:
    """`proposed` is a version to go on to, which is not deployed."""
    cell = turn.cell
    assert cell.program
    assert cell.version
    known = [
        *versions.versions_after(turn.reader, cell.space, cell.program, cell.version - 1),
        *filter(None, [proposed]),
    ]
    by_number = {version.number: version for version in known}
    missed = [version for version in known if version.number > cell.version]
    corrections = {replaced: version for version in missed if (replaced := _replaced_by(version, cell, by_number))}
    for version in missed:
        mover = corrections.get(version.number, version)
        is_correction = _replaced_by(version, cell, by_number) is not None
        yield Step(by_number.get(version.number - 1), version, None if is_correction else mover.migration, mover.steps)


def _replaced_by(version: Version, cell: Cell, by_number: dict[int, Version]) -> int | None:
    """The version whose migration this one's stands in for, if any.

    The deploy may say so. Otherwise it does if the cell was already held back, and the source is the same again.
    """
    held = cell.held_back
    if version.replaces is None and version.migration and held and version.number > held.latest:
        faulty = by_number.get(held.version)
        return held.version if faulty and faulty.code.source == version.code.source else None
    return version.replaces


def _take(turn: Turn, step: Step, latest: int) -> bool:
    cell, version, migration = turn.cell, step.version, step.migration
    state = cell.state
    if step.before is None and version.number - 1 != cell.version:
        return _hold_back(turn, version.number - 1, latest, "that version was lost to damage", None)
    if migration:
        stop = run_migration(turn, machine(turn, migration.program), state, step.steps)
        turn.spent += stop.steps
        if type(stop) is Fault:
            return _hold_back(turn, version.number, latest, stop.reason, stop)
        if type(stop) is not Done:
            return _hold_back(turn, version.number, latest, f"it spent the limit of {step.steps:,} steps", None)
        state = stop.state
    upgrade = r.Upgrade(
        source=version.code.source,
        program=version.code.program,
        file=version.code.file,
        migration_source=migration.source if migration else None,
        migration_program=migration.program if migration else None,
        state=state,
        after=cell.commit,
        version=version.number,
        grants=_grants_after(cell, step),
        steps=version.steps,
        migration_steps=step.steps if step.steps != version.steps else None,
    )
    record(turn, upgrade)
    turn.seal()
    return True


def _grants_after(cell: Cell, step: Step) -> dict[str, str]:
    """Only what the version changed is changed, so a deploy does not undo a `grant` or a `revoke` on one cell."""
    old, new = step.before.grants if step.before else cell.grants, step.version.grants
    modes = cell.grants | {act: new.get(act) for act in old.keys() | new.keys() if old.get(act) != new.get(act)}
    return {act: mode for act, mode in sorted(modes.items()) if mode}


def _hold_back(turn: Turn, version: int, latest: int, problem: str, fault: Fault | None) -> bool:
    place = f" (line {fault.line}, column {fault.column})" if fault else ""
    reason = (
        f"the migration to version {version} faulted{place}: {problem}. The state is kept, and events wait. "
        f"`cell deploy FILE --migrate EXPRESSION --replaces {version}` corrects it, and `cell redrive` then goes on"
    )
    record(turn, r.MigrationFault(version, latest, reason, turn.cell.commit))
    turn.seal()
    return False
