"""What can be known of a lowered function before it runs: where it resumes, its types, and its live registers."""

from collections import defaultdict
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from cell_rune.library import OPERATIONS
from cell_rune.library.waits import SUSPENDING
from cell_rune.magnitudes import Magnitudes
from cell_rune.program import JUMPS, Function, Instruction, Program, instructions, steps_of
from cell_rune.values import NUMBERS

REGISTERS_PER_STEP = 16  # Entering a function sets up all of its registers, which is paid for at this rate.
WHOLE_INSTRUCTIONS = 1000  # A function with more is generated one region at a time.
REGION_INSTRUCTIONS = 200
ARITHMETIC = frozenset({"+", "-", "*", "%", "div", "negate", "abs"})

_ANY_CLOSURE = -1


class Piece(NamedTuple):
    """A block, or a part of one: it is cut where the function can suspend, and to the length of a region."""

    instructions: list[Instruction]
    steps: int  # The price of the whole block in its first piece, and 0 in the others.
    handler: int | None
    successors: list[int]
    site: tuple[int, int] | None  # The block and position of its last instruction, if that can suspend.


def suspending_functions(program: Program) -> set[int]:
    """The functions that can be on the stack at an act. `_ANY_CLOSURE` is among them if a function value can be."""
    callers: dict[int, list[int]] = defaultdict(list)
    families, work = set(), []
    for number, function in enumerate(program.functions):
        for instruction in instructions(function):
            if instruction.op in SUSPENDING:
                work.append(number)
            elif instruction.op == "closure":
                families.add(program.functions[instruction.links[0]].family)
            elif instruction.op in ("invoke", "apply"):
                callers[_callee(instruction)].append(number)
    found = set()
    while work:
        if (number := work.pop()) not in found:
            found.add(number)
            work += callers[number]
            if number != _ANY_CLOSURE and program.functions[number].family in families:
                work.append(_ANY_CLOSURE)
    return found


def _callee(call: Instruction) -> int:
    return call.links[0] if call.op == "invoke" else _ANY_CLOSURE


