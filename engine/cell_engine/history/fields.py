"""Finding the commits at which one field of a state changed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cell_engine.history import reading
from cell_engine.turn import Turn
from cell_model import Noun, TreeList, TreeMap, limits, pack
from cell_model import records as r

ABSENT: Any = object()


class Version(NamedTuple):
    """The field as a commit left it."""

    number: int
    at: int
    value: Noun


def changes(turn: Turn, path: Sequence[str | int], before: int, limit: int) -> tuple[list[Version], int | None]:
    """The changes in commits before `before`, newest first, and the `before` from which to go on, if there is more."""
    found: list[Version] = []
    versions = _versions(turn, path, before)
    newer = next(versions, None)
    if newer is None:
        return [], None
    for read, older in enumerate(versions, 1):
        if _differ(older.value, newer.value):
            found.append(newer)
        newer = older
        if len(found) == limit or read == limits.HISTORY_PAGE:
            return found, newer.number + 1
    return found if newer.value is ABSENT else [*found, newer], None


def _versions(turn: Turn, path: Sequence[str | int], before: int) -> Iterator[Version]:
    for data in reading.backwards(turn, 0, before):
        commit = r.decode_commit(data, turn.cell.chunks)
        if states := [fact.state for fact in commit.records if isinstance(fact, r.Birth | r.Result | r.Upgrade)]:
            yield Version(commit.number, commit.at, _field(states[-1], path))


def _field(value: Noun, path: Sequence[str | int]) -> Noun:
    for step in path:
        if isinstance(step, str) and isinstance(value, dict | TreeMap) and step in value:
            value = value.get(step)
        elif isinstance(step, int) and isinstance(value, list | TreeList) and step < len(value):
            value = value[step]
        else:
            return ABSENT
    return value


def _differ(one: Noun, other: Noun) -> bool:
    """Packed bytes tell 1 from 1.0, and name a large value by its particle, so that it is not read."""
    return one is not other if one is ABSENT or other is ABSENT else pack(one) != pack(other)
