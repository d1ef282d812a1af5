"""Where sealed nodes live, and the way from bytes back to nouns."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast
from weakref import ref

import msgpack

from cell_model.errors import Corrupt
from cell_model.nodes import Node, count_of
from cell_model.packing import BIG_INTEGER, BIG_INTEGER_BYTES, MAP, TEXT, digest, pack
from cell_model.trees import SCALARS, TREES, Tree, TreeText

MOST_HELD_BYTES = 5 << 20  # This counts chunks as they are stored. A map of 100,000 short keys fits a few times over.
MAX_LEVEL = 64  # Each level has at most half the entries of the one below.

_FEWEST_SWEPT = 32
_MALFORMED = (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException)


class Chunks:
    """One cell's chunk space. `fresh` holds what was frozen and is not stored yet."""

    def __init__(self, read: Callable[[bytes], bytes | None] = lambda particle: None) -> None:
        self.read = read
        self.fresh: dict[bytes, bytes] = {}
        self.held_bytes = 0  # The stored size of the chunks whose entries may still be in memory.
        self._holders: deque[tuple[ref[Node], int]] = deque()  # Oldest first, each with its size.
        self._next_sweep = _FEWEST_SWEPT

    def fetch(self, particle: bytes) -> bytes:
        """A chunk's bytes, checked against its particle."""
        data = self.fresh.get(particle) or self.read(particle)
        if data is None:
            raise Corrupt(f"chunk {particle.hex()} is missing", particle=particle.hex())
        if digest(data) != particle:
            raise damaged(particle, "its bytes have another particle")
        return data

    def load(self, node: Node) -> Any:
        data = self.fetch(node.particle)
        entries = self.decode(node, data)
        self.hold(node, entries, len(data))
        return entries

    def decode(self, node: Node, data: bytes) -> Any:
        """A chunk's entries, in a form that is safe to search. `check_frozen` proves the rest."""
        try:
            kind, level, entries = unpack(data, self)
            if (kind, level, type(entries)) != (node.kind, node.level, str if kind == TEXT and not level else list):
                raise ValueError("it is not of the kind and level that its reference gives")
            if node.level:
                entries = [_parse_node(self, node.kind, node.level - 1, *stub) for stub in entries]
            if (sum(map(count_of, entries)) if level else len(entries)) != node.count:
                raise ValueError("it does not have the count that its reference gives")
            if kind == MAP and not level and set(map(type, entries)) != {list}:
                raise ValueError("an entry is not a pair")
            if not {str, TreeText}.issuperset(map(type, keys_of(node, entries))):
                raise ValueError("a key is not text")
            if kind != MAP and level and any(child.key is not None for child in entries):
                raise ValueError("only a map has keys")
        except (*_MALFORMED, Corrupt) as error:
            raise damaged(node.particle, str(error)) from None
        if level:
            for child in entries:
                child.ends_at_boundary = True
            entries[-1].ends_at_boundary = node.ends_at_boundary
        return entries

    def hold(self, node: Node, entries: Any, chunk_bytes: int) -> None:
        """Keep a node's entries in memory, and let the oldest go, so that a walk never pins a whole tree."""
        node.held = entries
        self._holders.append((ref(node), chunk_bytes))
        self.held_bytes += chunk_bytes
        if len(self._holders) >= self._next_sweep:
            self._sweep()
        while self.held_bytes > MOST_HELD_BYTES and self._holders:
            holder, freed = self._holders.popleft()
            self.held_bytes -= freed
            if oldest := holder():
                oldest.held = None

    def _sweep(self) -> None:
        """Stop counting the nodes that edits have replaced. Waiting for the list to double keeps this cheap."""
        self._holders = deque((holder, size) for holder, size in list(self._holders) if holder() is not None)
        self.held_bytes = sum(size for _, size in list(self._holders))
        self._next_sweep = 2 * len(self._holders) + _FEWEST_SWEPT

    def node(self, kind: int, level: int, particle: bytes, count: int, size: int, depth: int, key: Any = None) -> Node:
        """A sealed node of this space, not loaded."""
        node = Node(kind, level, count, key, None, size, depth)
        node.chunks = self
        node.particle = particle
        node.stub = pack((particle, count, size, depth) if key is None else (particle, count, size, depth, key))
        return node

    def adopt(self, node: Node, copied: set[bytes]) -> Node:
        """Copy another space's node into this one, with all below it that is not yet in `copied`."""
        waiting = [node]
        while waiting:
            next_node = waiting.pop()
            if next_node.particle not in copied:
                data = self.fresh[next_node.particle] = next_node.chunks.fetch(next_node.particle)
                copied.add(next_node.particle)
                waiting += _children(next_node, data)
        key = unpack(pack(node.key), self)
        own = self.node(node.kind, node.level, node.particle, node.count, node.size, node.depth, key)
        own.ends_at_boundary = node.ends_at_boundary
        return own

    def _extension(self, code: int, data: bytes) -> Any:
        if code == BIG_INTEGER and len(data) == BIG_INTEGER_BYTES:
            return int.from_bytes(data, "big", signed=True)
        level, particle, count, size, depth = msgpack.unpackb(data)
        if type(level) is not int or not 0 <= level <= MAX_LEVEL:
            raise ValueError("a reference has no valid level")
        return TREES[code](_parse_node(self, code, level, particle, count, size, depth))


