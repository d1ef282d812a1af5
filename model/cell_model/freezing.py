"""The one gate for nouns: validate, measure, and give the canonical form.

Freezing has two passes. The survey copies and measures each distinct object once, and stops as soon
as a limit is passed. Only then are the large parts sealed, innermost first. So a refusal is quick, and
since only the survey recurses, at two frames a level, deep nouns fit Python's stack.
"""

from math import inf, isfinite
from typing import Any

from cell_model import limits
from cell_model.chunks import Chunks
from cell_model.errors import Error, Invalid, Limit
from cell_model.nodes import Node, draft
from cell_model.packing import (
    BIG_INTEGER_BYTES,
    INLINE_BYTES,
    LIST,
    MAP,
    TEXT,
    Noun,
    digest,
    header_size,
    pack,
    text_header_size,
)
from cell_model.sealing import Sealer, TooMuchWork, depth_of, size_of
from cell_model.small import MOST_LEVELS, NotSmall, freeze_small
from cell_model.trees import TREES, Tree

WRAPPED_NESTING = limits.NESTING + 32  # This leaves room for what a record or a checkpoint wraps around a noun.

_TEXT_KEYS = frozenset({str})
_Measured = tuple[Any, int, int]  # It holds a frozen form, its size and its depth.


def freeze(
    value: Noun,
    chunks: Chunks,
    limit: int = limits.VALUE_BYTES,
    what: str = "the value",
    depth: int = limits.NESTING,
    work: float = inf,
) -> Noun:
    """The canonical form of a noun: plain data if it is small, else a sealed tree with its new chunks in `fresh`.

    Sealing raises `TooMuchWork` if it has to write more than about `work` bytes, and then leaves no chunk.
    """
    if value is None or (type(value) is int and -(1 << 63) <= value < 1 << 63 and limit >= 9):
        return value  # Most events, outcomes and replies are this simple.
    if limit >= INLINE_BYTES and depth > MOST_LEVELS + 1 and not isinstance(value, Tree):
        try:
            return freeze_small(value)
        except NotSmall:
            pass
    survey = Survey(chunks)
    (frozen,), _, _ = survey.run([value], limit, depth, what)
    survey.seal(chunks, work)
    return frozen


def particle(value: Noun) -> bytes:
    """The digest that names a noun, frozen or not. Nothing is stored."""
    survey = Survey()
    (frozen,), _, _ = survey.run([value], limits.STATE_BYTES, WRAPPED_NESTING)
    survey.seal(Chunks())
    return digest(pack(frozen))


def measure(value: Noun, depth: int = WRAPPED_NESTING) -> tuple[int, int]:
    """A noun's size and depth. What `freeze` refuses is refused here too, but any size will do."""
    return Survey().run([value], inf, depth)[1:]


class _NotANoun(Exception):
    """A part that is no noun. The way to it is gathered as the stack unwinds."""

    def __init__(self, error: type[Error], problem: str) -> None:
        self.error = error
        self.problem = problem
        self.steps: list[int | str] = []


class _TooLarge(Exception):
    pass


class _TooDeep(Exception):
    pass


