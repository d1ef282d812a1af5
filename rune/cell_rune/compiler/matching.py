"""Lowering `match`, and refusing the arms that cannot mean what they say."""

from cell_rune.compiler.assembly import Label, Variable
from cell_rune.compiler.context import Context, Lowering, rule
from cell_rune.compiler.control import lower_branch, lower_condition
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.patterns import match
from cell_rune.compiler.reachability import Coverage
from cell_rune.compiler.syntax import CompileError, Node, show


@rule("match")
def _match(context: Context, node: Node, destination: Destination | None) -> Lowering:
    subject, *arms = node.parts
    code, result, done = context.code, context.code.register(), Label()
    value = yield context.lower(subject)
    if value in code.variables:  # It is copied, since a guard might rebind the variable.
        value = code.emit(subject, "move", value)
    refuse_hidden_arms(context, arms)
    for pattern, *guards, body in arms:
        otherwise = Label()
        with context.scopes.nested():
            names: dict[str, Node] = {}
            match(context, pattern, value, otherwise, names)
            for guard in guards:
                yield lower_condition(context, guard, otherwise)
            yield lower_branch(context, body, destination, result, done)
            unread = unread_names(context, names)
        refuse_shadowing(context, unread)
        code.enter(otherwise)
    code.emit(node, "mismatch", value)
    code.enter(done)
    return result


def unread_names(context: Context, names: dict[str, Node]) -> list[Node]:
    return [at for name, at in names.items() if _is_unread(context.scopes.find(name))]


def refuse_shadowing(context: Context, unread: list[Node]) -> None:
    """A name that an arm binds and never reads was probably meant to be compared with the variable outside it."""
    for at in unread:
        if isinstance(context.scopes.find(at.parts[0]), Variable):
            raise CompileError(at, f"{_compares_nothing(at)}; to ignore the value, write `_`")


def _is_unread(meaning: object) -> bool:
    return isinstance(meaning, Variable) and not meaning.is_read


def _compares_nothing(pattern: Node) -> str:
    (name,) = pattern.parts
    other = "found" if name == "value" else "value"
    return (
        f"{show(name)} in a pattern makes a new variable that matches anything, and is not compared with the "
        f"{show(name)} outside it. To compare, use a guard, as in {show(f'{other} if {other} == {name} =>')}"
    )


def refuse_hidden_arms(context: Context, arms: list[list[Node]]) -> None:
    coverage = Coverage()
    for pattern, *guards, _ in arms:
        for alternative in pattern.parts if pattern.kind == "alternatives" else [pattern]:
            if hider := coverage.hider(alternative):
                problem = f"this can never match, since the pattern on line {hider.line} takes all that it would"
                if hider.kind == "name" and isinstance(context.scopes.find(hider.parts[0]), Variable):
                    raise CompileError(alternative, f"{problem}: {_compares_nothing(hider)}")
                raise CompileError(alternative, f"{problem}; remove it, or move it above that one")
            if not guards:
                coverage.add(alternative)
