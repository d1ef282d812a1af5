"""Which rows a reader asks for. A row has labels, and each filter lists labels of which the row needs one."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple, Self

import cell
from cell.server import Field, read_body
from cell_agent.memory.entities import LONGEST_LABEL, check_text
from cell_agent.memory.ledger import digest
from cell_agent.memory.owners import ASKER, Owner, check_namespace

KINDS = ("note", "artifact", "turn")
ABSTRACT = "abstract"  # A summary or a principle has this label.
UNNAMED = "unnamed"  # A row has this label if its namespace has no name.

# These apply to every tier.
FILTERS = ASKER | {
    "namespace": Field(str, None, "Only what is in it. `project` includes `project/shop`."),
    "within": Field(str, None, "Only what is in this named namespace, or in no named one."),
    "trajectory_id": Field(str, None, "Only its turns and artifacts, and the notes that came from it."),
    "metadata": Field(dict, None, "Only what has each of these values in its metadata."),
}
SEARCH_FILTERS = FILTERS | {
    "kinds": Field(list[str], None, "Only these of note, artifact and turn."),
    "tags": Field(list[str], None, "Only what has one of these."),
    "scope_id": Field(str, None, "Only its turns."),
}


class Selection(NamedTuple):
    owner: Owner
    filters: list[list[str]]

    @classmethod
    def read(cls, fields: Mapping[str, Field], given: Mapping[str, Any]) -> Self:
        asked = read_body(fields, dict(given))
        if not {*KINDS}.issuperset(asked.get("kinds") or ()):
            raise cell.Invalid(f"`kinds` must be among {', '.join(KINDS)}")
        choices = {"kind": asked.get("kinds"), "tag": asked.get("tags")}
        for name in ("namespace", "scope_id", "trajectory_id"):
            choices[name] = None if asked.get(name) is None else [asked[name]]
        filters = [
            [f"{name} {check_text(name, one, LONGEST_LABEL)}" for one in any_of]
            for name, any_of in choices.items()
            if any_of
        ]
        if asked["within"] is not None:
            within = check_namespace(check_text("within", asked["within"], LONGEST_LABEL))
            filters.append([UNNAMED, f"namespace {within}"] if "/" in within else [UNNAMED])
        filters += [[_metadata_label(name, value)] for name, value in (asked["metadata"] or {}).items()]
        return cls(Owner.named(asked["user_id"], asked["agent_id"]), filters)

    def narrowed(self, label: str) -> Self:
        return self._replace(filters=[*self.filters, [label]])

    def admits(self, labels: Set[str]) -> bool:
        return not any(map(labels.isdisjoint, self.filters))


def _metadata_label(name: str, value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()  # JSON does not tell 1 from 1.0.
    return f"metadata {digest([name, int(value) if is_whole else value])}"  # type: ignore[call-overload]


def labels_of(row: Mapping[str, Any], *, placed: bool = True) -> set[str]:
    """Without `placed`, the labels of its namespace are left out."""
    labels = {f"tag {tag}" for tag in row.get("tags", ())}
    labels |= {f"{name} {row[name]}" for name in ("scope_id", "trajectory_id") if name in row}
    labels |= {f"trajectory_id {source}" for source in row.get("sources", ()) if source.startswith("trajectory_")}
    labels |= {_metadata_label(name, value) for name, value in row.get("metadata", {}).items()}
    if row.get("abstraction_level"):
        labels.add(ABSTRACT)
    if placed:
        kind, _, name = (namespace := row.get("namespace") or "").partition("/")
        labels |= {f"namespace {kind}", f"namespace {namespace}" if name else UNNAMED}
    return labels