class Survey:
    """The first pass. Throughout, `room` is the size and `levels` the depth that a part may still have."""

    __slots__ = ("copied", "home", "known", "unsealed")

    def __init__(self, home: Chunks | None = None) -> None:
        self.home = home  # If given, sealed nodes of any other chunk space are copied into this one.
        # What was measured already, by id. The input keeps those objects alive, so no id is reused.
        self.known: dict[int, Any] = {}
        self.unsealed: list[Tree] = []  # The trees that are still to be sealed, innermost first.
        self.copied: set[bytes] = set()

    def run(self, values: list[Noun], limit: float, depth: int, what: str = "the value") -> _Measured:
        """The frozen form of each value, their total size, and the greatest depth."""
        try:
            return self._items(values, limit, depth)
        except _TooLarge:
            raise Limit(f"{what} is larger than the limit of {_amount(int(limit))}", limit=limit) from None
        except _TooDeep:
            raise Limit(f"{what} is nested deeper than the limit of {min(depth, limits.NESTING)} levels") from None
        except _NotANoun as refusal:
            path = refusal.steps[-2::-1]
            where = f" at {show_path(path)}" if path else ""
            raise refusal.error(f"{what}{where} {refusal.problem}", path=path) from None

    def seal(self, chunks: Chunks, work: float = inf) -> None:
        sealer, earlier = Sealer(chunks, work), len(chunks.fresh)
        try:
            for tree in self.unsealed:
                tree.root = sealer.seal(tree.root)
        except TooMuchWork:
            while len(chunks.fresh) > earlier:
                chunks.fresh.popitem()
            raise

    def _items(self, items: Any, room: float, levels: int, keys: Any = None, offset: int = 0) -> _Measured:
        """Survey a run of values. Errors name a value by `keys`, or else by its position after `offset`."""
        if len(items) > room:
            raise _TooLarge
        frozen: list[Any] = []
        size = depth = 0
        try:
            for item in items:
                kind = type(item)
                if kind is int:
                    size += 1 if -32 <= item < 128 else _integer_size(item)
                elif kind is str and len(item) < 32 and item.isascii():
                    size += 1 + len(item)
                elif kind is float:
                    if not isfinite(item):
                        raise _NotANoun(Invalid, f"is {item}, but a float must be finite")
                    size += 9
                elif item is None or kind is bool:
                    size += 1
                elif kind is list and not item:
                    item, size, depth = [], size + 1, depth or 1
                else:
                    item, its_size, its_depth = self.known.get(id(item)) or self._compound(item, room - size, levels)
                    size += its_size
                    if size > room:
                        raise _TooLarge
                    if its_depth > depth:
                        depth = its_depth
                frozen.append(item)
        except _NotANoun as refusal:
            at = len(frozen)
            refusal.steps.append(_clip(str(keys[at % len(keys)])) if keys else offset + at)
            raise
        if size > room:
            raise _TooLarge
        if depth > levels:
            raise _TooDeep
        return frozen, size, depth

    def _compound(self, value: Any, room: float, levels: int) -> _Measured:
        """Survey anything but a plain scalar."""
        frozen: Any
        keys: Any
        if levels < 0:
            raise _TooDeep
        if type(value) is str:
            kind, frozen, body = TEXT, value, _text_size(value, room)
            size, depth = text_header_size(body) + body, 0
        elif type(value) is list:
            kind = LIST
            frozen, body, depth = self._items(value, room, levels - 1)
            size, depth = header_size(len(value)) + body, depth + 1
        elif isinstance(value, dict):
            if not _TEXT_KEYS.issuperset(map(type, value)):
                raise _bad_key(value)
            kind, keys = MAP, sorted(value)
            both, body, depth = self._items([*keys, *map(value.__getitem__, keys)], room, levels - 1, keys)
            size, depth = header_size(len(keys)) + body, depth + 1
            pairs = zip(both, both[len(keys) :], strict=False)
            frozen = dict(pairs) if size <= INLINE_BYTES else list(pairs)
        elif isinstance(value, Tree):
            # The leaves are surveyed from here, not from a method of their own, to spare a frame a level.
            for node, offset in self._new_drafts(value.root, 0, {}).items():
                entries, body, depth = node.held, 0, 0
                if node.level:
                    entries = self._surveyed(entries)
                    body, depth = sum(map(size_of, entries)), max(map(depth_of, entries))
                elif node.kind == LIST:
                    entries, body, depth = self._items(entries, room, levels - 1, None, offset)
                elif node.kind == MAP and entries:
                    keys, values = zip(*entries, strict=True)
                    both, body, depth = self._items(keys + values, room, levels - 1, keys)
                    entries = list(zip(both, both[len(keys) :], strict=False))
                elif entries:
                    body = _text_size(entries, room)
                if not node.level:
                    room -= body
                self.known[id(node)] = Node(node.kind, node.level, node.count, node.key, entries, body, depth)
            return self._tree(value)
        else:
            raise _NotANoun(Invalid, f"is of type {type(value).__name__}, but {_ALLOWED}")
        if size > INLINE_BYTES:
            root = draft(kind, 0, frozen)
            root.size, root.depth = body, max(depth - 1, 0)
            frozen = TREES[kind](root)
            self.unsealed.append(frozen)
        measured = self.known[id(value)] = frozen, size, depth
        return measured

    def _new_drafts(self, node: Node, offset: int, found: dict[Node, int]) -> dict[Node, int]:
        """The drafts in a tree that are not surveyed yet, children first, with the position of each."""
        if not node.particle and id(node) not in self.known and node not in found:
            start = offset
            for child in node.held if node.level else ():
                if not child.particle:
                    self._new_drafts(child, offset, found)
                offset += child.count
            found[node] = start
        return found

    def _surveyed(self, nodes: list[Node]) -> list[Node]:
        """These nodes, with each draft replaced by its measured copy, and other spaces' nodes copied to `home`."""
        home, known = self.home, self.known
        nodes = [node if node.particle else known[id(node)] for node in nodes]
        if home is None:
            return nodes
        return [home.adopt(node, self.copied) if node.particle and node.chunks is not home else node for node in nodes]

    def _tree(self, value: Tree) -> _Measured:
        """The frozen form of a tree whose drafts are surveyed."""
        (root,) = self._surveyed([value.root])
        tree = value if root is value.root else type(value)(root)
        size, depth = tree.extent()
        if size > INLINE_BYTES and not root.particle:
            self.unsealed.append(tree)
        measured = self.known[id(value)] = tree if size > INLINE_BYTES else tree.inline(), size, depth
        return measured


