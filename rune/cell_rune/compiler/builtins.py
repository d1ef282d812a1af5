"""Lowering calls of built-ins and acts.

A built-in that takes a function becomes a loop in its caller. So an act inside the callback is checkpointed
like any other, and recursion through `map` uses one level of call depth, not two.
"""

from typing import NamedTuple

from cell_rune.compiler.assembly import Label, Loop
from cell_rune.compiler.context import Context
from cell_rune.compiler.syntax import CompileError, Node, show
from cell_rune.library import OPERATIONS
from cell_rune.library.acts import HOST_ACTS, NAMED_ACTS

_ONE_OR_TWO = range(1, 3)
_CALLBACK_LOOPS = {
    **dict.fromkeys(("map", "filter", "sort_by"), range(2, 3)),
    **dict.fromkeys(("any", "all"), _ONE_OR_TWO),
    "fold": range(3, 4),
}
_SLEEPS = {"sleep": "duration", "sleep_until": "time_until"}  # The operation that gives each one's milliseconds.
_ARITIES = {
    **{name: operation.arity for name, operation in OPERATIONS.items() if operation.public or name == "fail"},
    **_CALLBACK_LOOPS,
    "host": _ONE_OR_TWO,
    "sleep_until": range(1, 2),
}
BUILTIN_NAMES = sorted(_ARITIES)


class Builtin(NamedTuple):
    op: str
    arity: range
    act: str = "host"  # The adapter's name, which only the host acts use.

    @property
    def name(self) -> str:
        if self.op not in HOST_ACTS:
            return "child.all" if self.op == "child_all" else self.op
        return ("host" if self.act == "host" else f"host::{self.act}") + ".all" * (self.op == "host_all")


def builtin_of(context: Context, node: Node) -> Builtin | None:
    """The built-in or act that an expression names, unless a binding shadows it."""
    if node.kind == "name":
        (name,) = node.parts
        return Builtin(name, _ARITIES[name]) if name in _ARITIES and not context.scopes.find(name) else None
    if node.kind == "host":
        (act,) = node.parts
        if act in NAMED_ACTS or act == "host":
            raise CompileError(node, f"{show(act)} is an act of its own; write `{act}(…)`, or choose another name")
        return Builtin("host", _ONE_OR_TWO, act)
    if node.kind == "index" and node.parts[0].kind in ("name", "host") and node.parts[1].kind == "constant":
        single = builtin_of(context, node.parts[0])
        if single and single.op == "host" and node.parts[1].parts[0] == "all":
            return single._replace(op="host_all")
        if single and single.op == "child" and node.parts[1].parts[0] == "all":
            return Builtin("child_all", _ONE_OR_TWO)
    return None


def apply_builtin(context: Context, at: Node, builtin: Builtin, operands: list[int]) -> int:
    if builtin.op in _CALLBACK_LOOPS:
        return _callback_loop(context, at, builtin.op, *operands)
    if builtin.op in _SLEEPS:
        return context.code.emit(at, "sleep", context.code.emit(at, _SLEEPS[builtin.op], *operands))
    named = [context.constant(builtin.act)] if builtin.op in HOST_ACTS else []
    return context.code.emit(at, builtin.op, *named, *operands)


def begin_count(context: Context, at: Node, counter: int, stop: int) -> tuple[Loop, int]:
    """Open a loop that counts a private register up to `stop`. Gives the loop, and this round's number."""
    code, loop, body = context.code, Loop(Label(), Label()), Label()
    code.flow_into(at, loop.again)
    number = code.emit(at, "count", counter, stop, links=[body, loop.done])
    code.enter(body)
    return loop, number


def begin_walk(context: Context, at: Node, who: str, items: int) -> tuple[Loop, int]:
    """Open a loop over a list that nothing rebinds meanwhile. Gives the loop, and this round's item."""
    code = context.code
    stop = code.emit(at, "extent", items, context.constant(f"`{who}`"))
    loop, position = begin_count(context, at, code.emit(at, "move", context.constant(0)), stop)
    return loop, code.emit(at, "index", items, position)


def _callback_loop(context: Context, at: Node, name: str, items: int, *others: int) -> int:
    code, constant = context.code, context.constant
    function = code.emit(at, "callback", others[-1], constant(f"`{name}`")) if others else None
    start = others[0] if name == "fold" else constant(name == "all" if name in ("any", "all") else [])
    result = code.emit(at, "move", start)
    loop, item = begin_walk(context, at, name, items)
    if function is None:
        answer = item
    elif name == "fold":
        answer = code.emit(at, "apply", function, result, item, to=result)
    else:
        answer = code.emit(at, "apply", function, item)
    if name in ("any", "all"):
        code.require(at, answer, loop.again, holds=name == "any")
        code.emit(at, "move", constant(name == "any"), to=result)
        code.jump(at, loop.done)
    elif name == "filter":
        code.require(at, answer, loop.again)
        code.emit(at, "collect", result, item, to=result)
    elif name != "fold":
        code.emit(at, "collect", result, answer, to=result)
    code.jump(at, loop.again)
    code.enter(loop.done)
    return code.emit(at, "arrange", items, result) if name == "sort_by" else result
