"""Adding, reading, listing, changing and deleting rows."""

import hashlib
import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import cell
from cell import Part, Row
from cell.server import Field, read_body
from cell_agent.memory import texts
from cell_agent.memory.entities import ENTITIES, LONGEST_LABEL, TURN, Entity, check_text, is_current, is_expired
from cell_agent.memory.ledger import Ledger, Moment, Written
from cell_agent.memory.owners import ASKER, Owner, Stored, inherit
from cell_agent.memory.tiers import Counter

PAGING = {"after": Field(str, None, "The `next` of the page before."), "limit": Field(int, 100, least=1, most=1000)}
ACCESS = ASKER | {"all_owners": Field(bool, False, "Whoever owns it. This needs the role admin.")}
SUPERSEDED = {"superseded": Field(bool, False, "Also the notes that were corrected.")}
ERASED = ("role", "content", "name", "metadata")  # These fields of a turn stay out of the ledger.

Asker = Owner | None  # None is an administrator, who reaches every owner's rows.


def access(entity: Entity) -> dict[str, Field]:
    """The fields that say who asks."""
    return ACCESS if entity.owned else {}


def listing(entity: Entity) -> dict[str, Field]:
    parent = {entity.parent: Field(str, None)} if entity.parent else {}
    return PAGING | access(entity) | parent | (SUPERSEDED if entity.kind == "note" else {})


def asker_of(given: Mapping[str, Any]) -> Asker:
    asked = read_body(ACCESS, dict(given))
    owner = Owner.named(asked["user_id"], asked["agent_id"])
    if asked["all_owners"] and any(owner):
        raise cell.Invalid("give either `all_owners` or an owner")
    return None if asked["all_owners"] else owner


def not_found(kind: str, id: str) -> cell.NotFound:
    """It reads the same whether the row is absent or another's."""
    return cell.NotFound(f"there is no {kind} {id!r}. If it is a person's, give their `user_id`")


class Table:
    """Each write gives the row with a `receipt`. Repeated under the same `nonce`, it is applied once.

    Every method but `add` takes `user_id` and `agent_id`, to say who asks, or else `all_owners=True`.
    """

    def __init__(self, ledger: Ledger, entity: Entity) -> None:
        self._ledger, self.entity = ledger, entity

    def add(self, *, nonce: str | None = None, **fields: Any) -> Row:
        new = self.entity.new(fields)
        return self._show_written(self._change("add", lambda now: self._adding(now.state, new), nonce, new))

    def get(self, id: str, **who: Any) -> Row:
        asker = self._asker(who)
        return self._show(self._ledger.reading(lambda now: self._find(now.state, id, asker)))

    def list(self, **asked: Any) -> Row:
        """A page, oldest first, under the table's name. Pass its `next` as `after` for the following one."""
        query = read_body(listing(self.entity), asked)
        asker = self._asker({name: query[name] for name in access(self.entity)})

        def read(now: Moment) -> Row:
            rows = [*islice(self._listed(now.state, query, asker), query["limit"] + 1)]
            page, rest = rows[: query["limit"]], rows[query["limit"] :]
            shown = [self._show(row) for row in self.complete(page)]
            return Row({self.entity.table: shown, "next": page[-1]["id"] if rest else None})

        return self._ledger.reading(read)

    def __iter__(self) -> Iterator[Row]:
        """Every owner's rows, as of one commit."""
        return map(self._show, self._ledger.reading(lambda now: [*self.complete(self._listed(now.state, {}, None))]))

    def update(self, id: str, *, nonce: str | None = None, **fields: Any) -> Row:
        """Change the given fields. None stands for one that is not given."""
        asker, changes = self._split(fields)

        def plan(now: Moment) -> Stored:
            old = self._find(now.state, id, asker, changing=True)
            return {"id": id, "fields": changes, **self._consequences(now.state, old, changes)}

        return self._show_written(self._change("update", plan, nonce, [id, changes, asker]))

    def delete(self, id: str, *, nonce: str | None = None, **who: Any) -> Row:
        """Delete a row, and all that belongs to it. History still has it; `Memory.forget` erases."""
        asker = self._asker(who)

        def plan(now: Moment) -> Stored:
            old = self._find(now.state, id, asker, changing=True, expired_too=True)
            return {"id": id, **self._consequences(now.state, old, None)}

        receipt = self._change("delete", plan, nonce, [id, asker]).receipt
        texts.erase_closed(self._ledger)
        return Row({"id": id, f"{self.entity.kind}_id": id, "deleted": True, "receipt": receipt})

    def complete(self, rows: Iterable[Stored]) -> Iterable[Stored]:
        """The ledger's rows, with whatever of them is kept elsewhere."""
        return rows

    # Writing

    def _adding(self, state: Part, fields: Stored) -> Stored:
        """The rest of the event that adds a row."""
        if not self.entity.owned:
            return {"fields": fields}
        parents = [self._parent(state, fields[self.entity.parent])] if self.entity.parent else []
        return {"fields": inherit(fields, parents)}

    def _consequences(self, state: Part, old: Stored, changes: Stored | None) -> Stored:
        """What else an event must do when it changes a row or, without `changes`, deletes it."""
        return {}

    def _change(self, op: str, plan: Callable[[Moment], Stored], nonce: str | None, request: object) -> Written:
        common = {"op": op, "table": self.entity.table}
        return self._ledger.change(lambda now: common | plan(now), nonce, [common, request])

    def _split(self, fields: Stored) -> tuple[Asker, Stored]:
        who = {name: fields.pop(name) for name in access(self.entity) if name in fields}
        return self._asker(who), self.entity.changes(fields)

    # Reading

    def _asker(self, who: Mapping[str, Any]) -> Asker:
        read_body(access(self.entity), dict(who))
        return asker_of(who) if self.entity.owned else None

    def _parent(self, state: Part, id: str) -> Stored:
        entity = ENTITIES[(self.entity.parent or "").removesuffix("_id")]
        parent: Stored | None = state[entity.table][id].value
        if parent is None:
            raise cell.NotFound(f"there is no {entity.kind} {id!r}")
        return parent

    def _listed(self, state: Part, query: Stored, asker: Asker) -> Iterator[Stored]:
        table, parent = state[self.entity.table], query.get(self.entity.parent or "")
        # Trajectories, and the children of a parent that is named, are listed for any agent unless one is given.
        any_agent = parent is not None or self.entity.kind == "trajectory"
        if parent is not None:
            kind = (self.entity.parent or "").removesuffix("_id")
            if asker and not asker.reaches(state[ENTITIES[kind].table][parent].value or {}):
                raise not_found(kind, parent)
            indexes = [state["children"][parent]]
        elif asker is None or self.entity is TURN:
            indexes = [table]
        else:
            agents = [*state["owned"]] if any_agent and not asker.agent_id else {"", asker.agent_id or ""}
            users = {"", asker.user_id or ""}
            indexes = [state["owned"][agent][self.entity.table][user] for agent in agents for user in users]
        for id in heapq.merge(*(index.keys(query.get("after")) for index in indexes)):
            row = table[id].value
            wanted = row and (not is_expired(row) if query.get("superseded") else is_current(row))
            if wanted and (asker is None or (asker.reaches(row) if any_agent else asker.finds(row))):
                yield row

    def _find(self, state: Part, id: str, asker: Asker, *, changing: bool = False, expired_too: bool = False) -> Stored:
        row = state[self.entity.table][check_text("id", id, LONGEST_LABEL)].value
        if row and (expired_too or not is_expired(row)) and (asker is None or asker.reaches(row)):
            if asker and changing:
                asker.require_own(row)
            for whole in self.complete([row]):
                return whole
        raise not_found(self.entity.kind, id)

    def _show(self, row: Stored) -> Row:
        return self.entity.show(row, self._ledger.node.tenant_id)

    def _show_written(self, written: Written, text: Stored | None = None) -> Row:
        row = written.answer
        if "changed_at" not in row:  # A repeat's answer has only the id.
            row = self._ledger.reading(lambda now: now.state[self.entity.table][written.answer["id"]].value)
        if row is None:
            raise cell.NotFound(f"that write was applied before, and {written.answer['id']} has since been deleted")
        return Row(self._show(row | (text or {})), receipt=written.receipt)


