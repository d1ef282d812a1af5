"""Lowering literals, names and operators."""

from itertools import groupby

from cell_rune.compiler.assembly import Label, NamedFunction
from cell_rune.compiler.builtins import builtin_of
from cell_rune.compiler.context import SUBJECTS, Context, Lowering, rule
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.functions import builtin_value
from cell_rune.compiler.names import member_of, unknown_name
from cell_rune.compiler.syntax import CompileError, Node, show


@rule("constant")
def _constant(context: Context, node: Node, destination: Destination | None) -> int:
    return context.constant(node.parts[0])


@rule("empty_arm")
def _empty_arm(context: Context, node: Node, destination: Destination | None) -> int:
    cause = "`=> {}` gives an empty map, though it looks like an arm that does nothing"
    context.omit(node, destination, cause, ", or `({})` to empty it")
    return context.constant({})


@rule("subject")
def _subject(context: Context, node: Node, destination: Destination | None) -> int:
    (name,) = node.parts
    if name not in SUBJECTS:
        raise CompileError(node, f"there is no {show(name)}; a program can read {', '.join(map(show, SUBJECTS))}")
    return context.code.emit(node, "subject", links=[SUBJECTS[name]])


@rule("name", "host")
def _name(context: Context, node: Node, destination: Destination | None) -> Lowering | int:
    if builtin := builtin_of(context, node):
        return builtin_value(context, node, builtin)
    (name,) = node.parts
    meaning = context.scopes.find(name)
    if meaning in context.imports:
        raise CompileError(node, f"{show(name)} is an imported file, and not a value; write {show(f'{name}.NAME')}")
    if isinstance(meaning, NamedFunction):
        captures = context.read(node, meaning.group.captures)
        return context.code.emit(node, "closure", captures, links=[meaning.function])
    if meaning:
        if destination:
            context.forward(node, meaning.destination, destination)
        elif meaning.destination:
            meaning.destination.examined = True
        return context.read(node, meaning)
    if name in SUBJECTS:
        return _subject(context, node, destination)
    if any(node is mark for mark in context.workflow_marks):
        context.is_workflow = True
        return context.constant(None)
    raise unknown_name(context, node)


@rule("unary", "binary")
def _operator(context: Context, node: Node, destination: Destination | None) -> Lowering:
    op, *operands = node.parts
    return context.code.emit(node, op, *(yield context.operands(operands)))


@rule("index")
def _index(context: Context, node: Node, destination: Destination | None) -> Lowering:
    if builtin := builtin_of(context, node):
        return (yield builtin_value(context, node, builtin))
    if member := member_of(context, node):
        return (yield context.lower(member, destination))
    return context.code.emit(node, "index", *(yield context.operands(node.parts)))


@rule("logic")
def _logic(context: Context, node: Node, destination: Destination | None) -> Lowering:
    sign, left, right = node.parts
    code, done = context.code, Label()
    result = code.emit(left, "condition", (yield context.lower(left)))
    code.require(node, result, done, holds=sign == "&&")
    code.emit(right, "condition", (yield context.lower(right)), to=result)
    code.flow_into(node, done)
    return result


@rule("list", "map")
def _collection(context: Context, node: Node, destination: Destination | None) -> Lowering:
    """Runs of plain entries become small collections, which are then joined with the spreads."""
    code, join = context.code, "concat" if node.kind == "list" else "merge"
    values = yield context.operands(each.parts[-1] if each.kind in ("pair", "spread") else each for each in node.parts)
    pieces: list[int] = []
    for spread, entries in groupby(zip(node.parts, values, strict=True), key=lambda entry: entry[0].kind == "spread"):
        operands = []
        for entry, value in entries:
            operands += [context.constant(entry.parts[0]), value] if entry.kind == "pair" else [value]
        pieces += operands if spread else [code.emit(node, node.kind, *operands)]
    if len(node.parts) == 1 and node.parts[0].kind == "spread":
        pieces.append(context.constant([] if node.kind == "list" else {}))
    result = pieces[0]
    for piece in pieces[1:]:
        result = code.emit(node, join, result, piece)
    return result
