"""Lowering blocks, bindings and control forms."""

from cell_rune.compiler.assembly import Label, Loop, Variable
from cell_rune.compiler.builtins import BUILTIN_NAMES, begin_count, begin_walk, builtin_of
from cell_rune.compiler.calls import result_of
from cell_rune.compiler.context import SUBJECTS, Context, Lowering, rule
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.functions import declare, hoist
from cell_rune.compiler.names import unknown_name
from cell_rune.compiler.patterns import destructure
from cell_rune.compiler.syntax import CompileError, Node, Place, Token, show

NEEDS_LOOP_VALUE = "the body of `loop` must end in a value or `continue`; to repeat until `break`, write `while true`"


def _implicit_null(context: Context, at: Place, destination: Destination | None, cause: str) -> int:
    """The null that a form gives when it has no value of its own."""
    if destination and destination.requirement and context.code.current.reached:
        raise CompileError(at, f"{cause}, but {destination.requirement}")
    context.omit(at, destination, cause)
    return context.constant(None)


def lower_branch(context: Context, node: Node, destination: Destination | None, result: int, done: Label) -> Lowering:
    """Lower one branch of a form whose branches meet at `done`."""
    context.code.assign(node, result, (yield context.lower(node, destination)))
    context.code.jump(node, done)


def lower_statements(context: Context, statements: list[Node]) -> Lowering:
    declarations = [statement for statement in statements if statement.kind == "declaration"]
    declared = hoist(context, declarations) if declarations else {}
    for statement in statements:
        if statement.kind == "declaration":
            yield declare(context, statement, declared[statement.parts[0]])
        else:
            yield context.lower(statement)


@rule("block")
def _block(context: Context, node: Node, destination: Destination | None) -> Lowering:
    statements, value, end = node.parts
    with context.scopes.nested():
        yield lower_statements(context, statements)
        if value:
            return (yield context.lower(value, destination))
    at_semicolon = isinstance(end, Token) and end.value == ";"
    cause = "nothing follows this `;`" if at_semicolon else "this ends without a value"
    return _implicit_null(context, end, destination, cause)


@rule("initial")
def _misplaced_initial(context: Context, node: Node, destination: Destination | None) -> int:
    raise CompileError(node, "a program can have only one `initial`")


@rule("let")
def _let(context: Context, node: Node, destination: Destination | None) -> Lowering:
    pattern, expression = node.parts
    if pattern.kind != "name" or pattern.parts[0] == "_":
        return destructure(context, pattern, (yield context.lower(expression)))
    values, result = Destination(), result_of(context, expression)
    _bind_fresh(context, pattern, (yield context.lower(expression, values)))
    variable = context.scopes.find(pattern.parts[0])
    assert isinstance(variable, Variable)
    variable.destination, variable.result = values, result


def _bind_fresh(context: Context, pattern: Node, value: int) -> None:
    """Bind a value that nothing else will read. A plain name takes over its register."""
    if pattern.kind == "name" and pattern.parts[0] != "_" and value > 0 and value not in context.code.variables:
        context.bind(pattern.parts[0], value)
    else:
        destructure(context, pattern, value)


@rule("rebind")
def _rebind(context: Context, node: Node, destination: Destination | None) -> Lowering:
    place, expression = node.parts
    code, path = context.code, []
    while place.kind == "index":
        path.append(place)
        place = place.parts[0]
    path.reverse()
    variable = _rebindable(context, place)
    if path:
        *keys, value = yield context.operands([*(step.parts[1] for step in path), expression])
        if variable.destination:
            variable.destination.examined = True
    else:
        keys, value = [], (yield context.lower(expression, variable.destination))
        variable.result = None
    wholes = [variable.register]
    for step, key in zip(path[:-1], keys, strict=False):
        wholes.append(code.emit(step, "index", wholes[-1], key))
    for step, whole, key in reversed(list(zip(path, wholes, keys, strict=False))):
        value = code.emit(step, "set", whole, key, value)
    code.assign(node, variable.register, value)
    variable.changed = next(context.moments)


def _rebindable(context: Context, node: Node) -> Variable:
    (name,) = node.parts
    meaning = context.scopes.find(name)
    if meaning is None and name not in SUBJECTS and name not in BUILTIN_NAMES:
        raise unknown_name(context, node)
    if not isinstance(meaning, Variable) or meaning in context.imports:
        raise CompileError(node, f"{show(name)} is not a variable, so it cannot be rebound; `let` makes one")
    if meaning.owner is not context.code:
        raise CompileError(
            node, f"a function cannot rebind {show(name)}, which is outside it; return the new value instead"
        )
    return meaning


