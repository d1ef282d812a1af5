"""Methods that are written once, as flows, and are plain calls on a node for threads and awaited under asyncio.

The classes here exist for type checkers, which see each method's real arguments and answer on either kind of node.
At run time, each is replaced by a plain function as soon as its class is made.
"""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from cell.client import workflows
from cell.client.session import Session
from cell.worker.steps import Flow
from cell_engine.answers import Answer
from cell_engine.commands.base import Command
from cell_engine.commands.creating import CreatedView
from cell_engine.views import EventView

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H")  # A kind of handle.
A = TypeVar("A", bound=Answer)


class Driven:
    """A node or a handle."""

    _session: Session
    _cell: str | None = None  # A handle's commands are for this cell.
    _drive: Callable[[Flow[Any]], Any]


class Blocking:
    """Marks the nodes and handles whose methods return their answer."""


class Awaited:
    """Marks the nodes and handles whose methods are awaited."""


class flow_method(Generic[P, T]):
    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[T]]) -> None:
        self._flow = flow

    def __set_name__(self, owner: type, name: str) -> None:
        flow = self._flow

        @wraps(flow)
        def method(driven: Driven, /, *arguments: P.args, **options: P.kwargs) -> Any:
            return driven._drive(flow(driven, *arguments, **options))

        method.__name__, method.__qualname__ = name, f"{owner.__name__}.{name}"
        setattr(owner, name, method)

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaited, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        raise NotImplementedError


def command_method(kind: Callable[P, Command[A]]) -> flow_method[P, A]:
    """The method whose arguments are a command's fields."""

    def flow(driven: Driven, /, *arguments: P.args, **options: P.kwargs) -> Flow[A]:
        return driven._session.ask(kind(*arguments, **options), driven._cell)

    flow.__doc__ = kind.__doc__
    return flow_method(flow)


class Found(NamedTuple):
    """A cell that a handle is to be made for."""

    id: str
    created: CreatedView | None = None
    started: EventView | None = None
    unborn: str | None = None  # An actor that has had no event is addressed by its name, from which it can be made.
    decode: workflows.Decode | None = None  # This gives the result of an app's workflow its type.
    is_workflow: bool = False


class BlockingNode(Blocking, Generic[H]):
    """Marks a node for threads, whose handles are of the type `H`."""


class AwaitedNode(Awaited, Generic[H]):
    """Marks a node for asyncio, whose handles are of the type `H`."""


class handle_method(flow_method[P, Found]):
    """A method that gives a handle of the node's own kind. Its flow ends with `_handle`."""

    @overload  # type: ignore[override]
    def __get__(self, instance: BlockingNode[H], owner: type) -> Callable[P, H]: ...
    @overload
    def __get__(self, instance: AwaitedNode[H], owner: type) -> Callable[P, Coroutine[Any, Any, H]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        raise NotImplementedError
