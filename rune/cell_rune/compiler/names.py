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
}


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
