"""Large lists, maps and texts: immutable, cheap to change, and loaded as they are read."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any, ClassVar, Self

import msgpack

from cell_model.nodes import Node, drafts, find_index, find_key, join, leaf_nodes, leaves, replace_leaf, root_of, trim
from cell_model.packing import LIST, MAP, TEXT, Noun, header_size, text_header_size

_first = itemgetter(0)
_second = itemgetter(1)


class Tree:
    __slots__ = ("_reference", "root")

    kind: ClassVar[int]

    def __init__(self, root: Node) -> None:
        self.root = root
        self._reference: msgpack.ExtType | None = None

    def __len__(self) -> int:
        return self.root.count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.root.count}, {self.root.particle.hex()[:12] or 'not sealed'}>"

    def extent(self) -> tuple[int, int]:
        """The size and depth of a frozen tree."""
        return header_size(self.root.count) + self.root.size, self.root.depth + 1

    def reference(self) -> msgpack.ExtType:
        """What stands for a frozen tree in packed bytes."""
        if self._reference is None:
            root = self.root
            if not root.particle:
                raise TypeError("a tree must be frozen before it is packed")
            fields = (root.level, root.particle, root.count, root.size, root.depth)
            self._reference = msgpack.ExtType(self.kind, msgpack.packb(fields))
        return self._reference

    def inline(self) -> Noun:
        """A list, dict or str with the same entries."""
        raise NotImplementedError

    @classmethod
    def _of(cls, entries: Any) -> Self:
        return cls(root_of(cls.kind, drafts(cls.kind, 0, entries)))

    def _entries(self) -> Iterator[Any]:
        return chain.from_iterable(leaves(self.root))

    def _concat(self, other: Self) -> Self:
        if not (self.root.count and other.root.count):
            return self if self.root.count else other
        return type(self)(root_of(self.kind, join(self.root, other.root)))


class TreeList(Tree):
    __slots__ = ()
    kind = LIST

    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        return cls._of(list(items))

    def __iter__(self) -> Iterator[Any]:
        return self._entries()

    def __getitem__(self, index: int) -> Any:
        _, items, at = find_index(self.root, self._within(index))
        return items[at]

    def set(self, index: int, item: Any) -> "TreeList":
        path, items, at = find_index(self.root, self._within(index))
        items = items.copy()
        items[at] = item
        return TreeList(replace_leaf(LIST, path, items))

    def push(self, item: Any) -> "TreeList":
        path, items, _ = find_index(self.root, self.root.count)
        return TreeList(replace_leaf(LIST, path, [*items, item]))

    def slice(self, start: int, stop: int) -> "TreeList":
        """The items from `start` up to `stop`. Both are clamped; neither counts from the end."""
        overlaps = max(start, 0) < min(stop, self.root.count)
        return TreeList(root_of(LIST, [trim(self.root, start, stop)] if overlaps else []))

    def concat(self, other: "TreeList | list[Any]") -> "TreeList":
        return self._concat(other if isinstance(other, TreeList) else TreeList.of(other))

    def inline(self) -> list[Any]:
        return list(self._entries())

    def _within(self, index: int) -> int:
        if not 0 <= index < self.root.count:
            raise IndexError(index)
        return index


class TreeMap(Tree):
    """In a sealed leaf a long key is a TreeText, which keeps chunks small. Callers see only str."""

    __slots__ = ()
    kind = MAP

    @classmethod
    def of(cls, pairs: Mapping[str, Any]) -> Self:
        return cls._of(sorted(pairs.items(), key=_first))

    def __iter__(self) -> Iterator[str]:
        return self.keys()

    def __contains__(self, key: str) -> bool:
        return _position(find_key(self.root, key)[1], key)[1]

    def get(self, key: str, default: Any = None) -> Any:
        _, pairs = find_key(self.root, key)
        at, found = _position(pairs, key)
        return pairs[at][1] if found else default

    def set(self, key: str, value: Any) -> "TreeMap":
        path, pairs = find_key(self.root, key)
        at, found = _position(pairs, key)
        pairs = pairs.copy()
        pairs[at : at + found] = [(pairs[at][0] if found else key, value)]
        return TreeMap(replace_leaf(MAP, path, pairs))

    def remove(self, key: str) -> "TreeMap":
        """The map without this key, which need not be in it."""
        path, pairs = find_key(self.root, key)
        at, found = _position(pairs, key)
        return TreeMap(replace_leaf(MAP, path, pairs[:at] + pairs[at + 1 :])) if found else self

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((str(key), value) for key, value in self._entries())

    def keys(self) -> Iterator[str]:
        return map(str, map(_first, self._entries()))

    def values(self) -> Iterator[Any]:
        return map(_second, self._entries())

    def inline(self) -> dict[str, Any]:
        return dict(self.items())


def _position(pairs: list[Any], key: str) -> tuple[int, bool]:
    """Where a key belongs in a leaf, and whether it is there."""
    at = bisect_left(pairs, key, key=_first)
    return at, at < len(pairs) and not key < pairs[at][0]


class TreeText(Tree):
    __slots__ = ()
    kind = TEXT

    @classmethod
    def of(cls, text: str) -> Self:
        return cls._of(text)

    def __str__(self) -> str:
        return "".join(leaves(self.root))

    # Ordering reads no more than it needs, so a search passes a long key cheaply.
    def __lt__(self, other: "TreeText | str") -> bool:
        return self.slice(0, len(other) + 1) < str(other)

    def __gt__(self, other: "TreeText | str") -> bool:
        return self.slice(0, len(other) + 1) > str(other)

    def slice(self, start: int, stop: int) -> str:
        start, stop, text = max(start, 0), min(stop, self.root.count), []
        while start < stop:
            _, leaf, at = find_index(self.root, start)
            text.append(leaf[at : at + stop - start])
            start += len(leaf) - at
        return "".join(text)

    def concat(self, other: "TreeText | str") -> "TreeText":
        """Join two texts. Freezing the result writes only the seam and what is new."""
        return self._concat(other if isinstance(other, TreeText) else TreeText.of(other))

    def extent(self) -> tuple[int, int]:
        return text_header_size(self.root.size) + self.root.size, 0

    def inline(self) -> str:
        return str(self)


TREES: dict[int, type[Tree]] = {tree.kind: tree for tree in (TreeList, TreeMap, TreeText)}
SCALARS = frozenset({type(None), bool, int, float, str})


def plain(value: Noun) -> Any:
    """A deep copy in plain Python, with keys in order."""
    if isinstance(value, list):
        return [item if type(item) in SCALARS else plain(item) for item in value]
    if isinstance(value, dict):
        return {key: item if type(item) in SCALARS else plain(item) for key, item in sorted(value.items())}
    if isinstance(value, TreeList):
        items: list[Any] = []
        for entries, are_plain in map(_read_leaf, leaf_nodes(value.root)):
            items += entries if are_plain else [item if type(item) in SCALARS else plain(item) for item in entries]
        return items
    if isinstance(value, TreeMap):
        pairs: dict[str, Any] = {}
        for entries, are_plain in map(_read_leaf, leaf_nodes(value.root)):
            if are_plain:
                pairs.update(entries)
            else:
                pairs.update({str(key): item if type(item) in SCALARS else plain(item) for key, item in entries})
        return pairs
    return str(value) if isinstance(value, TreeText) else value


def _read_leaf(leaf: Node) -> tuple[list[Any], bool]:
    """A leaf's entries, and whether they need no copy, being decoded for this caller alone and holding no tree."""
    if (held := leaf.held) is not None:
        return held, False
    data = leaf.chunks.fetch(leaf.particle)
    # A size counts each tree in full, which is far more than the reference that stands for it in the chunk.
    pair_headers = leaf.count if leaf.kind == MAP else 0
    return leaf.chunks.decode(leaf, data), leaf.size + pair_headers < len(data)
