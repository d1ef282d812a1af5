"""Give a tree the one shape that its content allows.

Each level is a stream of packed entries, cut where a rolling hash of the last few bytes is zero. The
chunks of one level are the entries of the next, until one chunk is left. Whether a chunk ends depends
only on its own bytes. So when a sealed node comes up just as every level up to its own stands at a
boundary, cutting would only make it again, and it is taken whole. An edit thus costs its path, and the
few neighbours that the cuts need to fall back into step.

Versions of one tree share branches, and repeating content never falls back into step. In both cases the same
branch comes up again behind the same uncut entries, so what it did the first time is remembered.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

from blake3 import blake3

from cell_model.chunks import Chunks
from cell_model.nodes import Node, count_of, root_of
from cell_model.packing import MAP, TEXT, array_header, digest, pack, pack_each
from cell_model.trees import SCALARS, Tree

MIN_BYTES = 384
MAX_BYTES = 2048
MEMOISE_AFTER_WORK = 1 << 16  # Branches are memoised only past this much work, since a few edits gain nothing by it.
# The least work that a cut, a branch and an entry each count as, in bytes.
_CUT_WORK, _BRANCH_WORK, _ENTRY_WORK = 512, 256, 5
_BATCH = 8192  # Entries are cut this many at a time, which bounds the working memory.
_BYTE_HASHES = blake3(b"cell chunk boundaries").digest(256)
_SHIFTS = (9, 19, 37, 71)

size_of = attrgetter("size")
depth_of = attrgetter("depth")
_sealed_identity = attrgetter("particle", "ends_at_boundary")


def _rolling_hash(data: bytes) -> bytes:
    """For each byte, a hash of the 18 that end there. One long integer does the work of a loop."""
    bits = int.from_bytes(data.translate(_BYTE_HASHES), "little")
    for shift in _SHIFTS:
        bits ^= bits << shift
    return bits.to_bytes(len(data) + 17, "little")


def _boundary(hashes: bytes, start: int) -> int:
    """The offset that a chunk which begins at `start` must reach. It may lie past the data."""
    return hashes.find(0, start + MIN_BYTES - 1, start + MAX_BYTES) + 1 or start + MAX_BYTES


def cut(chunks: Chunks, kind: int, level: int, entries: Any, final: bool) -> tuple[list[Node], Any]:
    """Seal entries that begin at a boundary. Those after the last boundary are handed back, unless `final`."""
    nodes, taken = [], 0
    pieces = _text_pieces(entries) if kind == TEXT and not level else _pieces(level, entries)
    for count, length, body, ends_at_boundary in pieces:
        if ends_at_boundary or final:
            node = _seal(chunks, kind, level, entries[taken : taken + count], length, body)
            node.ends_at_boundary = ends_at_boundary and (not level or entries[taken + count - 1].ends_at_boundary)
            nodes.append(node)
            taken += count
    return nodes, entries[taken:]


# How many entries, their length in bytes, their packed form, and whether they end at a boundary.
_Piece = tuple[int, int, bytes, bool]


def _pieces(level: int, entries: list[Any]) -> Iterator[_Piece]:
    packed = [child.stub for child in entries] if level else pack_each(entries)
    data, offsets = b"".join(packed), [0, *accumulate(map(len, packed))]
    hashes = _rolling_hash(data)
    # A branch takes two or more, so each level is shorter than the one below, however long the keys.
    fewest = 2 if level else 1
    first, total = 0, len(entries)
    while first < total:
        wanted = bisect_left(offsets, _boundary(hashes, offsets[first]), first + fewest)
        end = min(wanted, total)
        body = data[offsets[first] : offsets[end]]
        yield end - first, len(body), array_header(end - first) + body, wanted <= total
        first = end


def _text_pieces(text: str) -> Iterator[_Piece]:
    data = text.encode()
    hashes = _rolling_hash(data)
    start, total = 0, len(data)
    while start < total:
        end = _boundary(hashes, start)
        while end < total and data[end] & 0xC0 == 0x80:  # A chunk must not end within a code point.
            end += 1
        body = data[start:end]
        piece = body.decode()
        yield len(piece), len(body), pack(piece), end <= total
        start = end


def _seal(chunks: Chunks, kind: int, level: int, entries: Any, length: int, body: bytes) -> Node:
    data = bytes((0x93, kind, level)) + body
    particle = digest(data)
    if level:
        count, key = sum(map(count_of, entries)), entries[0].key
        size, depth = sum(map(size_of, entries)), max(map(depth_of, entries))
    else:
        count, key = len(entries), entries[0][0] if kind == MAP else None
        size, depth = _leaf_extent(kind, entries, length)
    node = chunks.node(kind, level, particle, count, size, depth, key)
    chunks.fresh[particle] = data
    chunks.hold(node, entries, len(data))
    return node


def _leaf_extent(kind: int, entries: Any, size: int) -> tuple[int, int]:
    """The size and depth of a leaf's entries, given their packed length."""
    if kind == TEXT:
        return size, 0
    if kind == MAP:
        size -= len(entries)  # The byte that heads each pair is not part of a map's size.
        entries = chain.from_iterable(entries)
    deepest, layer = 0, []
    for value in [value for value in entries if type(value) not in SCALARS]:
        if isinstance(value, Tree):
            whole, depth = value.extent()
            size += whole - len(pack(value))
            deepest = max(deepest, depth)
        else:
            layer.append(value)
    depth = 0
    while layer:
        depth += 1
        layer = [x for c in layer for x in (c.values() if type(c) is dict else c) if type(x) not in SCALARS]
    return size, max(deepest, depth)


