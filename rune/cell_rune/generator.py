"""Python source for a lowered program: one function for each of its functions, with registers as locals.

CPython limits nesting, so control flow is flat. Pieces stand in order, each under `if pc == n`, and a jump
sets `pc` and falls through to its piece, or round an enclosing loop. That is right for any graph, and lets a
function resume at any piece. Three things make it quick: a piece with one way in is written where it is entered,
each innermost loop gets a Python loop of its own, and long runs of pieces are grouped into a search tree.

The source is made of fixed text and integers. Constants are data in its namespace, which has no builtins.
Generated code keeps no positions and saves no frames: the machine reads both from a traceback, through `origins`.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from cell_model import limits
from cell_rune.flow import Flow
from cell_rune.program import Instruction
from cell_rune.statements import NAMES, Statements, name

MOST_INLINED = 24  # levels of pieces within pieces
FAN_OUT = 6
HOT_INSTRUCTIONS = 5000  # in-line cases are slow to compile, so a huge program has them only this far


class Origin(NamedTuple):
    """What a line of generated code stands for."""

    function: int
    piece: int
    instruction: Instruction


class Generator:
    def __init__(self, flows: list[Flow]) -> None:
        self.lines: list[str] = []
        self.origins: list[Origin] = []  # one for each line
        self.hot_left = HOT_INSTRUCTIONS
        for number, flow in enumerate(flows):
            _FunctionWriter(self, number, flow).write()


class _FunctionWriter:
    def __init__(self, output: Generator, number: int, flow: Flow) -> None:
        self.output, self.number, self.flow, self.pieces = output, number, flow, flow.pieces
        self.statements = Statements(flow)
        self.origin = Origin(number, 0, self.pieces[0].instructions[0])
        self.loops = {  # the last piece of each loop, by its first
            successor: at for at, piece in enumerate(self.pieces) for successor in piece.successors if successor <= at
        }
        self.looping = self._looping()
        self.labels = self._labels()
        self.loop = range(0)  # the pieces of the Python loop that is being written

    def _looping(self) -> list[bool]:
        inside, end = [], -1
        for at in range(len(self.pieces)):
            end = max(end, self.loops.get(at, -1))
            inside.append(at <= end)
        return inside

    def _labels(self) -> dict[int, None]:
        """The pieces that are reached through `pc`, in order."""
        ways_in = Counter(successor for piece in self.pieces for successor in piece.successors)
        handlers = {piece.handler for piece in self.pieces}
        depths: dict[int, int] = {}
        for at, piece in enumerate(self.pieces):
            depth = depths.get(at, 0) + 1
            for successor in () if piece.site or depth > MOST_INLINED else piece.successors:
                if successor > at and ways_in[successor] == 1 and successor not in handlers:
                    depths[successor] = depth
        return dict.fromkeys(at for at in range(len(self.pieces)) if at not in depths)

    def _line(self, indent: int, *lines: str) -> None:
        self.output.lines += [" " * indent + line for line in lines]
        self.output.origins += [self.origin] * len(lines)

    def write(self) -> None:
        parameters = ", ".join(map(name, range(self.flow.function.arity + 1)))
        self._line(0, f"def f{self.number}(run, depth, {parameters}, resumed=None):")
        if self.number:
            self._line(1, f"if depth > {limits.CALL_DEPTH} or run.fuel < 0: cannot_enter(run)")
        self._line(1, *(f"o{owner} = None" for owner in sorted(self.statements.owners)))
        if len(self.labels) == 1:
            return self._piece(0, 1)
        self._line(1, "pc = 0")
        if self.flow.sites:
            self._line(1, f"if resumed: {', '.join(['pc', *map(name, self.flow.carried)])}, = resumed")
        self._line(1, "while True:")
        if all(piece.handler is None for piece in self.pieces):
            return self._sequence(self._groups(), 2)
        self._line(2, "try:")
        self._sequence(self._groups(), 3)
        self._line(2, "except Failure as failure:", " pc = catch(run, failure)", " if pc is None: raise")

    def _groups(self) -> list[list[int]]:
        """The labels, with those of each innermost loop together."""
        starts = sorted(self.loops)
        following = dict(pairwise(starts))
        groups: list[list[int]] = []
        end = -1
        for label in self.labels:
            if label <= end:
                groups[-1].append(label)
                continue
            groups.append([label])
            if label in self.loops and following.get(label, len(self.pieces)) > self.loops[label]:
                end = self.loops[label]
        return groups

    def _sequence(self, groups: list[list[int]], indent: int) -> None:
        if len(groups) > FAN_OUT:
            size = -(-len(groups) // FAN_OUT)
            for start in range(0, len(groups), size):
                part = groups[start : start + size]
                self._line(indent, f"if pc <= {part[-1][-1]}:")
                self._sequence(part, indent + 1)
            return
        for group in groups:
            first = group[0]
            if first in self.loops and not self.loop:
                self._loop(group, indent)
            else:
                self._line(indent, f"if pc == {first}:")
                self._piece(first, indent + 1)

    def _loop(self, labels: list[int], indent: int) -> None:
        first, last = labels[0], labels[-1]
        self.loop = range(first, last + 1)
        # CPython 3.11 only warms up a loop that is spelled `while True`.
        self._line(indent, f"if {first} <= pc <= {last}:", " while True:")
        if first == last:
            self._piece(first, indent + 2)
        else:
            self._sequence([[label] for label in labels], indent + 2)
        self.loop = range(0)

    def _piece(self, at: int, indent: int) -> None:
        piece = self.pieces[at]
        self.origin = Origin(self.number, at, piece.instructions[0])
        if piece.steps:
            self._line(indent, f"run.fuel -= {piece.steps}")
        if at in self.loops:
            self._line(indent, "if run.fuel < 0: raise Spent")
        for instruction in piece.instructions:
            self.origin = Origin(self.number, at, instruction)
            if instruction.op in ("jump", "branch", "count", "return"):
                return self._ending(instruction, piece.successors, indent)
            hot = bool(self.number or self.looping[at]) and self.output.hot_left > 0
            self.output.hot_left -= hot
            self._line(indent, *self.statements.write(instruction, hot, piece.handler is not None))
        for successor in piece.successors:
            self._go(successor, indent)

    def _ending(self, instruction: Instruction, successors: list[int], indent: int) -> None:
        names = list(map(name, instruction.operands))
        if instruction.op == "return":
            return self._line(indent, f"return {names[0]}" if self.number else f"return finish(run, {names[0]})")
        if instruction.op == "jump":
            return self._go(successors[0], indent)
        kind, check = (bool, "condition") if instruction.op == "branch" else (int, "bound")
        for operand in instruction.operands:
            if self.flow.type_of(operand) is not kind:
                self._line(
                    indent, f"if type({name(operand)}) is not {kind.__name__}: {NAMES[check]}(run, {name(operand)})"
                )
        self._line(indent, f"if {' < '.join(names)}:")
        if instruction.target is not None:
            self._line(indent + 1, f"{name(instruction.target)} = {names[0]}", f"{names[0]} += 1")
            if instruction.target in self.statements.owners:
                self._line(indent + 1, f"o{instruction.target} = None")
        self._go(successors[0], indent + 1)
        self._line(indent, "else:")
        self._go(successors[1], indent + 1)

    def _go(self, at: int, indent: int) -> None:
        if at not in self.labels:
            self._piece(at, indent)
        elif self.loop and at not in self.loop:
            self._line(indent, f"pc = {at}", "break")
        elif self.loop and at == self.loop.start:
            self._line(indent, *[f"pc = {at}"] * (len(self.loop) > 1), "continue")
        else:
            self._line(indent, f"pc = {at}")
