"""From the original's syntax to terms of rune that mean the same.

A function's free names mean what they mean at the call, so each call is expanded in place, as the original did.
"""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from cell.legacy.loops import make_loop
from cell.legacy.parser import KEYWORDS, ZERO, Tree, Unfaithful
from cell.legacy.prelude import DEFINITIONS
from cell.legacy.terms import Binding, Block, Continue, Form, If, Term, Variable, read

MOST_TERMS = 50_000
LONGEST_NEST = 32  # A string's pairs or a sum's calls are laid flat beyond this, since rune limits nesting.

# The steps of rune allowed for one of the original's. An `inv` takes some 800, in a loop's turn of 20 or more.
BASE_COST, COST_PER_INVERSE, BYTES_PER_COST = 30, 40, 3

SUBJECTS = {"mem": "~mem", **dict.fromkeys(("self", "now", "caps", "code", "libs", "world"), "0")}
CONSTANTS = {"true": "0", "false": "1"}
ARITHMETIC = {"+": "add({}, {})", "-": "sub({}, {})", "*": "mul({}, {})"}
MIRRORED = {">": "<", "<=": ">="}  # These evaluate their right operand first.
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "lt": "<", "gt": ">"}
TRUTH = "truth({})"
BUILTINS = {
    "neg": "sub(0, {})", "inv": "inverse({})",
    "xor": "bit_xor({}, {})", "and": "bit_and({}, {})", "not": "bit_xor({}, WORD)", "shl": "shift({}, {})",
    "text": "[1, {}]", "anno": "[2, {}]", "error": "[3, {}]", "log": "[4, {}]", "button": "[5, [{}, {}]]",
    "emit": "emitted({})", "host": "noun(host({}))",
    **{act: f"noun(host::{act}({{}}))" for act in ("query", "link", "seal", "subscribe")},
}  # fmt: skip
RESERVED = frozenset({
    *DEFINITIONS, *KEYWORDS,
    "break", "catch", "event", "false", "for", "host", "in", "initial", "null", "true", "try", "while",
    "all", "bit_and", "bit_xor", "emit", "fail", "has", "len", "lower", "map", "range", "reverse", "shl", "shr",
    "split", "sum", "text", "type",
})  # fmt: skip
CODE = ("code",)  # This stands for a function that is used as a value, which cannot be called.
AS_DATA = "its source uses a function as a value, and the original's compiled code cannot be reproduced"


class Scope(NamedTuple):
    names: Mapping[str, Variable | Tree]
    calls: tuple[Tree, ...] = ()  # The functions that are being expanded.
    outside: Mapping[str, Variable | Tree] | None = None  # The names as they were when the innermost loop began.
    carried: list[Variable] = []  # noqa: RUF012  (Each loop brings a list of its own.)

    def binding(self, name: str, meaning: Variable | Tree) -> "Scope":
        return self._replace(names={**self.names, name: meaning})


