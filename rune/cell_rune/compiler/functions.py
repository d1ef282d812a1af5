"""Lowering functions. A function's captured values travel in one map, its register 0."""

from cell_rune.compiler.assembly import Assembly, FunctionGroup, NamedFunction
from cell_rune.compiler.builtins import Builtin, apply_builtin
from cell_rune.compiler.context import Context, Lowering, rule
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.patterns import claim, destructure
from cell_rune.compiler.syntax import CompileError, Node, show

MOST_ARITIES = 3  # As values, `min` and `max` take up to this many arguments. Called by name, they take any number.

_NOWHERE = Node("", 0, 0, ())


def _lower_body(
    context: Context, number: int, parameters: list[Node], body: Node, result: Destination, group: FunctionGroup | None
) -> Lowering:
    """Lower a function's body. Gives the key of each variable that it captures."""
    outer = context.code
    code = context.code = Assembly(len(parameters), result, group)
    bound: dict[str, Node] = {}
    with context.scopes.nested():
        for register, parameter in enumerate(parameters, 1):
            if parameter.kind != "name":
                destructure(context, parameter, register, bound)
            elif claim(parameter, bound):
                context.bind(parameter.parts[0], register)
        code.emit(body, "return", (yield context.lower(body, result)))
    context.functions[number] = code.finish(number)
    context.code = outer
    return code.captures


@rule("function")
def _function(context: Context, node: Node, destination: Destination | None) -> Lowering:
    number = next(context.function_numbers)
    captures = yield _lower_body(context, number, node.parts[0], node.parts[1], context.results[node], None)
    pairs = [
        each for variable, key in captures.items() for each in (context.constant(key), context.read(node, variable))
    ]
    captured = context.code.emit(node, "map", *pairs) if pairs else context.constant({})
    return context.code.emit(node, "closure", captured, links=[number])


def hoist(context: Context, declarations: list[Node]) -> dict[str, NamedFunction]:
    """Bring a block's named functions into scope."""
    register = context.code.emit(declarations[0], "move", context.constant({}))
    group = FunctionGroup(context.bind("", register))
    declared: dict[str, NamedFunction] = {}
    for node in declarations:
        name, parameters, _ = node.parts
        if name in declared:
            raise CompileError(node, f"the function {show(name)} is declared twice in this block")
        declared[name] = NamedFunction(next(context.function_numbers), len(parameters), group, Destination())
        context.scopes.add(name, declared[name])
    return declared


def declare(context: Context, node: Node, declared: NamedFunction) -> Lowering:
    """A named function captures values as they are here.

    Each is stored as early as it is sure to have that value, so the function can be called above its declaration.
    """
    name, parameters, body = node.parts
    code, group = context.code, declared.group
    context.scopes.add(name, declared)
    captures = yield _lower_body(context, declared.function, parameters, body, declared.result, group)
    for variable, key in captures.items():
        if key in group.stored:
            continue
        group.stored.add(key)
        if variable.changed < group.captures.bound:
            gap = group.captures.after_binding
        else:
            gap = variable.after_binding if variable.changed == variable.bound else code.gap()
        register = group.captures.register
        code.emit(node, "set", register, context.constant(key), context.read(node, variable, gap), to=register, gap=gap)


def builtin_value(context: Context, node: Node, builtin: Builtin) -> int:
    """A built-in as a function value: a family of small functions, one for each number of arguments."""
    if builtin not in context.wrappers:
        outer = context.code
        for arity in builtin.arity[:MOST_ARITIES]:
            number = next(context.function_numbers)
            code = context.code = Assembly(arity)
            code.emit(_NOWHERE, "return", apply_builtin(context, _NOWHERE, builtin, list(range(1, arity + 1))))
            context.functions[number] = code.finish(context.wrappers.setdefault(builtin, number))
        context.code = outer
    return context.code.emit(node, "closure", context.constant({}), links=[context.wrappers[builtin]])