class TooMuchWork(Exception):
    """Sealing has taken all the work that it was allowed."""


class Sealer:
    """Seals trees one after another. Its work is counted in bytes, and may not pass `most_work`."""

    def __init__(self, chunks: Chunks, most_work: float) -> None:
        self.chunks = chunks
        self.most_work = most_work
        self.work = 0
        # For each memoised branch: the entries left uncut after it, and the nodes that it added above.
        self.outcomes: dict[Any, tuple[list[Any], list[Node]]] = {}

    def seal(self, root: Node) -> Node:
        """The canonical form of a tree whose values are all frozen."""
        self.kind = root.kind
        # The entries on each level that are in no chunk yet.
        self.waiting: list[Any] = ["" if root.kind == TEXT else []]
        self.scanned = [0]  # How many of each level's waiting entries are known to hold no boundary.
        self._feed([root], last=True)
        return self._finish()

    def _feed(self, siblings: list[Node], last: bool) -> None:
        """Take the next nodes of the stream. `last` says that nothing follows them."""
        level = siblings[0].level
        above = self._level(level + 1)
        in_step = False
        for position, node in enumerate(siblings, 1):
            ends = last and position == len(siblings)
            in_step = bool(node.ends_at_boundary or (ends and node.particle)) and (in_step or self._at_boundary(level))
            if in_step:
                above.append(node)
            elif not level:
                self._feed_leaf(node.entries())
            elif self.work < MEMOISE_AFTER_WORK:
                self._feed(node.entries(), ends)
            else:
                self._feed_once(node, ends)

    def _feed_leaf(self, entries: Any) -> None:
        for start in range(0, len(entries), _BATCH):
            if len(self.waiting[0]) >= _BATCH:
                self._cut(0, final=False)
            self.waiting[0] += entries[start : start + _BATCH]

    def _feed_once(self, branch: Node, last: bool) -> None:
        """Feed a branch's children, or repeat the outcome. They touch no level past the one above the branch."""
        top, above = branch.level, self.waiting[branch.level + 1]
        entries, *nodes = self._uncut(top)
        stubs = tuple(node for level in nodes for node in (*map(_sealed_identity, level), None))
        packed = pack(entries)
        key = _sealed_identity(branch) if branch.particle else branch, last, packed, stubs
        self._count(_BRANCH_WORK + len(packed) // 4)
        if key in self.outcomes:
            uncut, risen = self.outcomes[key]
            self.waiting[: top + 1] = [level[:] for level in uncut]
            self.scanned[: top + 1] = map(len, uncut)
            above += risen
        else:
            before = len(above)
            self._feed(branch.entries(), last)
            self.outcomes[key] = [level[:] for level in self._uncut(top)], above[before:]

    def _uncut(self, top: int) -> list[Any]:
        """What waits on each level up to `top`, once all that can be cut is."""
        for level in range(top + 1):
            self._scan(level)
        return self.waiting[: top + 1]

    def _finish(self) -> Node:
        level = 0
        while not (level and len(self.waiting[level]) == 1 and not any(self.waiting[level + 1 :])):
            if self.waiting[level]:
                self._cut(level, final=True)
            level += 1
        return root_of(self.kind, self.waiting[level])

    def _level(self, level: int) -> Any:
        while len(self.waiting) <= level:
            self.waiting.append([])
            self.scanned.append(0)
        return self.waiting[level]

    def _at_boundary(self, top: int) -> bool:
        for level in range(top + 1):
            self._scan(level)
            if self.waiting[level]:
                return False
        return True

    def _scan(self, level: int) -> None:
        if len(self.waiting[level]) > self.scanned[level]:
            self._cut(level, final=False)

    def _count(self, work: int) -> None:
        self.work += work
        if self.work > self.most_work:
            raise TooMuchWork

    def _cut(self, level: int, final: bool) -> None:
        nodes, rest = cut(self.chunks, self.kind, level, self.waiting[level], final)
        self.waiting[level] = rest
        self.scanned[level] = len(rest)
        self._level(level + 1).extend(nodes)
        written = sum(len(self.chunks.fresh[node.particle]) for node in nodes)
        entries = sum(map(count_of, nodes)) if not level and self.kind != TEXT else 0
        self._count(_CUT_WORK + max(written, _ENTRY_WORK * entries))
