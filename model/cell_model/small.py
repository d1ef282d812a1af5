"""A short way to freeze the small, plain values that nearly all events, outcomes and checkpoints are."""

from math import isfinite
from typing import Any

from cell_model.packing import INLINE_BYTES, Noun, pack

MOST_PARTS = 128
MOST_LEVELS = 8

_ALWAYS_SOUND = frozenset({type(None), bool})
_TEXT_KEYS = frozenset({str})


class NotSmall(Exception):
    """The value may be too large to stay inline, or may be no noun. Only the full survey can tell which."""


def freeze_small(value: Any) -> Noun:
    """A copy with its maps in order. It gives up early, so it never costs much more than the survey that follows."""
    (copy,) = _copy_items([value], [MOST_PARTS], MOST_LEVELS)
    try:
        if len(pack(copy)) > INLINE_BYTES:
            raise NotSmall
    except UnicodeEncodeError:
        raise NotSmall from None
    return copy


def _copy_items(items: list[Any], parts_left: list[int], levels: int) -> list[Noun]:
    parts_left[0] -= len(items)
    if parts_left[0] < 0 or levels < 0:
        raise NotSmall
    copies = []
    for item in items:
        kind = type(item)
        if kind is list:
            item = _copy_items(item, parts_left, levels - 1) if item else []
        elif kind is int:
            if item.bit_length() > 63:
                raise NotSmall
        elif kind is str:
            if len(item) > INLINE_BYTES:
                raise NotSmall
        elif kind is dict:
            item = _copy_map(item, parts_left, levels - 1)
        elif kind not in _ALWAYS_SOUND and not (kind is float and isfinite(item)):
            raise NotSmall
        copies.append(item)
    return copies


def _copy_map(entries: dict[Any, Any], parts_left: list[int], levels: int) -> dict[str, Noun]:
    if len(entries) > MOST_PARTS or not _TEXT_KEYS.issuperset(map(type, entries)):
        raise NotSmall
    if sum(map(len, entries)) > INLINE_BYTES:
        raise NotSmall
    keys = sorted(entries)
    return dict(zip(keys, _copy_items([*map(entries.__getitem__, keys)], parts_left, levels), strict=True))
