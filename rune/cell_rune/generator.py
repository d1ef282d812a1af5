"""Python source for a lowered function, with registers as locals.

CPython limits nesting, so control flow is flat. Pieces stand in order, each under `if pc == n`, and a jump
sets `pc` and falls through to its piece, or round an enclosing loop. That is right for any graph, and lets a
function resume at any piece. Three things make it quick: a piece with one way in is written where it is entered,
each innermost loop gets a Python loop of its own, and long runs of pieces are grouped into a search tree.

Compiling Python is slow, so a long function is written a region at a time, when that is first entered. A region
gives the piece to go on with, or else a list that holds the function's result.

The source is made of fixed text and integers. Constants are data in its namespace, which has no builtins.
Generated code keeps no positions and saves no frames: the machine reads both from a traceback, through `origins`.
"""

from collections import Counter
from itertools import groupby, pairwise
from typing import NamedTuple

from cell_model import limits
from cell_rune.flow import Flow
from cell_rune.program import Instruction
from cell_rune.statements import NAMES, Statements, local

MOST_INLINED = 24  # How deeply pieces may be written inside one another, since CPython limits indentation.
FAN_OUT = 6
# Fast paths are slow to compile, so only this many of a program's instructions get them. The key says whether the
# instruction is inside a loop.
FAST_PATH_INSTRUCTIONS = {True: 5000, False: 1000}


class LineOrigin(NamedTuple):
    """What a line of generated code stands for."""

    function: int
    piece: int
    instruction: Instruction


