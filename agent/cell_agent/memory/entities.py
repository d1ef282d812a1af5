"""The kinds of row, and their fields. One declaration checks Python's arguments, HTTP's bodies and cards."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import cell
from cell import Row
from cell.server import Field, read_body
from cell_agent.memory.owners import Owner, check_name, check_namespace

LONGEST_CONTENT = 1_000_000
LONGEST_LABEL = 1000
LONGEST_LIST = 1000

NOTE_TYPES = ("fact", "lesson", "decision", "snippet", "semantic")
# These fields are the ledger's own, and are not shown.
INNER = ("serial", "added_at", "changed_at", "text", "compacted_through", "compacted_tokens", "distilled", "echoes")
FIXED = ("user_id", "agent_id", "supersedes")  # These fields, like a row's parent, cannot be changed.

TEXT, OPTIONAL_TEXT = Field(str), Field(str, None)
METADATA = {"metadata": Field(dict, {}, "Anything else that you want to keep with it.")}
CREATED_AT = {"created_at": Field(str, None, "ISO 8601; UTC if it names no zone. By default, now.")}
TTL = {"ttl_seconds": Field(float, None, "Its life after its last change. 0 is for good.", least=0, most=10**10)}
OWNER = {
    "user_id": Field(str, None, "The person whose it is. By default, that of its parent or sources."),
    "agent_id": Field(str, None, "The agent whose it is. By default, that of its parent or sources."),
}
NAMESPACE = {
    "namespace": Field(str, None, "org, team, project or user, alone or named as in project/shop. It is inherited too.")
}
WEIGHED = {"tags": Field(list[str], []), "importance": Field(float, 0.5, least=0, most=1)}


class Entity(NamedTuple):
    kind: str
    table: str
    fields: Mapping[str, Field]
    parent: str | None = None  # This field names the row's parent, and cannot be changed.
    start: Mapping[str, Any] = {}  # A new row has these fields too, which no caller gives.

    @property
    def owned(self) -> bool:
        return "user_id" in self.fields

    @property
    def changeable(self) -> dict[str, Field]:
        fixed = (self.parent, *FIXED, None if self.kind == "note" else "namespace")
        return {name: field._replace(default=None) for name, field in self.fields.items() if name not in fixed}

    def new(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return self._checked(read_body(self.fields, dict(given))) | dict(self.start)

    def changes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        found = read_body(self.changeable, dict(given))
        if given.get("ttl_seconds", 0) is None:
            found["ttl_seconds"] = 0  # Otherwise None would look accepted, and the row would still expire.
        return self._checked({name: value for name, value in found.items() if value is not None})

    def _checked(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            if isinstance(value, str):
                check_text(name, value, LONGEST_CONTENT if name in ("content", "pack") else LONGEST_LABEL)
            elif isinstance(value, list):
                if len(value) > LONGEST_LIST:
                    raise cell.Limit(f"`{name}` holds at most {LONGEST_LIST:,} texts")
                for item in value:
                    check_text(name, item, LONGEST_LABEL)
        for name in Owner._fields:
            check_name(name, fields.get(name))
        if fields.get("namespace") is not None:
            check_namespace(fields["namespace"])
        if self.kind == "deployment" and "pack" in fields:
            from cell_agent.packs.manifest import check_manifest  # It loads the tools, which memory seldom needs.

            check_manifest(fields["pack"])
        if self.kind == "note" and fields.get("type", "fact") not in NOTE_TYPES:
            raise cell.Invalid(f"`type` must be one of {', '.join(NOTE_TYPES)}, not {fields['type'][:60]!r}")
        if self.kind == "note" and not fields.get("content", "unchanged").strip():
            raise cell.Invalid("a note's `content` is empty; give it some text")
        if fields.get("created_at") is not None:
            parse_time(fields["created_at"])
        if "importance" in fields:
            if not 0 <= fields["importance"] <= 1:  # NaN passes the field's own bounds.
                raise cell.Invalid("`importance` must be from 0 to 1")
            fields["importance"] = float(fields["importance"])
        return fields

    def show(self, row: Mapping[str, Any], tenant: str) -> Row:
        shown = Row({"id": row["id"], f"{self.kind}_id": row["id"], "tenant_id": tenant})
        shown.update(dict.fromkeys(name for name in (*FIXED, "namespace") if name in self.fields))
        shown.update((name, value) for name, value in row.items() if name not in INNER)
        shown.update(created_at=created_at(row), updated_at=format_time(row["changed_at"]))
        return shown


AGENT = Entity("agent", "agents", {"name": TEXT, **METADATA})
DEPLOYMENT = Entity(
    "deployment", "deployments", {"agent_id": TEXT, "pack": Field(object), "settings": Field(dict, {})}, "agent_id"
)
TRAJECTORY = Entity(
    "trajectory", "trajectories", {"title": TEXT, **OWNER, **NAMESPACE, **METADATA}, start={"status": "open"}
)
SCOPE = Entity(
    "scope",
    "scopes",
    {
        "trajectory_id": TEXT,
        "token_budget": Field(int, 8000, least=1, most=10**12),
        "auto_compact": Field(bool, False, "Compact it whenever it has used its budget again, and before it closes."),
        **OWNER,
        **NAMESPACE,
        **METADATA,
    },
    "trajectory_id",
    {"status": "open", "tokens_used": 0, "compacted_through": "", "compacted_tokens": 0},
)
TURN = Entity(
    "turn",
    "turns",
    {"scope_id": TEXT, "role": TEXT, "content": TEXT, "name": OPTIONAL_TEXT, **OWNER, **CREATED_AT, **METADATA},
    "scope_id",
)
ARTIFACT = Entity(
    "artifact",
    "artifacts",
    {
        "trajectory_id": TEXT,
        "type": TEXT,
        "title": TEXT,
        "content": TEXT,
        **OWNER,
        **NAMESPACE,
        **WEIGHED,
        **TTL,
        **METADATA,
    },
    "trajectory_id",
)
NOTE = Entity(
    "note",
    "notes",
    {
        "content": TEXT,
        "type": Field(str, "fact", "fact, lesson, decision, snippet or semantic."),
        "abstraction_level": Field(int, 0, "0 an observation, 1 a summary, 2 a principle.", least=0, most=2),
        **OWNER,
        **NAMESPACE,
        "supersedes": Field(str, None, "The id of the note that this one corrects."),
        "sources": Field(list[str], [], "The ids of what it came from."),
        **WEIGHED,
        **CREATED_AT,
        **TTL,
        **METADATA,
    },
)
ENTITIES = {entity.kind: entity for entity in (AGENT, DEPLOYMENT, TRAJECTORY, SCOPE, TURN, ARTIFACT, NOTE)}


def check_text(name: str, text: Any, longest: int) -> str:
    if not isinstance(text, str):
        raise cell.Invalid(f"`{name}` must be text")
    if len(text) > longest:
        raise cell.Limit(f"`{name}` has {len(text):,} characters, and the limit is {longest:,}")
    try:
        text.encode()
    except UnicodeError:
        raise cell.Invalid(f"`{name}` is not valid Unicode") from None
    return text


def parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise cell.Invalid(f"`created_at` must be ISO 8601, like 2024-05-08T13:56:00Z, not {text[:60]!r}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def format_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def created_at(row: Mapping[str, Any]) -> str:
    """As it was given, so that a card keeps its spelling."""
    return row.get("created_at") or format_time(row["added_at"])


def expiry(row: Mapping[str, Any]) -> float | None:
    """In Unix seconds."""
    return row["changed_at"] / 1000 + row["ttl_seconds"] if row.get("ttl_seconds") else None


def is_current(row: Mapping[str, Any]) -> bool:
    return "superseded_by" not in row and not is_expired(row)


def is_expired(row: Mapping[str, Any]) -> bool:
    return (end := expiry(row)) is not None and end <= time.time()
