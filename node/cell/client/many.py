"""The one way to run a command on many cells: find them, count them, and then send them in batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypedDict

from cell.client.session import Session
from cell.worker.steps import Flow
from cell_engine.commands.base import Progress
from cell_engine.commands.many import Many, ManyResult, RefusedCell
from cell_engine.lists.selection import ListFilter

BATCH_CELLS = 256


class Filters(TypedDict, total=False):
    """Which cells are meant. A cell must pass every filter that is given."""

    program: str | None
    where: str | None
    status: ListFilter | None
    faulted: bool


class Choice(Filters, total=False):
    """The filters of a command on many cells, and how it is run."""

    dry_run: bool  # Only find the cells.
    confirm: Callable[[int], bool] | None  # It is told how many cells there are, and with False nothing is done.
    progress: Progress | None


def on_many(
    session: Session,
    kind: type[Many],
    *,
    dry_run: bool = False,
    confirm: Callable[[int], bool] | None = None,
    progress: Progress | None = None,
    **fields: object,
) -> Flow[ManyResult]:
    """Only the cells that were counted are touched, and each only if it still passes the filters."""
    command = kind(**fields)  # type: ignore[arg-type]
    page = yield from session.ask(command)
    found = page.cells
    while page.next is not None:
        page = yield from session.ask(replace(command, after=page.next))
        found += page.cells
    if dry_run or (found and confirm and not confirm(len(found))):
        return ManyResult(matched=len(found), done=0, cells=found, refused=[])
    done, refused = list[str](), list[RefusedCell]()
    # With no cells there is still one batch, so that a purge which was cut short is finished by its repeat.
    for start in range(0, max(len(found), 1), BATCH_CELLS):
        end = min(start + BATCH_CELLS, len(found))
        batch = yield from session.ask(replace(command, cells=found[start:end], is_last=end == len(found)))
        done += batch.cells
        refused += batch.refused
        if progress and found:
            progress(end, len(found))
    return ManyResult(matched=len(found), done=len(done), cells=done, refused=refused)
