"""What all the parts of lowering share.

A source may nest and chain without bound, so lowering never recurses. Each rule is a generator: it yields
the lowering of a child, and is sent the operand that holds the child's value. `drive` keeps the stack.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import count
from typing import Any

from cell_model import Noun, pack
from cell_rune.compiler.assembly import Assembly, Gap, Scopes, Variable
from cell_rune.compiler.syntax import Node
from cell_rune.program import Function

Lowering = Generator[Any, Any, Any]

# Where a value is required, the complaint to make about a path that gives none.
Need = str | None

Rule = Callable[["Context", Node, Need], Lowering | int]
RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(lower: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, lower))
        return lower

    return register


def drive(lowering: Lowering) -> None:
    stack, result = [lowering], None
    while stack:
        try:
            result = stack[-1].send(result)
        except StopIteration as finished:
            stack.pop()
            result = finished.value
        else:
            if not isinstance(result, int):
                stack.append(result)
                result = None


class Context:
    def __init__(self) -> None:
        self.code = Assembly(0)  # of the function that is being lowered
        self.scopes = Scopes()
        self.functions: dict[int, Function] = {}
        self.function_numbers = count(1)
        self.wrappers: dict[Any, int] = {}  # the function that stands for a built-in used as a value
        self.constants: list[Noun] = []
        self.moments = count()  # orders bindings and rebindings as the source does
        self._constant_numbers: dict[bytes, int] = {}

    def lower(self, node: Node, need: Need = None) -> Lowering | int:
        return RULES[node.kind](self, node, need)

    def constant(self, value: Noun) -> int:
        number = self._constant_numbers.setdefault(pack(value), len(self.constants))
        if number == len(self.constants):
            self.constants.append(value)
        return ~number

    def bind(self, name: str, register: int) -> Variable:
        variable = self.code.variables[register] = Variable(name, self.code, register, next(self.moments))
        self.scopes.add(name, variable)
        return variable

    def read(self, at: Node, variable: Variable, gap: Gap | None = None) -> int:
        """A variable's value, which the current function captures if the variable is not its own."""
        code = self.code
        if variable.owner is code:
            return variable.register
        if code.group and variable is code.group.captures:
            return 0
        key = code.captures.setdefault(variable, f"{variable.name[:32]}#{variable.changed}")
        return code.emit(at, "captured", 0, self.constant(key), gap=gap)

    def operands(self, nodes: Iterable[Node]) -> Lowering:
        """Evaluate from left to right. A variable is copied only if a later operand rebinds it."""
        operands: list[int] = []
        watched = []
        for node in nodes:
            operand = yield self.lower(node)
            if variable := self.code.variables.get(operand):
                watched.append((len(operands), node, variable, variable.changed, self.code.gap()))
            operands.append(operand)
        for place, node, variable, changed, gap in watched:
            if variable.changed != changed:
                operands[place] = self.code.emit(node, "move", variable.register, gap=gap)
        return operands