class Flow:
    """One function, cut into pieces, with what can be inferred of its registers."""

    def __init__(self, program: Program, function: Function, suspending: set[int]) -> None:
        self.live_at = cache(self._live_at)
        self.function = function
        self.constants = program.constants
        self.pieces = _split(function, suspending)
        self.sites = {piece.site: number for number, piece in enumerate(self.pieces) if piece.site}
        self.regions = _regions(self.pieces)
        self.whole = len(self.regions) == 1
        # A region cannot tell whether a register that it shares was ever written, so it assumes nothing of those.
        self.types: dict[int, type | None] = dict.fromkeys(range(function.arity + 1) if self.whole else self.carried)
        self._infer_types()

    def type_of(self, operand: int) -> type | None:
        """The type that an operand always has, if that is known. Of registers, only bool, int and float are."""
        return type(self.constants[~operand]) if operand < 0 else self.types.get(operand)

    def _infer_types(self) -> None:
        """Assume that a register has the type of its first value, until some instruction says otherwise."""
        work = [each for each in instructions(self.function) if each.target is not None][::-1]
        readers = defaultdict(list)
        for instruction in work:
            if instruction.op == "move" or instruction.op in ARITHMETIC:
                for operand in instruction.operands:
                    readers[operand].append(instruction)
        while work:
            instruction = work.pop()
            target, given = instruction.target or 0, self._gives(instruction)
            if target not in self.types:
                self.types[target] = given
            elif self.types[target] not in (None, given):
                self.types[target] = None
                work += readers[target]

    def _gives(self, instruction: Instruction) -> type | None:
        op = instruction.op
        if op == "move":
            source = self.type_of(instruction.operands[0])
            return source if source is bool or source in NUMBERS else None
        if op in ARITHMETIC:
            types = set(map(self.type_of, instruction.operands))
            return float if float in types else int if types == {int} else None
        return int if op == "count" else OPERATIONS[op].gives if op in OPERATIONS else None

    @cached_property
    def magnitudes(self) -> Magnitudes:
        return Magnitudes(self.function, self.constants)

    @cached_property
    def effect_flags(self) -> frozenset[int | None]:
        """The registers in which each `try` knows whether an effect inside it has succeeded."""
        return frozenset(each.target for each in instructions(self.function) if each.op == "effect_flag")

    @cached_property
    def carried(self) -> list[int]:
        """The registers that carry a value from one piece to another."""
        carried: set[int] = set()
        for piece in self.pieces:
            written = set()
            for instruction in piece.instructions:
                carried.update(each for each in instruction.operands if each >= 0 and each not in written)
                written.add(instruction.target)
        return sorted(carried)

    def _live_at(self, number: int) -> list[int]:
        """The registers that may still be read, while a piece is suspended at its end."""
        piece, live = self.pieces[number], self._live_on_entry
        mask = live[number + 1] & ~self._bit(piece.instructions[-1].target)
        if piece.handler is not None:
            mask |= live[piece.handler]
        return [register for register, bit in zip(self.carried, f"{mask:b}"[::-1], strict=False) if bit == "1"]

    @cached_property
    def places(self) -> dict[int | None, int]:
        """The position of each register in `carried`."""
        return {register: place for place, register in enumerate(self.carried)}

    def _bit(self, register: int | None) -> int:
        return 1 << self.places[register] if register in self.places else 0

    @cached_property
    def _live_on_entry(self) -> list[int]:
        """For each piece, a mask over `carried`."""
        live, changed = [0] * len(self.pieces), True
        while changed:
            changed = False
            for number, piece in reversed(list(enumerate(self.pieces))):
                mask = 0
                for successor in piece.successors:
                    mask |= live[successor]
                for instruction in reversed(piece.instructions):
                    mask &= ~self._bit(instruction.target)
                    for operand in instruction.operands:
                        mask |= self._bit(operand)
                if piece.handler is not None:
                    mask |= live[piece.handler]
                if mask != live[number]:
                    live[number], changed = mask, True
        return live


def _split(function: Function, suspending: set[int]) -> list[Piece]:
    def suspends(each: Instruction) -> bool:
        return each.op in SUSPENDING or (each.op in ("invoke", "apply") and _callee(each) in suspending)

    def cuts(body: list[Instruction]) -> list[int]:
        ends = (end for end, each in enumerate(body[:-1], 1) if suspends(each) or not end % REGION_INSTRUCTIONS)
        return [0, *ends, len(body)]

    bounds = [cuts(block.instructions) for block in function.blocks]
    firsts = [0, *accumulate(len(each) - 1 for each in bounds)]
    pieces: list[Piece] = []
    for number, (handler, body) in enumerate(function.blocks):
        handler = None if handler is None else firsts[handler]
        steps = max(1, sum(map(steps_of, body))) + (0 if number else function.registers // REGISTERS_PER_STEP)
        for start, end in pairwise(bounds[number]):
            last = body[end - 1]
            successors = [firsts[link] for link in last.links] if last.op in JUMPS else []
            if end < len(body):
                successors = [len(pieces) + 1]
            site = (number, end - 1) if suspends(last) else None
            pieces.append(Piece(body[start:end], 0 if start else steps, handler, successors, site))
    return pieces


def _regions(pieces: list[Piece]) -> list[range]:
    """Runs of pieces that are generated together."""
    before = [0, *accumulate(len(piece.instructions) for piece in pieces)]
    starts = [0]
    for number in range(len(pieces) if before[-1] > WHOLE_INSTRUCTIONS else 0):
        if before[number] - before[starts[-1]] >= REGION_INSTRUCTIONS:
            starts.append(number)
    return [range(start, stop) for start, stop in pairwise([*starts, len(pieces)])]
