"""Commands that walk whole histories. They read a snapshot, so others can go on writing."""

from typing import Annotated

from cell_engine.answers import SOMETIMES, Answer, OpenRow, Row
from cell_engine.code import compile_code
from cell_engine.commands.base import Holder, Progress, Request, StoreCommand, find_target
from cell_engine.commands.control import Imports, Migration, Source
from cell_engine.lookup import find_cell
from cell_engine.port import Reader
from cell_engine.turn import Turn, load
from cell_engine.views import Head
from cell_model import Noun
from cell_model.errors import Conflict


def chosen_scope(reader: Reader, request: Request) -> bytes:
    """The address of the cell that the request names, or else what all those that it reaches begin with."""
    return request.scope if request.cell is None else find_cell(reader, request.tenant, request.cell)


class PythonCells(Row):
    """The cells in which Python code has run. Their links and fold are checked, but only an app can replay them."""

    replayed: int
    not_replayed: int


class Verification(Answer):
    """What was checked. `cell` and `head` are there when one cell was."""

    ok: bool
    cells: int
    commits: int
    cell: str = SOMETIMES
    head: Head = SOMETIMES
    carried: int = SOMETIMES
    python: PythonCells = SOMETIMES


class Verify(StoreCommand[Verification], name="verify"):
    """Check and replay histories and their indexes, or raise `Corrupt`. No effect runs."""

    role = "operator"
    route = "POST /cells/{cell}/verify"

    head: Annotated[str | None, "A commit that must still be in the chain."] = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Verification:
        from cell_engine.history.verify_store import verify_cells  # Most commands never need it.

        with holder.store.snapshot() as reader:
            totals = verify_cells(reader, chosen_scope(reader, request), self.head, progress)
        answer = Verification(ok=True, cells=totals.cells, commits=totals.commits)
        if request.cell is not None and (last := totals.last):
            answer.raw.update(cell=last.hex, head=Head(index=last.index, commit=last.commit.hex()))
        if totals.carried:
            answer.raw.update(carried=totals.carried)
        if totals.in_python:
            answer.raw.update(python=PythonCells(replayed=0, not_replayed=totals.in_python))
        return answer


class Difference(OpenRow):
    """How one past event would have gone otherwise."""

    index: int
    event: str
    what: str


class DryRun(Answer):
    """How a cell's past events would have gone on new code."""

    cell: str
    dry_run: bool
    blocked: bool
    events: int
    different: int
    differences: list[Difference]
    ungranted: list[str]
    state: Noun


class TryUpgrade(StoreCommand[DryRun], name="try_upgrade"):
    """Replay a cell's past events on new code, and list where they would differ. Nothing changes."""

    role = "admin"

    source: Source
    file: str = "<source>"
    migrate: Migration = None
    imports: Imports = None

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> DryRun:
        from cell_engine.history import dry_run
        from cell_engine.history.verify_store import commit_meter

        cell = holder.read(find_target(holder.store, request)).cell
        if cell.goes_in_rounds:
            raise Conflict(f"{cell.name} is written in Python; `cell check MODULE:APP` tries new code on it")
        address = cell.address
        program = compile_code(self.source, self.file, self.imports).program
        with holder.store.snapshot() as reader:
            turn, count = Turn(load(address, reader), reader, holder.clock()), commit_meter(reader, address, progress)
            return DryRun(**dry_run.rehearse(turn, program, self.migrate, count))
