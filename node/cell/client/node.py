"""The commands of a node. Under `cell.open_async` each method is awaited."""

import builtins
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from cell.backup.commands import Export, Exported, Import, Imported
from cell.client import batches, workflows
from cell.client.imports import Imports, imports_for
from cell.client.many import Choice, Filters, on_many
from cell.client.methods import Driven, Found, command_method, flow_method, handle_method
from cell.client.pages import Page, read_pages
from cell.durations import Duration
from cell.python import checking
from cell.worker.steps import Flow
from cell_engine.acts import WaitStatus
from cell_engine.commands import listing, many
from cell_engine.commands.base import Progress
from cell_engine.commands.creating import Create
from cell_engine.commands.effects import Settlement
from cell_engine.commands.faults import DismissMany, FaultRow, ListFaults
from cell_engine.commands.feed import Feed, FeedPage
from cell_engine.commands.programs import Deploy, Deployed, FleetRehearsal, ListPrograms, ProgramRow, TryDeploy
from cell_engine.commands.queries import Identify
from cell_engine.commands.redriving import RedriveMany
from cell_engine.commands.schedules import (
    AddSchedule,
    ListSchedules,
    PauseSchedule,
    RemoveSchedule,
    ResumeSchedule,
    ScheduleRow,
    ScheduleView,
)
from cell_engine.commands.status import GetStatus
from cell_engine.commands.timers import ListTimers, TimerRow
from cell_engine.commands.verifying import Verification
from cell_engine.history.fold_faults import FaultKind
from cell_engine.programs.versions import cell_name
from cell_model import Noun
from cell_model.errors import Invalid

T = TypeVar("T")

FROM_SOURCE: Any = object()  # Null is a state like any other, so it cannot stand for "not given".


if TYPE_CHECKING:
    from cell.python.app import App
    from cell.python.functions import Startable

    class Deployment(Deployed, FleetRehearsal):
        """`deploy` answers with the fields of one of these two, depending on `dry_run`."""