class Generator:
    """Writes one function, or its regions, one at a time. `fast_path_budget` is the whole program's."""

    def __init__(self, number: int, flow: Flow, fast_path_budget: dict[bool, int]) -> None:
        self.number, self.flow, self.pieces, self.fast_path_budget = number, flow, flow.pieces, fast_path_budget
        self.statements = Statements(flow)
        self.loops = {  # This maps the first piece of each loop to its last.
            successor: at for at, piece in enumerate(self.pieces) for successor in piece.successors if successor <= at
        }
        self.looping = self._looping()
        self.ways_in = Counter(successor for piece in self.pieces for successor in piece.successors)
        self.handlers = {piece.handler for piece in self.pieces}

    def write(self, region: range) -> tuple[str, list[LineOrigin]]:
        """The source of a function called `f`, and the origin of each of its lines."""
        self.lines: list[str] = []
        self.origins: list[LineOrigin] = []
        self.origin = LineOrigin(self.number, region.start, self.pieces[region.start].instructions[0])
        self.region, self.inlined = region, self._inlined(region)
        self.loop = range(0)  # These are the pieces of the Python loop that is being written.
        if self.flow.whole:
            self._function()
        else:
            self._line(0, "def f(run, depth, r, o, pc):")
            self._line(1, f"while {region.start} <= pc < {region.stop}:")
            self._dispatch()
            self._line(1, "return pc")
        return "\n".join(self.lines), self.origins

    def _looping(self) -> list[bool]:
        inside, end = [], -1
        for at in range(len(self.pieces)):
            end = max(end, self.loops.get(at, -1))
            inside.append(at <= end)
        return inside

    def _inlined(self, region: range) -> dict[int, int]:
        """The pieces that are written where they are entered, and how deep. The rest are reached through `pc`."""
        depths: dict[int, int] = {}
        for at in region:
            piece, depth = self.pieces[at], depths.get(at, 0) + 1
            for successor in () if piece.site or depth > MOST_INLINED else piece.successors:
                if at < successor < region.stop and self.ways_in[successor] == 1 and successor not in self.handlers:
                    depths[successor] = depth
        return depths

    def _line(self, indent: int, *lines: str) -> None:
        self.lines += [" " * indent + line for line in lines]
        self.origins += [self.origin] * len(lines)

    def _function(self) -> None:
        parameters = ", ".join(map(local, range(self.flow.function.arity + 1)))
        self._line(0, f"def f(run, depth, {parameters}, resumed=None):")
        if self.number:
            self._line(1, f"if depth > {limits.CALL_DEPTH} or run.fuel < 0: refuse_call(run)")
        self._line(1, *(f"o{owner} = None" for owner in sorted(self.statements.owners)))
        if len(self.inlined) == len(self.pieces) - 1:
            return self._piece(0, 1)
        self._line(1, "pc = 0")
        if self.flow.sites:
            self._line(1, f"if resumed: {', '.join(['pc', *map(local, self.flow.carried)])}, = resumed")
        self._line(1, "while True:")
        self._dispatch()

    def _dispatch(self) -> None:
        if all(self.pieces[at].handler is None for at in self.region):
            return self._sequence(self._groups(), 2)
        self._line(2, "try:")
        self._sequence(self._groups(), 3)
        self._line(2, "except Failure as failure:", " pc = catch(run, failure)", " if pc is None: raise")

    def _groups(self) -> list[list[int]]:
        """The pieces that are reached through `pc`, with those of each innermost loop together."""
        following = dict(pairwise(at for at in self.region if at in self.loops))
        groups: list[list[int]] = []
        end = -1
        for label in self.region:
            if label in self.inlined:
                continue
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
        self.origin = LineOrigin(self.number, at, piece.instructions[0])
        if piece.steps:
            self._line(indent, f"run.fuel -= {piece.steps}")
        if at in self.loops:
            self._line(indent, "if run.fuel < 0: raise FuelSpent")
        *body, last = piece.instructions
        ends = last.op in ("jump", "branch", "count", "return")
        for is_arithmetic, run in groupby(body if ends else piece.instructions, self.statements.is_arithmetic):
            (self._arithmetic if is_arithmetic else self._instructions)(at, list(run), indent)
        if ends:
            self.origin = LineOrigin(self.number, at, last)
            return self._ending(last, piece.successors, indent)
        for successor in piece.successors:
            self._go(successor, indent)

    def _instructions(self, at: int, instructions: list[Instruction], indent: int) -> None:
        for instruction in instructions:
            self.origin = LineOrigin(self.number, at, instruction)
            hot = self._is_hot(at)
            self.fast_path_budget[self.looping[at]] -= hot
            self._line(indent, *self.statements.write(instruction, hot, self.pieces[at].handler is not None))

    def _is_hot(self, at: int) -> bool:
        return bool(self.number or self.looping[at]) and self.fast_path_budget[self.looping[at]] > 0

    def _arithmetic(self, at: int, chain: list[Instruction], indent: int) -> None:
        """Arithmetic is most often on integers, so a chain of it tests its inputs once, and not each result again."""
        if len(chain) > 1 and self._is_hot(at):
            condition, statements = self.statements.on_integers(chain, self.pieces[at].handler is not None)
            if condition:
                self.fast_path_budget[self.looping[at]] -= len(chain)
                self._line(indent, f"if {condition}:")
                for instruction, lines in zip(chain, statements, strict=True):
                    self.origin = LineOrigin(self.number, at, instruction)
                    self._line(indent + 1, *lines)
                self._line(indent, "else:")
                indent += 1
        self._instructions(at, chain, indent)

    def _ending(self, instruction: Instruction, successors: list[int], indent: int) -> None:
        name = self.statements.name
        names = list(map(name, instruction.operands))
        if instruction.op == "return":
            result = names[0] if self.number else f"finish(run, {names[0]})"
            return self._line(indent, f"return {result}" if self.flow.whole else f"return [{result}]")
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
                self._line(indent + 1, f"{self.statements.owner(instruction.target)} = None")
        self._go(successors[0], indent + 1)
        self._line(indent, "else:")
        self._go(successors[1], indent + 1)

    def _go(self, at: int, indent: int) -> None:
        if at in self.inlined:
            self._piece(at, indent)
        elif self.loop and at not in self.loop:
            self._line(indent, f"pc = {at}", "break")
        elif self.loop and at == self.loop.start:
            self._line(indent, *[f"pc = {at}"] * (len(self.loop) > 1), "continue")
        else:
            self._line(indent, f"pc = {at}")
