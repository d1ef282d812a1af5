"""Lists that come a page at a time."""

from dataclasses import replace
from typing import Any, TypeVar

from cell.client.session import Session
from cell.worker.steps import Flow
from cell_engine import checks
from cell_engine.commands.listing import PAGE

R = TypeVar("R")


class Page(list[R]):
    """A list of rows. If a `limit` cut it short, `next` is what to pass as `after` for the rest."""

    next: str | None = None


def read_pages(session: Session, first: Any, field: str, limit: int | None) -> Flow[Page[Any]]:
    """The rows under `field` of the answers to a command that has `after` and `limit`. With no limit, all of them."""
    if limit is not None:
        checks.count(limit, "`limit`", 1)
    rows: Page[Any] = Page()
    rows.next = first.after
    while True:
        wanted = PAGE if limit is None else min(PAGE, limit - len(rows))
        answer = yield from session.ask(replace(first, after=rows.next, limit=wanted))
        rows += answer[field]
        rows.next = answer.next
        # A page can go over its limit, since the faults of one event and commit are never parted.
        if rows.next is None or (limit is not None and len(rows) >= limit):
            return rows
