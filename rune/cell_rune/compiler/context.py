"""What all the parts of lowering share.

A source may nest and chain without bound, so lowering never recurses. Each rule is a generator: it yields
the lowering of a child, and is sent the operand that holds the child's value. `run_lowering` keeps the stack.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from itertools import count
from typing import Any

from cell_model import Noun, pack
from cell_rune.compiler.assembly import Assembly, Gap, NamedFunction, Scopes, Variable
from cell_rune.compiler.destinations import Destination, Omission
from cell_rune.compiler.syntax import CompileError, Node, Place, Template, show
from cell_rune.library.chance import DRAWS
from cell_rune.program import Function
from cell_rune.stops import Subject

SUBJECTS = {(name if name == "event" else f"~{name}"): number for number, name in enumerate(Subject._fields)}

_EXAMPLE = '"order-"'

Lowering = Generator[Any, Any, Any]

Rule = Callable[["Context", Node, Destination | None], Lowering | int]
RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(lower: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, lower))
        return lower

    return register


def run_lowering(lowering: Lowering) -> None:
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
    """The state of lowering one program."""

    def __init__(self) -> None:
        self.state = Destination()
        self.code = Assembly(0, self.state)  # The function that is being lowered.
        self.scopes = Scopes()
        self.imports: dict[Variable | NamedFunction | None, str] = {}  # The path that each `import` has named.
        self.workflow_marks: list[Node] = []  # The statements `workflow;` at the top level.
        self.is_workflow = False  # One of them was not the name of a variable.
        self.functions: dict[int, Function] = {}
        self.function_numbers = count(1)
        self.wrappers: dict[Any, int] = {}  # The number of the function that stands for each built-in used as a value.
        self.results: dict[Node, Destination] = defaultdict(Destination)  # Where each function literal's results go.
        self.constants: list[Noun] = []
        self.moments = count()  # This numbers bindings and rebindings in the order of the source.
        self._constant_numbers: dict[bytes, int] = {}

    def lower(self, node: Node, destination: Destination | None = None) -> Lowering | int:
        return RULES[node.kind](self, node, destination)

    def omit(self, at: Place, destination: Destination | None, cause: str, advice: str = "") -> None:
        """Note that the code here gives a value which its author did not write."""
        if destination and self.code.current.reached and not destination.omission:
            destination.omission = Omission(at, cause, advice)

    def forward(self, at: Node, source: Destination | None, destination: Destination | None) -> None:
        """Note that whatever arrives at `source` goes on to `destination`."""
        if source and destination and self.code.current.reached:
            destination.sources.append((at, source))

    def constant(self, value: Noun) -> int:
        if type(value) is Template:
            value = self._literally(value)
        number = self._constant_numbers.setdefault(pack(value), len(self.constants))
        if number == len(self.constants):
            self.constants.append(value)
        return ~number

    def _literally(self, template: Template) -> str:
        for inside, name in template.placeholders.items():
            if name in SUBJECTS or name in DRAWS or isinstance(self.scopes.find(name), Variable):
                raise CompileError(
                    template.token,
                    f"rune does not fill in `${{…}}` in text, so this would not hold the value of {show(inside)}. "
                    f"Join text with `+`, as in {show(f'{_EXAMPLE} + text({inside})')}; "
                    "to keep these very characters, write the `$` as `\\u0024`",
                )
        return str(template)

    def bind(self, name: str, register: int) -> Variable:
        variable = self.code.variables[register] = Variable(name, self.code, register, next(self.moments))
        self.scopes.add(name, variable)
        return variable

    def read(self, at: Node, variable: Variable, gap: Gap | None = None) -> int:
        """A variable's value, which the current function captures if the variable is not its own."""
        code, variable.is_read = self.code, True
        if variable.owner is code:
            return variable.register
        if code.group and variable is code.group.captures:
            return 0
        key = code.captures.setdefault(variable, f"{variable.name[:32]}#{variable.changed}")
        return code.emit(at, "captured", 0, self.constant(key), gap=gap)

    def operands(self, nodes: Iterable[Node], destination: Destination | None = None) -> Lowering:
        """Evaluate from left to right. A variable is copied only if a later operand rebinds it."""
        operands: list[int] = []
        watched = []
        for node in nodes:
            operand = RULES[node.kind](self, node, destination)
            if not isinstance(operand, int):
                operand = yield operand
            if variable := self.code.variables.get(operand):
                watched.append((len(operands), node, variable, variable.changed, self.code.gap()))
            operands.append(operand)
        for place, node, variable, changed, gap in watched:
            if variable.changed != changed:
                operands[place] = self.code.emit(node, "move", variable.register, gap=gap)
        return operands
