"""Adding, reading, listing, changing and deleting rows."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import cell
from cell import Part, Row
from cell.server import Field, read_body
from cell_agent.memory.entities import LONGEST_LABEL, TURN, Entity, check_text, is_expired
from cell_agent.memory.ledger import Ledger
from cell_agent.memory.tiers import Counter

Stored = dict[str, Any]

PAGING = {"after": Field(str, None, "The `next` of the page before."), "limit": Field(int, 100, least=1, most=1000)}
ERASED = ("role", "content", "name", "metadata")  # of a turn: these stay out of the ledger


def listing(entity: Entity) -> dict[str, Field]:
    return PAGING | ({entity.parent: Field(str, None)} if entity.parent else {})


class Table:
    """Each write gives the row with a `receipt`. Repeated under the same `nonce`, it is applied once."""

    def __init__(self, ledger: Ledger, entity: Entity) -> None:
        self._ledger, self.entity = ledger, entity

    def add(self, *, nonce: str | None = None, **fields: Any) -> Row:
        return self._show(*self._write("add", nonce, fields=self.entity.new(fields)))

    def get(self, id: str) -> Row:
        return self._show(self._find(id))

    def list(self, *, after: str | None = None, limit: int = 100, **parent: str | None) -> Row:
        """A page, oldest first, under the table's name. Pass its `next` as `after` for the following one."""
        query = read_body(listing(self.entity), {"after": after, "limit": limit, **parent})
        state = self._ledger.read().state
        owner = query.get(self.entity.parent or "")
        ids = (state[self.entity.table] if owner is None else state["children"][owner]).keys(after)
        rows = [*islice(self._living(state, ids), query["limit"] + 1)]
        page, rest = rows[: query["limit"]], rows[query["limit"] :]
        shown = [self._show(row) for row in self.complete(page)]
        return Row({self.entity.table: shown, "next": page[-1]["id"] if rest else None})

    def __iter__(self) -> Iterator[Row]:
        """Every row, as of one commit."""
        state = self._ledger.read().state
        return map(self._show, self.complete(self._living(state, state[self.entity.table])))

    def update(self, id: str, *, nonce: str | None = None, **fields: Any) -> Row:
        """Change the given fields. None stands for one that is not given."""
        changes = self.entity.changes(fields)
        self._find(id)
        return self._show(*self._write("update", nonce, id=id, fields=changes))

    def delete(self, id: str, *, nonce: str | None = None) -> Row:
        """Delete a row, and all that belongs to it."""
        _, receipt = self._write("delete", nonce, id=check_text("id", id, LONGEST_LABEL))
        self._ledger.erase_closed()
        return Row({"id": id, f"{self.entity.kind}_id": id, "deleted": True, "receipt": receipt})

    def complete(self, rows: Iterable[Stored]) -> Iterable[Stored]:
        """The ledger's rows, with whatever of them is kept elsewhere."""
        return rows

    def _write(self, op: str, nonce: str | None, **change: Any) -> tuple[Any, Row]:
        return self._ledger.write(op, nonce, table=self.entity.table, **change)

    def _living(self, state: Part, ids: Iterable[str]) -> Iterator[Stored]:
        table = state[self.entity.table]
        return (row for id in ids if (row := table[id].value) and not is_expired(row))

    def _find(self, id: str) -> Stored:
        for row in self.complete(self._living(self._ledger.read().state, [check_text("id", id, LONGEST_LABEL)])):
            return row
        raise cell.NotFound(f"there is no {self.entity.kind} {id!r}")

    def _show(self, row: Stored, receipt: Row | None = None) -> Row:
        shown = self.entity.show(row, self._ledger.node.tenant_id)
        return Row(shown, receipt=receipt) if receipt else shown


class Turns(Table):
    def __init__(self, ledger: Ledger, count: Counter, added: Callable[[str], None]) -> None:
        super().__init__(ledger, TURN)
        self._count, self._added = count, added

    def add(self, *, nonce: str | None = None, **fields: Any) -> Row:
        turn = self._keep("add", self.entity.new(fields), nonce)
        self._added(turn.scope_id)
        return turn

    def update(self, id: str, *, nonce: str | None = None, **fields: Any) -> Row:
        changes, old = self.entity.changes(fields), self._find(id)
        return self._keep("update", {name: old[name] for name in self.entity.fields} | changes, nonce, id=id)

    def _keep(self, op: str, turn: Stored, nonce: str | None, **which: str) -> Row:
        text = {name: turn.pop(name) for name in ERASED}
        seed = os.urandom(16) if nonce is None else check_text("nonce", nonce, LONGEST_LABEL).encode()
        key = hashlib.sha256(seed).hexdigest()[:24]
        self._ledger.keep_text(turn["scope_id"], key, text, nonce)
        row, receipt = self._write(
            op, nonce, fields=turn | {"text": key, "tokens": self._count(text["content"])}, **which
        )
        return self._show(row | text, receipt)

    def complete(self, rows: Iterable[Stored]) -> Iterator[Stored]:
        for scope, turns in groupby(rows, lambda turn: turn["scope_id"]):
            yield from self._ledger.with_texts(scope, [*turns])
