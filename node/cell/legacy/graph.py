"""The original's content: atoms, pairs and blobs, the records that they spell, and its nouns.

Particles are opaque keys here. As none is recomputed, the graph might hold a cycle, so every walk is bounded.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cell.legacy.redb import Table
from cell_model import Noun
from cell_model.errors import Corrupt, Legacy

CONTRACT = bytes.fromhex("3a7f214545f3a3387e40cbbd81160bc7492d3968225a31221eac9fd3f06bfb61")
LONGEST_CHAIN = 256  # No name, list of fields or list of grants that is read here is longer.
NOUN_NODES, NOUN_DEPTH = 65536, 128
FIELD_COUNTS = {
    "artifact": 4, "birth": 7, "definition": 11, "local-policy": 3, "commit": 10, "snapshot": 11, "event": 10,
    "outbox-entry": 5, "operation": 11, "act": 1, "attempt": 7, "outcome": 6, "local-denial": 5,
}  # fmt: skip


class Graph:
    def __init__(self, content: Table) -> None:
        self.content = content
        self.schemas: dict[bytes, str] = {}  # Each schema's name, by the reference to its manifest.


class Node(NamedTuple):
    """Each method reads the node as one shape, and raises Corrupt if it has another."""

    graph: Graph
    particle: bytes

    def _body(self, shape: str, tag: bytes, size: int | None = None) -> bytes:
        data = self.graph.content.get(self.particle)
        if data is None:
            raise Corrupt(f"the node {self.particle.hex()} is missing")
        if data[:1] != tag or size not in (None, len(data) - 1):
            raise Corrupt(f"the node {self.particle.hex()} is not {shape}")
        return data[1:]

    def atom(self) -> int:
        return int.from_bytes(self._body("an atom", b"\0", 8), "little")

    def pair(self) -> tuple["Node", "Node"]:
        both = self._body("a pair", b"\0", 64)
        return Node(self.graph, both[:32]), Node(self.graph, both[32:])

    def chain(self) -> list["Node"]:
        items, rest = [], self
        while self.graph.content.get(rest.particle) != bytes(9):
            item, rest = rest.pair()
            items.append(item)
            if len(items) > LONGEST_CHAIN:
                raise Corrupt(f"the chain {self.particle.hex()} does not end")
        return items

    def uint(self) -> int:
        high, low = self.pair()
        return high.atom() << 32 | low.atom()

    def target(self) -> "Node":
        """What a reference points at."""
        words = (word._body("an atom", b"\0", 8) for half in self.pair() for word in half.pair())
        return Node(self.graph, b"".join(words))

    def optional(self) -> "Node | None":
        present, value = self.pair()
        return value if present.atom() else None

    def items(self) -> list["Node"]:
        return self.pair()[1].chain()

    def text(self) -> str:
        return bytes(item.atom() for item in self.items()).decode()

    def nonce(self) -> str:
        return b"".join(item.atom().to_bytes(4, "little") for item in self.chain()[:8]).hex()

    def schema(self) -> str:
        """The last word of a record's schema name, which for a variant is its value."""
        manifest, schemas = self.pair()[0], self.graph.schemas
        if manifest.particle not in schemas:
            name, contract = manifest.target().pair()[1].chain()
            if contract.target().particle != CONTRACT:
                raise Legacy("the store was written by a version of the original cell whose records are not known")
            schemas[manifest.particle] = name.text().split("/")[-2]
        return schemas[manifest.particle]

    def fields(self, schema: str) -> list["Node"]:
        fields = self.pair()[1].chain()
        if self.schema() != schema or len(fields) != FIELD_COUNTS[schema]:
            raise Corrupt(f"the node {self.particle.hex()} is not a record of the kind `{schema}`")
        return fields

    def follow(self, schema: str) -> list["Node"]:
        """The fields of the record that a reference points at."""
        return self.target().fields(schema)

    def artifact(self) -> bytes:
        """The bytes of the artifact that a reference points at."""
        return self.follow("artifact")[0].target()._body("a blob", b"\1")


def decode_noun(data: bytes) -> Noun:
    """A pair becomes a list of two items."""
    at = 0

    def read(depth: int) -> Noun:
        nonlocal at
        tag, at = data[at : at + 1], at + 1
        if tag == b"\1" and depth <= NOUN_DEPTH:
            return [read(depth + 1), read(depth + 1)]
        if tag != b"\0":
            raise Corrupt("a noun is malformed")
        at += 8
        return int.from_bytes(data[at - 8 : at], "little")

    noun = read(0)
    if at != len(data):
        raise Corrupt("a noun is malformed")
    return noun


def is_oversized(noun: Noun) -> bool:
    """Whether the original could not have stored it. `noun` may share its parts, so the count stops early."""

    def depths(part: Noun, depth: int) -> Iterator[int]:
        yield depth
        if type(part) is not int:
            for half in part:
                yield from depths(half, depth + 1)

    return any(count > NOUN_NODES or depth > NOUN_DEPTH for count, depth in enumerate(depths(noun, 1), 1))
