"""The commands of a node. Under `cell.open_async` each method is awaited."""

import os
from collections.abc import Iterable
from itertools import islice
from typing import Any, Generic, TypeVar

from cell.core.request import Progress
from cell.flows import BATCH_EVENTS, Flow, Session
from cell.handle import Answer
from cell.view import Row, View
from cell_model import Noun
from cell_model.errors import Invalid

Made = TypeVar("Made")
Rows = TypeVar("Rows")

FROM_SOURCE: Any = object()  # null is a state like any other, so it cannot stand for "not given"


class BaseNode(Generic[Answer, Made, Rows]):
    _session: Session

    @property
    def tenant_id(self) -> str:
        return self._session.tenant

    @property
    def cache_directory(self) -> str | None:
        """Where files derived from the store belong, such as an index. It may not exist yet, and tenants share it.

        It is inside the store's directory, or for an address in the user's cache. A store object has none.
        """
        return self._session.cache

    def _drive(self, flow: Flow[Any]) -> Any:
        raise NotImplementedError

    def _handle(self, id: str, created: View | None) -> Any:
        raise NotImplementedError

    def _handle_from(self, flow: Flow[View], made: bool) -> Made:
        def find() -> Flow[Any]:
            view = yield from flow
            return self._handle(view.raw["cell"], view if made else None)

        return self._drive(find())  # type: ignore[no-any-return]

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
    ) -> Made:
        """Make a cell from rune source text. With a `name` or a `nonce`, the same call gives the same cell again."""
        if any(isinstance(acts, str) or not isinstance(acts, Iterable) for acts in (allow, ask)):
            raise Invalid('`allow` and `ask` are lists of acts, such as ["emit"]')
        if isinstance(source, os.PathLike) or (
            isinstance(source, str) and source.endswith(".rune") and os.path.isfile(source)
        ):
            raise Invalid("`create` takes a program's text, and not its path; read the file first")
        flow = self._session.ask(
            "create", None, source=source, file=file, values=[] if initial is FROM_SOURCE else [initial],
            allow=[*allow], ask=[*ask], steps=steps, name=name, nonce=nonce,
        )  # fmt: skip
        return self._handle_from(flow, made=True)

    def cell(self, reference: str) -> Made:
        """The cell with this id, prefix of an id, or name."""
        return self._handle_from(self._session.ask("identify", reference), made=False)

    def list(self, *, status: str | None = None, faulted: bool = False, states: bool = True) -> Rows:
        """The tenant's cells. `faulted` keeps those whose last event faulted, or whose message bounced."""
        return self._rows(self._session.collect("cells", "cells", status=status, faulted=faulted, states=states))

    def pending(self, *, act: str | None = None, status: str | None = None) -> Rows:
        """The open operations of all the tenant's cells."""
        return self._rows(self._session.collect("pending", "operations", act=act, status=status))

    def tenants(self) -> Answer:
        """The names of those that have a cell, as `tenants`. If a tenant was named, only that one."""
        return self._drive(self._session.ask("tenants", None))  # type: ignore[no-any-return]

    def _rows(self, flow: Flow[Any]) -> Rows:
        def wrap() -> Flow[Any]:
            return [Row(row) for row in (yield from flow)]

        return self._drive(wrap())  # type: ignore[no-any-return]

    def verify(self, *, head: str | None = None, progress: Progress | None = None) -> Answer:
        """Check every cell and every index, or raise `Corrupt`. No effect runs."""
        return self._work_through("verify", progress, head=head)

    def export(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Answer:
        """Write the whole store, as of one moment, to a bundle. If a tenant was named, only its cells."""
        return self._work_through("export", progress, path=os.path.abspath(path))

    def import_(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Answer:
        """Add a bundle's cells, all or none. Those with work in flight arrive paused, and are listed as `paused`."""
        return self._work_through("import_bundle", progress, path=os.path.abspath(path))

    def _work_through(self, command: str, progress: Progress | None, **arguments: Any) -> Answer:
        return self._drive(self._session.work_through(command, None, progress, **arguments))  # type: ignore[no-any-return]

    def settle(self, rows: Iterable[dict[str, Any]]) -> Answer:
        """Settle many attempts. Each row is one of `pending`'s, with a `value`, a `reason` or `retry: True` added.

        A row that is refused does not stop the others; the answer lists it under `refused`, counted from 1.
        """
        return self._drive(self._settle(iter(rows)))  # type: ignore[no-any-return]

    def _settle(self, rows: Any) -> Flow[View]:
        from cell.core.settling import ROW_FIELDS

        done, refused = 0, []
        while batch := [*islice(rows, BATCH_EVENTS)]:
            slim = [{k: row[k] for k in ROW_FIELDS if k in row} if isinstance(row, dict) else None for row in batch]
            reply = yield self._session.request("settle", None, values=slim)
            refused += [refusal | {"row": done + refusal["row"] + 1} for refusal in reply["refused"]]
            done += len(batch)
        return self._session.view({"settled": done - len(refused), "refused": refused})
