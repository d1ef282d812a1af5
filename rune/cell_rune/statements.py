"""The Python for one instruction.

An operation is a call of its function in the library. In code that runs often, the commonest cases are tested
for and done in line first; such a case must give what the function would, for the same steps.

A register that is updated from itself, as by `rebind xs = push(xs, x)`, has a companion `o<n>`. That holds the type
of the register's value while nothing else refers to the value, which may then be changed in place, and else None.

The registers and companions that outlive a region are not locals, but items of the list `r` and the dict `o`.
"""

from collections.abc import Iterator
from typing import Any

from cell_rune.flow import Flow
from cell_rune.library import OPERATIONS
from cell_rune.library.numbers import INTEGER_BITS
from cell_rune.library.texts import COMPARED_PER_STEP
from cell_rune.program import Instruction, instructions
from cell_rune.values import NUMBERS

# The name of each operation's function in generated code.
NAMES = {op: f"op{number}" for number, op in enumerate(OPERATIONS)}

_ARITHMETIC = {"+": "+", "-": "-", "*": "*", "/": "/", "%": "%", "div": "//"}
_SIGNS = {"negate": "-", "abs": "abs"}
_BITWISE = {"bit_and": "&", "bit_or": "|", "bit_xor": "^"}
_COMPARISONS = {sign: sign for sign in ("<", "<=", ">", ">=", "==", "!=")}
_SHORT_APPEND = 256
# These stand well below the true limits, since bounds are worked out in floats, which round.
_SAFE_INTEGER = 2.0 ** (INTEGER_BITS - 4)
_SAFE_FLOAT = 1e290

# A fast path is some conditions, and the statements to run if they all hold. A condition is Python source, or "" if it
# is known to hold, or None if it is known not to.
Case = tuple[list[str | None], list[str]]


def local(operand: int) -> str:
    return f"r{operand:d}" if operand >= 0 else f"k{~operand:d}"


