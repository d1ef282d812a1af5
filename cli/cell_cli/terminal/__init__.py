"""Answers laid out for a person. Commands name a layout, so that a piped one imports none of this."""

from collections.abc import Callable

from cell_cli.terminal.agent import audit, checks, imported, notes, results, run, states
from cell_cli.terminal.cells import cells, faults, many, operations, view
from cell_cli.terminal.history import changes, commit, feed, history, rehearsal
from cell_cli.terminal.programs import app_check, deployment, fleet_rehearsal, programs, project
from cell_cli.terminal.schedules import schedule, schedules, timers
from cell_cli.terminal.status import status
from cell_cli.terminal.text import Fields, fields, rows

LAYOUTS: dict[str, Callable[[Fields], str]] = {
    layout.__name__: layout
    for layout in (
        fields,
        rows,
        view,
        cells,
        operations,
        faults,
        many,
        status,
        commit,
        history,
        feed,
        changes,
        rehearsal,
        app_check,
        deployment,
        fleet_rehearsal,
        programs,
        project,
        timers,
        schedule,
        schedules,
        results,
        notes,
        imported,
        run,
        audit,
        states,
        checks,
    )
}
