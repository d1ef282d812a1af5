"""The commands on one cell. Under `cell.open_async` each method is awaited."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

from cell.backup.commands import Export, Exported
from cell.client import batches, workflows
from cell.client.imports import Imports, imports_for
from cell.client.methods import Driven, command_method, flow_method
from cell.client.session import check_seconds
from cell.durations import Duration
from cell.python import checking
from cell.worker.steps import Flow
from cell_engine.commands import control, effects, faults, purging, queries, redriving
from cell_engine.commands.base import Progress
from cell_engine.commands.creating import CreatedView, Fork
from cell_engine.commands.events import DEFAULT_ORIGIN, BatchView, Run, Submit
from cell_engine.commands.verifying import DryRun, TryUpgrade, Verification
from cell_engine.views import EventView, View
from cell_model import Noun

FOLLOWED_PAGE = 256

if TYPE_CHECKING:

    class Upgraded(control.UpgradeView, DryRun):
        """`upgrade` answers with the fields of one of these two, depending on `dry_run`."""


if TYPE_CHECKING:
    from cell.python.app import App


class CellMethods(Driven):
    _cell: str
    _decode: workflows.Decode | None = None
    _is_workflow = False  # It is known to be one.

    take = command_method(effects.Take)
    outcome = command_method(effects.Outcome)
    fail = command_method(effects.Fail)
    retry = command_method(effects.Retry)
    approve = command_method(effects.Approve)
    deny = command_method(effects.Deny)

    pause = command_method(control.Pause)
    resume = command_method(control.Resume)
    cancel = command_method(control.Cancel)
    retire = command_method(control.Retire)
    grant = command_method(control.Grant)
    revoke = command_method(control.Revoke)
    dismiss = command_method(faults.Dismiss)
    purge = command_method(purging.Purge)

    inspect = command_method(queries.Inspect)
    history = command_method(queries.History)
    show = command_method(queries.Show)
    diff = command_method(queries.Diff)
    changes = command_method(queries.FindChanges)

    # The methods below take more than one request, or an argument that stays in this process.

    @flow_method
    def submit(
        self,
        value: Noun,
        *,
        nonce: str | None = None,
        origin: str = DEFAULT_ORIGIN,
        context: str | None = None,
        queue_only: bool = False,
        wait: Duration | None = None,
    ) -> Flow[EventView]:
        """Admit an event and run it. A repeated `nonce` admits nothing and answers with that event's result.

        It returns when the event is done, or waits on something that this node will not do: an act without an
        adapter here, an approval, an unknown outcome, or a sleep of more than five seconds. With `wait`, it
        returns when the event is done or that many seconds have passed. It raises if the event faults.
        """
        command = Submit(batches.as_event(value), nonce=nonce, origin=origin, context=context, queue_only=queue_only)
        if self._is_workflow and wait is None:
            return workflows.give_event(self._session, command, self._cell)
        return self._session.advance(command, self._cell, 0 if queue_only else wait)

    @flow_method
    def submit_many(
        self,
        values: Iterable[Noun],
        *,
        nonce: str | None = None,
        origin: str = DEFAULT_ORIGIN,
        context: str | None = None,
        queue_only: bool = False,
        wait: Duration | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Flow[BatchView]:
        """Submit a stream in batches. The nth has the nonce `NONCE:n`, so a second run adds only what is missing."""
        stream = batches.Stream(values, nonce, origin, context, queue_only, wait, progress)
        return batches.submit_many(self._session, self._cell, stream)

    @flow_method
    def run(self, *, wait: Duration | None = None) -> Flow[View]:
        """Advance the cell until it has to wait. It returns and raises as `submit` does."""
        return self._session.advance(Run(), self._cell, wait)

    @flow_method
    def result(self, timeout: Duration | None = None) -> Flow[Any]:
        """Wait for a workflow to end, and return its result.

        It raises `Faulted` if the workflow failed, `Lifecycle` if it was cancelled, and `TimeoutError` if it has not
        ended after `timeout` seconds. The workflow goes on all the same.
        """
        return workflows.decoded(workflows.result(self._session, self._cell, timeout), self._decode)

    @flow_method
    def redrive(
        self,
        event: str | None = None,
        *,
        loose: bool = False,
        live: bool = False,
        wait: Duration | None = None,
        seen: int | None = None,
    ) -> Flow[redriving.RedriveView]:
        """Run the cell's listed events again on its current code, or one of them. What happened is not done again.

        It raises `Conflict` if the code would skip or change an effect that happened; `loose` then matches by the
        act's name alone. `live` moves the invocation that waits to the current code. It returns as `submit` does.
        """
        command = redriving.Redrive(event, loose=loose, live=live, seen=seen)
        first, last = yield from self._session.see_through(command, self._cell, check_seconds(wait, "wait"))
        view = redriving.RedriveView(**{**last.raw, "redriven": first.raw["redriven"]})
        return self._session.accept(view.with_refusal(first.refusal or last.refusal))

    @flow_method
    def upgrade(
        self,
        source: str,
        *,
        migrate: str | None = None,
        dry_run: bool = False,
        file: str = "<source>",
        imports: Imports = None,
        progress: Progress | None = None,
    ) -> "Flow[Upgraded]":
        """Give the cell new code. `migrate` is a rune expression that makes the new state from `~mem`.

        `dry_run` changes nothing: it replays past events on the new code, and lists where they would differ.
        """
        command = (TryUpgrade if dry_run else control.Upgrade)(
            source, file, migrate, imports_for(source, file, imports)
        )
        return cast("Flow[Upgraded]", self._session.ask(command, self._cell, progress))

    @flow_method
    def fork(self, at: int | None = None, *, name: str | None = None, nonce: str | None = None) -> Flow[CreatedView]:
        """Make a cell with this one's code, grants and state, as of now or of the commit `at`, and return its view."""
        if at is None:  # The commit is fixed first, so that a request which is sent again makes the same cell.
            at = (yield from self._session.ask(queries.Identify(), self._cell)).index
        return (yield from self._session.ask(Fork(at, name, nonce), self._cell))

    @flow_method
    def verify(
        self, *, head: str | None = None, app: "App | None" = None, progress: Progress | None = None
    ) -> Flow[Verification]:
        """Check and replay the whole history, or raise `Corrupt`. `head` is a commit that must still be in it."""
        return checking.verify(self._session, self._cell, head, app, progress)

    @flow_method
    def export(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Flow[Exported]:
        """Write the cell to a bundle."""
        return self._session.ask(Export(os.path.abspath(path)), self._cell, progress)

    def _next_commits(self, after: int, states: bool) -> Flow[list[queries.CommitRow]]:
        """Wait a little for commits after that index, and return those that there are."""
        from cell.holder.polling import LONGEST_POLL_SECONDS, Watch

        yield from self._session.ask(Watch(after, LONGEST_POLL_SECONDS), self._cell)
        return (yield from self._session.ask(queries.History(after, FOLLOWED_PAGE, states=states), self._cell)).history
