"""Commands that read one cell, as it is or as it was."""

from dataclasses import KW_ONLY
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cell_engine import checks, keys, views
from cell_engine.answers import SOMETIMES, Answer, OpenRow, Row
from cell_engine.commands.base import CommitIndex, Holder, Progress, Query, Request, States, StoreCommand, find_target
from cell_engine.history import fields, reading
from cell_engine.history.fold_faults import FaultKind, entries
from cell_engine.lookup import Unborn, address_for
from cell_engine.turn import Turn
from cell_engine.views import Inspection
from cell_model import Noun
from cell_model.errors import Invalid

FAULTS_SHOWN = 20


class Inspect(Query[Inspection], name="inspect"):
    """The cell now, or as the commit with the index `at` left it."""

    route = "GET /cells/{cell}"
    quick = True

    at: CommitIndex = None

    def read(self, turn: Turn) -> Inspection:
        return views.inspection(turn if self.at is None else reading.at(turn, self.at))


class Identity(Answer):
    """A cell's whole id, and the index of its latest commit, which is -1 for an actor that has had no event."""

    cell: str
    index: int
    is_workflow: bool


class Identify(StoreCommand[Identity], name="identify"):
    """The cell that an id, a prefix or a name stands for."""

    role = "reader"
    quick = True

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> Identity:
        try:
            cell = holder.read(find_target(holder.store, request)).cell
        except Unborn:
            id = address_for(request.tenant, request.cell or "")[-keys.ID_BYTES :]
            return Identity(cell=id.hex(), index=-1, is_workflow=False)
        return Identity(cell=cell.hex, index=cell.index, is_workflow=cell.is_workflow)


class RecordRow(OpenRow):
    """A record. specs/store.md gives the fields of each kind."""

    kind: str
    id: str


class CommitRow(Row):
    """A commit, with its records."""

    index: int
    commit: str
    parent: str | None
    at: int
    records: list[RecordRow]


class HistoryPage(Answer):
    """Some commits of a cell, oldest first."""

    cell: str
    history: list[CommitRow]
    next: int | None


class History(Query[HistoryPage], name="history"):
    """A page of commits. Pass its `next` as `after` for the following one."""

    route = "GET /cells/{cell}/history"

    after: int | None = None
    limit: int = 50
    _: KW_ONLY
    states: States = True

    def read(self, turn: Turn) -> HistoryPage:
        return HistoryPage(**reading.page(turn, self.after, self.limit, self.states))


class Shown(Answer):
    """A commit, a record or a piece of code. Its further fields depend on its kind."""

    cell: str
    kind: str
    id: str
    links: dict[str, Any]
    records: list[RecordRow] = SOMETIMES

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Show(Query[Shown], name="show"):
    """A commit, a record or a source, by its particle or a prefix of that."""

    route = "GET /cells/{cell}/records/{particle}"

    particle: str

    def read(self, turn: Turn) -> Shown:
        return Shown(**reading.show(turn, self.particle))


class ChangeRow(Row):
    """One path of a state that changed."""

    path: list[str | int]
    change: Literal["added", "removed", "changed"]
    before: Noun = SOMETIMES
    after: Noun = SOMETIMES


class Changes(Answer, also={"from": int}):
    """How a state changed between two commits."""

    cell: str
    to: int
    changes: list[ChangeRow]


class Diff(Query[Changes], name="diff"):
    """The paths of the state that changed between two commits."""

    route = "GET /cells/{cell}/diff"
    spelled = {"start": "from", "end": "to"}

    start: int
    end: int

    def read(self, turn: Turn) -> Changes:
        return Changes(**reading.changes(turn, self.start, self.end))


class FieldChange(Row):
    """A commit that changed a field. It has no `value` if the field was removed there, or if it is large."""

    index: int
    at: int
    value: Noun = SOMETIMES
    large_value: dict[str, Any] = SOMETIMES


class FieldChanges(Answer):
    """Some changes of one field, newest first. A page may be empty and still have a `next`."""

    cell: str
    changes: list[FieldChange]
    next: int | None


class FindChanges(Query[FieldChanges], name="changes"):
    """The commits at which one field of the state changed. Pass a page's `next` as `before` for older ones."""

    route = "GET /cells/{cell}/changes"

    path: Annotated[list[Any], 'The keys and positions that lead to the field, as in ["orders", 0, "total"].']
    before: CommitIndex = None
    limit: int = 50

    def read(self, turn: Turn) -> FieldChanges:
        if not isinstance(self.path, list | tuple) or not all(map(_is_step, self.path)):
            raise Invalid('`path` is a list of keys and positions, as in ["orders", 0, "total"]')
        end = turn.cell.index + 1
        before = end if self.before is None else min(end, checks.count(self.before, "`before`"))
        versions, following = fields.changes(turn, self.path, before, checks.count(self.limit, "`limit`", 1))
        return FieldChanges(cell=turn.cell.hex, changes=[*map(_describe_version, versions)], next=following)


def _is_step(step: object) -> bool:
    return type(step) is str or (type(step) is int and step >= 0)


def _describe_version(version: fields.Version) -> FieldChange:
    row = FieldChange(index=version.number, at=version.at)
    if version.value is not fields.ABSENT:
        row["value"] = version.value
        reading.name_large_values(row)
    return row


class ListedFault(Row):
    """A fault that is listed until it is dismissed. `index` is that of the commit which listed it."""

    kind: FaultKind
    event: str
    reason: str
    index: int
    half_done: bool


class CellFaults(Answer):
    """Some of a cell's listed faults."""

    cell: str
    faults: list[ListedFault]


class ReadFaults(Query[CellFaults], name="cell_faults"):
    """Up to twenty of the faults that `dismiss` would clear."""

    route = "GET /cells/{cell}/faults"

    def read(self, turn: Turn) -> CellFaults:
        faults = [
            ListedFault(
                kind=each.kind, event=each.event.hex(), reason=each.reason, index=each.commit, half_done=each.half_done
            )
            for each in islice(entries(turn), FAULTS_SHOWN)
        ]
        return CellFaults(cell=turn.cell.hex, faults=faults)


class Chunk(Answer):
    """The bytes of a chunk, or None if the cell has no such chunk."""

    data: bytes | None


class ReadChunk(Query[Chunk], name="chunk"):
    """A piece of a large value. An answer names such a value, and a client fetches what is read of it."""

    particle: str

    def read(self, turn: Turn) -> Chunk:
        return Chunk(data=turn.get(turn.cell.prefix + keys.CHUNKS + checks.particle(self.particle, "`particle`")))
