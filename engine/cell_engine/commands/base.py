"""The kinds of command, and the request in which every interface sends one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, dataclass_transform, get_args

from cell_engine import keys
from cell_engine.lookup import address_of, find_cell, find_recipient
from cell_engine.port import Store
from cell_engine.replies import Follow
from cell_engine.roles import Caller, Role
from cell_engine.rules.effects import Taker
from cell_engine.turn import Turn
from cell_engine.views import ActionView, action_fields
from cell_model import Chunks, Noun, limits
from cell_model.errors import Conflict, Invalid, Lifecycle, Limit, NotFound

A_co = TypeVar("A_co", covariant=True)  # A command's answer.
A = TypeVar("A")
D = TypeVar("D")  # What a transition decided.

DEFAULT_TENANT = keys.DEFAULT_TENANT
REFUSALS = (Conflict, Invalid, Lifecycle, Limit, NotFound)  # These are raised before anything is recorded.

Progress = Callable[[int, int], None]  # It is told how much is done, and of how much.


class Stored(NamedTuple):
    """Marks a field that holds a user's value, or with `many` a list of them, and gives its name in a refusal."""

    what: str
    limit: int = limits.VALUE_BYTES
    many: bool = False


# In a declaration, a text beside a field's type describes the field in OpenAPI.
Nonce = Annotated[str | None, "Makes it safe to repeat. The header Idempotency-Key says the same."]
CommitIndex = Annotated[int | None, "The index of a commit."]
States = Annotated[bool, "False leaves the states out."]
EventValue = Annotated[Noun, Stored("the event")]

COMMANDS: dict[str, type["Command[Any]"]] = {}  # Those of the modules that have been imported, by name.
_dataclasses: set[type] = set()
_making_dataclass = threading.Lock()


@dataclass_transform(eq_default=False)
class Command(Generic[A_co]):
    """A subclass is a dataclass. One that is given a `name` can be sent to another process."""

    command_name: ClassVar[str] = ""
    answer_type: ClassVar[Any] = None
    stored_fields: ClassVar[dict[str, Stored]] = {}

    # The lowest role that may send it to a server. With None, only the store's owner can.
    role: ClassVar[Role | None] = None
    # Its route under /api/v1. With None, it has none but the one that cell's own client uses.
    route: ClassVar[str | None] = None
    # The fields that the route calls by another word.
    spelled: ClassVar[dict[str, str]] = {}
    # Whether it changes the store, so that a server signs a receipt for it.
    writes: ClassVar[bool] = False
    # Whether it takes so little time that an event loop may run it.
    quick: ClassVar[bool] = False
    # Whether the holder may sit on it until there is news.
    polls: ClassVar[bool] = False

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            if get_args(base) and isinstance(answer := get_args(base)[0], type):
                cls.answer_type = answer
        marks = ((field, mark) for field, kind in cls.__annotations__.items() for mark in get_args(kind))
        cls.stored_fields = cls.stored_fields | {field: mark for field, mark in marks if isinstance(mark, Stored)}
        cls.command_name = name
        if name:
            COMMANDS[name] = cls

    def __new__(cls, *arguments: Any, **fields: Any) -> Self:
        if cls not in _dataclasses:
            cls.make_dataclass()
        return object.__new__(cls)

    @classmethod
    def make_dataclass(cls) -> None:
        """This waits for a command's first use, since for all of them it would add a tenth to a short process."""
        with _making_dataclass:
            for kind in reversed(cls.__mro__):
                if issubclass(kind, Command) and kind not in _dataclasses:
                    _dataclasses.add(dataclass(eq=False, repr=False, match_args=False)(kind))

    def with_frozen_values(self, chunks: Chunks) -> Self:
        """The command as it goes to another process, if it has users' values that are not fields of their own."""
        return self

    def on_behalf_of(self, caller: Caller) -> Self:
        """The command as a server sends it on. It may refuse the caller, or put the caller's name into a field."""
        return self


