"""Lowering literals, names and operators."""

from itertools import groupby

from cell_rune.compiler.assembly import Declared, Label
from cell_rune.compiler.builtins import builtin_of
from cell_rune.compiler.context import Context, Lowering, Need, rule
from cell_rune.compiler.functions import builtin_value
from cell_rune.compiler.names import SUBJECTS, unknown_name
from cell_rune.compiler.syntax import Node, Refusal, show


@rule("constant")
def _constant(context: Context, node: Node, need: Need) -> int:
    return context.constant(node.parts[0])


@rule("subject")
def _subject(context: Context, node: Node, need: Need) -> int:
    (name,) = node.parts
    if name not in SUBJECTS:
        raise Refusal(node, f"there is no {show(name)}; a program can read {', '.join(map(show, SUBJECTS))}")
    return context.code.emit(node, "subject", links=[SUBJECTS[name]])


@rule("name", "host")
def _name(context: Context, node: Node, need: Need) -> Lowering | int:
    if builtin := builtin_of(context, node):
        return builtin_value(context, node, builtin)
    (name,) = node.parts
    meaning = context.scopes.find(name)
    if isinstance(meaning, Declared):
        captures = context.read(node, meaning.group.captures)
        return context.code.emit(node, "closure", captures, links=[meaning.function])
    if meaning:
        return context.read(node, meaning)
    if name in SUBJECTS:
        return _subject(context, node, need)
    raise unknown_name(context, node)


@rule("unary", "binary")
def _operator(context: Context, node: Node, need: Need) -> Lowering:
    op, *operands = node.parts
    return context.code.emit(node, op, *(yield context.operands(operands)))


@rule("index")
def _index(context: Context, node: Node, need: Need) -> Lowering:
    if builtin := builtin_of(context, node):
        return (yield builtin_value(context, node, builtin))
    return context.code.emit(node, "index", *(yield context.operands(node.parts)))


@rule("logic")
def _logic(context: Context, node: Node, need: Need) -> Lowering:
    sign, left, right = node.parts
    code, done = context.code, Label()
    result = code.emit(left, "condition", (yield context.lower(left)))
    code.require(node, result, done, holds=sign == "&&")
    code.emit(right, "condition", (yield context.lower(right)), to=result)
    code.flow_into(node, done)
    return result


@rule("list", "map")
def _collection(context: Context, node: Node, need: Need) -> Lowering:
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