def lower_condition(context: Context, node: Node, otherwise: Label) -> Lowering:
    """Go on only if a condition holds. `&&`, `||` and `!` become jumps, and make no value."""
    work: list[tuple[Node, Label, bool] | Label] = [(node, otherwise, True)]
    while work:
        task = work.pop()
        if isinstance(task, Label):
            context.code.flow_into(node, task)
            continue
        node, otherwise, holds = task
        if node.kind == "unary" and node.parts[0] == "not":
            work.append((node.parts[1], otherwise, not holds))
        elif node.kind != "logic":
            context.code.require(node, (yield context.lower(node)), otherwise, holds)
        elif (node.parts[0] == "&&") == holds:
            work += [(node.parts[2], otherwise, holds), (node.parts[1], otherwise, holds)]
        else:
            settled = Label()
            work += [settled, (node.parts[2], otherwise, holds), (node.parts[1], settled, not holds)]


@rule("if")
def _if(context: Context, node: Node, destination: Destination | None) -> Lowering:
    code, result, done = context.code, context.code.register(), Label()
    for condition, body in zip(node.parts[::2], node.parts[1::2], strict=False):
        otherwise = Label()
        yield lower_condition(context, condition, otherwise)
        yield lower_branch(context, body, destination, result, done)
        code.enter(otherwise)
    if len(node.parts) % 2:
        yield lower_branch(context, node.parts[-1], destination, result, done)
    else:
        code.assign(node, result, _implicit_null(context, node, destination, "this `if` has no `else`"))
    code.flow_into(node, done)
    return result


@rule("try")
def _try(context: Context, node: Node, destination: Destination | None) -> Lowering:
    body, name, recovery = node.parts
    code, result, done = context.code, context.code.register(), Label()
    outer, handler = code.handler, Label()
    code.handler, handler.reached = handler, code.current.reached
    entrance, effects_before = code.gap(), code.possible_effects
    code.flow_into(node, Label())
    yield lower_branch(context, body, destination, result, done)
    code.handler = outer
    code.enter(handler)
    # The machine sets this flag when an effect succeeds, and `caught` then lets the program's own errors through.
    flag = [code.emit(node, "effect_flag", gap=entrance)] if code.possible_effects > effects_before else []
    with context.scopes.nested():
        _bind_fresh(context, Node("name", name.line, name.column, (name.value,)), code.emit(node, "caught", *flag))
        yield lower_branch(context, recovery, destination, result, done)
    code.enter(done)
    return result


def _repeat(context: Context, node: Node, loop: Loop, destination: Destination | None) -> Lowering:
    """The body of `while` or `for`, and what follows it."""
    code = context.code
    code.loops.append(loop)
    yield context.lower(node.parts[-1])
    code.loops.pop()
    code.jump(node, loop.again)
    code.enter(loop.done)
    return _implicit_null(context, node, destination, f"`{node.kind}` gives no value")


@rule("while")
def _while(context: Context, node: Node, destination: Destination | None) -> Lowering:
    condition, loop = node.parts[0], Loop(Label(), Label())
    context.code.flow_into(node, loop.again)
    if not (condition.kind == "constant" and condition.parts[0] is True):
        yield lower_condition(context, condition, loop.done)
    return (yield _repeat(context, node, loop, destination))


@rule("for")
def _for(context: Context, node: Node, destination: Destination | None) -> Lowering:
    pattern, items, _ = node.parts
    code = context.code
    builtin = builtin_of(context, items.parts[0]) if items.kind == "call" else None
    # A loop over a range only counts, and does not make the list.
    if builtin and builtin.op == "range" and len(items.parts[1]) in (1, 2):
        bounds = yield context.operands(items.parts[1])
        start, stop = bounds[0] if len(bounds) == 2 else context.constant(0), bounds[-1]
        loop, item = begin_count(context, node, code.emit(items, "bound", start), code.emit(items, "bound", stop))
    else:
        loop, item = begin_walk(context, items, "for", code.emit(items, "move", (yield context.lower(items))))
    with context.scopes.nested():
        _bind_fresh(context, pattern, item)
        return (yield _repeat(context, node, loop, destination))


@rule("loop")
def _loop(context: Context, node: Node, destination: Destination | None) -> Lowering:
    code, result, done = context.code, context.code.register(), Label()
    loop = Loop(Label(), Label())
    code.flow_into(node, loop.again)
    code.loops.append(loop)
    values = Destination(NEEDS_LOOP_VALUE)
    context.forward(node, values, destination)
    yield lower_branch(context, node.parts[0], values, result, done)
    code.loops.pop()
    code.enter(loop.done)
    code.assign(
        node, result, _implicit_null(context, node, destination, "a `break` leaves this `loop` without a value")
    )
    code.flow_into(node, done)
    return result


@rule("break", "continue")
def _leave(context: Context, node: Node, destination: Destination | None) -> int:
    if not context.code.loops:
        raise CompileError(node, f"`{node.kind}` must stand in a loop of the same function")
    loop = context.code.loops[-1]
    context.code.jump(node, loop.done if node.kind == "break" else loop.again)
    return context.constant(None)


@rule("return", "bare_return")
def _return(context: Context, node: Node, destination: Destination | None) -> Lowering:
    destination = context.code.result
    if node.parts:
        value = yield context.lower(node.parts[0], destination)
    else:
        value = _implicit_null(context, node, destination, "this `return` has no value")
    context.code.emit(node, "return", value)
    return context.constant(None)
