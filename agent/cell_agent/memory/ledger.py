"""The cells that hold a tenant's memory.

One cell, the ledger, holds every row, so any change is one commit, and one state tells a reader all there is.
History is for good, though, and a turn must not be. So a turn's row has only a key, and its text is put under that
key in a cell of the scope's own, before the row is added. Closing the scope purges that cell.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar

import cell
from cell import Handle, Node, Part, Row
from cell_agent.own import own_cell

T = TypeVar("T")

NAME = "agent memory"
TEXTS = """\
/// The text of one scope's turns. It is purged when the scope closes.
initial {};
if !starts_with(~origin, "admin:") { fail("only the memory may write here") }
let texts = ~mem;
rebind texts[event.key] = event.text;
texts
"""
BATCH_ROWS, BATCH_CHARACTERS = 500, 1_000_000


class Moment(NamedTuple):
    """The ledger as of one commit."""

    state: Part
    cell: str
    position: int
    commit: str


NOTHING = Moment(Part(None), "", -1, "")


class Ledger:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._handle: Handle | None = None

    def _find(self) -> Handle:
        self._handle = self._handle or own_cell(self.node, NAME, "ledger.rune")
        return self._handle

    def read(self, at: int | None = None) -> Moment:
        """Gives `NOTHING` if there is no such commit, or nothing was ever written."""
        try:
            view = self._find().inspect(at)
        except cell.NotFound:
            self._handle = None
            return NOTHING
        return Moment(view.part(), view.cell, view.head["index"], view.head["commit"])

    def write(self, op: str, nonce: str | None = None, **change: Any) -> tuple[Any, Row]:
        """Gives the answer, and the receipt of a commit that has the change."""
        try:
            handle = self._find()
        except cell.NotFound:
            source = files(__package__).joinpath("ledger.rune").read_text("utf-8")
            handle = self.node.create(source, name=NAME, file="ledger.rune")
        view = handle.submit({"op": op, **change}, nonce=nonce, origin="admin:memory")
        if refusal := view.reply.get("refusal"):
            raise cell.Error.from_json(refusal)
        return view.reply["answer"], Row(view.get("receipt") or {"cell": view.cell, **view.head})

    # The text of turns

    def _texts(self, scope: str) -> Handle:
        try:
            return self.node.cell(f"{NAME} {scope}")
        except cell.NotFound:
            return self.node.create(TEXTS, name=f"{NAME} {scope}", file="texts.rune")

    def keep_text(self, scope: str, key: str, text: dict[str, Any], nonce: str | None) -> None:
        self._require_open(scope)
        try:
            self._texts(scope).submit({"key": key, "text": text}, nonce=nonce, origin="admin:memory text")
        except cell.Error:
            self._require_open(scope)
            raise

    def with_texts(self, scope: str, turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Gives none if the scope has closed since the rows were read."""
        try:
            texts = self.node.cell(f"{NAME} {scope}").inspect().part() if turns else Part(None)
            return [turn | texts[turn["text"]].value for turn in turns]
        except cell.Error:
            if self._status(scope) == "open":
                raise
            return []

    def _status(self, scope: str) -> Any:
        return self.read().state["scopes"][scope]["status"].value

    def _require_open(self, scope: str) -> None:
        match self._status(scope):
            case None:
                raise cell.NotFound(f"there is no scope {scope!r}")
            case "closed":
                raise cell.Lifecycle(f"the scope {scope!r} is closed; make a new one")

    def erase_closed(self) -> int:
        """Purge the cells of closed scopes, including any that a killed process left."""
        scopes = list(self.read().state["erasing"])
        for scope in scopes:
            # Made even if it had no turn, so that its id is spent and a late turn cannot make it.
            with suppress(cell.Conflict, cell.NotFound):
                texts = self._texts(scope)
                with suppress(cell.Lifecycle):
                    texts.retire()
                texts.purge()
            self.write("erased", id=scope)
        return len(scopes)


def batches(rows: Iterable[T]) -> Iterator[list[T]]:
    """Each fits in one event."""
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
