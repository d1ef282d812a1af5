"""The cell that holds a tenant's memory.

One cell, the ledger, holds every row, so any change is one commit, and one state tells a reader all there is. A cell's
history cannot be edited, so an erasure replaces the ledger with a successor. A second cell, the pointer, names the
current one.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar

import cell
from cell import Handle, Node, Part, Row
from cell_agent.memory.entities import LONGEST_LABEL, check_text
from cell_agent.memory.owners import Owner, Stored
from cell_agent.own import MEMORY, STATES, own_cell

T = TypeVar("T")

FORMAT = 2
POINTER = f"{MEMORY} pointer"
POINTER_SOURCE = """\
/// Which cell holds the agent memory, and which ones an erasure has replaced.
initial {current: null, replaced: []};
if !starts_with(~origin, "admin:") { fail("only the memory may write here") }
if contains(~mem.replaced, event.previous) { return ~mem }
({current: event.current, replaced: push(~mem.replaced, event.previous)})
"""
ORIGIN = "admin:memory"
BATCH_ROWS, BATCH_CHARACTERS = 500, 1_000_000


class Moment(NamedTuple):
    """The ledger as of one commit."""

    state: Part
    cell: str
    position: int
    commit: str
    # An erasure is replacing the ledger with this id. It is this cell's, or that of the one before until its purge.
    sealed: str | None = None


class Written(NamedTuple):
    answer: Any
    receipt: Row


NOTHING = Moment(Part(None), "", -1, "")


def moment_of(handle: Handle, at: int | None = None) -> Moment:
    view = handle.inspect(at)
    state = view.part()
    return Moment(state, view.cell, view.head["index"], view.head["commit"], state["sealed"].value)


def send(handle: Handle, event: Mapping[str, Any], nonce: str | None = None) -> Written:
    view = handle.submit(dict(event), nonce=nonce, origin=ORIGIN)
    if refusal := view.reply.get("refusal"):
        raise cell.Error.from_json(refusal)
    return Written(view.reply["answer"], Row(view.get("receipt") or {"cell": view.cell, **view.head}))


def digest(value: object) -> str:
    try:
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
    except (TypeError, ValueError, RecursionError) as error:
        raise cell.Invalid(f"memory holds only JSON data: {error}") from None


class Ledger:
    def __init__(self, node: Node, finish_erasure: Callable[["Ledger"], None]) -> None:
        self.node, self._finish_erasure = node, finish_erasure
        self._handle: Handle | None = None

    # Finding it

    def pointer(self) -> Handle:
        try:
            return own_cell(self.node, POINTER, "pointer.rune")
        except cell.NotFound:
            return self.node.create(POINTER_SOURCE, name=POINTER, file="pointer.rune")

    def replaced(self) -> list[str]:
        """The ids of the ledgers before this one."""
        return list(self.pointer().inspect().state["replaced"])

    def _locate(self) -> Handle | None:
        for _ in range(2):  # An erasure may purge the cell between the two steps of a look-up.
            with suppress(cell.NotFound):
                if current := own_cell(self.node, POINTER, "pointer.rune").inspect().state["current"]:
                    return self.node.cell(current)
            with suppress(cell.NotFound):
                return own_cell(self.node, MEMORY, "ledger.rune")
        return None

    def _current(self) -> tuple[Handle | None, Moment]:
        while handle := self._handle or self._locate():
            try:
                now = moment_of(handle)
                if (format := now.state["format"].value) is None:
                    self._prepare(handle, now)
                    continue
                if now.sealed == now.cell and (latest := self._locate()) and latest.id != handle.id:
                    self._handle = latest
                    continue
            except cell.Error:
                # An erasure may have purged the cell, even between two reads of its state.
                if (latest := self._locate()) and latest.id == handle.id:
                    raise
                self._handle = latest
                continue
            if format > FORMAT:
                raise cell.Invalid("this memory was written by a newer version of cell; upgrade to read it")
            self._handle = handle
            return handle, now
        return None, NOTHING

    def _prepare(self, handle: Handle, now: Moment) -> None:
        """Start a new ledger, or bring one of the first format up to date. Each step can be repeated."""
        self.pointer()
        if now.state:
            handle.upgrade(_source(), file="ledger.rune")
        for table in ("trajectories", "scopes", "artifacts", "notes"):
            for rows in batches(now.state[table][id].value for id in now.state[table]):
                send(handle, {"op": "index", "table": table, "ids": [row["id"] for row in rows]})
        ready = {"format": FORMAT, "summary": first_format_summary(now.state), "snapshots": self._saved_states()}
        send(handle, {"op": "ready", **ready})

    def _saved_states(self) -> dict[str, Stored]:
        """The first format did not list its snapshots, and an erasure must know those that saved states use."""
        try:
            saved = own_cell(self.node, STATES, "states.rune").inspect().state["saved"].values()
        except (cell.NotFound, cell.Conflict):
            return {}
        snapshots = [state["memory"] for state in saved if state["memory"] and state["memory"]["index"] >= 0]
        return {snapshot["particle"]: {"index": snapshot["index"], "draft": False} for snapshot in snapshots}

    # Reading

    def read(self) -> Moment:
        """Return the latest commit, or `NOTHING` if nothing was ever written."""
        return self._current()[1]

    def read_at(self, now: Moment, index: int) -> Moment:
        """An earlier commit of the same cell. Gives `NOTHING` if it has no such commit."""
        return moment_of(self.node.cell(now.cell), index) if 0 <= index <= now.position else NOTHING

    def reading(self, read: Callable[[Moment], T]) -> T:
        """A state is loaded as it is read, so the reader starts again if an erasure purges it meanwhile."""
        while True:
            now = self.read()
            try:
                return read(now)
            except cell.Error:
                if self.read().cell == now.cell:
                    raise

    # Writing

    def write(self, op: str, **change: Any) -> Written:
        return self.change(lambda now: {"op": op, **change})

    def change(
        self, plan: Callable[[Moment], Mapping[str, Any]], nonce: str | None = None, request: object = None
    ) -> Written:
        """Commit the event that `plan` makes from the current state. A `nonce` binds to the caller's `request`.

        A repeat answers with only the `id` of its row.
        """
        once = None
        if nonce is not None:
            once = {"nonce": digest(check_text("nonce", nonce, LONGEST_LABEL)), "request": digest([nonce, request])}
        while True:
            handle, now = self._current()
            if handle is None:
                plan(now)  # A write that is refused makes no cell.
                self.node.create(_source(), name=MEMORY, file="ledger.rune")
            elif now.sealed:
                self._finish_erasure(self)
            else:
                try:
                    if once and (earlier := now.state["nonces"][once["nonce"]].value):
                        return _repeated(now, earlier, once)
                    return send(handle, {**plan(now), **({"once": once} if once else {})}, nonce)
                except cell.Error:
                    latest = self.read()
                    if latest.cell == now.cell and not latest.sealed:
                        raise


def _source() -> str:
    return files(__package__).joinpath("ledger.rune").read_text("utf-8")


def _repeated(now: Moment, earlier: Stored, once: Stored) -> Written:
    if earlier["request"] != once["request"]:
        raise cell.Conflict("the nonce was used for another write; give each write its own")
    return Written({"id": earlier["id"]}, Row(cell=now.cell, index=now.position, commit=now.commit))


def first_format_summary(state: Part) -> Stored | None:
    """The first format had one hot tier, with no owner. This is the row that stands for it."""
    entries = [{**entry, "serial": 0, "sources": [], "notes": []} for entry in state["hot"].value or ()]
    return {"id": Owner().key, **Owner()._asdict(), "entries": entries} if entries else None


def batches(rows: Iterable[T]) -> Iterator[list[T]]:
    """Split rows into lists that each fit in one event."""
    batch: list[T] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(repr(row))
        if len(batch) == BATCH_ROWS or size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
