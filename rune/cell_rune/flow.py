"""What can be known of a lowered function before it runs: where it resumes, its types, and its live registers."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from cell_rune.library import OPERATIONS
from cell_rune.library.acts import ACTS
from cell_rune.program import JUMPS, Function, Instruction, Program, instructions, steps_of
from cell_rune.values import NUMBERS

REGISTERS_PER_STEP = 16  # entering a function sets up all of its registers
ARITHMETIC = frozenset({"+", "-", "*", "%", "div", "negate", "abs"})

_ANY_CLOSURE = -1


class Piece(NamedTuple):
    """A block, or the part of one between places where the function can suspend."""

    instructions: list[Instruction]
    steps: int  # of the whole block, paid by its first piece
    handler: int | None
    successors: list[int]
    site: tuple[int, int] | None  # the block and position of its last instruction, if that can suspend


def suspending_functions(program: Program) -> set[int]:
    """The functions that can be on the stack at an act. `_ANY_CLOSURE` is among them if a function value can be."""
    callers: dict[int, list[int]] = defaultdict(list)
    families, work = set(), []
    for number, function in enumerate(program.functions):
        for instruction in instructions(function):
            if instruction.op in ACTS:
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
    def __init__(self, program: Program, function: Function, suspending: set[int]) -> None:
        self.function = function
        self.constants = program.constants
        self.pieces = _split(function, suspending)
        self.sites = {piece.site: number for number, piece in enumerate(self.pieces) if piece.site}
        self.types: dict[int, type | None] = dict.fromkeys(range(function.arity + 1))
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
    def carried(self) -> list[int]:
        """The registers that carry a value from one piece to another."""
        carried: set[int] = set()
        for piece in self.pieces:
            written = set()
            for instruction in piece.instructions:
                carried.update(each for each in instruction.operands if each >= 0 and each not in written)
                written.add(instruction.target)
        return sorted(carried)

    def live_at(self, number: int) -> list[int]:
        """The registers that may still be read, while a piece is suspended at its end."""
        piece, live = self.pieces[number], self._live_on_entry
        mask = live[number + 1] & ~self._bit(piece.instructions[-1].target)
        if piece.handler is not None:
            mask |= live[piece.handler]
        return [register for register, bit in zip(self.carried, f"{mask:b}"[::-1], strict=False) if bit == "1"]

    @cached_property
    def _places(self) -> dict[int | None, int]:
        return {register: place for place, register in enumerate(self.carried)}

    def _bit(self, register: int | None) -> int:
        return 1 << self._places[register] if register in self._places else 0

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
        return each.op in ACTS or (each.op in ("invoke", "apply") and _callee(each) in suspending)

    cuts = [[at for at, each in enumerate(block.instructions) if suspends(each)] for block in function.blocks]
    firsts = [0]
    for positions in cuts:
        firsts.append(firsts[-1] + len(positions) + 1)
    pieces: list[Piece] = []
    for number, (handler, body) in enumerate(function.blocks):
        handler = None if handler is None else firsts[handler]
        steps = max(1, sum(map(steps_of, body))) + (0 if number else function.registers // REGISTERS_PER_STEP)
        start = 0
        for at in cuts[number]:
            pieces.append(Piece(body[start : at + 1], steps, handler, [len(pieces) + 1], (number, at)))
            start, steps = at + 1, 0
        successors = [firsts[link] for link in body[-1].links] if body[-1].op in JUMPS else []
        pieces.append(Piece(body[start:], steps, handler, successors, None))
    return pieces
