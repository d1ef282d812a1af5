"""Lowering calls, and checking what the source shows of their arguments and results."""

from cell_rune.compiler.assembly import NamedFunction
from cell_rune.compiler.builtins import Builtin, apply_builtin, builtin_of
from cell_rune.compiler.context import SUBJECTS, Context, Lowering, rule
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.names import member_of, unknown_name
from cell_rune.compiler.syntax import CompileError, Node, show
from cell_rune.library.acts import HOST_ACTS, OPTIONS
from cell_rune.library.catalogue import BUILTINS
from cell_rune.library.registry import ANY_NUMBER
from cell_rune.values import counted

_GIVE_NULL = frozenset({"reply", "emit", "send", "spawn", "sleep", "sleep_until", "publish"})


@rule("call")
def _call(context: Context, node: Node, destination: Destination | None) -> Lowering:
    callee, arguments = node.parts
    callee = member_of(context, callee) or callee
    if builtin := builtin_of(context, callee):
        _check_arity(node, builtin.name, builtin.arity, is_builtin=True)
        return (yield _call_builtin(context, node, builtin, destination))
    context.forward(callee, result_of(context, callee), destination)
    if callee.kind == "index" and callee.parts[1].kind == "constant":
        owner, (key,) = builtin_of(context, callee.parts[0]), callee.parts[1].parts
        if owner and owner.name == "host" and isinstance(key, str):
            raise CompileError(callee, f"an act is written with `::`, as in {show(f'host::{key}(…)')}")
    meaning = context.scopes.find(callee.parts[0]) if callee.kind == "name" else None
    if callee.kind == "name" and not meaning and callee.parts[0] not in SUBJECTS:
        raise unknown_name(context, callee, called=True)
    if not isinstance(meaning, NamedFunction):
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
    function = member_of(context, function) or function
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
            advice = ". Retries are set on the adapter, and data goes in the first argument" * (builtin.op in HOST_ACTS)
            raise CompileError(at, f"{show(builtin.name)} has only the option `{allowed}`, not {show(key)}{advice}")


def _check_arity(call: Node, name: str, arity: range, is_builtin: bool = False) -> None:
    if (given := len(call.parts[1])) in arity:
        return
    if arity[-1] == ANY_NUMBER:
        takes = f"at least {counted(arity[0], 'argument')}"
    else:
        takes = " or ".join([*map(str, arity[:-1]), counted(arity[-1], "argument")])
    advice = f"; write `{BUILTINS[name].signature}`" if is_builtin and name in BUILTINS else ""
    raise CompileError(call, f"{show(name)} takes {takes}, but is given {given}{advice}")
