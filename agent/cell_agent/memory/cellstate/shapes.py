"""From the client's fields to a row, and back.

A field that cell has no place for is an "extra", and is kept in the row's metadata. The client never sees it there.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import cell
from cell import Row
from cell.server import Field
from cell_agent.memory.entities import NOTE_TYPES

Json = dict[str, Any]

EXTRAS = "cellstate"
RESERVED = (EXTRAS, "title")  # Search reads a note's title from its metadata.
LEVELS = ("Raw", "Summary", "Principle")
LASTING = ("Persistent", "Permanent")
TITLE_LENGTH = 100

TEXT, OPTIONAL_TEXT, TEXTS, OBJECT = Field(str), Field(str, None), Field(list[str], None), Field(dict, None)
NEW = {
    "agent": {
        "agent_type": TEXT,
        "capabilities": TEXTS,
        "can_delegate_to": TEXTS,
        "reports_to": OPTIONAL_TEXT,
        "memory_access": OBJECT,
    },
    "trajectory": {
        "name": TEXT,
        "description": OPTIONAL_TEXT,
        "agent_id": OPTIONAL_TEXT,
        "parent_trajectory_id": OPTIONAL_TEXT,
    },
    "scope": {
        "trajectory_id": TEXT,
        "name": TEXT,
        "purpose": OPTIONAL_TEXT,
        "token_budget": Field(int, None),
        "parent_scope_id": OPTIONAL_TEXT,
    },
    "turn": {
        "scope_id": TEXT,
        "role": TEXT,
        "content": TEXT,
        "token_count": Field(int, None, least=0),
        "tool_calls": Field(object, None),
        "tool_results": Field(object, None),
    },
    "artifact": {
        "trajectory_id": TEXT,
        "scope_id": TEXT,
        "artifact_type": TEXT,
        "name": TEXT,
        "content": TEXT,
        "source_turn": Field(int, None),
        "extraction_method": OPTIONAL_TEXT,
        "confidence": Field(float, None, least=0, most=1),
        "ttl": Field(object, None),
    },
    "note": {
        "note_type": TEXT,
        "title": TEXT,
        "content": TEXT,
        "source_trajectory_ids": TEXTS,
        "source_artifact_ids": TEXTS,
        "abstraction_level": OPTIONAL_TEXT,
        "ttl": Field(object, None),
    },
}
CHANGES = {
    "agent": {"capabilities": TEXTS, "can_delegate_to": TEXTS, "status": OPTIONAL_TEXT},
    "trajectory": dict.fromkeys(["name", "description", "status"], OPTIONAL_TEXT),
    "scope": {"name": OPTIONAL_TEXT, "purpose": OPTIONAL_TEXT, "token_budget": Field(int, None)},
    "artifact": dict.fromkeys(["name", "content", "artifact_type"], OPTIONAL_TEXT) | {"ttl": Field(object, None)},
    "note": dict.fromkeys(["title", "content", "note_type"], OPTIONAL_TEXT) | {"ttl": Field(object, None)},
}
# The client's name for a field, and then cell's.
COUNTERPARTS = {
    "agent": {"agent_type": "name"},
    "trajectory": {"name": "title"},
    "scope": {"trajectory_id": "trajectory_id", "token_budget": "token_budget"},
    "turn": {"scope_id": "scope_id", "content": "content"},
    "artifact": {"trajectory_id": "trajectory_id", "artifact_type": "type", "name": "title", "content": "content"},
    "note": {"content": "content"},
}


class NotSupported(cell.Invalid):
    status = 501


def extras_of(row: Mapping[str, Any]) -> Json:
    extras = row["metadata"].get(EXTRAS)
    return extras if isinstance(extras, dict) else {}


def _metadata_of(row: Mapping[str, Any]) -> Json:
    """As the client gave it."""
    shadowed = extras_of(row).get("shadowed")
    if not isinstance(shadowed, dict):
        return dict(row["metadata"])
    return {name: value for name, value in row["metadata"].items() if name not in RESERVED} | shadowed


def to_fields(kind: str, body: Json, old: Row | None = None) -> Json:
    """The fields of a new row, or the changes to an old one."""
    given = {name: value for name, value in body.items() if value is not None}
    metadata = given.pop("metadata", _metadata_of(old) if old else {})
    fields = {ours: given.pop(theirs) for theirs, ours in COUNTERPARTS[kind].items() if theirs in given}
    if "ttl" in given:
        if given.pop("ttl") not in LASTING:
            raise NotSupported(
                "that `ttl` is not supported by cell; give Persistent, and delete the row when it is due"
            )
        fields["ttl_seconds"] = 0 if old else None
    if kind == "turn":
        fields["role"] = given.pop("role").lower()
    stored = {name: value for name, value in metadata.items() if name not in RESERVED}
    if kind == "note":
        stored["title"] = given.pop("title", _title_of(old) if old else "")
        fields |= _note_fields(given)
    shadowed = {name: metadata[name] for name in RESERVED if name in metadata}
    stored[EXTRAS] = (extras_of(old) if old else {}) | given | {"shadowed": shadowed}
    return fields | {"metadata": stored}


def _note_fields(given: Json) -> Json:
    """Takes out of `given` what the row's own fields then say in full."""
    fields: Json = {}
    if "note_type" in given:
        fields["type"] = given["note_type"].lower() if given["note_type"].lower() in NOTE_TYPES else "fact"
    if (level := given.pop("abstraction_level", None)) is not None:
        if level not in LEVELS:
            raise cell.Invalid(f"`abstraction_level` must be one of {', '.join(LEVELS)}")
        fields["abstraction_level"] = LEVELS.index(level)
    if sources := given.pop("source_trajectory_ids", []) + given.pop("source_artifact_ids", []):
        fields["sources"] = sources
    return fields


