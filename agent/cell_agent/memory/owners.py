"""Whose a row is, and who may find it."""

import json
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple, Self

import cell
from cell.server import Field

Stored = dict[str, Any]  # This is a row as the ledger holds it.

LONGEST_ID = 200
NAMESPACE_KINDS = ("org", "team", "project", "user")
DEFAULT_NAMESPACE = "project"
ASKER = {
    "user_id": Field(str, None, "The person who asks. Without it, no person's rows are found."),
    "agent_id": Field(str, None, "The agent that asks. Without it, no agent's rows are found."),
}


class Owner(NamedTuple):
    """A person, an agent, both, or with neither the whole tenant."""

    user_id: str | None = None
    agent_id: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        return cls(row.get("user_id"), row.get("agent_id"))

    @classmethod
    def named(cls, user_id: object, agent_id: object) -> Self:
        """From a caller's arguments."""
        return cls(check_name("user_id", user_id), check_name("agent_id", agent_id))

    @property
    def key(self) -> str:
        return json.dumps(self)

    def visible(self) -> list["Owner"]:
        """The owners whose rows this one finds."""
        users, agents = dict.fromkeys([None, self.user_id]), dict.fromkeys([None, self.agent_id])
        return [Owner(user, agent) for user, agent in product(users, agents)]

    def finds(self, row: Mapping[str, Any]) -> bool:
        return row.get("user_id") in (None, self.user_id) and row.get("agent_id") in (None, self.agent_id)

    def reaches(self, row: Mapping[str, Any]) -> bool:
        """Whether it may read a row whose id it has. For that the person must be named, and the agent need not be."""
        return Owner(self.user_id, self.agent_id or row.get("agent_id")).finds(row)

    def require_own(self, row: Mapping[str, Any]) -> None:
        """What one owner wrote into a shared row would reach all the others."""
        if Owner(self.user_id, self.agent_id or row.get("agent_id")) != Owner.of(row):
            raise cell.Denied(f"{row['id']} is shared with others, so it cannot be changed in the name of one owner")


def check_name(field: str, name: object) -> str | None:
    """An empty name is refused, since a caller whose variable is unset must not write for everyone."""
    if name is None:
        return None
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_ID):
        raise cell.Invalid(f"`{field}` must be 1 to {LONGEST_ID} printable characters, as text")
    return name


def check_namespace(namespace: str) -> str:
    kind, slash, name = namespace.partition("/")
    if kind not in NAMESPACE_KINDS or (slash and not name.strip()):
        raise cell.Invalid(
            f"`namespace` must be one of {', '.join(NAMESPACE_KINDS)}, alone or with a name as in project/shop, "
            f"not {namespace[:60]!r}"
        )
    return namespace


def inherit(fields: Mapping[str, Any], origins: Iterable[Mapping[str, Any]]) -> Stored:
    """Return the fields with the owner and namespace of the rows that they come from.

    What is put in `user/ann` and names no person is Ann's, since nobody who writes there means it for everyone.
    """
    rows, found = [*origins], dict(fields)
    for field in Owner._fields:
        names = {row.get(field) for row in (fields, *rows)} - {None}
        if len(names) > 1:
            raise cell.Denied(f"a row has one `{field}`, and takes it from its parent or sources; these differ in it")
        found[field] = names.pop() if names else None
    if not fields.get("namespace"):
        namespaces = {row.get("namespace") for row in rows} - {None}
        named = {namespace for namespace in namespaces if namespace and "/" in namespace}
        if len(named) > 1:
            raise cell.Invalid(f"the sources are in {' and '.join(sorted(named))}; say which `namespace` this is for")
        choices = named or namespaces
        found["namespace"] = choices.pop() if len(choices) == 1 else None
    kind, _, person = (found["namespace"] or "").partition("/")
    if kind == "user" and person and found["user_id"] is None:
        found["user_id"] = check_name("user_id", person)
    return found
