"""A cell takes the versions that it has missed, one commit for each, just before its next invocation."""

from collections.abc import Iterator
from itertools import chain, takewhile
from typing import NamedTuple

from cell_engine.code import machine
from cell_engine.head import Code, HeldBack
from cell_engine.history.fold import record
from cell_engine.programs import versions
from cell_engine.programs.versions import Version
from cell_engine.rules.upgrading import run_migration
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import records as r
from cell_rune import Done, Fault


class Step(NamedTuple):
    """One version for a cell to take."""

    before: Version | None  # The version before it is None if `repair` could not save that.
    version: Version
    migration: Code | None  # The version's own, or the correction that has been deployed for it since.
    steps: int  # The limit for the migration.

    @property
    def is_lost(self) -> bool:
        return self.version.is_stand_in and not self.version.is_workflow and self.migration is None


def guess_up_to_date(turn: Turn) -> bool:
    """Take it that nothing was deployed since the cell last looked, if the turn may guess. That saves a round trip."""
    if turn.may_guess and (condition := turn.cell.up_to_date_if):
        turn.expect |= condition
        return True
    return False


def catch_up(turn: Turn) -> bool:
    """Bring a program's cell to the latest version. Return False if a migration holds it back.

    An invocation that starts while a deploy is under way may run on either version.
    """
    cell, held = turn.cell, turn.cell.held_back
    if cell.program is None or cell.version is None or turn.version_checked:
        return held is None
    latest = versions.latest(turn.reader, cell.space, cell.program)
    if latest is None or latest.number <= cell.version:
        cell.up_to_date_if = versions.condition(cell.space, latest) if latest else {}
        turn.version_checked = True
        return True
    if held and held.latest == latest.number:
        return False  # A migration gives the same each time, so only a deploy can help.
    steps = list(steps_to_latest(turn))
    if cell.live and any(step.migration or step.is_lost for step in steps):
        return False  # The invocation would go on with a state of the old shape.
    turn.version_checked = True
    turn.expect |= versions.condition(cell.space, latest)
    turn.seal()
    if held:
        record(turn, r.Dismissal(cell.commit, held.event, [held.commit]))
        turn.seal()
    for step in steps:
        if problem := _take(turn, step):
            _hold_back(turn, step.version.number, latest.number, problem, held)
            return False
    return True


def steps_to_latest(turn: Turn, proposed: Version | None = None) -> Iterator[Step]:
    """The steps from the cell's version to the latest, or to the first that is lost.

    `proposed` is one more version to go on to, which is not deployed.
    """
    cell = turn.cell
    assert cell.program
    assert cell.version
    stored = versions.versions_after(turn.reader, cell.space, cell.program, cell.version - 1)
    known = {version.number: version for version in chain(stored, [proposed] if proposed else [])}
    replaced = {number: version.replaces for number, version in known.items() if version.replaces}
    replaced |= _corrections_in_effect(cell.held_back, known)
    corrections = {replaced[number]: known[number] for number in sorted(replaced)}  # The latest one wins.
    for number in range(cell.version + 1, max(known, default=0) + 1):
        version = known.get(number) or _stand_in(number, known)
        brought_by = corrections.get(number, version)
        step = Step(
            known.get(number - 1), version, None if number in replaced else brought_by.migration, brought_by.steps
        )
        yield step
        if step.is_lost:
            return


def _corrections_in_effect(held: HeldBack | None, known: dict[int, Version]) -> dict[int, int]:
    """The versions that correct the migration which holds a cell back without saying so, each with what it replaces.

    They are the ones that came after the fault, and deployed the same source again with another migration.
    """
    if held is None or not held.was_latest or held.version not in known:
        return {}
    source = known[held.version].code.source
    later = (version for number, version in known.items() if number > held.version)
    repeats = takewhile(lambda version: version.code.source == source, later)
    return {version.number: held.version for version in repeats if version.migration and not version.replaces}


def _stand_in(number: int, known: dict[int, Version]) -> Version:
    following = known[min(later for later in known if later > number)]
    return following._replace(number=number, migration=None, replaces=None, is_stand_in=True)


def _take(turn: Turn, step: Step) -> str | None:
    """Record that the cell takes a version, or else return why it cannot."""
    cell, version, migration = turn.cell, step.version, step.migration
    state = cell.state
    if step.is_lost:
        return "was lost when the store was damaged"
    if migration:
        stop = run_migration(turn, machine(turn, migration.program), state, step.steps)
        turn.spent += stop.steps
        if type(stop) is Fault:
            return f"faulted at line {stop.line}, column {stop.column}: {stop.reason}"
        if type(stop) is not Done:
            return f"spent the limit of {step.steps:,} steps"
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
    return None


def _grants_after(cell: Cell, step: Step) -> dict[str, str]:
    """Only what the version changed is changed, so a deploy does not undo a `grant` or a `revoke` on one cell."""
    old, new = step.before.grants if step.before else cell.grants, step.version.grants
    modes = cell.grants | {act: new.get(act) for act in old.keys() | new.keys() if old.get(act) != new.get(act)}
    return {act: mode for act, mode in sorted(modes.items()) if mode}


def _hold_back(turn: Turn, version: int, latest: int, problem: str, earlier: HeldBack | None) -> None:
    cell = turn.cell
    reason = (
        f"the migration to version {version} {problem}. The state is kept, and events wait. "
        f"`cell deploy FILE --migrate EXPRESSION --replaces {version}` corrects it, and `cell redrive` then goes on"
    )
    was_latest = earlier.was_latest if earlier and earlier.version == version else version == latest
    event = cell.current.id if cell.current else cell.last.event if cell.last else cell.id
    record(turn, r.MigrationFault(event, version, latest, was_latest, reason, cell.commit))
    turn.seal()
