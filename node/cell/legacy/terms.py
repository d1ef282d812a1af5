"""The rune that a translation is made of, and its layout.

Every variable has a name of its own, so a term means the same wherever a call has put it. The original's `rebind`
lasts only for its body, which is what a shadowing `let` does. Only on the way out of a loop's turn, where nothing
can see the old value again, is it a real `rebind`.
"""

from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple, TypeAlias


@dataclass
class Variable:
    name: str
    used: bool = False


class Form(NamedTuple):
    """Text with a `{}` for each operand. The operands are evaluated in order."""

    template: str
    operands: tuple["Term", ...] = ()


class Binding(NamedTuple):
    variable: Variable
    value: "Term"
    rebinds: bool = False


class Block(NamedTuple):
    bindings: list[Binding]
    result: "Term"


class If(NamedTuple):
    test: "Term"
    then: "Term"
    otherwise: "Term"


class Loop(NamedTuple):
    body: "Term"


class Continue(NamedTuple):
    carried: list[Variable]  # The variables from outside the loop that the loop rebinds.


class Function(NamedTuple):
    parameter: str
    body: "Term"


Term: TypeAlias = Form | Block | If | Loop | Continue | Function


def read(variable: Variable) -> Form:
    variable.used = True
    return Form(variable.name)


def statements(term: Term, ends_turn: bool = False) -> str:
    """A term as the inside of a block."""
    lines = []
    while isinstance(term, Block):
        for variable, value, rebinds in term.bindings:
            target = f"{'rebind' if rebinds and ends_turn else 'let'} {variable.name} = " if variable.used else ""
            lines.append(f"{target}{_expression(value)};")
        term = term.result
    return "\n".join([*lines, _expression(term, ends_turn)])


def _braced(term: Term, ends_turn: bool = False) -> str:
    return f"{{\n{indent(statements(term, ends_turn), '    ')}\n}}"


def _expression(term: Term, ends_turn: bool = False) -> str:
    match term:
        case Form(template, operands):
            return template.format(*map(_expression, operands))
        case If(test, then, otherwise):
            rest = (_expression if isinstance(otherwise, If) else _braced)(otherwise, ends_turn)
            return f"if {_expression(test)} {_braced(then, ends_turn)} else {rest}"
        case Loop(body):
            return f"loop {_braced(body, True)}"
        case Continue():
            return "continue"
        case Function(parameter, body):
            return f"fn({parameter}) {_braced(body)}"
        case Block():
            return _braced(term, ends_turn)
