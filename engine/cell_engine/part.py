"""Reading a little of a large state."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from cell_model import Noun, diff, particle, plain
from cell_model.nodes import find_key, leaves
from cell_model.trees import TreeMap


class Part:
    """A place in a state, as of one commit. It loads only what is read, so its node must still be open.

    A key that is absent gives a part whose value is None. Whatever is not a map has no keys.
    """

    __slots__ = ("_map", "_noun")

    def __init__(self, noun: Noun) -> None:
        self._noun = noun
        self._map: dict[str, Any] | TreeMap = noun if isinstance(noun, dict | TreeMap) else {}

    @property
    def value(self) -> Any:
        """All of it, as plain data."""
        return plain(self._noun)

    @property
    def particle(self) -> str:
        return particle(self._noun).hex()

    def __getitem__(self, key: str) -> "Part":
        return Part(self._map.get(key))

    def __contains__(self, key: str) -> bool:
        return key in self._map

    def __len__(self) -> int:
        return len(self._map)

    def __iter__(self) -> Iterator[str]:
        return self.keys()

    def keys(self, after: str | None = None) -> Iterator[str]:
        """In order, from the first or from beyond `after`."""
        if isinstance(self._map, TreeMap):
            return self._map.keys() if after is None else _keys_after(self._map, after)
        return (key for key in sorted(self._map) if after is None or key > after)

    def changed_since(self, other: "Part") -> Iterator[str]:
        """The keys that were added, changed or removed, in order. What the two share is skipped unread."""
        return (str(key) for key, _ in groupby(change.path[0] for change in diff(other._map, self._map)))


def _keys_after(tree: TreeMap, after: str) -> Iterator[str]:
    path, pairs = find_key(tree.root, after)
    yield from (str(key) for key, _ in pairs if key > after)
    for branch, taken in reversed(path):
        for sibling in branch.entries()[taken + 1 :]:
            yield from (str(key) for pairs in leaves(sibling) for key, _ in pairs)
