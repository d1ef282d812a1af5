"""The names that need no binding, and what to say of one that means nothing."""

from cell_rune.compiler.builtins import BUILTIN_NAMES
from cell_rune.compiler.context import SUBJECTS, Context
from cell_rune.compiler.syntax import CompileError, Node, did_you_mean, show

_FROM_OTHER_LANGUAGES = {
    "True": "true",
    "False": "false",
    "None": "null",
    "nil": "null",
    "str": "text",
    "append": "push",
    "print": "emit",
}


def member_of(context: Context, node: Node) -> Node | None:
    """`money.round` as one name, if `money` is an imported file."""
    if node.kind != "index" or node.parts[0].kind != "name" or node.parts[1].kind != "constant":
        return None
    (alias,), (member,) = node.parts[0].parts, node.parts[1].parts
    if not (path := context.imports.get(context.scopes.find(alias))) or not isinstance(member, str):
        return None
    if not context.scopes.find(name := f"{alias}.{member}"):
        members = (each.partition(".")[2] for each in context.scopes if each.startswith(f"{alias}."))
        raise CompileError(node, f"{path} has no function or constant {show(member)}{did_you_mean(member, members)}")
    return Node("name", node.line, node.column, (name,))


def unknown_name(context: Context, node: Node, called: bool = False) -> CompileError:
    (name,) = node.parts
    if name in _FROM_OTHER_LANGUAGES:
        return CompileError(node, f"unknown name `{name}`; rune writes it as `{_FROM_OTHER_LANGUAGES[name]}`")
    if name == "workflow" and not called:
        return CompileError(node, "`workflow;` must be a statement of its own, at the top level")
    advice = did_you_mean(name, [*SUBJECTS, *BUILTIN_NAMES, *context.scopes])
    if called:
        advice += f"{' An' if advice else '; an'} adapter's act is written {show(f'host::{name}(…)')}"
    return CompileError(node, f"unknown name {show(name)}{advice or '; `let` must bind a name above its use'}")
