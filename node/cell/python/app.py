"""An app: the steps, workflows and actors that are deployed and served together."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import is_dataclass
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from cell.durations import Duration
from cell.python import conversion, places
from cell.python.execution import Asked, Result, current
from cell.python.functions import ask_effect
from cell.python.signatures import Signature
from cell.python.unknown_fields import UnknownFields, patterns
from cell.worker.adapters import Adapter, Failed, adapter
from cell_engine.objects import is_model
from cell_engine.programs.versions import check_name
from cell_engine.replies import Effect
from cell_engine.rounds.protocol import Start
from cell_model import Noun, limits, plain
from cell_model.errors import Invalid

P = ParamSpec("P")
T = TypeVar("T")
I = TypeVar("I")  # noqa: E741  (A workflow's argument.)
C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Any])


class AdapterOptions(TypedDict, total=False):
    """These are the options of `cell.adapter`."""

    idempotent: bool
    timeout: Duration | None
    attempts: int | None
    backoff: Duration
    settle_after: Duration
    concurrency: int | None
    rate: str | None


class Step(Generic[P, T]):
    """An adapter with a natural signature. Its arguments are stored as a map, by their names."""

    def __init__(self, function: Callable[..., Any], name: str, ask: bool, options: AdapterOptions) -> None:
        update_wrapper(self, function)
        self.function, self.name, self.ask = function, name, ask
        self._signature = Signature(function)
        self.adapter: Adapter = adapter(name, **options)(self._as_adapter(function))

    def lookup(self, function: F) -> F:
        """Decorate a function of the step's arguments that gives a lost attempt's result, or raises `Absent`."""
        self.adapter.lookup(self._as_adapter(function))
        return function

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> Coroutine[Any, Any, T]:
        execution = current(f"The step `{self.name}`, whose plain function is `{self.name}.function`,")
        asked = Asked(self.name, self._signature.encode_arguments(arguments, keywords), where=places.of_caller())
        return ask_effect(execution, asked, self._signature.decode_result)

    def _arguments(self, effect: Effect) -> dict[str, Any]:
        try:
            return self._signature.decode_arguments(effect.arguments)
        except Invalid as error:
            raise Failed(f"error: {error}") from None  # The function has not been called, so nothing has happened.

    def _as_adapter(self, function: Callable[..., Any]) -> Callable[[Effect], Any]:
        def serve(effect: Effect) -> Any:
            return conversion.encode_result(function(**self._arguments(effect)))

        async def serve_async(effect: Effect) -> Any:
            return conversion.encode_result(await function(**self._arguments(effect)))

        return serve_async if inspect.iscoroutinefunction(function) else serve


class Workflow(Generic[I, T]):
    is_workflow = True

    def __init__(self, function: Callable[[I], Coroutine[Any, Any, T]], name: str, keep: str | None) -> None:
        update_wrapper(self, function)
        self.function, self.name, self.keep = function, name, keep
        self._signature = Signature(function)
        if not inspect.iscoroutinefunction(function) or len(self._signature.names) != 1:
            raise Invalid(
                f"the workflow `{name}` must be an `async def` of one argument. Put several values in a dataclass, "
                "and write `_: None` if it needs none"
            )

    def __call__(self, argument: I, /) -> Coroutine[Any, Any, T]:
        """Run it as a part of the caller, as any function. `cell.child` runs it as a workflow of its own."""
        return self.function(argument)

    def encode_argument(self, value: I) -> Noun:
        return self._signature.encode_argument(self._signature.names[0], value)

    def argument_schema(self) -> str | None:
        try:
            return conversion.schema_of(self._signature.annotations.get(self._signature.names[0], Any))
        except Invalid:
            return None  # Whoever starts or runs it is told what is wrong with its annotations.

    def decode_result(self, result: Noun) -> T:
        decoded: T = self._signature.decode_result(result)
        return decoded

    async def run(self, start: Start) -> Result:
        argument = self._signature.decode_argument(self._signature.names[0], start.value)
        result = self._signature.encode_result(await self.function(argument))
        return Result(state=result, reply=None)


class Actor:
    is_workflow = False

    def __init__(self, kind: type, name: str, keep: str | None, removed: Sequence[str]) -> None:
        if not (is_dataclass(kind) or is_model(kind)):
            raise Invalid(f"the actor `{name}` must be a dataclass, so write `@dataclass` below `@app.actor`")
        self.kind, self.name, self.keep = kind, name, keep
        self._removed = patterns(removed)
        try:
            kind()
        except (TypeError, ValueError):
            raise Invalid(f"each field of the actor `{name}` needs a default, since that is its first state") from None

    @cached_property
    def methods(self) -> dict[str, Signature]:
        public = ((name, found) for name, found in inspect.getmembers(self.kind, inspect.isfunction) if name[0] != "_")
        own = ((name, found) for name, found in public if not found.__module__.startswith("pydantic."))
        return {name: Signature(function, is_method=True) for name, function in own}

    def method(self, name: object) -> Signature:
        if not isinstance(name, str) or name not in self.methods:
            raise Invalid(f"the actor `{self.name}` has no method {name!r}; it has {', '.join(self.methods)}")
        return self.methods[name]

    def encode_call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Noun:
        event = {"method": name, "arguments": self.method(name).encode_arguments(arguments, keywords)}
        return conversion.freeze(event, f"the call of `{name}`")

    def decode_state(self, state: Noun) -> Any:
        return self.kind() if state is None else conversion.decode(state, self.kind, "the state")

    async def run(self, start: Start) -> Result:
        event = plain(start.value)
        try:
            if not isinstance(event, dict):
                raise Invalid('an event for this actor is a map, such as {"method": "NAME", "arguments": {}}')
            method = self.method(event.get("method"))
            arguments = method.decode_arguments(event.get("arguments", {}))
        except Invalid as error:
            raise Failed(str(error)) from None
        state = self.decode_state(start.state)
        unknown = UnknownFields(state, start.state, self._removed)
        result = method.function(state, **arguments)
        reply = method.encode_result(await result if inspect.isawaitable(result) else result)
        encoded = conversion.encode_as(state, self.kind, "the state", limits.STATE_BYTES)
        return Result(unknown.restore(encoded), reply)


Program = Workflow[Any, Any] | Actor
ACTOR_ATTRIBUTE = "__cell_actor__"


def actor_of(kind: type) -> Actor:
    if not isinstance(actor := vars(kind).get(ACTOR_ATTRIBUTE), Actor):
        raise Invalid(f"{kind.__name__} is not an actor; decorate it with `@app.actor`")
    return actor


class _StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Step[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Step[P, T]: ...


class _WorkflowDecorator(Protocol):
    def __call__(self, function: Callable[[I], Coroutine[Any, Any, T]], /) -> Workflow[I, T]: ...


class App:
    """Give it to `cell.open` as `app=`, or to `cell work` and `cell serve` as `module:app`."""

    def __init__(self) -> None:
        self.step_timeout: float | None = None  # `--timeout` sets this, for the steps that have none.
        self.steps: dict[str, Step[..., Any]] = {}
        self.programs: dict[str, Program] = {}

    @overload
    def step(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Step[P, T]: ...
    @overload
    def step(self, function: Callable[P, T], /) -> Step[P, T]: ...
    @overload
    def step(
        self, /, *, name: str | None = None, ask: bool = False, **options: Unpack[AdapterOptions]
    ) -> _StepDecorator: ...
    def step(self, function: Any = None, /, *, name: str | None = None, ask: bool = False, **options: Any) -> Any:
        """Make a function, plain or async, a step. With `ask`, each use of it waits for an approval."""

        def add(function: Callable[..., Any]) -> Step[..., Any]:
            return _add(self.steps, Step(function, name or function.__name__, ask, AdapterOptions(**options)), "step")  # type: ignore[typeddict-item]

        return add if function is None else add(function)

    @overload
    def workflow(self, function: Callable[[I], Coroutine[Any, Any, T]], /) -> Workflow[I, T]: ...
    @overload
    def workflow(self, /, *, name: str | None = None, keep: str | None = None) -> _WorkflowDecorator: ...
    def workflow(self, function: Any = None, /, *, name: str | None = None, keep: str | None = None) -> Any:
        """Make an `async def` of one argument a workflow. `keep` is how long an ended one is kept, such as "30d"."""

        def add(function: Any) -> Program:
            return _add(self.programs, Workflow(function, check_name(name or function.__name__), keep), "program")

        return add if function is None else add(function)

    @overload
    def actor(self, kind: C, /) -> C: ...
    @overload
    def actor(
        self, /, *, name: str | None = None, keep: str | None = None, removed: Sequence[str] = ()
    ) -> Callable[[C], C]: ...
    def actor(
        self, kind: Any = None, /, *, name: str | None = None, keep: str | None = None, removed: Sequence[str] = ()
    ) -> Any:
        """Make a dataclass an actor. Its fields are the state, and each call of a method is one event.

        A stored field that the class lacks is kept, unless `removed` has its path, such as "lines.*.note".
        """

        def add(kind: type) -> type:
            actor = Actor(kind, check_name(name or kind.__name__), keep, removed)
            setattr(kind, ACTOR_ATTRIBUTE, _add(self.programs, actor, "program"))
            return kind

        return add if kind is None else add(kind)


def require_app(given: object) -> None:
    if not isinstance(given, App):
        raise Invalid(f"`app` is a `cell.App`, not {type(given).__name__}")


def _add(table: dict[str, T], item: Any, what: str) -> T:
    name: str = item.name
    if table.setdefault(name, item) is not item:
        raise Invalid(f"the app has two {what}s called `{name}`; give one of them another with `name=`")
    return table[name]
