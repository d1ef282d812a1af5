"""The way of a request: credential, rate, role, body, fields, handler, receipt. No route can leave out a step."""

import inspect
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from cell import tracing
from cell.server import bodies, openapi, refusals
from cell.server.api import JSON, PREFIX, Api, Call, Dialect, Route, Signed
from cell.server.credentials import Credentials, bearer
from cell.server.fields import read_body, read_query
from cell.server.host import Host
from cell.server.invitation import Invitation
from cell.server.issuer import Issuer
from cell.server.stream import Stream
from cell_engine.roles import Caller
from cell_model.errors import Busy, Error, Invalid, NotFound

ACCESS_LOG = logging.getLogger("cell.access")

API_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
CONSOLE_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}
HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class WrongMethod(Invalid):
    status = 405


class App:
    def __init__(self, api: Api, host: Host, issuer: Issuer | None, invitation: Invitation | None = None) -> None:
        self._invitation = invitation
        self._host, self._credentials = host, Credentials(host, issuer)
        self._routes = [(compile_path(route.path)[0], route) for route in api.routes]
        self._dialects = api.dialects
        self._dialect_routes = {
            dialect.key_header: [
                (compile_path(address + route.path)[0], route)
                for address in dialect.addresses
                for route in dialect.api.routes
            ]
            for dialect in api.dialects
        }
        self._description = openapi.describe(api)
        self._console = StaticFiles(directory=Path(__file__).with_name("console"), html=True, check_dir=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await Stream(WebSocket(scope, receive, send), self._host, self._credentials).serve()
        request = Request(scope, receive)
        try:
            token = bearer(request.headers.get("authorization", ""))
            if not token and scope["path"] != "/health" and (dialect := self._dialect_of(request)):
                response = await self._api(request, request.headers[dialect.key_header], dialect)
            elif scope["path"].startswith(PREFIX):
                response = await self._api(request, token, None)
            else:
                response = await self._public(request, token)
        except Exception as error:
            response = await self._refuse(error, None)
        await response(scope, receive, send)

    def _dialect_of(self, request: Request) -> Dialect | None:
        return next((dialect for dialect in self._dialects if dialect.key_header in request.headers), None)

    async def _public(self, request: Request, token: str) -> Response:
        """Answer a request that needs no key. No such answer holds anything of a cell."""
        path = request.scope["path"]
        if path == "/health":
            if self._host.failure:
                raise Busy("the store cannot be used; the server's log says why")
            return await self._json({"ok": True})
        if path == "/sign-in" and request.method == "POST" and self._invitation:
            key = await self._invitation.accept(token, self._host)
            response = await self._json({"key": key})
            response.raw_headers += API_HEADERS
            return response
        if path == "/openapi.json":
            return await self._json(self._description)
        try:
            response = await self._console.get_response(self._console.get_path(request.scope), request.scope)
        except (HTTPException, ValueError):
            raise NotFound(f"there is nothing here. The console is at /, and the API under {PREFIX}") from None
        response.headers.update(CONSOLE_HEADERS)
        return response

    async def _api(self, request: Request, token: str, dialect: Dialect | None) -> Response:
        started, route, caller = time.perf_counter(), None, None
        tracing.inherit(request.headers.get(tracing.HEADER))
        try:
            caller = await self._credentials.identify(token)
            route, path = self._find(request, dialect)
            self._credentials.admit(caller, route.role)
            async with self._host.tenant(caller.tenant).room:
                response = await self._handle(route, path, caller, request)
        except Exception as error:
            response = await self._refuse(error, caller)
        response.raw_headers += API_HEADERS
        self._account(route, caller, response.status_code, time.perf_counter() - started)
        return response

    def _find(self, request: Request, dialect: Dialect | None) -> tuple[Route, dict[str, str]]:
        # The path is matched while it is still quoted, since a name may hold a slash.
        path, others = request.scope["raw_path"].decode("latin-1"), []
        for pattern, route in self._dialect_routes[dialect.key_header] if dialect else self._routes:
            if match := pattern.match(path):
                if route.method == request.method:
                    return route, {name: unquote(value) for name, value in match.groupdict().items()}
                others.append(route.method)
        if dialect:
            raise dialect.no_route()
        if others:
            raise WrongMethod(f"this route takes {' or '.join(others)}", allow=others)
        about_names = ". Write a slash in a cell's name as %2F" if "/cells/" in path else ""
        raise NotFound(f"there is no such route; /openapi.json lists them{about_names}")

    async def _handle(self, route: Route, path: dict[str, str], caller: Caller, request: Request) -> Response:
        given = request.query_params if request.scope["query_string"] else {}
        query = dict(given) if route.query is None else read_query(route.query, given)
        body, large = None, False
        if route.takes == JSON and route.method != "GET":
            data = b"".join([piece async for piece in bodies.pieces(request, self._host.limits.body)])
            read, large = partial(_checked_body, route, request, data), len(data) > bodies.SMALL_BYTES
            body = await self._host.aside(read) if large else read()
        call = Call(path, query, body, caller, self._host.tenant(caller.tenant), request, large)
        if inspect.iscoroutinefunction(route.handler):
            answer = await route.handler(call)
        else:
            answer = await self._host.aside(route.handler, call)
        if isinstance(answer, Response):
            return answer
        if isinstance(answer, Signed):
            answer = {**answer.answer, "receipt": self._host.signer.receipt(caller.tenant, answer.cell, answer.head)}
        return await self._json(answer)

    async def _json(self, answer: Any, status: int = 200) -> Response:
        return Response(await bodies.write_json(answer, self._host), status, HEADERS_BY_STATUS.get(status), JSON)

    async def _refuse(self, error: Exception, caller: Caller | None) -> Response:
        status, refusal = refusals.describe(error)
        # The command was recorded before it was refused, so it gets a receipt as any write does.
        if caller and isinstance(error, Error) and error.view is not None:
            view = error.view.raw
            refusal |= {"view": view, "receipt": self._host.signer.receipt(caller.tenant, view["cell"], view["head"])}
        response = await self._json(refusal, status)
        if isinstance(error, WrongMethod):
            response.headers["allow"] = ", ".join(refusal["allow"])
        return response

    def _account(self, route: Route | None, caller: Caller | None, status: int, seconds: float) -> None:
        """Count and log a request. It goes by the route's pattern, since a path holds names that users chose."""
        method, pattern = (route.method, route.path) if route else ("", "")
        if caller:
            self._host.tenant(caller.tenant).latency.labels(method, pattern, status).observe(seconds)
        if ACCESS_LOG.isEnabledFor(logging.INFO):
            who = {"tenant": caller.tenant, "credential": caller.credential} if caller else {}
            facts = {"method": method, "route": pattern, "status": status, "ms": round(seconds * 1000, 2), **who}
            ACCESS_LOG.info("request", extra={"facts": facts})


def _checked_body(route: Route, request: Request, data: bytes) -> Any:
    body = bodies.parse(data)
    if route.body is None:
        return body
    body = read_body(route.body, body)
    if "nonce" in route.body and (header := request.headers.get("idempotency-key")) is not None:
        # The engine refuses a nonce that is not UTF-8.
        nonce = header.encode("latin-1").decode(errors="surrogateescape")
        if body.get("nonce") not in (None, nonce):
            raise Invalid("`nonce` and the header Idempotency-Key differ; give one of them")
        body["nonce"] = nonce
    return body
