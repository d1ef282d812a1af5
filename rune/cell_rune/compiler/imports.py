"""Lowering imported files.

Each is lowered once, in a scope of its own, at the start of the top level. A file that imports it as `money` then has
its functions and constants in scope under names such as `money.round`, which no binding can have.
"""

from cell_rune.compiler.assembly import NamedFunction, Variable
from cell_rune.compiler.context import Context, Lowering, rule
from cell_rune.compiler.control import lower_statements
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.files import File, Sources
from cell_rune.compiler.syntax import CompileError, Node
from cell_rune.library.waits import IMPURE
from cell_rune.program import Block, Function, Instruction, instructions

Members = dict[str, Variable | NamedFunction]


@rule("import")
def _misplaced_import(context: Context, node: Node, destination: Destination | None) -> int:
    raise CompileError(node, "`import` must be at the top level of its file")


def lower_imports(context: Context, sources: Sources) -> Lowering:
    """Lower all the imported files, and bring those that the program's own file names into scope."""
    members: dict[File, Members] = {}
    for file in sources.imported.values():
        statements, value, _ = file.tree.parts
        for statement in filter(None, [*statements, value]):
            if statement.kind not in ("let", "declaration"):
                raise CompileError(statement, "an imported file can hold only `fn`, `let` and `import`")
        with context.scopes.nested():
            _name_imports(context, file, members)
            theirs = context.scopes.meanings()
            yield lower_statements(context, statements)
            ours = context.scopes.meanings()
            members[file] = {name: each for name, each in ours.items() if name and each is not theirs.get(name)}
    for instruction in (each for label in context.code.labels for each in label.instructions()):
        if instruction.op in IMPURE or instruction.op == "subject":
            raise CompileError(instruction, "an imported constant cannot act or read the subject; make it a function")
    _name_imports(context, sources.own, members)


def _name_imports(context: Context, file: File, members: dict[File, Members]) -> None:
    for alias, imported in file.imports.items():
        context.imports[context.bind(alias, context.code.register())] = imported.name
        for name, meaning in members[imported].items():
            context.scopes.add(f"{alias}.{name}", meaning)


def without_unused(functions: list[Function]) -> list[Function]:
    """Empty the functions that nothing leads to, so that a program does not ask for the acts of all that it imports."""
    reached, work = {0}, [0]
    while work:
        for each in instructions(functions[work.pop()]):
            if each.op in ("closure", "invoke") and each.links[0] not in reached:
                reached.add(each.links[0])
                work.append(each.links[0])
    empty = [Block(None, [Instruction("return", None, [0], [], 0, 0)])]
    return [each if each.family in reached else each._replace(blocks=empty) for each in functions]
