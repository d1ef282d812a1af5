"""What memory's routes answer with. OpenAPI gets its schemas from these types."""

from functools import cache
from types import GenericAlias
from typing import Any, Literal

from cell import Row
from cell_agent.memory.entities import ENTITIES

KEPT_BY_MEMORY: dict[str, dict[str, Any]] = {
    "trajectory": {"status": Literal["open", "closed"]},
    "scope": {"status": Literal["open", "closed"], "tokens_used": int},
    "turn": {"tokens": int},
}
JSON_TYPES: dict[Any, Any] = {dict: dict[str, Any], object: Any}


class WriteReceipt(Row):
    """The server's signature on the commit of a write."""

    tenant: str
    cell: str
    index: int
    commit: str
    public_key: str
    signature: str


class MemoryWrite(Row):
    receipt: WriteReceipt


class MemoryDeletion(MemoryWrite):
    id: str
    deleted: bool


class MemoryErasure(MemoryWrite):
    """It says how many rows of each table were erased."""

    forgotten: dict[str, int]


class MemoryBootstrap(MemoryWrite):
    section: str
    tokens: int


class MemoryCompaction(Row):
    """The scopes that were compacted and the notes that were made. With nothing to do there is no receipt."""

    scopes: list[str]
    notes: list[str]
    receipt: WriteReceipt | None


class MemoryCollection(Row):
    """How many rows had outlived their time. With none there is no receipt."""

    notes: int
    artifacts: int
    receipt: WriteReceipt | None


class MemoryResult(Row):
    """It also has the other fields of its kind of row."""

    kind: Literal["note", "artifact", "turn"]
    score: float
    id: str
    content: str
    created_at: str
    user_id: str | None
    agent_id: str | None
    metadata: dict[str, Any]


class MemorySearch(Row):
    results: list[MemoryResult]
    total: int


class MemoryTiers(Row):
    bootstrap: str
    hot: str
    warm: list[MemoryResult]


def _declare(name: str, base: type, fields: dict[str, Any]) -> type:
    return type(f"Memory{name}", (base,), {"__annotations__": fields})


@cache
def row_of(kind: str) -> type:
    """It is made from the entity's own declaration, so the two cannot part."""
    fields = {}
    for name, field in ENTITIES[kind].fields.items():
        json_type = JSON_TYPES.get(field.kind, field.kind)
        fields[name] = json_type | None if field.default is None else json_type
    texts = dict.fromkeys(["id", f"{kind}_id", "tenant_id", "created_at", "updated_at"], str)
    return _declare(kind.capitalize(), Row, fields | texts | KEPT_BY_MEMORY.get(kind, {}))


def written(kind: str) -> type:
    return _declare(f"{kind.capitalize()}Written", row_of(kind), {"receipt": WriteReceipt})


def page_of(kind: str) -> type:
    fields = {ENTITIES[kind].table: GenericAlias(list, row_of(kind)), "next": str | None}
    return _declare(f"{kind.capitalize()}Page", Row, fields)
