"""Calling an actor's methods as if it were an object in this process."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from cell.client.workflows import Key, key_text
from cell.durations import Duration
from cell.python import places
from cell.python.app import actor_of
from cell.python.execution import Asked, current
from cell.python.functions import ask_effect, milliseconds
from cell_engine.acts import CALL
from cell_engine.programs.versions import cell_name
from cell_model import Noun
from cell_model.errors import Invalid

T = TypeVar("T")

# It is given the cell's name, the event, and the way to read the reply.
Deliver = Callable[[str, Noun, Callable[[Noun], Any]], Any]


class ActorProxy:
    """Each call of a method is one event."""

    def __init__(self, kind: type, key: Key, deliver: Deliver) -> None:
        self._actor, self._deliver = actor_of(kind), deliver
        self._name = cell_name(self._actor.name, key_text(key))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        try:
            method = self._actor.method(name)
        except Invalid as error:
            raise AttributeError(f"{error}. Its fields are read through a method, or with `inspect`") from None

        def call(*arguments: Any, **keywords: Any) -> Any:
            return self._deliver(self._name, self._actor.encode_call(name, arguments, keywords), method.decode_result)

        return call

    def __repr__(self) -> str:
        return f"<actor {self._name}>"


def actor(kind: type[T], key: Key, *, timeout: Duration | None = None) -> T:
    """An actor, for a workflow or another actor to call. Each call is awaited, as `cell.call` is."""

    def deliver(name: str, event: Noun, decode: Callable[[Noun], Any]) -> Any:
        asked = Asked(CALL, event, name, milliseconds(timeout, "`timeout`"), places.of_caller())
        return ask_effect(current("`cell.actor`"), asked, decode)

    return cast(T, ActorProxy(kind, key, deliver))
