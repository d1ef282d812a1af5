"""What the code of a workflow or an actor can ask for. Each is also a name of `cell`, as in `cell.receive`."""

from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import Any, Protocol, TypeVar, overload
from uuid import UUID

from cell.durations import Duration, in_seconds
from cell.python import conversion, places
from cell.python.execution import Asked, Execution, current
from cell.worker.adapters import Failed
from cell_engine import acts, checks
from cell_engine.programs.versions import cell_name
from cell_engine.rounds.acts import closure_act
from cell_engine.rounds.protocol import Given
from cell_model import Noun, plain
from cell_model.errors import Invalid

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
I_contra = TypeVar("I_contra", contravariant=True)
O_co = TypeVar("O_co", covariant=True)

TIMED_OUT = "timeout: "


class ActFailed(Failed):
    """The definite failure of a step or a call, as opposed to a `Failed` that the program raises itself."""


class Startable(Protocol[I_contra, O_co]):
    """A workflow of an app."""

    name: str

    def encode_argument(self, value: I_contra) -> Noun: ...

    def decode_result(self, result: Noun) -> O_co: ...


def milliseconds(duration: Duration | None, what: str) -> int | None:
    if duration is None:
        return None
    seconds = in_seconds(duration)
    if not isinstance(seconds, int | float) or not seconds < checks.LARGEST_COUNT / 10_000:
        raise Invalid(f"{what} is a timedelta or a number of seconds, not {duration!r}")
    return max(0, ceil(round(seconds * 1000, 3)))


def _value_of(given: Given, asked: Asked) -> Noun:
    if given.ok:
        return given.value
    reason = str(given.value)
    if asked.wait_ms is not None and reason.startswith(TIMED_OUT):
        raise TimeoutError(reason.removeprefix(TIMED_OUT))
    raise ActFailed(reason)


# Values that a replay gives again


def now() -> datetime:
    """The time, in UTC. It stands still until the code next waits."""
    return time_of(current("`cell.now`"))


def time_of(execution: Execution) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=execution.now)


def random() -> float:
    """A number from 0 up to 1."""
    return (int.from_bytes(current("`cell.random`").draw()[:8]) >> 11) / (1 << 53)


def uuid() -> UUID:
    return UUID(bytes=current("`cell.uuid`").draw()[:16], version=4)


def key() -> str:
    """The key of this workflow or actor."""
    return current("`cell.key`").start.key


def patched(name: str) -> bool:
    """False for an invocation that had passed this point before the code asked this, and True for all others."""
    return current("`cell.patched`").is_patched(checks.label(name, "a patch's name"))


# Telling


def publish(value: Any) -> None:
    """Set the view's `progress`, from the next wait on."""
    current("`cell.publish`").progress.append(conversion.encode(value, "the progress"))


def emit(value: Any) -> None:
    current("`cell.emit`").tell(Asked(acts.EMIT, conversion.encode(value, "what is emitted"), where=places.of_caller()))


def send(target: str, value: Any, *, after: Duration | None = None) -> None:
    """Give another cell an event, exactly once. It leaves at a workflow's next wait, or with an actor's result."""
    event, delay = conversion.encode_event(value), milliseconds(after, "`after`")
    current("`cell.send`").tell(Asked(acts.SEND, event, checks.label(target, "a target"), delay, places.of_caller()))


# Asking and waiting