def _title_of(note: Row) -> str:
    return str(note["metadata"].get("title", note["content"][:TITLE_LENGTH]))


def show(kind: str, row: Row) -> Json:
    """A row that was not written through the client has no extras, so each has a default."""
    shown = {f"{kind}_id": row["id"], **{name: row[name] for name in ("tenant_id", "created_at", "updated_at")}}
    shown |= {theirs: row[ours] for theirs, ours in COUNTERPARTS[kind].items()}
    shown |= dict.fromkeys(NEW[kind].keys() - shown.keys()) | _defaults(kind, row)
    shown |= {name: value for name, value in extras_of(row).items() if name != "shadowed"}
    if kind == "artifact":
        shown["provenance"] = {name: shown.pop(name) for name in ("source_turn", "extraction_method", "confidence")}
    return shown | {"metadata": _metadata_of(row)}


def _defaults(kind: str, row: Row) -> Json:
    match kind:
        case "agent":
            return {
                "status": "Idle",
                "capabilities": [],
                "can_delegate_to": [],
                "memory_access": {},
                "owner_principal_id": row["tenant_id"],
                "last_heartbeat": row["created_at"],
            }
        case "trajectory":
            status = "Active" if row["status"] == "open" else "Completed"
            return {"status": status, "agent_id": row["agent_id"], "outcome": None, "completed_at": None}
        case "scope":
            is_active = row["status"] == "open"
            closed_at = None if is_active else row["updated_at"]
            return {"name": "", "is_active": is_active, "closed_at": closed_at, "tokens_used": row["tokens_used"]}
        case "turn":
            return {"role": row["role"].capitalize(), "token_count": row["tokens"]}
        case "artifact":
            return _lasting(row) | {"scope_id": "", "source_turn": 0, "extraction_method": "Explicit"}
        case _:
            return _lasting(row) | {
                "note_type": row["type"].capitalize(),
                "title": _title_of(row),
                "abstraction_level": LEVELS[row["abstraction_level"]],
                "access_count": 0,  # A read writes nothing in cell, so none is counted.
                **{
                    f"source_{source}_ids": [id for id in row["sources"] if id.startswith(f"{source}_")]
                    for source in ("trajectory", "artifact", "note")
                },
            }


def _lasting(row: Row) -> Json:
    return {
        "content_hash": hashlib.sha256(row["content"].encode()).hexdigest(),
        "ttl": {"seconds": row["ttl_seconds"]} if row.get("ttl_seconds") else LASTING[0],
        "superseded_by": row.get("superseded_by"),
    }