class Turns(Table):
    def __init__(self, ledger: Ledger, count: Counter, added: Callable[[str], None]) -> None:
        super().__init__(ledger, TURN)
        self._count, self._added = count, added

    def add(self, *, nonce: str | None = None, **fields: Any) -> Row:
        new = self.entity.new(fields)
        turn = self._keep("add", self._ledger.reading(lambda now: self._in_scope(now.state, new)), nonce)
        self._added(turn.scope_id)
        return turn

    def update(self, id: str, *, nonce: str | None = None, **fields: Any) -> Row:
        asker, changes = self._split(fields)
        old = self._ledger.reading(lambda now: self._find(now.state, id, asker, changing=True))
        return self._keep("update", {name: old.get(name) for name in self.entity.fields} | changes, nonce, id=id)

    def position(self, turn: Mapping[str, Any]) -> int:
        """How many turns of its scope come before it."""
        return self._ledger.reading(lambda now: sum(id < turn["id"] for id in now.state["children"][turn["scope_id"]]))

    def _in_scope(self, state: Part, turn: Stored) -> Stored:
        """A scope is summarised as a whole, so all its turns have its owner."""
        scope = self._parent(state, turn["scope_id"])
        turn = inherit(turn, [scope])
        if Owner.of(turn) != Owner.of(scope):
            raise cell.Invalid("a turn has its scope's owner; give `user_id` and `agent_id` to the scope or trajectory")
        return turn

    def _keep(self, op: str, turn: Stored, nonce: str | None, **which: str) -> Row:
        text = {name: turn.pop(name) for name in ERASED}
        seed = os.urandom(16) if nonce is None else check_text("nonce", nonce, LONGEST_LABEL).encode()
        key = hashlib.sha256(seed).hexdigest()[:24]
        texts.keep(self._ledger, turn["scope_id"], key, text, nonce)
        change = {"fields": turn | {"text": key, "tokens": self._count(text["content"])}, **which}

        def plan(now: Moment) -> Stored:
            self._parent(now.state, turn["scope_id"])  # If it was just erased, its owner's name must not come back.
            return change

        return self._show_written(self._change(op, plan, nonce, change), text)

    def complete(self, rows: Iterable[Stored]) -> Iterator[Stored]:
        for scope, turns in groupby(rows, lambda turn: turn["scope_id"]):
            yield from texts.complete(self._ledger, scope, [*turns])