def call(target: str, value: Any, *, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
    """Give another cell an event, and wait for its reply."""
    event, limit = conversion.encode_event(value), milliseconds(timeout, "`timeout`")
    asked = Asked(acts.CALL, event, checks.label(target, "a target"), limit, places.of_caller())
    return ask_effect(current("`cell.call`"), asked, plain)


def ask_effect(execution: Execution, asked: Asked, decode: Callable[[Noun], T]) -> Coroutine[Any, Any, T]:
    """Ask for a step, a call or a child. In an error's handler, each of these counts as its compensation."""
    asked.handling = execution.handled_error()
    return decoded(execution, asked, decode)


async def decoded(execution: Execution, asked: Asked, decode: Callable[[Noun], T]) -> T:
    return decode(_value_of(await execution.ask(asked), asked))


@overload
def receive(kind: type[T], /, *, timeout: Duration | None = None) -> Coroutine[Any, Any, T]: ...
@overload
def receive(kind: type[T], other: type[U], /, *, timeout: Duration | None = None) -> Coroutine[Any, Any, T | U]: ...
@overload
def receive(
    kind: type[T], other: type[U], third: type[V], /, *, timeout: Duration | None = None
) -> Coroutine[Any, Any, T | U | V]: ...
@overload
def receive(*patterns: type | dict[str, Any], timeout: Duration | None = None) -> Coroutine[Any, Any, Any]: ...
def receive(*patterns: Any, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
    """The oldest event that is of one of these classes, or has one of these dicts' entries. With none, any event."""
    classes = {conversion.type_name(kind): kind for kind in patterns if not isinstance(kind, dict)}
    wanted = [
        *({conversion.TYPE_FIELD: name} for name in classes),
        *(each for each in patterns if isinstance(each, dict)),
    ]

    def decode(event: Noun) -> Any:
        value = plain(event)
        name = value.get(conversion.TYPE_FIELD) if isinstance(value, dict) else None
        kind = classes.get(name) if isinstance(name, str) else None
        try:
            return value if kind is None else conversion.decode(value, kind, f"the event `{name}`")
        except Invalid as error:
            raise Invalid(
                f"{error}. To pass over such an event, catch `cell.Invalid` here and receive again; `cell redrive` "
                "then lets a stuck workflow go on"
            ) from None

    frozen, limit = conversion.encode(wanted or [{}], "a pattern"), milliseconds(timeout, "`timeout`")
    return decoded(current("`cell.receive`"), Asked(acts.RECEIVE, frozen, None, limit, places.of_caller()), decode)


@overload
def child(workflow: Startable[T, U], key: str, value: T, /) -> Coroutine[Any, Any, U]: ...
@overload
def child(program: str, key: str, value: Any, /) -> Coroutine[Any, Any, Any]: ...
@overload
def child(name: str, value: Any, /) -> Coroutine[Any, Any, Any]: ...
def child(*arguments: Any) -> Coroutine[Any, Any, Any]:
    """Start a workflow, given as PROGRAM/KEY or as a function or a program and a key, and wait for its result."""
    name, value, decode = _workflow_call(*arguments)
    return ask_effect(current("`cell.child`"), Asked(acts.CHILD, value, name, where=places.of_caller()), decode)


@overload
def spawn(workflow: Startable[T, Any], key: str, value: T, /) -> None: ...
@overload
def spawn(program: str, key: str, value: Any, /) -> None: ...
@overload
def spawn(name: str, value: Any, /) -> None: ...
def spawn(*arguments: Any) -> None:
    """Start a workflow, and do not wait for it. It leaves when a `send` would."""
    name, value, _ = _workflow_call(*arguments)
    current("`cell.spawn`").tell(Asked(acts.SPAWN, value, name, where=places.of_caller()))


def _workflow_call(*arguments: Any) -> tuple[str, Noun, Callable[[Noun], Any]]:
    match arguments:
        case (str(name), value):
            return checks.label(name, "a workflow's name"), conversion.encode(value, "the argument"), plain
        case (str(program), own_key, value):
            return cell_name(program, own_key), conversion.encode(value, "the argument"), plain
        case (workflow, own_key, value) if hasattr(workflow, "encode_argument"):
            return cell_name(workflow.name, own_key), workflow.encode_argument(value), workflow.decode_result
    raise Invalid(
        "`cell.child` and `cell.spawn` take a workflow, a key and a value. The workflow is a function that has "
        "`@app.workflow`, or a program's name"
    )


@overload
def run_step(
    name: str, function: Callable[[], Awaitable[T]], *, idempotent: bool = False, returns: Any = ..., about: Any = None
) -> Coroutine[Any, Any, T]: ...
@overload
def run_step(
    name: str, function: Callable[[], T], *, idempotent: bool = False, returns: Any = ..., about: Any = None
) -> Coroutine[Any, Any, T]: ...
def run_step(
    name: str, function: Callable[[], Any], *, idempotent: bool = False, returns: Any = ..., about: Any = None
) -> Coroutine[Any, Any, Any]:
    """Run a closure as a step. Its result is read back as `returns`, or else as its return annotation says.

    `about` is recorded beside the name, for whoever must settle an unknown outcome. A replay must give the same.
    """
    execution = current("`cell.run_step`")
    if returns is ...:
        returns = conversion.return_annotation(function)
    act = closure_act(execution.start.program, idempotent)
    label = checks.label(name, "a step's name")
    arguments = label if about is None else conversion.encode({"step": label, "about": about}, "`about`")
    asked = Asked(act, arguments, where=places.of_caller(), function=function)
    return ask_effect(execution, asked, lambda result: conversion.decode(result, returns, f"the result of {name!r}"))
