"""Bounds on the size of a function's numbers, so that generated code can leave out overflow checks that cannot fail.

A register's bound holds for every number that is ever in it. It is found from the bounds of what is written to it, so
a register that depends on itself has none, with one exception: a running total grows by a bounded amount each time,
and no invocation lives long enough to add to it more than 2^64 times.
"""

from collections import defaultdict
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from math import inf

from cell_model import Noun
from cell_rune.program import Function, Instruction, instructions
from cell_rune.values import NUMBERS

MOST_ROUNDS = 2.0**64
MOST_ITEMS = 2.0**64

_SAME_SIZE = frozenset({"move", "bound", "negate", "abs", "count"})
_SUMS = frozenset({"+", "-"})


class Magnitudes:
    def __init__(self, function: Function, constants: list[Noun]) -> None:
        self._constants = constants
        self._bounds: dict[int, float] = {}
        writers: dict[int, list[Instruction]] = defaultdict(list)
        counters = set()
        for instruction in instructions(function):
            if instruction.target is not None and instruction.target > function.arity:
                writers[instruction.target].append(instruction)
            if instruction.op == "count":
                counters.add(instruction.operands[0])
        order = TopologicalSorter(
            {register: [each for writer in its for each in _inputs(writer)] for register, its in writers.items()}
        )
        with suppress(CycleError):  # What is on a cycle, or behind one, is never ready, and so has no bound.
            order.prepare()
        while ready := order.get_ready():
            for register in filter(writers.__contains__, ready):
                self._bounds[register] = self._written(writers[register], register in counters)
            order.done(*ready)

    def of(self, operand: int) -> float:
        """A bound on an operand's magnitude whenever it is a number. It is at least 1, and may be infinite."""
        if operand >= 0:
            return self._bounds.get(operand, inf)
        constant = self._constants[~operand]
        return max(1.0, float(abs(constant))) if type(constant) in NUMBERS else inf

    def of_result(self, instruction: Instruction) -> float:
        op, operands = instruction.op, instruction.operands
        if op in _SAME_SIZE:
            return self.of(operands[0])
        if op in _SUMS:
            return self.of(operands[0]) + self.of(operands[1])
        if op == "*":
            return self.of(operands[0]) * self.of(operands[1])
        if op == "%":
            return self.of(operands[1])
        if op in ("/", "div") and operands[1] < 0:
            divisor = self._constants[~operands[1]]
            return self.of(operands[0]) / abs(divisor) + 1 if type(divisor) in NUMBERS and divisor else inf
        return MOST_ITEMS if op in ("len", "extent") else inf

    def _written(self, writers: list[Instruction], is_counter: bool) -> float:
        start = max((self.of_result(writer) for writer in writers if not _accumulates(writer)), default=inf)
        growth = max((self.of(writer.operands[1]) for writer in writers if _accumulates(writer)), default=0)
        return start + MOST_ROUNDS * max(growth, is_counter)


def _accumulates(instruction: Instruction) -> bool:
    return instruction.op in _SUMS and instruction.target == instruction.operands[0]


def _inputs(instruction: Instruction) -> list[int]:
    """The operands on which the bound of a result depends."""
    op, operands = instruction.op, instruction.operands
    if op == "%" or _accumulates(instruction):
        return operands[1:]
    if op in _SAME_SIZE or op in ("/", "div"):
        return operands[:1]
    return operands if op in _SUMS or op == "*" else []
