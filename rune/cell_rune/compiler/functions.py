"""Lowering functions and calls. A function's captured values travel in one map, its register 0."""

from cell_rune.compiler.assembly import Assembly, Declared, Group
from cell_rune.compiler.builtins import Builtin, apply_builtin, builtin_of
from cell_rune.compiler.context import SUBJECTS, Context, Lowering, rule
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.names import unknown_name
from cell_rune.compiler.patterns import claim, destructure
from cell_rune.compiler.syntax import Node, Refusal, show
from cell_rune.library.acts import OPTIONS
from cell_rune.library.registry import ANY_NUMBER
from cell_rune.values import counted

MOST_ARITIES = 3  # of `min` and `max` as values; called by name they take any number

_GIVE_NULL = frozenset({"reply", "emit", "send", "sleep"})
_NOWHERE = Node("", 0, 0, ())


def _define(
    context: Context, number: int, parameters: list[Node], body: Node, result: Destination, group: Group | None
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
    captures = yield _define(context, number, node.parts[0], node.parts[1], context.results[node], None)
    pairs = [
        each for variable, key in captures.items() for each in (context.constant(key), context.read(node, variable))
    ]
    captured = context.code.emit(node, "map", *pairs) if pairs else context.constant({})
    return context.code.emit(node, "closure", captured, links=[number])


def hoist(context: Context, declarations: list[Node]) -> dict[str, Declared]:
    """Bring a block's named functions into scope."""
    register = context.code.emit(declarations[0], "move", context.constant({}))
    group = Group(context.bind("", register))
    declared: dict[str, Declared] = {}
    for node in declarations:
        name, parameters, _ = node.parts
        if name in declared:
            raise Refusal(node, f"the function {show(name)} is declared twice in this block")
        declared[name] = Declared(next(context.function_numbers), len(parameters), group, Destination())
        context.scopes.add(name, declared[name])
    return declared


def declare(context: Context, node: Node, declared: Declared) -> Lowering:
    """A named function captures values as they are here.

    Each is stored as early as it is sure to have that value, so the function can be called above its declaration.
    """
    name, parameters, body = node.parts
    code, group = context.code, declared.group
    context.scopes.add(name, declared)
    captures = yield _define(context, declared.function, parameters, body, declared.result, group)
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


@rule("call")
def _call(context: Context, node: Node, destination: Destination | None) -> Lowering:
    callee, arguments = node.parts
    if builtin := builtin_of(context, callee):
        _check_arity(node, builtin.name, builtin.arity)
        return (yield _call_builtin(context, node, builtin, destination))
    context.forward(callee, result_of(context, callee), destination)
    if callee.kind == "index" and callee.parts[1].kind == "constant":
        owner, (key,) = builtin_of(context, callee.parts[0]), callee.parts[1].parts
        if owner and owner.name == "host" and isinstance(key, str):
            raise Refusal(callee, f"an act is written with `::`, as in {show(f'host::{key}(…)')}")
    meaning = context.scopes.find(callee.parts[0]) if callee.kind == "name" else None
    if callee.kind == "name" and not meaning and callee.parts[0] not in SUBJECTS:
        raise unknown_name(context, callee, called=True)
    if not isinstance(meaning, Declared):
        return context.code.emit(node, "apply", *(yield context.operands([callee, *arguments])))
    _check_arity(node, callee.parts[0], range(meaning.arity, meaning.arity + 1))
    operands = yield context.operands(arguments)
    captured = context.read(node, meaning.group.captures)
    return context.code.emit(node, "invoke", captured, *operands, links=[meaning.function])


def _call_builtin(context: Context, node: Node, builtin: Builtin, destination: Destination | None) -> Lowering:
    arguments = node.parts[1]
    _check_options(builtin, arguments)
    if builtin.op == "fold":
        context.forward(arguments[-1], result_of(context, arguments[-1]), destination)
    if builtin.op not in _GIVE_NULL:
        return apply_builtin(context, node, builtin, (yield context.operands(arguments)))
    _omit_result(context, node, builtin, destination)
    # Passing a variable to one of these does not examine it, so each argument has a destination, which leads nowhere.
    return apply_builtin(context, node, builtin, (yield context.operands(arguments, Destination())))


def _omit_result(context: Context, at: Node, builtin: Builtin, destination: Destination | None) -> None:
    context.omit(at, destination, f"`{builtin.name}(…)` gives null", f", as in `{{ {builtin.name}(…); ~mem }}`")


def result_of(context: Context, function: Node) -> Destination | None:
    """Where the results go of the function that an expression stands for, if it is plain which function that is."""
    if function.kind == "function":
        return context.results[function]
    if function.kind != "name":
        return None
    if (builtin := builtin_of(context, function)) and builtin.op in _GIVE_NULL:
        result = Destination()
        _omit_result(context, function, builtin, result)
        return result
    meaning = context.scopes.find(function.parts[0])
    return meaning.result if meaning else None


def _check_options(builtin: Builtin, arguments: list[Node]) -> None:
    """Refuse an unknown key in options that are written out. Those that are worked out are checked as the act runs."""
    if builtin.op not in OPTIONS or len(arguments) != builtin.arity[-1]:
        return
    options, allowed = arguments[-1], OPTIONS[builtin.op]
    keys: list[tuple[str, Node]] = []
    if options.kind == "map":
        keys = [(entry.parts[0], entry) for entry in options.parts if entry.kind == "pair"]
    elif options.kind == "constant" and isinstance(options.parts[0], dict):
        keys = [(key, options) for key in options.parts[0]]
    for key, at in keys:
        if key != allowed:
            advice = ". Retries are set on the adapter, and data goes in the first argument" * (builtin.op != "send")
            raise Refusal(at, f"{show(builtin.name)} has only the option `{allowed}`, not {show(key)}{advice}")


def _check_arity(call: Node, name: str, arity: range) -> None:
    if (given := len(call.parts[1])) in arity:
        return
    if arity[-1] == ANY_NUMBER:
        takes = f"at least {counted(arity[0], 'argument')}"
    else:
        takes = " or ".join([*map(str, arity[:-1]), counted(arity[-1], "argument")])
    raise Refusal(call, f"{show(name)} takes {takes}, but is given {given}")
