"""Putting a function's blocks together, and the names that are in scope meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.syntax import Place
from cell_rune.library.acts import EFFECTS
from cell_rune.program import BLOCK_ENDINGS, INLINE_SHAPES, JUMPS, Block, Function, Instruction

_MAY_HAVE_EFFECT = EFFECTS | {"invoke", "apply"}

# A place in a block for instructions that turn out to be needed only later.
Gap = list[Instruction]


class Label:
    """A block that is being written. One that nothing reaches is still checked for errors, and then dropped."""

    __slots__ = ("handler", "items", "reached")

    def __init__(self) -> None:
        self.items: list[Instruction | Gap] = []
        self.handler: Label | None = None
        self.reached = False

    def instructions(self) -> list[Instruction]:
        return [each for item in self.items for each in ([item] if isinstance(item, Instruction) else item)]


class Loop(NamedTuple):
    again: Label
    done: Label


class Variable:
    """`bound` and `changed` are the moments, in the order of the source, of its `let` and of its latest `rebind`."""

    def __init__(self, name: str, owner: "Assembly", register: int, moment: int) -> None:
        self.name = name
        self.owner = owner
        self.register = register
        self.bound = self.changed = moment
        self.after_binding = owner.gap()
        self.is_read = False
        self.destination: Destination | None = None  # Where its values go, if a `let` bound it by name.
        self.result: Destination | None = None  # The result of the function that it holds, if that is known.


class FunctionGroup:
    """The named functions of one block. They share one map of captured values, so each can call the others."""

    def __init__(self, captures: Variable) -> None:
        self.captures = captures
        self.stored: set[str] = set()


class NamedFunction(NamedTuple):
    """A function that `fn NAME` declares. A call of it by that name needs no closure."""

    function: int
    arity: int
    group: FunctionGroup
    result: Destination


class Assembly:
    """One function, while its instructions are being written."""

    def __init__(self, arity: int, result: Destination | None = None, group: FunctionGroup | None = None) -> None:
        self.arity = arity
        self.result = result
        self.group = group
        self.registers = arity + 1
        self.variables: dict[int, Variable] = {}  # The variable that each register holds, if any.
        self.captures: dict[Variable, str] = {}  # Each captured variable's key in the map of captures.
        self.loops: list[Loop] = []
        self.handler: Label | None = None
        self.possible_effects = 0  # How many of its instructions so far are effects, or calls that may lead to one.
        self.current = Label()
        self.current.reached = True
        self.labels = [self.current]

    def register(self) -> int:
        self.registers += 1
        return self.registers - 1

    def gap(self) -> Gap:
        gap: Gap = []
        self.current.items.append(gap)
        return gap

    def emit(
        self, at: Place, op: str, *operands: int, to: int | None = None, links: Any = (), gap: Gap | None = None
    ) -> int:
        """Add an instruction, and give the register that it writes: `to`, or else a new one."""
        if to is None and (op not in INLINE_SHAPES or INLINE_SHAPES[op].writes):
            to = self.register()
        if op in _MAY_HAVE_EFFECT:
            self.possible_effects += 1
        instruction = Instruction(op, to, list(operands), list(links), at.line, at.column)
        if gap is not None:
            gap.append(instruction)
            return to or 0
        self.current.items.append(instruction)
        if op in BLOCK_ENDINGS:
            for label in links:
                label.reached |= self.current.reached
            self.enter(Label())
        return to or 0

    def enter(self, label: Label) -> None:
        """Go on in another block. The current one must have ended, or be out of reach."""
        label.handler = self.handler
        self.current = label
        self.labels.append(label)

    def jump(self, at: Place, label: Label) -> None:
        self.emit(at, "jump", links=[label])

    def flow_into(self, at: Place, label: Label) -> None:
        self.jump(at, label)
        self.enter(label)

    def require(self, at: Place, condition: int, otherwise: Label, holds: bool = True) -> None:
        """Go on only if the condition is as `holds` says."""
        onward = Label()
        self.emit(at, "branch", condition, links=[onward, otherwise] if holds else [otherwise, onward])
        self.enter(onward)

    def assign(self, at: Place, register: int, value: int) -> None:
        """If the value was only just computed, compute it into the register instead. That allows updates in place."""
        items = self.current.items
        last = items[-1] if items else None
        if isinstance(last, Instruction) and last.target == value and value not in self.variables:
            items[-1] = last._replace(target=register)
        else:
            self.emit(at, "move", value, to=register)

    def finish(self, family: int) -> Function:
        """Drop the blocks that nothing reaches, turn a jump to a `return` into that `return`, and number the rest."""
        bodies = {label: label.instructions() for label in self.labels if label.reached}
        for body in reversed(bodies.values()):
            if body[-1].op == "jump" and (ahead := bodies[body[-1].links[0]][0]).op == "return":
                body[-1] = ahead
        wanted = {self.labels[0], *(label.handler for label in bodies)}
        wanted.update(link for body in bodies.values() if body[-1].op in JUMPS for link in body[-1].links)
        labels = [label for label in bodies if label in wanted]
        numbers: dict[Label | None, int] = {label: number for number, label in enumerate(labels)}
        for label in labels:
            if (last := bodies[label][-1]).op in JUMPS:
                bodies[label][-1] = last._replace(links=[numbers[link] for link in last.links])
        blocks = [Block(numbers.get(label.handler), bodies[label]) for label in labels]
        return Function(family, self.arity, self.registers, blocks)


class Scopes:
    """What each name means at the current place in the source."""

    def __init__(self) -> None:
        self._meanings: dict[str, list[Variable | NamedFunction]] = {}
        self._added: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return reversed(self._added)

    def find(self, name: str) -> Variable | NamedFunction | None:
        meanings = self._meanings.get(name)
        return meanings[-1] if meanings else None

    def meanings(self) -> dict[str, Variable | NamedFunction]:
        return {name: self._meanings[name][-1] for name in self._added}

    def add(self, name: str, meaning: Variable | NamedFunction) -> None:
        self._meanings.setdefault(name, []).append(meaning)
        self._added.append(name)

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer = len(self._added)
        yield
        while len(self._added) > outer:
            self._meanings[self._added.pop()].pop()