def damaged(particle: bytes, reason: str) -> Corrupt:
    return Corrupt(f"chunk {particle.hex()} is damaged: {reason}", particle=particle.hex())


def unpack(data: bytes, chunks: Chunks) -> Any:
    """The inverse of `pack`. Tuples come back as lists, and references as lazy trees on `chunks`."""
    try:
        return msgpack.unpackb(data, ext_hook=chunks._extension)
    except _MALFORMED as error:
        raise Corrupt(f"stored bytes are malformed: {str(error) or type(error).__name__}") from None


def _parse_node(
    chunks: Chunks, kind: int, level: int, particle: Any, count: Any, size: Any, depth: Any, key: Any = None
) -> Node:
    typed = type(particle) is bytes and type(count) is type(size) is type(depth) is int
    if not (typed and len(particle) == 32 and 0 < count <= size < 1 << 63 and depth >= 0):
        raise ValueError("a reference is malformed")
    return chunks.node(kind, level, particle, count, size, depth, key)


def keys_of(node: Node, entries: Any) -> list[Any]:
    if node.kind != MAP:
        return []
    return [child.key for child in entries] if node.level else [key for key, _ in entries]


def roots_in(data: Any) -> list[Node]:
    """The roots of the trees that frozen nouns, or records of them, refer to directly."""
    roots, stack = [], [data]
    while stack:
        value = stack.pop()
        if isinstance(value, Tree):
            roots.append(value.root)
        elif isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            stack += [item for item in items if type(item) not in SCALARS]
    return roots


def _children(node: Node, data: bytes) -> list[Node]:
    """The nodes that a chunk refers to. A leaf's are noted as it is unpacked, which is quicker than a walk."""
    chunks = cast(Chunks, node.chunks)
    if node.level:
        return list(chunks.decode(node, data))
    extensions: list[Any] = []
    try:
        msgpack.unpackb(data, ext_hook=lambda code, payload: extensions.append(chunks._extension(code, payload)))
    except _MALFORMED as error:
        raise damaged(node.particle, str(error)) from None
    return roots_in(extensions)


def reachable(frozen: Any, seen: set[bytes] | None = None) -> Iterator[tuple[bytes, bytes]]:
    """The particle and bytes of each chunk below a noun or a record, once. Calls may share `seen`."""
    stack, seen = roots_in(frozen), set() if seen is None else seen
    while stack:
        node = stack.pop()
        if node.particle not in seen:
            data = node.chunks.fetch(node.particle)
            entries = node.chunks.decode(node, data)
            stack += entries if node.level else roots_in(entries)
            seen.add(node.particle)
            yield node.particle, data
