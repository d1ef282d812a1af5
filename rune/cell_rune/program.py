"""The lowered form: functions of blocks of instructions on registers. specs/machine.md is the authority.

Stored bytes may come from anyone, so decoding proves every shape and index that the generator relies on.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from cell_model import Chunks, Noun, measure, pack, plain, unpack
from cell_model.errors import Corrupt, Error
from cell_rune.library import OPERATIONS
from cell_rune.library.acts import ACTS, HOST_ACTS, NAMED_ACTS
from cell_rune.library.chance import DRAWS
from cell_rune.library.registry import ANY_NUMBER
from cell_rune.stops import Subject

VERSION = 1  # One number covers this form, checkpoints, and the meaning and steps of every operation.

MOST_REGISTERS = 1 << 21

_INTEGER, _LIST = frozenset({int}), frozenset({list})


class Instruction(NamedTuple):
    op: str
    target: int | None  # It writes this register.
    operands: list[int]  # Register n is written as n, and constant n as ~n.
    # These are the blocks that it may go to, or the function or the part of the subject that it names.
    links: list[Any]
    line: int  # This is 0 inside a built-in, whose faults are placed at its caller.
    column: int


class Block(NamedTuple):
    handler: int | None  # A fault in this block goes to that one.
    instructions: list[Instruction]


class Function(NamedTuple):
    family: int  # A built-in has one function for each arity, and this is the number of the first.
    arity: int  # Register 0 holds what was captured, and the arguments follow.
    registers: int
    blocks: list[Block]


class Shape(NamedTuple):
    """The shape and cost of an instruction that the generator writes itself."""

    arity: range
    links: int = 0
    writes: bool = True
    steps: int = 1
    steps_each: int = 0  # The further price of each operand.


_ONE, _NONE, _SOME, _ANY = range(1, 2), range(1), range(1, ANY_NUMBER), range(ANY_NUMBER)
INLINE_SHAPES = {
    "move": Shape(_ONE),
    "subject": Shape(_NONE, links=1),
    "list": Shape(_ANY, steps=2, steps_each=1),
    "map": Shape(range(0, ANY_NUMBER, 2), steps=4, steps_each=1),
    "closure": Shape(_ONE, links=1, steps=3),
    "invoke": Shape(_SOME, links=1, steps_each=1),
    "apply": Shape(_SOME, steps_each=1),
    "jump": Shape(_NONE, links=1, writes=False, steps=0),
    "branch": Shape(_ONE, links=2, writes=False, steps=0),
    "count": Shape(range(2, 3), links=2),
    "return": Shape(_ONE, writes=False, steps=0),
}
JUMPS = frozenset({"jump", "branch", "count"})
_SHAPES = {op: Shape(operation.arity) for op, operation in OPERATIONS.items()} | INLINE_SHAPES
BLOCK_ENDINGS = JUMPS | {"return", "fail", "mismatch"}


def steps_of(instruction: Instruction) -> int:
    if form := INLINE_SHAPES.get(instruction.op):
        return form.steps + form.steps_each * len(instruction.operands)
    return OPERATIONS[instruction.op].steps


class Program:
    """Function 0 is the top level."""

    def __init__(self, functions: list[Function], constants: list[Noun], initial: Noun, description: str | None):
        self.functions = functions
        self.constants = constants
        self.initial = initial
        self.description = description
        self.is_workflow = False

    @property
    def acts(self) -> list[str]:
        """The acts that the code uses, by the names of their grants."""
        ops = {each.op for function in self.functions for each in instructions(function)}
        return sorted({op.removesuffix("_all") for op in ops & ACTS if op not in HOST_ACTS} | self.adapter_acts)

    @property
    def adapter_acts(self) -> set[str]:
        used = (each for function in self.functions for each in instructions(function) if each.op in HOST_ACTS)
        return {self.constants[~each.operands[0]] for each in used}

    @property
    def draws(self) -> list[str]:
        """Which of `random` and `uuid` the code uses."""
        return sorted({each.op for function in self.functions for each in instructions(function)} & DRAWS)

    def encode(self) -> bytes:
        mark = [True] if self.is_workflow else []  # Other programs keep the bytes that they always had.
        return pack((VERSION, self.description, self.initial, self.constants, self.functions, *mark))

    @classmethod
    def decode(cls, data: bytes) -> "Program":
        try:
            version, *parts = unpack(data, Chunks())
            _require(version == VERSION, f"it is not of version {VERSION}, the only one that this release runs")
            description, initial, constants, functions, *mark = parts
            measure([description, initial, constants])
            _require(type(constants) is list and (description is None or type(description) is str), "a bad header")
            program = cls(list(map(_function, functions)), plain(constants), plain(initial), description)
            program.is_workflow = bool(mark)
            _check(program)
            _require(program.encode() == data, "it is not in canonical form")
        except (Error, TypeError, ValueError) as error:
            raise Corrupt(f"a stored program is damaged: {error}") from None
        return program


def instructions(function: Function) -> Iterator[Instruction]:
    return chain.from_iterable(body for _, body in function.blocks)


def _function(fields: Any) -> Function:
    family, arity, registers, blocks = fields
    blocks = [Block(handler, list(map(Instruction._make, body))) for handler, body in blocks]
    return Function(family, arity, registers, blocks)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _within(numbers: Any, low: int, high: int) -> bool:
    return _INTEGER.issuperset(map(type, numbers)) and (not numbers or (low <= min(numbers) and max(numbers) < high))


def _check(program: Program) -> None:
    """Fields are checked a column at a time, since a long program is decoded by each process that runs it."""
    functions = program.functions
    _require(functions and functions[0].arity == 0, "it has no top level")
    _require(_within([each.family for each in functions], 0, len(functions)), "a bad family")
    _require(_within([each.registers for each in functions], 1, MOST_REGISTERS), "a bad register count")
    for function in functions:
        _, arity, registers, blocks = function
        _require(blocks and _within([arity], 0, registers), "a bad function")
        _require(_within([each for each, _ in blocks if each is not None], 1, len(blocks)), "a bad handler")
        _require(all(body and body[-1].op in BLOCK_ENDINGS for _, body in blocks), "a block does not end")
        code = list(instructions(function))
        ops, targets, operands, links, lines, columns = zip(*code, strict=True)
        _require(_SHAPES.keys() >= set(ops), "an unknown operation, which a newer version may have written")
        _require(sum(map(BLOCK_ENDINGS.__contains__, ops)) == len(blocks), "a block ends early")
        _require(_LIST.issuperset(map(type, operands + links)), "a bad instruction")
        _require(_within(list(chain.from_iterable(operands)), -len(program.constants), registers), "a bad operand")
        _require(_within([each for each in targets if each is not None], 0, registers), "a bad target")
        _require(_within(lines + columns, 0, ANY_NUMBER), "a bad position")
        jumps = [link for each in code if each.op in JUMPS for link in each.links]
        _require(_within(jumps, 1, len(blocks)), "a bad link")
        for instruction in code:
            _check_instruction(program, instruction)


def _check_instruction(program: Program, instruction: Instruction) -> None:
    op, target, operands, links, _, _ = instruction
    form = _SHAPES[op]
    fits = len(operands) in form.arity and len(links) == form.links and form.writes is not (target is None)
    _require(fits, "an instruction has the wrong shape")
    if op == "map" or op in HOST_ACTS:
        names = operands[::2] if op == "map" else operands[:1]
        _require(all(each < 0 and type(program.constants[~each]) is str for each in names), "a name is not a constant")
        _require(op == "map" or program.constants[~operands[0]] not in NAMED_ACTS, "a host act has a reserved name")
    elif op == "subject":
        _require(_within(links, 0, len(Subject._fields)), "a bad link")
    elif op in ("closure", "invoke"):
        _require(_within(links, 1, len(program.functions)), "a bad link")
        _require(op == "closure" or program.functions[links[0]].arity == len(operands) - 1, "a call of the wrong arity")
    elif op == "count":
        _require(operands[0] >= 0, "a counter is not a register")
