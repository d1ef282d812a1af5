"""Trying source without a store."""

from typing import Any

from cell.client.blocking import Node
from cell.client.connecting import open_session
from cell.client.imports import Imports, imports_for
from cell.client.node import FROM_SOURCE
from cell.stores.memory import MemoryStore
from cell_engine.answers import Row
from cell_engine.code import compile_code
from cell_engine.views import EventView
from cell_model import Noun
from cell_model.errors import Denied, Error, Invalid


class Checked(Row):
    """The acts that a program uses, and what its first comment says."""

    acts: list[str]
    description: str | None


class Evaluated(Row):
    """What one event did."""

    state: Noun
    emitted: list[Noun]
    reply: Noun


def open_scratch() -> Node:
    return Node(open_session(MemoryStore()))


def check(source: str, *, file: str = "<source>", imports: Imports = None) -> Checked:
    """Compile source. Gives the `acts` that it uses, and its `description`."""
    program = compile_code(source, file, imports_for(source, file, imports)).program
    return Checked(acts=list(program.acts), description=program.description)


def evaluate(
    source: str,
    *,
    mem: Noun = FROM_SOURCE,
    event: Noun = None,
    steps: int | None = None,
    file: str = "<source>",
    imports: Imports = None,
) -> Evaluated:
    """Run one event on a cell that is then thrown away, with `emit` as its only grant."""
    imports = imports_for(source, file, imports)
    with open_scratch() as node:
        try:
            if compile_code(source, file, imports).program.is_workflow:
                view = _run_workflow(node, source, mem, event, steps, file, imports)
            else:
                made = node.create(
                    source, initial=mem, allow=["emit"], steps=steps, nonce="eval", file=file, imports=imports
                )
                view = made.submit(event)
        except Error as error:
            raise _without_cell(error) from None
        return Evaluated(state=view.state, emitted=view.emitted, reply=view.reply)


def _run_workflow(
    node: Node, source: str, mem: Noun, event: Noun, steps: int | None, file: str, imports: Imports
) -> EventView:
    if mem is not FROM_SOURCE:
        raise Invalid("a workflow starts from no state, so it cannot be given `mem`")
    node.deploy(source, "eval", allow=["emit"], steps=steps, file=file, imports=imports)
    view = node.start("eval", "eval", event).started
    assert view
    if view.refusal:
        raise view.refusal
    return view


def _without_cell(error: Error) -> Error:
    details: dict[str, Any] = {name: value for name, value in error.details.items() if name not in ("cell", "event")}
    message = str(error)
    if isinstance(error, Denied):
        details["fault"] = (
            f"{details['fault'].partition(';')[0]}; `eval` grants `emit` alone, so `create` a cell to try it"
        )
        message = "\n".join([details["fault"], *message.splitlines()[1:]])
    return type(error)(message, **details)
