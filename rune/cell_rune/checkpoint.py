"""A suspended invocation as one noun. specs/machine.md gives the format.

Data stands in a checkpoint as it is, so a large value is a reference to a tree that is stored already.
Functions are not nouns. Each of them, and each list or map that holds one, is an entry of a flat table, where
it refers to earlier entries by number. So a chain of closures has no depth, and what is shared stays shared.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cell_model import Noun, Tree
from cell_model.freezing import WRAPPED_NESTING
from cell_model.nodes import Node
from cell_model.packing import MAP, TEXT
from cell_model.trees import SCALARS
from cell_rune.program import VERSION
from cell_rune.run import Run
from cell_rune.stops import Undoing
from cell_rune.values import LISTS, MAPS, Closure, Value

CHECKPOINT_STEPS = 50  # The price of saving a checkpoint, and again of loading it.
REQUIRED_PARTS = 6
SLOT_STEPS = 8  # The price of each saved register, and of each part of a value that holds a function.


class Frame(NamedTuple):
    function: int
    site: tuple[int, int]
    registers: dict[int, Value]


class Receiving(NamedTuple):
    """The `receive` at which a checkpoint waits."""

    matcher: Closure
    began: int  # What `~now` was.
    captures_function: bool


class Loaded(NamedTuple):
    frames: list[Frame]  # The outermost is first.
    deferred: Noun  # An emit or a send, which happens only if the answer allows it.
    receiving: Receiving | None


def has_undo_blocks(checkpoint: Noun) -> bool:
    return "undos" in _extras(checkpoint)


def is_undoing(checkpoint: Noun) -> bool:
    return "undoing" in _extras(checkpoint)


def _extras(checkpoint: Noun) -> Noun:
    """The last part of a checkpoint, which is left out when it is empty."""
    return checkpoint[REQUIRED_PARTS] if type(checkpoint) in LISTS and len(checkpoint) > REQUIRED_PARTS else {}


def save(run: Run, frames: list[Frame], deferred: Noun) -> Noun:
    table = _Table(run)
    run.spend(CHECKPOINT_STEPS + SLOT_STEPS * sum(1 + len(frame.registers) for frame in frames))
    stack = [
        [function, *site, list(registers), list(map(table.slot, registers.values()))]
        for function, site, registers in frames
    ]
    extras: dict[str, Noun] = {}
    if run.matcher:
        extras["receiving"] = [run.matcher.function, table.slot(run.matcher.captured), run.subject.now]
    if run.undoing:
        extras["undoing"] = list(run.undoing)
    if len(run.undos):
        extras["undos"] = table.slot(run.undos)
    checkpoint = [VERSION, stack, table.entries, run.sends, run.reply, deferred]
    if extras:
        checkpoint.append(extras)
    return run.freeze_lasting(checkpoint, "what is alive at this act", WRAPPED_NESTING)


def load(run: Run, checkpoint: Noun, closure: Callable[[int, Value], Closure]) -> Loaded:
    """The run gets its sends, its reply and its `undo` blocks back."""
    version, stack, entries, sends, run.reply, deferred, *extras = checkpoint
    if version != VERSION:
        raise ValueError("it is of another version")
    run.fuel -= CHECKPOINT_STEPS
    run.sends = list(sends) if type(sends) is list else sends
    table: list[Value] = []

    def value(slot: Noun) -> Value:
        return table[slot] if type(slot) is int else _only(*slot)

    for kind, body in entries:
        if kind == "list":
            table.append(list(map(value, body)))
        elif kind == "map":
            table.append({key: value(slot) for key, slot in body.items()})
        else:
            table.append(closure(kind, value(body)))
    frames = [
        Frame(function, (block, position), dict(zip(registers, map(value, slots), strict=True)))
        for function, block, position, registers, slots in stack
    ]
    return Loaded(frames, deferred, _load_extras(run, _only(*extras), value, closure) if extras else None)


def _load_extras(
    run: Run, extras: Noun, value: Callable[[Noun], Value], closure: Callable[[int, Value], Closure]
) -> Receiving | None:
    if "undos" in extras:
        undos = value(extras.get("undos"))
        run.undos = list(undos) if type(undos) is list else undos
        if type(undos) not in LISTS:
            raise ValueError("its `undo` blocks are not a list")
    if "undoing" in extras:
        cause, reason, line, column, started, failures, kept = extras.get("undoing")
        if cause not in (None, "fail", "act"):
            raise ValueError("it undoes for an unknown cause")
        run.undoing = Undoing(cause, str(reason), int(line), int(column), abs(int(started)), str(failures), int(kept))
    if "receiving" not in extras:
        return None
    function, captured, began = extras.get("receiving")
    return Receiving(closure(function, value(captured)), began, captures_function=type(captured) is int)


def _only(noun: Noun) -> Noun:
    """As `_only(*items)`, this gives a list's one item, and raises `TypeError` if the list has another length."""
    return noun


class _Table:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.entries: list[Noun] = []
        self.holds_function: dict[int, bool] = {}  # Keyed by the id of each value and tree node that was searched.
        self.numbers: dict[int, int] = {}  # The number of each value's entry, keyed by the value's id.

    def slot(self, value: Value) -> Noun:
        """How a value is saved: as `[noun]`, or as the number of its entry if it holds a function."""
        if type(value) not in SCALARS:
            self._search(value)
        return self._known_slot(value)

    def _known_slot(self, value: Value) -> Noun:
        return self.numbers.get(id(value), [value])

    def _search(self, root: Any) -> None:
        """Give an entry to everything below `root` that holds a function, parts first."""
        holds = self.holds_function
        stack: list[tuple[Any, list[Any] | None]] = [(root, None)]
        while stack:
            value, parts = stack.pop()
            if parts is not None:
                holds[id(value)] = type(value) is Closure or any(holds[id(part)] for part in parts)
                if holds[id(value)] and type(value) is not Node:
                    self.numbers[id(value)] = len(self.entries)
                    self.entries.append(self._entry(value))
            elif id(value) not in holds:
                parts = [part for part in _parts(value) if type(part) not in SCALARS]
                stack.append((value, parts))
                stack += [(part, None) for part in parts]

    def _entry(self, value: Value) -> Noun:
        self.run.spend(SLOT_STEPS * (2 if type(value) is Closure else 1 + len(value)))
        if type(value) in LISTS:
            return ["list", list(map(self._known_slot, value))]
        if type(value) in MAPS:
            return ["map", {key: self._known_slot(part) for key, part in value.items()}]
        return [value.function, self._known_slot(value.captured)]


def _parts(value: Any) -> Iterable[Any]:
    """Where a function might be, in an order that depends on the value alone. A sealed node holds none."""
    if type(value) is Closure:
        return [value.captured]
    if isinstance(value, Tree):
        return [value.root]
    if type(value) is Node:
        if value.particle or value.kind == TEXT:
            return ()
        return [part for _, part in value.held] if value.kind == MAP and not value.level else value.held
    return map(value.__getitem__, sorted(value)) if type(value) is dict else value
