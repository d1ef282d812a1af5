"""New code for a cell, and the expression that brings its state along."""

from cell_engine.code import Compiled, compile_code, install, machine
from cell_engine.history.fold import record
from cell_engine.rules.lifecycle import require_unretired
from cell_engine.turn import Turn
from cell_model import Noun
from cell_model import records as r
from cell_model.errors import BY_CODE, Conflict, Invalid, Limit
from cell_rune import Done, Fault, Machine, Stop, Subject, excerpt

MIGRATION = "<migration>"


def upgrade(turn: Turn, source: str, file: str, expression: str | None, imports: dict[str, str] | None) -> list[str]:
    """Give the cell new code, and return the acts that this uses and the cell lacks. `expression` is a migration."""
    cell = turn.cell
    require_unretired(cell, "upgrade")
    if cell.program:
        raise Conflict(f"{cell.name} belongs to the program {cell.program!r}, so `cell deploy` gives it new code")
    compiled, state = compile_standalone(source, file, imports), cell.state
    migration = None if expression is None else compile_migration(expression)
    if migration and cell.live:
        raise Conflict(
            "an invocation is live, and would finish on the old code with a state of the old shape. "
            f"`cell pause {cell.hex} --after-current` stops the cell once that ends; then migrate, and resume it"
        )
    if migration:
        install(turn, migration)
        state = migrate(turn, machine(turn, migration.code.program), migration.source.decode(), state)
    if migration or compiled.code != cell.code:
        install(turn, compiled)
        migration_source, migration_program = (
            (migration.code.source, migration.code.program) if migration else (None, None)
        )
        record(turn, r.Upgrade(*compiled.code, migration_source, migration_program, state, cell.commit))
    return [act for act in compiled.program.acts if act not in cell.grants]


def compile_standalone(source: str, file: str, imports: dict[str, str] | None) -> Compiled:
    """Compile the code of a cell that belongs to no program."""
    compiled = compile_code(source, file, imports)
    if compiled.program.is_workflow:
        raise Invalid(f"{file} is a workflow, so its cells are made by `cell deploy` and then `cell start`")
    return compiled


def compile_migration(source: str) -> Compiled:
    migration = compile_code(source, MIGRATION)
    if impure := migration.program.acts + migration.program.draws:
        raise Invalid(f"a migration only computes the new state from ~mem, so it cannot use `{impure[0]}`")
    return migration


def run_migration(turn: Turn, migration: Machine, state: Noun, steps: int) -> Stop:
    cell = turn.cell
    return migration.start(Subject(state, None, cell.hex, "upgrade", None, turn.now, cell.key), steps, (), cell.chunks)


def migrate(turn: Turn, migration: Machine, source: str, state: Noun, steps: int | None = None) -> Noun:
    steps = steps or turn.cell.steps
    stop = run_migration(turn, migration, state, steps)
    if type(stop) is Done:
        return stop.state
    if type(stop) is Fault:
        place = excerpt(source, MIGRATION, stop.line, stop.column)
        raise BY_CODE[stop.code](f"the migration faulted, so nothing has changed: {stop.reason}\n{place}")
    raise Limit(f"the migration spent the cell's limit of {steps:,} steps, so nothing has changed")
