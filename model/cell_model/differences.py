"""What changed between two frozen nouns. Chunks that both share are skipped unread."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cell_model.nodes import Node, draft
from cell_model.packing import LIST, MAP, Noun, pack
from cell_model.trees import Tree, TreeList, TreeMap

_ABSENT: Any = object()

# A key or a position, and what each side has there.
_Pairing = tuple[Any, Noun, Noun]


class Difference(NamedTuple):
    path: tuple[str | int, ...]
    change: Literal["added", "removed", "changed"]
    before: Noun  # This is None if the value was added.
    after: Noun  # This is None if the value was removed.


def diff(before: Noun, after: Noun, path: tuple[str | int, ...] = ()) -> Iterator[Difference]:
    """The changes in order of path. Lists are compared by position, once a common ending is set aside."""
    if before is _ABSENT:
        yield Difference(path, "added", None, after)
    elif after is _ABSENT:
        yield Difference(path, "removed", before, None)
    elif pack(before) != pack(after):
        if isinstance(before, dict | TreeMap) and isinstance(after, dict | TreeMap):
            pairings = _by_key(before, after)
        elif isinstance(before, list | TreeList) and isinstance(after, list | TreeList):
            pairings = _by_position(before, after)
        else:
            yield Difference(path, "changed", before, after)
            return
        for step, old, new in pairings:
            yield from diff(old, new, (*path, step))


def _stack(value: Any) -> list[Any]:
    """The nodes and entries that are still to be compared, the next on top."""
    if isinstance(value, Tree):
        return [value.root]
    return [draft(MAP, 0, list(value.items())) if isinstance(value, dict) else draft(LIST, 0, value)]


def _skip_shared(left: list[Any], right: list[Any], backwards: bool = False) -> int:
    """Drop or open nodes until neither stack has one on top. Gives the count of entries dropped from each."""
    skipped = 0
    while True:
        left_level, right_level = (s[-1].level if s and type(s[-1]) is Node else -1 for s in (left, right))
        if left_level == right_level == -1:
            return skipped
        if left_level == right_level and left[-1].particle and left[-1].particle == right[-1].particle:
            skipped += left.pop().count
            right.pop()
        else:
            taller = left if left_level >= right_level else right
            entries = taller.pop().entries()
            taller += entries if backwards else reversed(entries)


def _by_key(before: Any, after: Any) -> Iterator[_Pairing]:
    left, right = _stack(before), _stack(after)
    while True:
        _skip_shared(left, right)
        if not (left or right):
            return
        keys = [str(stack[-1][0]) if stack else None for stack in (left, right)]
        key = min(key for key in keys if key is not None)
        yield key, left.pop()[1] if keys[0] == key else _ABSENT, right.pop()[1] if keys[1] == key else _ABSENT


def _by_position(before: Any, after: Any) -> Iterator[_Pairing]:
    ending = _common_ending(before, after)
    left_end, right_end = len(before) - ending, len(after) - ending
    left, right = _stack(before), _stack(after)
    at = 0
    while at < min(left_end, right_end):
        at += _skip_shared(left, right)
        if at < min(left_end, right_end):
            yield at, left.pop(), right.pop()
            at += 1
    for at in range(right_end, left_end):
        yield at, before[at], _ABSENT
    for at in range(left_end, right_end):
        yield at, _ABSENT, after[at]


def _common_ending(before: Any, after: Any) -> int:
    left, right = _stack(before), _stack(after)
    count = _skip_shared(left, right, backwards=True)
    while left and right and pack(left.pop()) == pack(right.pop()):
        count += 1 + _skip_shared(left, right, backwards=True)
    return count
