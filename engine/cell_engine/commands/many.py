"""Commands on many cells at once.

A client first sends one without `cells`, a page at a time, to learn which cells it concerns. It then sends it with
a batch of those ids at a time. So it can count them and ask before anything changes, and no request is long.
"""

from typing import Annotated, Any, ClassVar

from cell_engine import checks, keys
from cell_engine.answers import SOMETIMES, Answer, Receipt, Row
from cell_engine.commands.base import REFUSALS, Holder, Progress, Request, Transition
from cell_engine.commands.control import Cancel, Pause, Resume
from cell_engine.commands.listing import PAGE, After, Filtered
from cell_engine.commands.purging import remove, scrub
from cell_engine.roles import Role
from cell_engine.turn import Turn, load_head
from cell_model.errors import Conflict, Denied, Faulted, Invalid, Limit, UnknownOutcome


class RefusedCell(Row):
    """A cell that refused the command, and why."""

    cell: str
    name: str | None
    code: str
    error: str


class ManyResult(Answer):
    """What became of a command on many cells. `cells` are those that took it, or in a dry run those that it is for."""

    matched: int
    done: int
    cells: list[str]
    refused: list[RefusedCell]
    receipts: list[Receipt] = SOMETIMES


class ManyPage(Answer):
    """Some of the cells that the command concerns, or those of a batch that took it."""

    cells: list[str]
    refused: list[RefusedCell]
    next: str | None


class Many(Filtered[ManyPage]):
    """A subclass gives `concerns` and `transition`. Its `many_route` is its route under /api/v1."""

    role: ClassVar[Role] = "operator"
    writes = True
    many_route: ClassVar[str] = ""

    after: After = None
    cells: list[str] | None = None
    is_last: bool = True  # No batch follows this one.

    def concerns(self, turn: Turn) -> bool:
        """Whether the command has anything to do for a cell that passes the filters."""
        raise NotImplementedError

    def transition(self) -> Transition[Any, Any]:
        raise NotImplementedError

    def apply(self, holder: Holder, request: Request, address: bytes) -> None:
        holder.apply(request, address, self.transition())

    def finish(self, holder: Holder) -> None:
        """This runs once, after the last batch."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> ManyPage:
        if self.program is None and self.where is None and self.status is None and not self.faulted:
            raise Invalid("say which cells, with `program`, `where` or `status`; `where` may be `true`, for them all")
        selection, space = self.selection(), keys.space(request.tenant)
        if self.cells is None:
            turns, following = selection.page(holder.store, space, holder.clock(), self.after, PAGE)
            return ManyPage(cells=[t.cell.hex for t in turns if self.concerns(t)], refused=[], next=following)

        if len(self.cells) > PAGE:
            raise Limit(f"one request takes at most {PAGE:,} cells")

        def require_match(turn: Turn) -> None:
            if not selection.matches(turn):
                raise Conflict(f"cell {turn.cell.hex} has changed since it was counted, and no longer matches")

        done, refused = [], []
        for id in self.cells:
            address = space + checks.particle(id, "a cell's id")
            try:
                self.apply(holder, request._replace(precondition=require_match), address)
                done.append(id)
            except (*REFUSALS, Denied, Faulted, UnknownOutcome) as error:
                name = load_head(address, holder.store).name
                refused.append(RefusedCell(cell=id, name=name, code=error.code, error=str(error)))
        if self.is_last:
            self.finish(holder)
        return ManyPage(cells=done, refused=refused, next=None)


class PauseMany(Many, name="pause_many"):
    """Pause the active cells that pass the filters."""

    many_route = "POST /pause"

    after_current: Annotated[bool, "Let each live invocation run to its end first."] = False

    def concerns(self, turn: Turn) -> bool:
        return turn.cell.lifecycle == "active"

    def transition(self) -> Pause:
        return Pause(after_current=self.after_current)


class ResumeMany(Many, name="resume_many"):
    """Resume the paused cells that pass the filters."""

    many_route = "POST /resume"

    def concerns(self, turn: Turn) -> bool:
        cell = turn.cell
        return cell.lifecycle == "paused" or cell.pausing or cell.held

    def transition(self) -> Resume:
        return Resume()


class CancelMany(Many, name="cancel_many"):
    """Cancel the live invocation of each cell that passes the filters."""

    many_route = "POST /cancel"

    force: Annotated[bool, "Skip the undo blocks."] = False

    def concerns(self, turn: Turn) -> bool:
        cell = turn.cell
        return cell.live is not None or (cell.is_workflow and cell.current is not None)

    def transition(self) -> Cancel:
        return Cancel(force=self.force)


class PurgeMany(Many, name="purge_many"):
    """Purge the retired cells that pass the filters. The store's files are rewritten once, for them all."""

    role = "admin"
    many_route = "POST /purge"

    drop_messages: Annotated[bool, "Even if that loses undelivered messages."] = False

    def concerns(self, turn: Turn) -> bool:
        return turn.cell.lifecycle == "retired"

    def apply(self, holder: Holder, request: Request, address: bytes) -> None:
        remove(holder, address, self.drop_messages, request.precondition)

    def finish(self, holder: Holder) -> None:
        scrub(holder.store)