class Statements:
    """Writes the Python statements for the instructions of one function."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.shared = {} if flow.whole else flow.places
        self.owners = {each.operands[0] for each in instructions(flow.function) if self._updates_itself(each)}
        self._assumed: dict[int, type] = {}  # The types that the code being written has tested already.

    def name(self, operand: int) -> str:
        return f"r[{self.shared[operand]:d}]" if operand in self.shared else local(operand)

    def owner(self, register: int) -> str:
        return f"o{register:d}" if self.flow.whole else f"o[{register:d}]"

    def _updates_itself(self, instruction: Instruction) -> bool:
        op, target, operands = instruction.op, instruction.target, instruction.operands
        if op not in OPERATIONS or not OPERATIONS[op].updates or target != operands[0]:
            return False
        return op != "+" or NUMBERS.isdisjoint(map(self.flow.type_of, operands))

    def write(self, instruction: Instruction, hot: bool, guarded: bool) -> list[str]:
        """The lines for an instruction, with in-line fast paths if it is `hot`.

        `guarded` says that a `catch` may read the target, so a fault must leave it as it was.
        """
        op, target, operands = instruction.op, instruction.target, instruction.operands
        assert target is not None
        updating = self._updates_itself(instruction)
        kept = 1 if updating else OPERATIONS[op].borrows if op in OPERATIONS else 0
        lines = [f"{self.owner(each)} = None" for each in dict.fromkeys(operands[kept:]) if each in self.owners]
        result = self.name(target)
        if updating:
            arguments = ", ".join(map(self.name, operands))
            owner = self.owner(target)
            general = [f"{result} = {NAMES[op]}(run, {arguments}, owned={owner})", f"{owner} = type({result})"]
        else:
            general = [f"{result} = {self._expression(instruction)}"]
        cases = [*self._cases(instruction, guarded), *(self._in_place(instruction) if updating else ())] if hot else []
        lines += _choose(cases, general)
        return [*lines, f"{self.owner(target)} = None"] if target in self.owners and not updating else lines

    def is_arithmetic(self, instruction: Instruction) -> bool:
        return instruction.op in _ARITHMETIC and all(
            self.flow.type_of(operand) in (None, int, float) for operand in instruction.operands
        )

    def on_integers(self, chain: list[Instruction], guarded: bool) -> tuple[str, list[list[str]]]:
        """A condition that the untyped inputs of some arithmetic are integers, and its statements if they are."""
        tests, statements = [], []
        for instruction in chain:
            for operand in instruction.operands:
                if operand not in self._assumed:
                    tests.append(self.test(operand, int))
                    self._assumed[operand] = self.flow.type_of(operand) or int
            statements.append(self.write(instruction, True, guarded))
            is_float = instruction.op == "/" or float in map(self._assumed.get, instruction.operands)
            self._assumed[instruction.target or 0] = float if is_float else int
        self._assumed.clear()
        return " and ".join(filter(None, tests)), statements

    def _expression(self, instruction: Instruction) -> str:
        op, links, names = instruction.op, instruction.links, list(map(self.name, instruction.operands))
        listed = ", ".join(names)
        match op:
            case "move":
                return listed
            case "subject":
                return f"run.subject[{links[0]:d}]"
            case "list":
                return f"[{listed}]"
            case "map":
                return f"{{{', '.join(map('{}: {}'.format, names[::2], names[1::2]))}}}"
            case "closure":
                return f"Closure({links[0]:d}, entries[{links[0]:d}], {listed})"
            case "invoke":
                return f"(f{links[0]:d} or generate({links[0]:d}))(run, depth + 1, {listed})"
            case "apply":
                callee, given = names[0], len(names) - 1
                entry = f"type({callee}) is Closure and {callee}.entries.get({given}) or entry({callee}, {given})"
                return f"({entry})(run, depth + 1, {', '.join([f'{callee}.captured', *names[1:]])})"
        return f"{NAMES[op]}(run, {listed})"

    def test(self, operand: int, kind: type) -> str | None:
        """The condition that an operand has a type."""
        known = self._assumed.get(operand) or self.flow.type_of(operand)
        return f"type({self.name(operand)}) is {kind.__name__}" if known is None else "" if known is kind else None

    def _constant(self, operand: int) -> Any:
        return self.flow.constants[~operand] if operand < 0 else ...

    def _short_text(self, operand: int) -> str | None:
        """The condition that an operand is text which costs no steps to compare."""
        if type(text := self._constant(operand)) is str:
            return "" if len(text) < COMPARED_PER_STEP else None
        test = self.test(operand, str)
        return test and f"{test} and len({self.name(operand)}) < {COMPARED_PER_STEP}"

    def _numbers(self, left: int, right: int) -> Iterator[tuple[list[str | None], bool]]:
        """Conditions for each pair of number types, and whether both are integers."""
        for first, second in [(int, int), (float, float), (int, float), (float, int)]:
            yield [self.test(left, first), self.test(right, second)], first is int is second

    def _cases(self, instruction: Instruction, guarded: bool) -> Iterator[Case]:
        op, target, operands = instruction.op, instruction.target, instruction.operands
        result, names = self.name(target or 0), list(map(self.name, operands))
        if op in _ARITHMETIC or op in _BITWISE:
            yield from self._arithmetic(instruction, "value" if guarded else result)
        elif op in _COMPARISONS:
            compare = [f"{result} = {names[0]} {_COMPARISONS[op]} {names[1]}"]
            if op in ("==", "!=") and type(self._constant(operands[1])) in (bool, type(None)):
                yield [], [f"{result} = {names[0]} {'is' if op == '==' else 'is not'} {names[1]}"]
            yield from ((tests, compare) for tests, _ in self._numbers(*operands))
            if op in ("==", "!="):
                yield [self.test(operands[0], str), self._short_text(operands[1])], compare
        elif op in ("index", "captured", "has", "get"):
            (whole, key, *default), keyed = names, [self.test(operands[0], dict), self._short_text(operands[1])]
            if op == "has":
                yield keyed, [f"{result} = {key} in {whole}"]
            elif op == "get":
                yield keyed, [f"{result} = {whole}.get({', '.join([key, *default])})"]
            else:
                read = [f"{result} = {whole}[{key}]"]
                for kind in (list, str) if op == "index" else ():
                    yield [self.test(operands[0], kind), *self._in_range(*operands)], read
                yield [*keyed, f"{key} in {whole}"], read
        elif op in _SIGNS:
            for number in (int, float):
                yield [self.test(operands[0], number)], [f"{result} = {_SIGNS[op]}({names[0]})"]
        elif op == "float":
            yield [self.test(operands[0], int)], [f"{result} = float({names[0]})"]
        elif op == "len":
            yield [f"type({names[0]}) in SIZED"], [f"{result} = len({names[0]})"]
        elif op == "text":
            yield [self.test(operands[0], int)], [f"{result} = repr({names[0]})"]
        elif op in ("condition", "not"):
            yield [self.test(operands[0], bool)], [f"{result} = {'not ' * (op == 'not')}{names[0]}"]

    def _may_pass(self, instruction: Instruction, limit: float) -> bool:
        return not self.flow.whole or self.flow.magnitudes.of_result(instruction) >= limit

    def _may_be_infinite(self, instruction: Instruction) -> bool:
        """Adding anything below `_SAFE_FLOAT` to the largest float rounds back to it, whatever the other operand."""
        if self.flow.whole and instruction.op in ("+", "-"):
            return min(map(self.flow.magnitudes.of, instruction.operands)) >= _SAFE_FLOAT
        return self._may_pass(instruction, _SAFE_FLOAT)

    def _in_range(self, items: int, index: int) -> list[str | None]:
        return [self.test(index, int), f"0 <= {self.name(index)} < len({self.name(items)})"]

    def _arithmetic(self, instruction: Instruction, value: str) -> Iterator[Case]:
        op, target, (left, right) = instruction.op, instruction.target, instruction.operands
        divisor = self.name(right) if op in ("/", "%", "div") and self._constant(right) in (..., 0) else ""
        for tests, integers in self._numbers(left, right):
            if op in _BITWISE and not integers:
                continue
            lines = [f"{value} = {self.name(left)} {_ARITHMETIC.get(op) or _BITWISE[op]} {self.name(right)}"]
            if integers and op not in ("/", "%", "div") and self._may_pass(instruction, _SAFE_INTEGER):
                lines.append(f"if {value}.bit_length() > {INTEGER_BITS}: raise overflow({value})")
            elif not integers and op != "%" and self._may_be_infinite(instruction):
                lines.append(f"if {value} - {value} != 0.0: raise overflow({value})")
            if value != self.name(target or 0):
                lines.append(f"{self.name(target or 0)} = {value}")
            yield [*tests, divisor], lines

    def _in_place(self, instruction: Instruction) -> Iterator[Case]:
        op, operands = instruction.op, instruction.operands
        (whole, part, *value), owned = map(self.name, operands), self.owner(operands[0])
        if op in ("push", "collect"):
            yield [f"{owned} is list"], [f"{whole}.append({part})"]
        elif op == "set":
            assign = [f"{whole}[{part}] = {value[0]}"]
            yield [f"{owned} is dict", self._short_text(operands[1])], assign
            yield [f"{owned} is list", *self._in_range(*operands[:2])], assign
        # CPython extends a text in place when only one local holds it.
        elif op == "+" and operands[0] not in self.shared:
            tests = [f"{owned} is str", self.test(operands[1], str), f"len({part}) < {_SHORT_APPEND}"]
            yield tests, [f"run.fuel -= joining_steps(len({whole}), len({part}))", f"{whole} += {part}"]


def _choose(cases: list[Case], general: list[str]) -> list[str]:
    lines: list[str] = []
    for tests, statements in cases:
        if None in tests:
            continue
        if not any(tests):
            general = statements
            break
        lines += [f"{'elif' if lines else 'if'} {' and '.join(filter(None, tests))}:", *_indent(statements)]
    return [*lines, "else:", *_indent(general)] if lines else general


def _indent(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines]
