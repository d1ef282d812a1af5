"""The state of one run: its fuel, its effects so far, and its choice of representations.

Steps depend on values alone, so an update costs the same few steps whatever the size of its collection.
Three things keep the time as small. A variable that owns a plain collection changes it in place. One that
does not may copy it, but only while all the copying so far is in proportion to the steps spent. Past that,
the collection becomes a persistent tree, once, and its updates share structure from then on.
"""

from collections.abc import Container
from typing import Any

from cell_model import Chunks, Noun, Tree, TreeList, TreeMap, TreeText, freeze, limits
from cell_model.errors import Limit
from cell_model.nodes import find_index
from cell_model.sealing import Overworked
from cell_rune.stops import Position, Subject
from cell_rune.values import Value

FREE_COPY_BYTES = 768  # a copy this small is no dearer than a tree's update
COPY_BYTES_PER_STEP = 24
FREE_WRITTEN_BYTES = 24 * limits.MIB  # of a state or a checkpoint: any one event or outcome fits
WRITTEN_BYTES_PER_STEP = 4
ENTRY_BYTES: dict[type, int] = {str: 1, list: 8, dict: 32}

_TREES: dict[type, Any] = {str: TreeText, list: TreeList, dict: TreeMap}
_NO_LEAF: tuple[TreeList | None, int, list[Value]] = (None, 0, [])


class Spent(Exception):
    """The fuel ran out."""


class Run:
    __slots__ = (
        "chunks", "copied", "direct", "emitted", "error_at", "fuel", "granted", "leaf", "reason", "reply", "sends",
        "subject", "trees",
    )  # fmt: skip

    def __init__(self, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks) -> None:
        self.subject = subject
        self.fuel = self.granted = fuel
        self.direct = direct
        self.chunks = chunks
        self.emitted: list[Noun] = []
        self.sends: Value = []  # of [target, value, after]; a tree, if a checkpoint held many
        self.reply: Noun = None
        self.reason: Value = None  # of the fault that is being caught
        self.error_at: Position | None = None  # where that fault arose, if it is a ProgramError
        self.copied = 0
        self.trees: dict[int, tuple[Value, Tree]] = {}  # by id, with the object that keeps the id taken
        self.leaf = _NO_LEAF

    def spend(self, steps: int) -> None:
        self.fuel -= steps
        if self.fuel < 0:
            raise Spent

    def keep(self, value: Value, what: str, depth: int = limits.NESTING) -> Noun:
        """Freeze a state or a checkpoint. That costs no steps, but the run's fuel bounds how much it may write."""
        work = FREE_WRITTEN_BYTES + WRITTEN_BYTES_PER_STEP * self.granted
        try:
            return freeze(value, self.chunks, limits.STATE_BYTES, what, depth, work)
        except Overworked:
            raise Limit(
                f"{what} needs more than {work // limits.MIB} MiB of new storage at once, the limit for "
                f"{self.granted} steps; build it over several events, or allow more steps"
            ) from None

    def may_copy(self, kind: type, entries: int) -> bool:
        """Whether to make a plain text, list or map of this length in an operation that does not pay for it."""
        size = entries * ENTRY_BYTES[kind]
        if size <= FREE_COPY_BYTES:
            return True
        if self.copied + size > (self.granted - self.fuel) * COPY_BYTES_PER_STEP:
            return False
        self.copied += size
        return True

    def tree(self, value: Value) -> Any:
        """A text, list or map as a tree. Nothing may change the plain one afterwards."""
        if isinstance(value, Tree):
            return value
        kind = type(value)
        if len(value) * ENTRY_BYTES[kind] <= FREE_COPY_BYTES:
            return _TREES[kind].of(value)
        if id(value) not in self.trees:
            self.trees[id(value)] = value, _TREES[kind].of(value)
        return self.trees[id(value)][1]

    def writable(self, collection: Value, owned: type | None) -> Any:
        """A list or map that no one else can see change: a private plain one, or a tree."""
        kind = type(collection)
        if kind is owned or kind not in ENTRY_BYTES:
            return collection
        return collection.copy() if self.may_copy(kind, len(collection)) else self.tree(collection)

    def item(self, items: TreeList, position: int) -> Value:
        """An item of a tree. The last leaf is remembered, since loops read neighbours."""
        tree, start, leaf = self.leaf
        if tree is not items or not start <= position < start + len(leaf):
            _, leaf, offset = find_index(items.root, position)
            start = position - offset
            self.leaf = items, start, leaf
        return leaf[position - start]
