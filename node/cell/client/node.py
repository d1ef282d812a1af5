"""The commands of a node. Under `cell.open_async` each method is awaited."""

import builtins
import os
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from cell.backup.commands import Export, Exported, Import, Imported
from cell.client import batches
from cell.client.methods import Awaited, Blocking, Driven, command_method, flow_method
from cell.worker.steps import Flow
from cell_engine.acts import WaitStatus
from cell_engine.commands import listing
from cell_engine.commands.base import Progress
from cell_engine.commands.creating import Create, CreatedView
from cell_engine.commands.effects import Settlement
from cell_engine.commands.queries import Identify
from cell_engine.commands.verifying import Verification, Verify
from cell_model import Noun
from cell_model.errors import Invalid

H = TypeVar("H")
P = ParamSpec("P")

FROM_SOURCE: Any = object()  # Null is a state like any other, so it cannot stand for "not given".


class Found(NamedTuple):
    """A cell that a handle is to be made for."""

    id: str
    created: CreatedView | None = None


class BlockingNode(Blocking, Generic[H]):
    """Marks a node for threads, whose handles are of the type `H`."""


class AwaitedNode(Awaited, Generic[H]):
    """Marks a node for asyncio, whose handles are of the type `H`."""


class handle_method(flow_method[P, Found]):
    """A method that gives a handle of the node's own kind. Its flow ends with `_handle`."""

    @overload  # type: ignore[override]
    def __get__(self, instance: BlockingNode[H], owner: type) -> Callable[P, H]: ...
    @overload
    def __get__(self, instance: AwaitedNode[H], owner: type) -> Callable[P, Coroutine[Any, Any, H]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        raise NotImplementedError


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
        return self._handle(Found((yield from self._session.ask(Identify(), reference)).cell))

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
    ) -> Flow[Any]:
        """Make a cell from rune source text. With a `name` or a `nonce`, the same call gives the same cell again."""
        if any(isinstance(acts, str) or not isinstance(acts, Iterable) for acts in (allow, ask)):
            raise Invalid('`allow` and `ask` are lists of acts, such as ["emit"]')
        if _is_path(source):
            raise Invalid("`create` takes a program's text, and not its path; read the file first")
        given = [] if initial is FROM_SOURCE else [initial]
        view = yield from self._session.ask(Create(source, file, given, [*allow], [*ask], steps, name, nonce))
        return self._handle(Found(view.cell, view))

    tenants = command_method(listing.ListTenants)

    @flow_method
    def list(
        self, *, status: listing.ListFilter | None = None, faulted: bool = False, states: bool = True
    ) -> Flow[builtins.list[listing.CellRow]]:
        """The tenant's cells. `faulted` keeps those whose last event faulted, or whose message bounced."""
        pages = yield from self._all_pages(listing.ListCells(status, faulted, states))
        return [row for page in pages for row in page.cells]

    @flow_method
    def pending(
        self, *, act: str | None = None, status: WaitStatus | None = None
    ) -> Flow[builtins.list[listing.PendingRow]]:
        """The open operations of all the tenant's cells."""
        pages = yield from self._all_pages(listing.ListPending(act, status))
        return [row for page in pages for row in page.operations]

    def _all_pages(self, first: listing.ListCells | listing.ListPending) -> Flow[builtins.list[Any]]:
        pages: builtins.list[Any] = [(yield from self._session.ask(first))]
        while pages[-1].next is not None:
            pages.append((yield from self._session.ask(replace(first, after=pages[-1].next))))
        return pages

    @flow_method
    def verify(self, *, head: str | None = None, progress: Progress | None = None) -> Flow[Verification]:
        """Check every cell and every index, or raise `Corrupt`. No effect runs."""
        return self._session.ask(Verify(head), None, progress)

    @flow_method
    def export(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Flow[Exported]:
        """Write the whole store, as of one moment, to a bundle. If a tenant was named, only its cells."""
        return self._session.ask(Export(os.path.abspath(path)), None, progress)

    @flow_method
    def import_(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Flow[Imported]:
        """Add a bundle's cells, all or none. Those with work in flight arrive paused, and are listed as `paused`."""
        return self._session.ask(Import(os.path.abspath(path)), None, progress)

    @flow_method
    def settle(self, rows: Iterable[dict[str, Any]]) -> Flow[Settlement]:
        """Settle many attempts. Each row is one of `pending`'s, with a `value`, a `reason` or `retry: True` added.

        A row that is refused does not stop the others; the answer lists it under `refused`, counted from 1.
        """
        return batches.settle(self._session, rows)


def _is_path(source: object) -> bool:
    return isinstance(source, os.PathLike) or (
        isinstance(source, str) and source.endswith(".rune") and os.path.isfile(source)
    )
