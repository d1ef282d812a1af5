"""Memory as one owner has it.

The client says who asks in none of its reads, so the owner is part of the address that it is given.
"""

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import cell
from cell import Row
from cell.server import Call, Signed
from cell_agent.memory.cellstate.shapes import Json, NotSupported, show, to_fields
from cell_agent.memory.entities import ENTITIES
from cell_agent.memory.owners import Owner
from cell_agent.memory.serving import memory_of
from cell_agent.memory.tables import Table

UNNAMED = "default"  # The client sends this for a tenant, person or agent that its caller did not name.
SESSION_PREFIX = "simple-memory:"  # SimpleMemory names its trajectory by this, its person and its agent.
WHOLE_TENANT = [{"memory_type": "*", "scope": "tenant"}]
REFERENCES = {
    "trajectory_id": "trajectory",
    "parent_trajectory_id": "trajectory",
    "source_trajectory_ids": "trajectory",
    "scope_id": "scope",
    "parent_scope_id": "scope",
    "source_artifact_ids": "artifact",
}
WRONG_ADDRESS = (
    "SimpleMemory does not say who asks when it recalls, so its address must name the same owner as its `user_id` and "
    "`agent_id`. End `base_url` with /users/USER_ID, /agents/AGENT_ID or /users/USER_ID/agents/AGENT_ID"
)


@cache
def update_lock(tenant: str) -> threading.Lock:
    """Extras share one field, so two updates at once would each write over the other's."""
    return threading.Lock()


class Session:
    def __init__(self, call: Call, writing: str | None = None) -> None:
        """`writing` is the kind of row that the request would change."""
        if call.http.headers.get("x-tenant-id", UNNAMED) not in (UNNAMED, call.tenant):
            raise cell.Denied(f"the key is for the tenant {call.tenant!r}; give that `tenant_id`")
        self.owner = Owner.named(call.path.get("user_id"), call.path.get("agent_id"))
        self.memory = memory_of(call, ENTITIES[writing].table if writing else None)
        self._tenant = call.tenant

    def _table(self, kind: str) -> Table:
        table: Table = getattr(self.memory, ENTITIES[kind].table)
        return table

    def _who(self, kind: str) -> Json:
        return self.owner._asdict() if ENTITIES[kind].owned else {}

    # Reading

    def get(self, kind: str, id: str) -> Row:
        return self._table(kind).get(id, **self._who(kind))

    def rows(self, kind: str, **parent: str | None) -> Iterator[Row]:
        """Oldest first."""
        after = None
        while True:
            page = self._table(kind).list(after=after, limit=1000, **parent, **self._who(kind))
            yield from page[ENTITIES[kind].table]
            if (after := page["next"]) is None:
                return

    def show(self, kind: str, row: Row) -> Json:
        return show(kind, row) | ({"sequence": self.memory.turns.position(row)} if kind == "turn" else {})

    def turns(self, scope_id: str) -> list[Json]:
        rows = self.rows("turn", scope_id=scope_id)
        return [show("turn", turn) | {"sequence": position} for position, turn in enumerate(rows)]

    # Writing

    def add(self, kind: str, body: Json) -> Signed:
        self._check_owner(kind, body)
        origins = [self.get(REFERENCES[name], id) for name in REFERENCES for id in _as_list(body.get(name))]
        if kind == "artifact" and any(row["trajectory_id"] != body["trajectory_id"] for row in origins):
            raise cell.Invalid("the scope is of another trajectory; give one of this `trajectory_id`")
        who = self._who(kind)
        for origin in origins:  # An address that names no agent can still reach an agent's row by its id.
            who["agent_id"] = who["agent_id"] or origin["agent_id"]
        return self._written(kind, self._table(kind).add(**to_fields(kind, body), **who))

    def update(self, kind: str, id: str, body: Json) -> Signed:
        with update_lock(self._tenant):
            changes = to_fields(kind, body, self.get(kind, id))
            return self._written(kind, self._table(kind).update(id, **changes, **self._who(kind)))

    def delete(self, kind: str, id: str) -> Signed:
        answer = self._table(kind).delete(id, **self._who(kind))
        return _signed(answer, answer["receipt"])

    def close_scope(self, id: str) -> Signed:
        self.owner.require_own(self.get("scope", id))
        return self._written("scope", self.memory.close_scope(id))

    def _written(self, kind: str, row: Row) -> Signed:
        return _signed(self.show(kind, row), row["receipt"])

    def _check_owner(self, kind: str, body: Json) -> None:
        """Refuse a write whose caller means it to be private, if it would not be."""
        users, agents = (UNNAMED, self.owner.user_id or UNNAMED), (UNNAMED, self.owner.agent_id or UNNAMED)
        metadata = body["metadata"] or {}
        if metadata.get("_cellstate_user_id", UNNAMED) not in users:
            raise cell.Invalid(WRONG_ADDRESS)
        if metadata.get("_cellstate_agent_id", UNNAMED) not in agents:
            raise cell.Invalid(WRONG_ADDRESS)
        if kind == "trajectory":
            sessions = [f"{SESSION_PREFIX}{user}:{agent}" for user in users for agent in agents]
            if body["name"].startswith(SESSION_PREFIX) and body["name"] not in sessions:
                raise cell.Invalid(WRONG_ADDRESS)
            if self.owner.agent_id and body["agent_id"] not in (None, self.owner.agent_id):
                raise cell.Denied("the address names another agent; give that `agent_id`, or none")
        if kind == "agent" and body["memory_access"] not in (None, {"read": WHOLE_TENANT, "write": WHOLE_TENANT}):
            raise NotSupported(
                "`memory_access` is not supported by cell; to keep an agent's rows apart, end its `base_url` with "
                "/agents/AGENT_ID"
            )


def _as_list(ids: str | list[str] | None) -> list[str]:
    return [ids] if isinstance(ids, str) else ids or []


def _signed(answer: Json, receipt: dict[str, Any]) -> Signed:
    return Signed({**answer, "receipt_hash": receipt["commit"]}, receipt["cell"], receipt)
