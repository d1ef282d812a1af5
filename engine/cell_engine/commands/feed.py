"""`feed`: every commit of a tenant, once, in one order."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Self, cast

from cell_engine import checks, keys
from cell_engine.answers import SOMETIMES, Answer, Row
from cell_engine.commands.base import Holder, Progress, Request, States, StoreCommand
from cell_engine.commands.queries import RecordRow
from cell_engine.history.feed_pages import FeedReader
from cell_engine.port import Store
from cell_model import limits
from cell_model.errors import Limit

DEFAULT_PAGE = 500


class FeedRow(Row):
    """A commit as in `history`, or else the news that a cell was `purged`."""

    cell: str
    name: str | None
    purged: bool = SOMETIMES
    index: int = SOMETIMES
    commit: str = SOMETIMES
    parent: str | None = SOMETIMES
    at: int = SOMETIMES
    records: list[RecordRow] = SOMETIMES

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        row = cls(**fields)
        if "records" in row:
            row["records"] = [RecordRow(**record) for record in fields["records"]]
        return row


class FeedPage(Answer):
    """Commits in order, and the cursor to go on from. A page is empty only if nothing more is to be had yet."""

    commits: list[FeedRow]
    cursor: str

    def __getitem__(self, name: str) -> Any:
        """The commits are plain data that nobody else has, so they are spared the usual deep copy."""
        if name == "commits" and name not in self._built:
            self._built[name] = commits = list(map(FeedRow.of, self.raw[name]))
            return commits
        return super().__getitem__(name)


class Feed(StoreCommand[FeedPage], name="feed"):
    """A page of all the tenant's commits, in one order that respects each cell's."""

    role = "reader"
    route = "GET /feed"

    after: Annotated[str | None, "The cursor of an earlier page, or `now`. By default, the start."] = None
    limit: Annotated[int, "The most commits in the page."] = DEFAULT_PAGE
    _: KW_ONLY
    program: Annotated[str | None, "Only the cells of this program."] = None
    states: States = True

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> FeedPage:
        return self.read(holder.store, request.tenant)

    def read(self, store: Store, tenant: str, with_cursors: bool = False) -> FeedPage:
        if checks.count(self.limit, "a page's length", 1) > limits.HISTORY_PAGE:
            raise Limit(f"a page of the feed holds at most {limits.HISTORY_PAGE:,} commits; follow `cursor` for more")
        program = None if self.program is None else checks.label(self.program, "a program")
        reader = FeedReader(store, keys.space(tenant), program, self.states)
        commits, cursor = reader.page(self.after, self.limit, with_cursors)
        return FeedPage(commits=cast(list[FeedRow], commits), cursor=cursor)
