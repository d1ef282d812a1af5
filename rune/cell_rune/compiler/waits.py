"""Lowering `receive` and `undo`. Each makes a function, which the machine keeps and calls later.

The function of a `receive` is its *matcher*. It holds the arms' patterns and guards, and gives the number of the
first arm that takes an event. The arms' bodies stay in the function around it, where they can `rebind` and `break`.
"""

from dataclasses import dataclass, field

from cell_rune.compiler.assembly import Label
from cell_rune.compiler.context import Context, Lowering, rule
from cell_rune.compiler.control import lower_branch, lower_condition
from cell_rune.compiler.destinations import Destination
from cell_rune.compiler.matching import refuse_hidden_arms, refuse_shadowing, unread_names
from cell_rune.compiler.patterns import destructure, match
from cell_rune.compiler.syntax import CompileError, Node
from cell_rune.library.waits import GUARD_REFUSED, IMPURE

_CANDIDATE = 1  # The register of a matcher's one argument.


@dataclass(slots=True)
class _Arm:
    pattern: Node
    guards: list[Node]
    body: Node
    unread_by_guard: list[Node] = field(default_factory=list)  # Names that the pattern binds.


def _function(at: Node, parameters: list[Node], body: Node) -> Node:
    return Node("function", at.line, at.column, (parameters, body))


@rule("undo")
def _undo(context: Context, node: Node, destination: Destination | None) -> Lowering:
    context.omit(node, destination, "`undo` gives null")
    return context.code.emit(node, "undo", (yield context.lower(_function(node, [], node.parts[0]))))


@rule("receive")
def _receive(context: Context, node: Node, destination: Destination | None) -> Lowering:
    code, result, done = context.code, context.code.register(), Label()
    written = [part for part in node.parts if isinstance(part, list)]
    deadline = next((part for part in node.parts if isinstance(part, Node)), None)
    if not node.parts:
        raise CompileError(node, "this `receive` has no arm, so it would wait for ever; write `PATTERN => value`")
    refuse_hidden_arms(context, written)
    arms = [_Arm(pattern, guards, body) for pattern, *guards, body in written]

    limit = [code.emit(deadline, "duration", (yield context.lower(deadline.parts[0])))] if deadline else []
    ignored = Node("name", node.line, node.column, ("_",))
    matcher = yield context.lower(_function(node, [ignored], Node("matcher", node.line, node.column, arms)))
    taken = code.emit(node, "receive", matcher, *limit)
    timed_out = Label()
    if deadline:
        code.require(node, code.emit(node, "==", taken, context.constant(None)), timed_out, holds=False)
    chosen, event = (code.emit(node, "index", taken, context.constant(part)) for part in (0, 1))
    for number, arm in enumerate(arms):
        otherwise = Label()
        code.require(arm.pattern, code.emit(arm.pattern, "==", chosen, context.constant(number)), otherwise)
        with context.scopes.nested():
            names: dict[str, Node] = {}
            destructure(context, arm.pattern, event, names)
            yield lower_branch(context, arm.body, destination, result, done)
            unread = unread_names(context, names)
        refuse_shadowing(context, [name for name in unread if name in arm.unread_by_guard])
        code.enter(otherwise)
    code.emit(node, "mismatch", event)
    if deadline:
        code.enter(timed_out)
        yield lower_branch(context, deadline.parts[1], destination, result, done)
    code.enter(done)
    return result


@rule("matcher")
def _matcher(context: Context, node: Node, destination: Destination | None) -> Lowering:
    code = context.code
    verdict = code.emit(node, "move", context.constant(None))
    for number, arm in enumerate(node.parts):
        otherwise, refused = Label(), Label()
        with context.scopes.nested():
            names: dict[str, Node] = {}
            match(context, arm.pattern, _CANDIDATE, otherwise, names)
            for guard in arm.guards:
                # Anyone may send anything, so a guard that faults on an event only declines it.
                code.handler, refused.reached = refused, code.current.reached
                code.flow_into(guard, Label())
                yield lower_condition(context, guard, refused)
            code.emit(arm.pattern, "return", context.constant(number))
            arm.unread_by_guard = unread_names(context, names)
        code.handler = None
        code.enter(refused)
        code.emit(arm.pattern, "move", context.constant(GUARD_REFUSED), to=verdict)
        code.flow_into(arm.pattern, otherwise)
    for instruction in (each for label in code.labels for each in label.instructions()):
        if instruction.op in IMPURE:
            problem = "the guard of a `receive` is tried on every event, so it cannot act"
            raise CompileError(instruction, f"{problem}; do this before the `receive`, or in the arm's body")
    return verdict
