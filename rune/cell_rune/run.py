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
from cell_model.sealing import TooMuchWork
from cell_rune.outside import Outside
from cell_rune.stops import Position, Subject, Undoing
from cell_rune.values import Closure, Value

FREE_COPY_BYTES = 768  # A copy this small costs no more than updating a tree.
COPY_BYTES_PER_STEP = 24
FREE_WRITTEN_BYTES = 24 * limits.MIB  # Every state or checkpoint may write this much, so any one event or outcome fits.
WRITTEN_BYTES_PER_STEP = 4
ENTRY_BYTES: dict[type, int] = {str: 1, list: 8, dict: 32}

_TREES: dict[type, Any] = {str: TreeText, list: TreeList, dict: TreeMap}
_NO_LEAF: tuple[TreeList | None, int, list[Value]] = (None, 0, [])


class FuelSpent(Exception):
    """The fuel ran out."""


class Run:
    """One stretch of running, from a start or a resume to the next stop. Every operation is given it."""

    __slots__ = (
        "cancelled",
        "chunks",
        "copied",
        "direct",
        "emitted",
        "error_at",
        "fuel",
        "initial_fuel",
        "late_effect_line",
        "leaf",
        "matcher",
        "outside",
        "published",
        "reason",
        "reply",
        "sends",
        "sends_before_undo",
        "subject",
        "trees",
        "undoing",
        "undos",
    )  # fmt: skip

    def __init__(
        self, subject: Subject, fuel: int, direct: Container[str], chunks: Chunks, outside: Outside | None = None
    ) -> None:
        self.subject = subject
        self.outside = outside  # A run that leaves no record has none.
        self.fuel = self.initial_fuel = fuel
        self.direct = direct  # Which of `emit` and `send` may happen without suspending.
        self.chunks = chunks
        self.emitted: list[Noun] = []
        self.sends: Value = []  # Each is [target, value, after]. The list is a tree if a checkpoint held many.
        self.reply: Noun = None
        self.published: tuple[Noun, ...] = ()
        self.matcher: Closure | None = None  # That of the `receive` at which the run is suspending.
        self.undos: Value = []  # Each is [function, captured], oldest first. This list too may be a tree.
        self.sends_before_undo = 0  # How many sends there were when this run last registered an `undo` block.
        self.undoing: Undoing | None = None
        self.cancelled = False
        self.late_effect_line = 0  # That of an effect whose outcome came with the cancel, until an `undo` follows it.
        self.reason: Value = None  # The reason of the fault that is being caught.
        self.error_at: Position | None = None  # Where that fault arose, if it is a ProgramError.
        self.copied = 0  # The bytes of the copies that no operation has paid for.
        # The tree made from each plain value, by id. The value is kept so that its id is not reused.
        self.trees: dict[int, tuple[Value, Tree]] = {}
        self.leaf = _NO_LEAF  # The list that `item` read last, where that leaf starts, and its items.

    def spend(self, steps: int) -> None:
        """Generated code takes fuel without looking at what is left, so `spend(0)` is the way to check that."""
        self.fuel -= steps
        if self.fuel < 0:
            raise FuelSpent

    def freeze_lasting(self, value: Value, what: str, depth: int = limits.NESTING) -> Noun:
        """Freeze a state or a checkpoint. That costs no steps, but the run's fuel bounds how much it may write."""
        work = FREE_WRITTEN_BYTES + WRITTEN_BYTES_PER_STEP * self.initial_fuel
        try:
            return freeze(value, self.chunks, limits.STATE_BYTES, what, depth, work)
        except TooMuchWork:
            raise Limit(
                f"{what} needs more than {work // limits.MIB} MiB of new storage at once, the limit for "
                f"{self.initial_fuel} steps; build it over several events, or allow more steps"
            ) from None

    def may_copy(self, kind: type, entries: int) -> bool:
        """Whether to make a plain text, list or map of this length in an operation that does not pay for it."""
        size = entries * ENTRY_BYTES[kind]
        if size <= FREE_COPY_BYTES:
            return True
        if self.copied + size > (self.initial_fuel - self.fuel) * COPY_BYTES_PER_STEP:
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
