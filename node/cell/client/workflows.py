"""Starting a workflow and waiting for its result, as flows."""

import os
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, TypeAlias

from cell.client.session import Session, check_seconds
from cell.durations import Duration
from cell.worker.steps import Flow
from cell_engine.commands.events import Submit
from cell_engine.commands.workflows import AwaitEnding, Execute, Start
from cell_engine.views import EventView
from cell_model import Noun
from cell_model.errors import Faulted, Invalid, Lifecycle

if TYPE_CHECKING:
    from uuid import UUID

    from cell.python.functions import Startable

Key: TypeAlias = "str | int | UUID"
Decode = Callable[[Noun], Any]

EVENT_ENDINGS = ("idle", "received", "cancelled")  # An event's view has one of these statuses once it is over.


def resolve(program: "str | Startable[Any, Any]", value: Any) -> tuple[str, Noun, Decode | None]:
    """The program's name, the value as it is stored, and for a workflow of an app the way to read its result."""
    if isinstance(program, str):
        return program, value, None
    if not hasattr(program, "encode_argument"):
        raise Invalid(f"{program!r} is neither a program's name nor a function that has `@app.workflow`")
    return program.name, program.encode_argument(value), program.decode_result


def decoded(result: Flow[Any], decode: Decode | None) -> Flow[Any]:
    value = yield from result
    return decode(value) if decode else value


def start(session: Session, program: str, key: Key, value: Noun, is_checked: bool = False) -> Flow[EventView]:
    """Start a workflow. If it fails at once nothing is raised, since whoever waits for the result is told of that."""
    return session.hand_over(Start(program, key_text(key), value, is_checked))


def give_event(session: Session, command: Submit, cell: str) -> Flow[EventView]:
    """Whoever sends a workflow an event waits for none of its effects."""
    return session.accept((yield from session.hand_over(command, cell)))


def follow(
    session: Session, command: Execute | AwaitEnding, wait: float | None, cell: str | None = None
) -> Flow[EventView]:
    """The workflow's view once this node can move it no further, or after `wait` seconds. A fault is not raised."""
    view: EventView = (yield from session.see_through(command, cell, wait)).last
    view.read_after_close = session.read_after_close
    return view


def execute(
    session: Session, program: str, key: Key, value: Noun, timeout: Duration | None, is_checked: bool
) -> Flow[Any]:
    view = yield from follow(
        session, Execute(program, key_text(key), value, is_checked), check_seconds(timeout, "timeout")
    )
    if view.raw["ending"] or timeout is not None:
        return _result_in(session, view)
    return (yield from result(session, view.cell, None))


def result(session: Session, cell: str, timeout: Duration | None) -> Flow[Any]:
    seconds = check_seconds(timeout, "timeout")
    view = yield from follow(session, AwaitEnding(), inf if seconds is None else seconds, cell)
    return _result_in(session, view)


def _result_in(session: Session, view: EventView) -> Any:
    ending = view.raw["ending"]
    if ending == "done":
        return view.state
    if ending is None:
        why = f": {view.fault}" if view.fault else ""
        raise TimeoutError(f"the workflow {view.name} has not ended; its status is {view.status}{why}")
    if ending == "cancelled":
        view.refusal = Lifecycle(f"the workflow {view.name} was cancelled", cell=view.cell)
    elif not isinstance(view.refusal, Faulted):
        view.refusal = Faulted(str(view.refusal or view.fault), cell=view.cell, fault=view.fault)
    return session.accept(view)


def call_actor(session: Session, name: str, event: Noun, nonce: str | None, timeout: Duration | None) -> Flow[Any]:
    """Give an actor an event, and wait for the reply however long that takes."""
    command = Submit(event, nonce=nonce or os.urandom(16).hex())
    view = yield from session.advance(command, name, check_seconds(timeout, "timeout"))
    if view.raw["status"] not in EVENT_ENDINGS and timeout is None:
        view = yield from session.advance(command, name, inf)
    if view.raw["status"] == "cancelled":
        raise Lifecycle(f"the call of {name} was cancelled", cell=view.cell)
    if view.raw["status"] not in EVENT_ENDINGS:
        raise TimeoutError(f"the call of {name} has not ended, and goes on; its status is {view.status}")
    return view.reply


def key_text(key: Key) -> str:
    if isinstance(key, str):
        return key
    from uuid import UUID  # It is slow to import, and most keys are text.

    if type(key) is not int and not isinstance(key, UUID):
        raise Invalid(f"a key is text, a whole number or a UUID, not {type(key).__name__}")
    return str(key)
