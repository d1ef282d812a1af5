"""One persistent B-tree for lists, maps and texts.

A leaf holds a list of items, a list of (key, value) pairs in key order, or a str. A branch holds
nodes of the level below. A *sealed* node is a chunk: it has a particle, and loads its entries when
they are needed. An edit copies the path to a leaf as *drafts*, which may have any width and are never
hashed, so a run of edits pays for one sealing. Nothing rebalances after a removal: a tree grows taller
only when its root splits, and sealing gives it the canonical shape in the end.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from typing import Any, Protocol

from cell_model.packing import MAP, TEXT

# The most entries that an edit leaves in a draft.
BRANCH_WIDTH, LEAF_WIDTH, TEXT_WIDTH = 32, 64, 1024

# The branches above a leaf, from the root down, each with the position of the child that was taken.
Path = list[tuple["Node", int]]

count_of = attrgetter("count")
_key_of = attrgetter("key")


class ChunkSource(Protocol):
    """Where a sealed node finds its entries."""

    def load(self, node: Node) -> Any:
        """The node's entries, which it then holds for a while."""

    def fetch(self, particle: bytes) -> bytes:
        """A chunk's bytes, checked against its particle."""

    def decode(self, node: Node, data: bytes) -> Any:
        """The entries in a node's bytes."""


class Node:
    __slots__ = (
        "__weakref__",
        "chunks",
        "count",
        "depth",
        "ends_at_boundary",
        "held",
        "key",
        "kind",
        "level",
        "particle",
        "size",
        "starts",
        "stub",
    )  # fmt: skip

    chunks: ChunkSource  # Only a sealed node has this.
    stub: bytes  # Only a sealed node has this. It is the node, packed as an entry of its parent.

    def __init__(self, kind: int, level: int, count: int, key: Any, held: Any, size: int = 0, depth: int = 0) -> None:
        self.kind = kind
        self.level = level
        self.count = count  # How many items, pairs or code points are below.
        self.key = key  # In a map, the least key below.
        self.held = held  # The entries, or None while they are only in the chunk.
        self.size = size  # The packed size of the entries below. A draft learns it when it is frozen.
        self.depth = depth  # The nesting of the deepest value below. A draft learns it when it is frozen.
        self.particle = b""
        self.ends_at_boundary = False  # True if it is known to, on its own level and on each one below.
        # Where each child of a branch starts. It is worked out at the first search by position.
        self.starts: list[int] | None = None

    def entries(self) -> Any:
        held = self.held
        return self.chunks.load(self) if held is None else held


def draft(kind: int, level: int, entries: Any) -> Node:
    count = sum(map(count_of, entries)) if level else len(entries)
    key = (entries[0].key if level else entries[0][0]) if kind == MAP and entries else None
    return Node(kind, level, count, key, entries)


def drafts(kind: int, level: int, entries: Any) -> list[Node]:
    """Share entries evenly between as few nodes as will hold them."""
    total = len(entries)
    width = BRANCH_WIDTH if level else TEXT_WIDTH if kind == TEXT else LEAF_WIDTH
    if total <= width:
        return [draft(kind, level, entries)] if total else []
    parts = -(-total // width)
    return [draft(kind, level, entries[total * i // parts : total * (i + 1) // parts]) for i in range(parts)]


def root_of(kind: int, nodes: list[Node]) -> Node:
    """The lowest node that holds all of these siblings."""
    while len(nodes) > 1:
        nodes = drafts(kind, nodes[0].level + 1, nodes)
    root = nodes[0] if nodes else draft(kind, 0, "" if kind == TEXT else [])
    while root.level and len(children := root.entries()) == 1:
        root = children[0]
    return root


def leaves(root: Node) -> Iterator[Any]:
    """The entries of each leaf, in order."""
    return map(Node.entries, leaf_nodes(root))


def leaf_nodes(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.level:
            stack += reversed(node.entries())
        else:
            yield node


def find_index(node: Node, index: int) -> tuple[Path, Any, int]:
    """The way to a position, the entries of its leaf, and the position among them. The end is in the last leaf."""
    path: Path = []
    while node.level:
        children, starts = node.held or node.entries(), node.starts
        if starts is None:
            starts = node.starts = [0, *accumulate(map(count_of, children[:-1]))]
        at = bisect_right(starts, index) - 1
        index -= starts[at]
        path.append((node, at))
        node = children[at]
    return path, node.held or node.entries(), index


def find_key(node: Node, key: str) -> tuple[Path, Any]:
    """The way to the leaf where a key is or would be, and that leaf's entries."""
    path: Path = []
    while node.level:
        children = node.entries()
        at = bisect_right(children, key, 1, key=_key_of) - 1
        path.append((node, at))
        node = children[at]
    return path, node.entries()


def replace_leaf(kind: int, path: Path, entries: Any) -> Node:
    """A new root, with these entries in place of the leaf that the path leads to."""
    nodes = drafts(kind, 0, entries)
    for parent, at in reversed(path):
        children = parent.entries().copy()
        if len(nodes) == 1:  # The shape stays, so nothing needs counting again.
            growth = nodes[0].count - children[at].count
            children[at] = nodes[0]
            nodes[0] = Node(kind, parent.level, parent.count + growth, children[0].key, children)
            nodes[0].starts = parent.starts if not growth or at == len(children) - 1 else None
        else:
            children[at : at + 1] = nodes
            nodes = drafts(kind, parent.level, children)
    return root_of(kind, nodes)


def trim(node: Node, start: int, stop: int) -> Node:
    """The part of a node within a range of positions, which must overlap it."""
    if start <= 0 and stop >= node.count:
        return node
    if not node.level:
        return draft(node.kind, 0, node.entries()[max(start, 0) : stop])
    kept = []
    for child in node.entries():
        if start < child.count and stop > 0:
            kept.append(trim(child, start, stop))
        start -= child.count
        stop -= child.count
    return draft(node.kind, node.level, kept)


def join(left: Node, right: Node) -> list[Node]:
    """Nodes of the taller one's level that hold both. The seam is merged, so small joins leave no small leaves."""
    level = max(left.level, right.level)
    if not level:
        return drafts(left.kind, 0, left.entries() + right.entries())
    before = left.entries() if left.level == level else [left]
    after = right.entries() if right.level == level else [right]
    return drafts(left.kind, level, before[:-1] + join(before[-1], after[0]) + after[1:])
