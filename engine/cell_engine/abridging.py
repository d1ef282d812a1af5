"""A bound on one answer. A noun shares its parts, so a short program can make one that is a gigabyte written out."""

from collections.abc import Mapping
from typing import Any

from cell_model import Tree, limits, measure, particle, plain

ANSWER_BYTES = 2 * limits.VALUE_BYTES


def abridged(answer: Any) -> Any:
    """As plain data. A large noun for which there is no room left is named by its particle, as history does it."""
    room = ANSWER_BYTES

    def field(name: str, value: Any) -> tuple[str, Any]:
        nonlocal room
        if isinstance(value, Mapping) and not isinstance(value, Tree):
            return name, dict(field(*pair) for pair in value.items())
        if isinstance(value, list | tuple):
            items = (field("value", item) for item in value)
            return name, [item if called == "value" else {called: item} for called, item in items]
        if not isinstance(value, Tree):
            return name, value
        if (size := measure(value)[0]) > room:
            return f"large_{name}", {"bytes": size, "particle": particle(value).hex()}
        room -= size
        return name, plain(value)

    return field("", answer)[1]
