"""The route table. Every route under /api/v1, built in or added, is a row of it, and no row lacks a role."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cell.client.blocking import Node
from cell.server.fields import Fields
from cell.worker.adapters import Adapter
from cell_engine.roles import Caller, check_role
from cell_model.errors import Error, Invalid

if TYPE_CHECKING:
    from starlette.requests import Request

    from cell.server.host import Tenant

PREFIX = "/api/v1"
JSON = "application/json"
BYTES = "application/octet-stream"

Handler = TypeVar("Handler", bound=Callable[["Call"], Any])


@dataclass(slots=True)
class Call:
    """A request that has passed authentication, the role check, the limits and its fields' checks."""

    path: dict[str, str]
    query: dict[str, Any]
    body: Any
    caller: Caller
    within: "Tenant"
    http: "Request"
    has_large_body: bool

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    @property
    def role(self) -> str:
        return self.caller.role

    @property
    def node(self) -> Node:
        """The tenant's node, the same for each request. It can grant only what the owner allows the tenant."""
        return self.within.node


class Signed(NamedTuple):
    """The answer to a write. It is sent with a `receipt` for `head`, which is None once the cell is purged."""

    answer: Mapping[str, Any]
    cell: str
    head: Mapping[str, Any] | None


class Route(NamedTuple):
    method: str
    path: str
    role: str
    handler: Callable[[Call], Any]
    summary: str
    query: Fields | None
    body: Fields | None
    takes: str
    gives: str
    answer: Any  # This is the type of its answer, from which OpenAPI gets a schema.


class Dialect(NamedTuple):
    """The routes of another product's client. They serve a request that has this header and no bearer token."""

    key_header: str
    addresses: Sequence[str]  # These patterns may stand before /api/v1, and their names join `Call.path`.
    no_route: Callable[[], Error]
    api: "Api"


class Api:
    def __init__(self, store: str) -> None:
        self.store = store  # This is the store's directory or address.
        self.routes: list[Route] = []
        self.adapters: list[Adapter] = []  # The server runs these beside the owner's adapters.
        # These are called after the last request, while the nodes are still open.
        self.on_stop: list[Callable[[], object]] = []
        self.dialects: list[Dialect] = []

    def dialect(self, *, key_header: str, addresses: Sequence[str], no_route: Callable[[], Error]) -> "Api":
        """A route table of its own, for a client that sends its key in `key_header`. OpenAPI leaves it out."""
        self.dialects.append(Dialect(key_header, addresses, no_route, Api(self.store)))
        return self.dialects[-1].api

    def route(
        self,
        method: str,
        path: str,
        *,
        role: str,
        query: Fields | None = None,
        body: Fields | None = None,
        summary: str = "",
        takes: str = JSON,
        gives: str = JSON,
        answer: Any = dict[str, Any],
    ) -> Callable[[Handler], Handler]:
        """Add a route under /api/v1 for callers with `role` or a higher one. A plain handler runs on a thread."""
        check_role(role)
        if any((route.method, route.path) == (method, PREFIX + path) for route in self.routes):
            raise Invalid(f"there are two routes for {method} {PREFIX}{path}; keep one")

        def add(handler: Handler) -> Handler:
            about = summary or (handler.__doc__ or "").partition("\n")[0]
            self.routes.append(Route(method, PREFIX + path, role, handler, about, query, body, takes, gives, answer))
            return handler

        return add