class Request(NamedTuple):
    command: Command[Any]
    tenant: str
    id: str  # The caller mints it at random, and keeps it when the request has to be sent again.
    cell: str | None = None
    everyone: bool = False  # The owner has named no tenant, so workers and whole-store commands reach them all.
    confined: bool = False  # The caller is not the store's owner, and is held to the tenant's terms.
    taker: Taker | None = None  # The caller has adapters, and takes an operation in the same commit.
    follow: Follow | None = None  # The caller is already waiting for this.
    watcher: str | None = None  # If the caller must wait on, this worker is told when the cell next changes.
    trace: str | None = None  # The W3C `traceparent` of the caller, for the events that the request brings.
    # Within the holder, this may refuse a transition for how it finds the cell, under the cell's lock.
    precondition: Callable[[Turn], None] | None = None

    @property
    def scope(self) -> bytes:
        """What the addresses that the request may reach begin with."""
        return b"" if self.everyone else keys.space(self.tenant)


class Holder(Protocol):
    """What a rule needs of the process that holds the store."""

    store: Store
    clock: Callable[[], int]

    def read(self, address: bytes) -> Turn:
        """A turn for reading. It takes no lock, so a long run on the cell does not hold it up."""

    def apply(self, request: Request, address: bytes, transition: "Transition[A, Any]") -> A:
        """Commit a transition on one cell, as a part of the request."""

    def forget(self, address: bytes) -> None:
        """A cell's rows went without a turn."""

    def reindex(self) -> None:
        """Any rows may have come or gone without a turn."""


def find_target(store: Store, request: Request, unborn_too: bool = False) -> bytes:
    """The address of the request's cell. A whole id is taken at its word, and whoever loads it notices if it is not."""
    if not isinstance(reference := request.cell, str):
        raise Invalid(f"a cell is named by text, not by {type(reference).__name__}")
    find = find_recipient if unborn_too else find_cell
    return address_of(request.tenant, reference) or find(store, request.tenant, reference)


class Query(Command[A_co]):
    """A command that reads one cell."""

    role: ClassVar[Role | None] = "reader"

    def read(self, turn: Turn) -> A_co:
        raise NotImplementedError


class StoreCommand(Command[A_co]):
    """A command that reaches beyond one cell, or beyond history."""

    def run(self, holder: Holder, request: Request, progress: Progress | None) -> A_co:
        raise NotImplementedError


class CellCommand(Command[A_co]):
    """A command that comes down to a transition on one cell."""

    writes = True

    def prepare(self, holder: Holder, request: Request) -> "tuple[bytes, Transition[A_co, Any]]":
        """The cell's address, and the transition."""
        raise NotImplementedError


class Transition(CellCommand[A_co], Generic[A_co, D]):
    """A command that changes one cell. It decides, the cell then runs if the command says so, and it reports."""

    quick = True
    # Whether the cell's events run afterwards.
    advances: ClassVar[bool] = False
    # Whether the caller then waits for those events, as far as its node can move them on.
    waits: ClassVar[bool] = False
    # Whether doing it twice would not be harmless. Its decision is then kept under the request's id, for a resend.
    once: ClassVar[bool] = False
    # Whether it may give a cell a grant, or put one to new use, so that a tenant's terms apply.
    grants: ClassVar[bool] = False
    # Whether the cell need not exist yet.
    creates: ClassVar[bool] = False
    # Whether it brings events, so that an actor which does not exist yet is made for them.
    brings_events: ClassVar[bool] = False
    # Whether the cell's overdue messages are delivered first, which takes turns on other cells.
    delivers: ClassVar[bool] = False

    def prepare(self, holder: Holder, request: Request) -> "tuple[bytes, Transition[A_co, Any]]":
        return find_target(holder.store, request, self.brings_events), self

    def decide(self, turn: Turn) -> D:
        """Check the command, and record what happens. What this returns is given to the methods below."""
        raise NotImplementedError

    def runs_on(self, decision: D) -> bool:
        return self.advances

    def follow(self, turn: Turn, decision: D) -> Follow:
        """The events that must run before the caller is answered."""
        return Follow(turn.cell.index + bool(turn.records))

    def report(self, turn: Turn, decision: D) -> A_co:
        raise NotImplementedError

    def gives_up(self, turn: Turn) -> bool:
        """Whether a caller who is already waiting should be answered now, though its events are not done."""
        return False


class Action(Transition[ActionView, bool]):
    """An operator's command that may find its work done already. The answer says whether it changed anything."""

    def act(self, turn: Turn) -> None:
        """Check the command, and record what happens."""
        raise NotImplementedError

    def decide(self, turn: Turn) -> bool:
        self.act(turn)
        return bool(turn.records)

    def report(self, turn: Turn, decision: bool) -> ActionView:
        return ActionView(**action_fields(turn, decision))
