"""The lowered form: functions of blocks of instructions on registers. specs/machine.md is the authority.

Stored bytes may come from anyone, so decoding proves every shape and index that the generator relies on.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cell_model import Chunks, Noun, measure, pack, plain, unpack
from cell_model.errors import Corrupt, Error
from cell_rune.library import OPERATIONS
from cell_rune.library.acts import ACTS, HOST_ACTS, NAMED_ACTS
from cell_rune.library.registry import ANY_NUMBER
from cell_rune.stops import Subject

VERSION = 1  # of this form, of checkpoints, and of every operation's meaning and steps

MOST_REGISTERS = 1 << 21


class Instruction(NamedTuple):
    op: str
    target: int | None  # the register that it writes
    operands: list[int]  # register n is n, and constant n is ~n
    links: list[Any]  # the blocks that it may go to, or the function or part of the subject that it names
    line: int  # 0 inside a built-in, whose faults belong to its caller
    column: int


class Block(NamedTuple):
    handler: int | None  # where a fault in this block goes
    instructions: list[Instruction]


class Function(NamedTuple):
    family: int  # a built-in is one function for each arity; all name the first
    arity: int  # register 0 holds what was captured, and the arguments follow
    registers: int
    blocks: list[Block]


class Form(NamedTuple):
    """The shape and cost of an instruction that the generator writes itself."""

    arity: range
    links: int = 0
    writes: bool = True
    steps: int = 1
    steps_each: int = 0  # for each operand


_ONE, _NONE, _SOME, _ANY = range(1, 2), range(1), range(1, ANY_NUMBER), range(ANY_NUMBER)
FORMS = {
    "move": Form(_ONE),
    "subject": Form(_NONE, links=1),
    "list": Form(_ANY, steps=2, steps_each=1),
    "map": Form(range(0, ANY_NUMBER, 2), steps=4, steps_each=1),
    "closure": Form(_ONE, links=1, steps=3),
    "invoke": Form(_SOME, links=1, steps_each=1),
    "apply": Form(_SOME, steps_each=1),
    "jump": Form(_NONE, links=1, writes=False, steps=0),
    "branch": Form(_ONE, links=2, writes=False, steps=0),
    "count": Form(range(2, 3), links=2),
    "return": Form(_ONE, writes=False, steps=0),
}
JUMPS = frozenset({"jump", "branch", "count"})
ENDINGS = JUMPS | {"return", "fail", "mismatch"}


def steps_of(instruction: Instruction) -> int:
    if form := FORMS.get(instruction.op):
        return form.steps + form.steps_each * len(instruction.operands)
    return OPERATIONS[instruction.op].steps


class Program:
    """Function 0 is the top level."""

    def __init__(self, functions: list[Function], constants: list[Noun], initial: Noun, description: str | None):
        self.functions = functions
        self.constants = constants
        self.initial = initial
        self.description = description

    @property
    def acts(self) -> list[str]:
        """The names of the acts that the code uses."""
        used = [each for function in self.functions for each in instructions(function) if each.op in ACTS]
        return sorted({self.constants[~each.operands[0]] if each.op in HOST_ACTS else each.op for each in used})

    def encode(self) -> bytes:
        return pack((VERSION, self.description, self.initial, self.constants, self.functions))

    @classmethod
    def decode(cls, data: bytes) -> "Program":
        try:
            version, *parts = unpack(data, Chunks())
            _require(version == VERSION, f"it is not of version {VERSION}, the only one that this release runs")
            description, initial, constants, functions = parts
            measure([description, initial, constants])
            _require(type(constants) is list and (description is None or type(description) is str), "a bad header")
            program = cls(list(map(_function, functions)), plain(constants), plain(initial), description)
            _check(program)
            _require(program.encode() == data, "it is not in canonical form")
        except (Error, TypeError, ValueError) as error:
            raise Corrupt(f"a stored program is damaged: {error}") from None
        return program


def instructions(function: Function) -> Iterator[Instruction]:
    return (instruction for block in function.blocks for instruction in block.instructions)


def _function(fields: Any) -> Function:
    family, arity, registers, blocks = fields
    blocks = [Block(handler, [Instruction(*each) for each in body]) for handler, body in blocks]
    return Function(family, arity, registers, blocks)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _within(numbers: Any, low: int, high: int) -> bool:
    return type(numbers) is list and all(type(number) is int and low <= number < high for number in numbers)


def _check(program: Program) -> None:
    _require(program.functions and program.functions[0].arity == 0, "it has no top level")
    for function in program.functions:
        family, arity, registers, blocks = function
        _require(_within([registers], 1, MOST_REGISTERS) and _within([arity], 0, registers), "a bad register count")
        _require(blocks and _within([family], 0, len(program.functions)), "a bad function")
        for handler, body in blocks:
            _require(handler is None or _within([handler], 1, len(blocks)), "a bad handler")
            _require(body and body[-1].op in ENDINGS, "a block does not end")
            _require(not any(each.op in ENDINGS for each in body[:-1]), "a block ends early")
            for instruction in body:
                _check_instruction(program, function, instruction)


def _check_instruction(program: Program, function: Function, instruction: Instruction) -> None:
    op, target, operands, links, line, column = instruction
    _require(op in FORMS or op in OPERATIONS, "an unknown operation")
    form = FORMS.get(op) or Form(OPERATIONS[op].arity)
    _require(_within(operands, -len(program.constants), function.registers), "a bad operand")
    _require(len(operands) in form.arity and len(links) == form.links, "a wrong number of operands")
    _require(_within([target], 0, function.registers) if form.writes else target is None, "a bad target")
    _require(_within([line, column], 0, ANY_NUMBER), "a bad position")
    linked = function.blocks if op in JUMPS else Subject._fields if op == "subject" else program.functions
    _require(_within(links, op != "subject", len(linked)), "a bad link")
    texts = operands[::2] if op == "map" else operands[:1] if op in HOST_ACTS else []
    _require(all(each < 0 and type(program.constants[~each]) is str for each in texts), "a name is not a constant")
    if op in HOST_ACTS:
        _require(program.constants[~operands[0]] not in NAMED_ACTS, "a host act has a reserved name")
    elif op == "invoke":
        _require(program.functions[links[0]].arity == len(operands) - 1, "a call has the wrong arity")
    elif op == "count":
        _require(operands[0] >= 0, "a counter is not a register")
