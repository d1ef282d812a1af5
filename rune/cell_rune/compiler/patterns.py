"""Lowering patterns to tests and bindings."""

from collections import defaultdict

from cell_rune.compiler.assembly import Label, Variable
from cell_rune.compiler.context import Context
from cell_rune.compiler.syntax import CompileError, Node, show

# The names that a pattern, or a list of parameters, has bound so far, each with its place.
Bound = dict[str, Node]


def match(context: Context, pattern: Node, value: int, otherwise: Label, bound: Bound | None = None) -> None:
    """Bind the pattern's names in the current scope, or go to `otherwise`. It must not repeat a name in `bound`."""
    code, constant = context.code, context.constant
    bound = {} if bound is None else bound
    work = [(pattern, value)]
    while work:
        node, operand = work.pop()
        if node.kind == "name":
            _bind(context, node, operand, bound)
        elif node.kind == "constant":
            code.require(node, code.emit(node, "==", operand, constant(node.parts[0])), otherwise)
        elif node.kind == "alternatives":
            _alternatives(context, node, operand, otherwise, bound)
        elif node.kind == "map_pattern":
            code.require(node, code.emit(node, "is_map", operand), otherwise)
            for pair in node.parts:
                code.require(pair, code.emit(pair, "has", operand, constant(pair.parts[0])), otherwise)
            parts = [(each.parts[1], code.emit(each, "index", operand, constant(each.parts[0]))) for each in node.parts]
            work += reversed(parts)
        else:
            work += reversed(_list_parts(context, node, operand, otherwise))


def _alternatives(context: Context, node: Node, value: int, otherwise: Label, bound: Bound) -> None:
    """Try each in turn. They all bind the same names, so the one that matches moves its values to shared registers."""
    code, matched = context.code, Label()
    first: Bound | None = None
    registers: dict[str, int] = defaultdict(code.register)
    for alternative in node.parts:
        names: Bound = {}
        following = Label()
        with context.scopes.nested():
            match(context, alternative, value, following, names)
            for name in names:
                variable = context.scopes.find(name)
                assert isinstance(variable, Variable)
                code.emit(alternative, "move", variable.register, to=registers[name])
        first = names if first is None else first
        if odd := names.keys() ^ first.keys():
            problem = f"every alternative must bind the same names, but only some bind {show(min(odd))}"
            raise CompileError(alternative, f"{problem}; write `_` in its place, or give them an arm each")
        code.jump(alternative, matched)
        code.enter(following)
    code.jump(node, otherwise)
    code.enter(matched)
    for name, at in (first or {}).items():
        claim(at, bound)
        context.bind(name, registers[name])


def destructure(context: Context, pattern: Node, value: int, bound: Bound | None = None) -> None:
    """Bind a pattern that must match."""
    code = context.code
    if pattern.kind == "name":
        return _bind(context, pattern, value, {} if bound is None else bound)
    otherwise, matched = Label(), Label()
    match(context, pattern, value, otherwise, bound)
    code.jump(pattern, matched)
    code.enter(otherwise)
    code.emit(pattern, "mismatch", value)
    code.enter(matched)


def claim(node: Node, bound: Bound) -> bool:
    """Whether a name binds anything, as `_` does not."""
    (name,) = node.parts
    if name in bound:
        raise CompileError(node, f"the name {show(name)} is bound twice here")
    if name != "_":
        bound[name] = node
    return name in bound


def _bind(context: Context, node: Node, value: int, bound: Bound) -> None:
    if claim(node, bound):
        context.bind(node.parts[0], context.code.emit(node, "move", value))


def _list_parts(context: Context, node: Node, items: int, otherwise: Label) -> list[tuple[Node, int]]:
    code, constant, total = context.code, context.constant, len(node.parts)
    rests = [at for at, part in enumerate(node.parts) if part.kind == "rest"]
    if len(rests) > 1:
        raise CompileError(node.parts[rests[1]], "a list pattern can have only one `..`")
    fits = code.emit(node, "is_list", items, constant(total - len(rests)), constant(bool(rests)))
    code.require(node, fits, otherwise)
    parts = []
    for at, part in enumerate(node.parts):
        if part.kind != "rest":
            position = at - total if rests and at > rests[0] else at
            parts.append((part, code.emit(part, "index", items, constant(position))))
        elif part.parts:
            bounds = [at] if at == total - 1 else [at, at + 1 - total]
            parts.append((part.parts[0], code.emit(part, "slice", items, *map(constant, bounds))))
    return parts