class Resolver:
    def __init__(self) -> None:
        self.taken = set(RESERVED)
        self.numbers = count(2)
        self.terms = 0
        self.cost = BASE_COST
        self.input, self.here = self.fresh("input"), self.fresh("here")

    def program(self, tree: Tree) -> Term:
        body = self.term(tree, Scope({"event": self.input}))
        context = [Binding(self.here, Form("words(~here)"))] if self.here.used else []
        return Block([Binding(self.input, Form("noun(event)")), *context], body)

    def fresh(self, wanted: str) -> Variable:
        name = stem = wanted.replace("-", "_").strip("_") or "previous"
        while name in self.taken or not name.isidentifier():
            name = f"{stem if stem.isidentifier() else 'number'}_{next(self.numbers)}"
        self.taken.add(name)
        return Variable(name)

    def term(self, tree: Tree, scope: Scope) -> Term:
        self.terms += 1
        if self.terms > MOST_TERMS:
            raise Unfaithful("its source grows too large when its calls are expanded")
        match tree:
            case "number", number:
                return Form(str(number))
            case "string", data if len(data) > LONGEST_NEST:
                self.cost += len(data) // BYTES_PER_COST
                return Form(f"chain({list(data)})")
            case "string", data:
                return Form("".join(f"[{byte}, " for byte in data) + "0" + "]" * len(data))
            case "subject", name:
                return read(self.here) if name == "here" else Form(SUBJECTS.get(name, "0"))
            case "name", name:
                return self.name(name, scope)
            case "pair", *halves:
                return self.form("[{}, {}]", halves, scope)
            case "binary", sign, _, _ if sign in ARITHMETIC:
                return self.arithmetic(tree, scope)
            case "binary", sign, left, right:
                operands = (right, left) if sign in MIRRORED else (left, right)
                return Form(TRUTH, (self.form(f"{{}} {MIRRORED.get(sign, sign)} {{}}", operands, scope),))
            case "if", condition, then, otherwise:
                return If(_test(self.term(condition, scope)), self.term(then, scope), self.term(otherwise, scope))
            case "match", subject, arms:
                return self.match(subject, arms, scope)
            case "block", items:
                return self.sequence([("_", item) for item in items[:-1]], items[-1] if items else ZERO, scope)
            case "let", name, value, body:
                return self.sequence([(name, value)], body, scope)
            case "rebind", name, value, body:
                return self.rebind(name, value, body, scope)
            case "loop", body:
                scope = scope._replace(outside=scope.names, carried=[])
                return make_loop(self.term(body, scope), scope.carried, self.fresh)
            case ("continue",):
                if scope.outside is None:
                    raise Unfaithful("its source has a `continue` outside any loop")
                return Continue(scope.carried)
            case "call", callee, arguments:
                return self.call(callee, arguments, scope)
            case "method", name, method, arguments:
                return self.method(name, method, arguments, scope)
        raise Unfaithful(AS_DATA)

    def form(self, template: str, operands: Iterable[Tree], scope: Scope) -> Form:
        return Form(template, tuple([self.term(operand, scope) for operand in operands]))

    def name(self, name: str, scope: Scope) -> Term:
        if name in CONSTANTS:
            return Form(CONSTANTS[name])
        if _is_fixed(name):
            return self.term(("subject", name), scope)
        if name not in scope.names:
            raise Unfaithful(f"its source uses the name `{name[:40]}`, which is not bound")
        if not isinstance(variable := scope.names[name], Variable):
            raise Unfaithful(AS_DATA)
        return read(variable)

    def arithmetic(self, tree: Tree, scope: Scope) -> Term:
        steps = []
        while tree[0] == "binary" and tree[1] in ARITHMETIC:
            _, sign, tree, right = tree
            steps.append((ARITHMETIC[sign], right))
        total, subtotals = self.term(tree, scope), []
        for number, (template, right) in enumerate(reversed(steps), 1):
            total = Form(template, (total, self.term(right, scope)))
            if number % LONGEST_NEST == 0:
                subtotals.append(Binding(self.fresh("subtotal"), total))
                total = read(subtotals[-1].variable)
        return _block(subtotals, total)

    def match(self, subject: Tree, arms: list[tuple[Tree, Tree]], scope: Scope) -> Term:
        matched = Binding(self.fresh("matched"), self.term(subject, scope))
        choice: Term = Form("0")
        for pattern, body in reversed(arms):
            test = Form("{} == {}", (read(matched.variable), self.term(pattern, scope)))
            choice = If(test, self.term(body, scope), choice)
        return Block([matched], choice)

    def sequence(self, values: list[tuple[str, Tree]], body: Tree, scope: Scope) -> Term:
        bindings: list[Binding] = []
        for name, value in values:
            is_function = value[0] in ("fn", "impl") and name != "_"
            scope = scope.binding(name, value if is_function else self.bind(name, value, scope, bindings))
        return _block(bindings, self.term(body, scope))

    def bind(self, name: str, value: Tree, scope: Scope, bindings: list[Binding]) -> Variable | Tree:
        """Code may be given a name, as long as nothing reads it."""
        if value[0] in ("fn", "impl") or (value[0] == "name" and isinstance(_lookup(value[1], scope), tuple)):
            return CODE
        bindings.append(Binding(self.fresh(name), self.term(value, scope)))
        return bindings[-1].variable

    def rebind(self, name: str, value: Tree, body: Tree, scope: Scope) -> Term:
        if _is_fixed(name):
            return self.sequence([(name, value)], body, scope)
        if not isinstance(variable := scope.names.get(name), Variable):
            raise Unfaithful(f"its source rebinds `{name[:40]}`, which is not a variable")
        if scope.outside and scope.outside.get(name) is variable and variable not in scope.carried:
            scope.carried.append(variable)
        return Block([Binding(variable, self.term(value, scope), rebinds=True)], self.term(body, scope))

    def call(self, callee: Tree, arguments: list[Tree], scope: Scope) -> Term:
        name = callee[1] if callee[0] == "name" else ""
        if name == "hash":
            raise Unfaithful("its source uses `hash`, and the original's hash function cannot be reproduced")
        if name == "col":
            return self.form(f"[0, chain([{', '.join(['{}'] * len(arguments))}])]", arguments, scope)
        if name in OPERATORS:
            _count(arguments, 2)
            return self.term(("binary", OPERATORS[name], *arguments), scope)
        if name in BUILTINS:
            _count(arguments, BUILTINS[name].count("{}"))
            self.cost += COST_PER_INVERSE * (name == "inv")
            return self.form(BUILTINS[name], arguments, scope)
        if isinstance(function := _lookup(name, scope), tuple) and function[0] == "fn":
            return self.expand(function, arguments, scope)
        return self.term(callee, scope)  # Anything else gives its own value, and ignores the arguments.

    def method(self, name: str, method: str, arguments: list[Tree], scope: Scope) -> Term:
        owner = scope.names.get(name)
        if not (isinstance(owner, tuple) and owner[0] == "impl" and method in owner[1]):
            raise Unfaithful(f"its source calls `{name[:40]}.{method[:40]}`, which no `impl` defines")
        function = owner[1][method]
        receiver = [owner] if len(function[2]) > len(arguments) else []
        return self.expand(function, [*receiver, *arguments], scope)

    def expand(self, function: Tree, arguments: list[Tree], scope: Scope) -> Term:
        _, _, parameters, body = function
        _count(arguments, len(parameters))
        if any(function is active for active in scope.calls):
            raise Unfaithful("its source has a function that calls itself")
        bindings: list[Binding] = []
        inner = scope._replace(calls=(*scope.calls, function))
        for parameter, argument in zip(parameters, arguments, strict=True):
            inner = inner.binding(parameter, self.bind(parameter, argument, scope, bindings))
        return _block(bindings, self.term(body, inner))


def _is_fixed(name: str) -> bool:
    """Whether no binding can shadow it."""
    return name == "here" or name in SUBJECTS or name in CONSTANTS


def _lookup(name: str, scope: Scope) -> Variable | Tree | None:
    return None if _is_fixed(name) else scope.names.get(name)


def _block(bindings: list[Binding], result: Term) -> Term:
    return Block(bindings, result) if bindings else result


def _test(condition: Term) -> Term:
    if isinstance(condition, Form) and condition.template == TRUTH:
        return condition.operands[0]
    return Form("is_true({})", (condition,))


def _count(arguments: list[Tree], expected: int) -> None:
    if len(arguments) != expected:
        raise Unfaithful("its source calls a function with the wrong number of arguments")