class NodeMethods(Driven):
    @property
    def tenant_id(self) -> str:
        return self._session.tenant

    @property
    def cache_directory(self) -> str | None:
        """Where files derived from the store belong, such as an index. It may not exist yet, and tenants share it.

        It is inside the store's directory, or for an address in the user's cache. A store object has none.
        """
        return self._session.cache

    def _handle(self, found: Found) -> Any:
        raise NotImplementedError

    def _find(self, reference: str) -> Flow[Any]:
        identity = yield from self._session.ask(Identify(), reference)
        unborn = reference if identity.index < 0 else None
        return self._handle(Found(identity.cell, unborn=unborn, is_workflow=identity.is_workflow))

    @handle_method
    def create(
        self,
        source: str,
        *,
        initial: Noun = FROM_SOURCE,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        steps: int | None = None,
        name: str | None = None,
        nonce: str | None = None,
        file: str = "<source>",
        imports: Imports = None,
    ) -> Flow[Any]:
        """Make a cell from rune source text. With a `name` or a `nonce`, the same call gives the same cell again."""
        _require_text(source, "create")
        given = [] if initial is FROM_SOURCE else [initial]
        files = imports_for(source, file, imports)
        view = yield from self._session.ask(
            Create(source, file, given, _acts(allow), _acts(ask), steps, name, nonce, files)
        )
        return self._handle(Found(view.cell, view))

    @flow_method
    def deploy(
        self,
        source: str,
        name: str | None = None,
        *,
        allow: Iterable[str] | None = None,
        ask: Iterable[str] | None = None,
        steps: int | None = None,
        migrate: str | None = None,
        replaces: int | None = None,
        keep: str | None = None,
        dry_run: bool = False,
        file: str = "<source>",
        imports: Imports = None,
        progress: Progress | None = None,
    ) -> "Flow[Deployment]":
        """Deploy rune source text as the next version of the program `name`, which defaults to the stem of `file`.

        The same terms again change nothing. Grants, `steps` and `keep` carry over unless they are given. `migrate`
        is a rune expression that makes each cell's new state from `~mem`; with `replaces`, it corrects the migration
        of that earlier version. `dry_run` changes nothing: it replays the cells' past events on the new code, and lists
        where they would differ. The files that the source imports are read from beside `file`, unless `imports` gives
        their texts by path.
        """
        _require_text(source, "deploy")
        if name is None and file == "<source>":
            raise Invalid("`deploy` needs a `name` for the program")
        name = os.path.splitext(os.path.basename(file))[0] if name is None else name
        allowed, asked = (None if acts is None else _acts(acts) for acts in (allow, ask))
        command = (TryDeploy if dry_run else Deploy)(
            source, name, file, allowed, asked, steps, migrate, replaces, keep, imports_for(source, file, imports)
        )
        return cast("Flow[Deployment]", self._session.ask(command, None, progress))

    @flow_method
    def programs(self, program: str | None = None) -> Flow[builtins.list[ProgramRow]]:
        """The latest version of each of the tenant's programs, or every version of `program`."""
        return (yield from self._session.ask(ListPrograms(program))).programs

    # The types of the next three depend on their arguments, so each kind of node spells them out.

    @handle_method
    def start(self, program: Any, key: workflows.Key, value: Any = None) -> Flow[Any]:
        """Start the workflow PROGRAM/KEY, and return its handle once that is durable. It goes on in the background.

        With the same value again it gives the same cell, and with another it raises `Conflict`.
        """
        name, stored, decode = workflows.resolve(program, value)
        view = yield from workflows.start(self._session, name, key, stored, is_checked=decode is not None)
        return self._handle(Found(view.raw["cell"], started=view, decode=decode, is_workflow=True))

    @flow_method
    def execute(
        self, program: Any, key: workflows.Key, value: Any = None, *, timeout: Duration | None = None
    ) -> Flow[Any]:
        """Start a workflow and return its result, as `start` and then `result` do."""
        name, stored, decode = workflows.resolve(program, value)
        result = workflows.execute(self._session, name, key, stored, timeout, is_checked=decode is not None)
        return workflows.decoded(result, decode)

    @handle_method
    def workflow(self, program: Any, key: workflows.Key) -> Flow[Any]:
        """The handle of an app's workflow that has been started. Its `result` has the function's type."""
        identity = yield from self._session.ask(Identify(), cell_name(program.name, workflows.key_text(key)))
        return self._handle(Found(identity.cell, decode=program.decode_result, is_workflow=True))

    def actor(
        self, kind: type[T], key: workflows.Key, *, nonce: str | None = None, timeout: Duration | None = None
    ) -> T:
        """An app's actor. Calling one of its methods submits an event, waits for it to end, and gives its result.

        With a `nonce`, a call that is made again runs nothing, and gives the first one's result.
        """
        from cell.python.actors import ActorProxy

        def deliver(name: str, event: Noun, decode: workflows.Decode) -> Any:
            return self._drive(
                workflows.decoded(workflows.call_actor(self._session, name, event, nonce, timeout), decode)
            )

        return cast(T, ActorProxy(kind, key, deliver))

    @flow_method
    def schedule(
        self, name: str, cron: str, target: "str | Startable[Any, Any]", value: Any = None, zone: str = "UTC"
    ) -> Flow[ScheduleView]:
        """Give a cell an event, or start a workflow with the key NAME@TIME, at each time of a cron expression.

        The same terms again change nothing, and other terms under the same name replace them.
        """
        target_name, stored, _ = workflows.resolve(target, value)
        return self._session.ask(AddSchedule(name, cron, target_name, stored, zone))

    pause_schedule = command_method(PauseSchedule)
    resume_schedule = command_method(ResumeSchedule)
    remove_schedule = command_method(RemoveSchedule)

    @flow_method
    def schedules(self) -> Flow[builtins.list[ScheduleRow]]:
        """The tenant's schedules, by name."""
        return (yield from self._session.ask(ListSchedules())).schedules

    @flow_method
    def timers(
        self, *, overdue: bool = False, limit: int | None = None, after: str | None = None
    ) -> Flow[Page[TimerRow]]:
        """The tenant's timers, soonest first, or only those whose time has come."""
        return read_pages(self._session, ListTimers(overdue, after), "timers", limit)

    tenants = command_method(listing.ListTenants)
    status = command_method(GetStatus)
    feed = command_method(Feed)

    def _next_of_feed(self, after: str | None, limit: int, program: str | None, states: bool) -> Flow[FeedPage]:
        """Wait a little for the feed's next page, which may be empty."""
        from cell.holder.polling import LONGEST_POLL_SECONDS, FollowFeed

        return self._session.ask(FollowFeed(after, limit, program, states, LONGEST_POLL_SECONDS))

    @flow_method
    def list(
        self,
        *,
        search: str | None = None,
        states: bool = True,
        limit: int | None = None,
        after: str | None = None,
        **filters: Unpack[Filters],
    ) -> Flow[Page[listing.CellRow]]:
        """The tenant's cells that pass the filters, oldest first: all of them, or `limit` at a time."""
        first = listing.ListCells(search=search, states=states, after=after, **filters)
        return read_pages(self._session, first, "cells", limit)

    @flow_method
    def pending(
        self,
        *,
        act: str | None = None,
        status: WaitStatus | None = None,
        program: str | None = None,
        where: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Flow[Page[listing.PendingRow]]:
        """The open operations of the tenant's cells, oldest first: all of them, or `limit` at a time."""
        first = listing.ListPending(act, status, program, where, after)
        rows = yield from read_pages(self._session, first, "operations", limit)
        rows[:] = {row["operation"]: row for row in rows}.values()  # One that was taken meanwhile has come again.
        return rows

    @flow_method
    def faults(
        self,
        *,
        kind: FaultKind | None = None,
        limit: int | None = None,
        after: str | None = None,
        **filters: Unpack[Filters],
    ) -> Flow[Page[FaultRow]]:
        """What went wrong in the tenant's cells, oldest first. An entry stays until it is redriven or dismissed."""
        return read_pages(self._session, ListFaults(kind=kind, after=after, **filters), "faults", limit)

    @flow_method
    def redrive(self, *, loose: bool = False, live: bool = False, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Redrive the cells that pass the filters. It does not wait for the effects that they then go on to."""
        return on_many(self._session, RedriveMany, loose=loose, live=live, **choice)

    @flow_method
    def dismiss(self, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Dismiss all the faults of the cells that pass the filters."""
        return on_many(self._session, DismissMany, **choice)

    @flow_method
    def pause(self, *, after_current: bool = False, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Pause the active cells that pass the filters."""
        return on_many(self._session, many.PauseMany, after_current=after_current, **choice)

    @flow_method
    def resume(self, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Resume the paused cells that pass the filters."""
        return on_many(self._session, many.ResumeMany, **choice)

    @flow_method
    def cancel(self, *, force: bool = False, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Cancel the live invocation of each cell that passes the filters. One that refuses does not stop the rest."""
        return on_many(self._session, many.CancelMany, force=force, **choice)

    @flow_method
    def purge(self, *, drop_messages: bool = False, **choice: Unpack[Choice]) -> Flow[many.ManyResult]:
        """Remove the content of the retired cells that pass the filters, for good."""
        return on_many(self._session, many.PurgeMany, drop_messages=drop_messages, **choice)

    @flow_method
    def verify(
        self, *, head: str | None = None, app: "App | None" = None, progress: Progress | None = None
    ) -> Flow[Verification]:
        """Check every cell and every index, or raise `Corrupt`. No effect runs.

        With `app`, its cells are replayed on it too, and it raises `Conflict` if the code does not do what they did.
        """
        return checking.verify(self._session, None, head, app, progress)

    @flow_method
    def check(self, app: "App") -> Flow[checking.AppCheck]:
        """Replay the waiting invocations on an app's code, and list those that would be stuck. Nothing changes."""
        return checking.check(self._session, app)

    @flow_method
    def export(
        self, path: str | os.PathLike[str], *, with_keys: bool = False, progress: Progress | None = None
    ) -> Flow[Exported]:
        """Write the whole store, as of one moment, to a bundle. If a tenant was named, only its cells.

        `with_keys` adds the API keys, the tenants' terms and the signing key, so the bundle must then be kept secret.
        """
        return self._session.ask(Export(os.path.abspath(path), with_keys), None, progress)

    @flow_method
    def import_(
        self, path: str | os.PathLike[str], *, with_keys: bool = False, progress: Progress | None = None
    ) -> Flow[Imported]:
        """Add a bundle's cells, all or none. Those with work in flight arrive paused, and are listed as `paused`.

        The keys and terms that a bundle may hold are left out, unless it is imported `with_keys`.
        """
        return self._session.ask(Import(os.path.abspath(path), with_keys), None, progress)

    @flow_method
    def settle(self, rows: Iterable[dict[str, Any]]) -> Flow[Settlement]:
        """Settle many attempts. Each row is one of `pending`'s, with a `value`, a `reason` or `retry: True` added.

        A row that is refused does not stop the others; the answer lists it under `refused`, counted from 1.
        """
        return batches.settle(self._session, rows)


def _acts(given: Iterable[str]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise Invalid('`allow` and `ask` are lists of acts, such as ["emit"]')
    return [*given]


def _require_text(source: object, command: str) -> None:
    names_a_file = isinstance(source, str) and source.endswith(".rune") and os.path.isfile(source)
    if names_a_file or isinstance(source, os.PathLike):
        raise Invalid(f"`{command}` takes a program's text, and not its path; read the file first")
