"""Source to a lowered Program: the lexer, lark's LALR parser, and one pass that resolves names and lowers."""

import re

from cell_model import Chunks, Noun, freeze, limits, plain
from cell_model.errors import Limit, NotFound, Syntax
from cell_rune.compiler import calls, control, expressions, functions, matching, waits  # noqa: F401  (They add rules.)
from cell_rune.compiler.context import Context, Lowering, run_lowering
from cell_rune.compiler.destinations import check_state
from cell_rune.compiler.files import Sources
from cell_rune.compiler.imports import lower_imports, without_unused
from cell_rune.compiler.parser import parse
from cell_rune.compiler.syntax import CompileError, Node, Place, Template
from cell_rune.library.waits import IMPURE
from cell_rune.machine import Machine
from cell_rune.program import Program, instructions
from cell_rune.stops import Done, Fault, Subject

_DESCRIPTION = re.compile(r"(?:\s*+///(?!/)[^\n]*+)*+")


def nothing_to_read(path: str) -> str:
    raise NotFound("only a program's own source can import")


def compile_source(source: str, file: str = "<source>", prelude: str = "") -> Program:
    """Raises Syntax or Limit, with the place in the message and in `details`.

    The statements of `prelude` come before the source's, and do not move its lines.
    """
    return compile_sources(Sources(source, file, nothing_to_read), prelude)


def compile_sources(sources: Sources, prelude: str = "") -> Program:
    with sources.placing_errors():
        return _compile(sources, prelude)


def _compile(sources: Sources, prelude: str) -> Program:
    tree = sources.own.tree
    statements, _, end = tree.parts
    if prelude:
        statements[:0] = parse(prelude).parts[0]
    declared = next((at for at, statement in enumerate(statements) if statement.kind == "initial"), None)
    initial = 0 if declared is None else _evaluate(sources, statements.pop(declared).parts[0])
    program = _lower(sources, tree, end)
    program.initial = None if program.is_workflow and declared is None else initial
    program.description = _description(sources.own.text)
    return program


def _lower(sources: Sources, tree: Node, end: Place) -> Program:
    context = Context()
    if tree.kind == "block":
        context.workflow_marks = [each for each in tree.parts[0] if each.kind == "name" and each.parts[0] == "workflow"]

    def top_level() -> Lowering:
        yield lower_imports(context, sources)
        context.code.emit(end, "return", (yield context.lower(tree, context.state)))

    run_lowering(top_level())
    if not context.is_workflow:  # A workflow has no data to lose, so it may end without a value.
        check_state(context.state)
    lowered = {0: context.code.finish(0), **context.functions}
    program = Program([lowered[number] for number in range(len(lowered))], context.constants, 0, None)
    if sources.imported:
        program.functions = without_unused(program.functions)
    program.is_workflow = context.is_workflow
    return program


def _evaluate(sources: Sources, expression: Node) -> Noun:
    """The value of `initial`: a literal, or any expression that needs nothing from outside."""
    if expression.kind == "constant" and type(expression.parts[0]) is not Template:
        return expression.parts[0]
    program = _lower(sources, expression, expression)
    if {each.op for function in program.functions for each in instructions(function)} & {"subject", *IMPURE}:
        raise CompileError(
            expression, "`initial` is worked out when the cell is made, so it cannot act or read the subject"
        )
    stop = Machine(program).start(Subject(*[None] * len(Subject._fields)), limits.DEFAULT_STEPS, (), Chunks())
    if isinstance(stop, Done):
        return plain(freeze(stop.state, Chunks(), what="`initial`"))  # It is stored in full, so it has a value's limit.
    if isinstance(stop, Fault):
        raise CompileError(stop, f"`initial` has no value: {stop.reason}", Limit if stop.code == "limit" else Syntax)
    raise CompileError(stop, f"`initial` takes more than the limit of {limits.DEFAULT_STEPS:,} steps", Limit)


def _description(source: str) -> str | None:
    found = _DESCRIPTION.match(source)
    lines = [
        line.strip().removeprefix("///").removeprefix(" ")
        for line in (found[0] if found else "").split("\n")
        if line.strip()
    ]
    return "\n".join(lines).strip() or None