_ALLOWED = "a noun is None, a bool, an int, a float, a str, a list or a dict"


def _integer_size(number: int) -> int:
    if number >= 0:
        if number < 1 << 64:
            return 2 if number < 1 << 8 else 3 if number < 1 << 16 else 5 if number < 1 << 32 else 9
    elif number >= -(1 << 63):
        return 2 if number >= -(1 << 7) else 3 if number >= -(1 << 15) else 5 if number >= -(1 << 31) else 9
    if abs(number) >= limits.INTEGER_BOUND:
        raise _NotANoun(Limit, "is an integer past the limit: its magnitude must be below 2^256")
    return 3 + BIG_INTEGER_BYTES


def _text_size(text: str, room: float) -> int:
    if len(text) > room:
        raise _TooLarge
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError as error:
        raise _NotANoun(Invalid, f"holds the lone surrogate U+{ord(text[error.start]):X}, which is not text") from None


def _bad_key(value: dict[Any, Any]) -> _NotANoun:
    kind = next(type(key) for key in value if type(key) is not str)
    return _NotANoun(Invalid, f"has a key of type {kind.__name__}, but a key must be a str")


def _clip(key: str) -> str:
    """A key made safe and short enough for a message."""
    return key[:60].encode(errors="backslashreplace").decode() + "…" * (len(key) > 60)


def _amount(size: int) -> str:
    for unit, name in ((1024 * limits.MIB, "GiB"), (limits.MIB, "MiB")):
        if size >= unit and not size % unit:
            return f"{size // unit} {name}"
    return f"{size} bytes"


def show_path(path: Any) -> str:
    """A path as rune would write it, such as `.orders[3]["unit price"]`."""
    return "".join(map(_show_step, path))


def _show_step(step: int | str) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    escaped = step.replace("\\", "\\\\").replace('"', '\\"')
    return f".{step}" if step.isidentifier() else f'["{escaped}"]'
