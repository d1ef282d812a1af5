"""`deploy --dry-run`: how the past events of a program's cells would have gone on its next version."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cell_engine.code import Compiled, machine
from cell_engine.history.dry_run import MOST_LISTED, Difference, Migration, differences, migrated
from cell_engine.lists.selection import HEADS_AT_ONCE, Selection
from cell_engine.port import Reader
from cell_engine.programs.migrating import steps_to_latest
from cell_engine.programs.versions import Version, latest
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model.errors import Faulted, Limit
from cell_rune import Machine


class Candidate(NamedTuple):
    """The version that a deploy would leave as the latest, with its code, which is not in the store."""

    version: Version
    is_new: bool
    compiled: Compiled
    migration: Compiled | None


class Rehearsal(NamedTuple):
    cells: int
    events: int
    different: int
    held_back: int  # The cells on whose present state a migration would fault.
    differences: list[Difference]


def rehearse_fleet(
    reader: Reader, space: bytes, candidate: Candidate, now: int, progress: Callable[[int, int], None] | None
) -> Rehearsal:
    runner, program = Machine(candidate.compiled.program), candidate.version.program
    new_machine = candidate.migration and Machine(candidate.migration.program)
    total = sum(1 for _ in _cells_of(reader, space, program, now)) if progress else 0
    counts: Counter[str] = Counter()
    listed: list[Difference] = []
    for turn in _cells_of(reader, space, program, now):
        migrations = _migrations(turn, candidate, new_machine)
        found = differences(turn, runner, migrations, candidate.version.steps, lambda commits: None)
        problem = _migration_problem(turn, migrations)
        counts.update(cells=1, events=found.events, different=found.different, held_back=len(problem))
        listed += [_placed(turn.cell, each) for each in problem + found.listed][: MOST_LISTED - len(listed)]
        if progress:
            progress(counts["cells"], total)
    return Rehearsal(counts["cells"], counts["events"], counts["different"], counts["held_back"], listed)


def _cells_of(reader: Reader, space: bytes, program: str, now: int) -> Iterator[Turn]:
    """A retired actor is left out, since no version will reach it. An ended workflow shows how the next ones may go."""
    selection = Selection(program)
    after: str | None = "" if latest(reader, space, program) else None
    while after is not None:
        page, after = selection.page(reader, space, now, after, HEADS_AT_ONCE)
        yield from (turn for turn in page if turn.cell.is_workflow or turn.cell.lifecycle != "retired")


def _migrations(turn: Turn, candidate: Candidate, new_machine: Machine | None) -> list[Migration]:
    """The migrations that the cell has missed, and then the candidate's."""
    new, migrations = candidate.migration, []
    for step in steps_to_latest(turn, candidate.version if candidate.is_new else None):
        if new and new_machine and step.migration == new.code:
            migrations.append(Migration(new_machine, new.source.decode(), step.steps))
        elif code := step.migration:
            migrations.append(Migration(machine(turn, code.program), turn.code(code.source).decode(), step.steps))
    return migrations


def _migration_problem(turn: Turn, migrations: list[Migration]) -> list[Difference]:
    try:
        migrated(turn, migrations, turn.cell.state)
    except (Faulted, Limit) as error:
        return [
            {"index": turn.cell.index, "event": None, "what": "migration", "recorded": None, "replayed": str(error)}
        ]
    return []


def _placed(cell: Cell, difference: Difference) -> Difference:
    return {"cell": cell.hex, "name": cell.name, **difference}
