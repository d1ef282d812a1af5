"""The WebSocket: commits from a cursor, with no gap and no repeat.

Nothing is queued for a reader. The stream keeps only how far it has come in each cell, and reads the next page
from history when the last has been sent. So a slow reader costs one page, and falling behind loses nothing.
"""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from starlette.responses import JSONResponse
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from cell.holder.polling import Watch, WatchTenant
from cell.server import bodies, refusals
from cell.server.api import PREFIX
from cell.server.credentials import Credentials, bearer
from cell.server.declared import STATES
from cell.server.fields import Field, read_body, read_query
from cell.server.host import Host, Tenant
from cell.server.refusals import TooLarge, TooOften, Unauthenticated
from cell_engine import checks
from cell_engine.commands.listing import ListHeads
from cell_engine.commands.queries import History, Identify
from cell_model.errors import Conflict, Error, Invalid, NotFound

PATH = PREFIX + "/ws"
PARTICLE = "[0-9a-f]{64}"
STREAMS_AT_ONCE = 128  # of one tenant
PAGE_COMMITS = 64
PAGE_BYTES = 128 << 10
POLL_SECONDS = 0.5  # and so how soon a quiet stream is closed when its key is revoked
QUIET_SECONDS = 0.01  # or each commit of a busy neighbour would cost this tenant a round
GREETING_SECONDS = 5
STRANGERS_BYTES = 1 << 20  # the most that is parsed for one who has shown no credential yet
REFUSED = 4000  # a stream's close code is this plus the HTTP status
REASON_BYTES = 123

QUERY = {
    "cell": Field(str, None),
    "after": Field(int, -1, least=-1, most=checks.LARGEST_COUNT),
    "from": Field(str, None),
    "cursor": Field(dict, {}),
    "ready": Field(bool, False),
    **STATES,
}
GREETING = {"token": Field(str, ""), "cursor": Field(dict, {})}


class Stalled(Error):
    code, status = "busy", 408


class Commits:
    """The messages of one stream, a page at a time. Each step blocks, but not for long, and may give none."""

    def __init__(self, tenant: Tenant, query: dict[str, Any]) -> None:
        self._tenant, self._states = tenant, query["states"]
        self._cell = query["cell"] and tenant.ask(Identify(), query["cell"]).cell
        self._sent: dict[str, int] = {self._cell: query["after"]} if self._cell else {}
        self._page_commits = 1
        if query["from"] == "now":
            self._sent |= dict(self._heads([self._cell] if self._cell else None))
        self._sent |= {id: checks.count(index, "an index in `cursor`", -1) for id, index in query["cursor"].items()}
        for cell, index in self._heads([id for id in self._sent if re.fullmatch(PARTICLE, id)]):
            if self._sent[cell] > index:  # as after a restore: waiting would skip the commits in between
                raise Conflict(f"cell {cell} ends at commit {index}, before the cursor; read it again from there")
        self.pages = self._of_cell(self._cell) if self._cell else self._of_tenant()

    def _of_cell(self, cell: str) -> Iterator[list[str]]:
        while True:
            self._tenant.ask(Watch(self._sent[cell], POLL_SECONDS), cell)
            yield self._page(cell)

    def _of_tenant(self) -> Iterator[list[str]]:
        cursor: str | None = None
        while True:
            changes = self._tenant.ask(WatchTenant(cursor, POLL_SECONDS if cursor else 0))
            cursor, cells = changes.cursor, changes.cells
            if cells == []:
                time.sleep(QUIET_SECONDS)
            for cell, index in self._heads(cells):
                with suppress(NotFound):  # purged
                    while self._sent.get(cell, -1) < index:  # and no further, so that a busy cell starves no other
                        yield self._page(cell)
            yield []

    def _heads(self, cells: list[str] | None) -> Iterator[tuple[str, int]]:
        after: str | None = None
        while cells != []:
            page = self._tenant.ask(ListHeads(cells, after))
            yield from page.heads.items()
            if (after := page.next) is None:
                return

    def _page(self, cell: str) -> list[str]:
        after = self._sent.get(cell, -1)
        commits = self._tenant.ask(History(after, self._page_commits, states=self._states), cell).raw["history"]
        messages, size = [], 0
        for commit in commits:
            messages.append(bodies.encode({"cell": cell, **commit}))
            self._sent[cell] = commit["index"]
            if (size := size + len(messages[-1])) >= PAGE_BYTES:
                break
        if messages:  # The next read asks for as many commits of this size as fit a page, so little is read in vain.
            fitting = PAGE_BYTES * len(messages) // size
            self._page_commits = max(1, min(fitting, 2 * self._page_commits, PAGE_COMMITS))
        return messages


class Stream:
    def __init__(self, socket: WebSocket, host: Host, credentials: Credentials) -> None:
        self._socket, self._host, self._credentials = socket, host, credentials

    async def serve(self) -> None:
        with suppress(WebSocketDisconnect):
            try:
                await self._serve()
            except WebSocketDisconnect:
                raise
            except Exception as error:
                await self._refuse(*refusals.describe(error))

    async def _serve(self) -> None:
        socket = self._socket
        if socket.scope["path"] != PATH:
            raise NotFound(f"the stream is at {PATH}")
        query, header = read_query(QUERY, socket.query_params), socket.headers.get("authorization")
        if query["from"] not in (None, "now", "cursor"):
            raise Invalid("`from` is `now`, or `cursor` if the first message brings one")
        if query["after"] >= 0 and not query["cell"]:
            raise Invalid("`after` is an index in one cell, so it needs `cell`; for all cells, give a `cursor`")
        greeting = await self._greeting(query) if header is None else None
        token = greeting if greeting is not None else bearer(header or "")
        caller = await self._credentials.identify(token)
        self._credentials.admit(caller, "reader")
        tenant = self._host.tenant(caller.tenant)
        if tenant.streams >= STREAMS_AT_ONCE:
            raise TooOften(f"the tenant has {STREAMS_AT_ONCE} streams open, which is the limit; close one")
        tenant.streams += 1
        try:
            if greeting is None and query["from"] == "cursor":
                await self._greeting(query)
            commits = await self._host.aside(Commits, tenant, query)  # `now` is fixed before a handshake ends
            if socket.application_state is WebSocketState.CONNECTING:
                await socket.accept()
            if query["ready"]:
                await socket.send_text('{"ready":true}')
            await self._send(commits, token)
        finally:
            tenant.streams -= 1

    async def _greeting(self, query: dict[str, Any]) -> str:
        """Read the first message. Gives its token, and adds its cursor to the query's."""
        await self._socket.accept()
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                message = await self._socket.receive()
        except TimeoutError:
            raise Unauthenticated('send an Authorization header, or {"token": KEY} as the first message') from None
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        data = message.get("bytes") or (message.get("text") or "").encode()
        if len(data) > STRANGERS_BYTES and "authorization" not in self._socket.headers:
            raise TooLarge("a first message over 1 MiB needs the credential in the Authorization header")
        greeting = read_body(GREETING, await self._host.aside(bodies.parse, data))
        query["cursor"] = query["cursor"] | greeting["cursor"]
        return greeting["token"]  # type: ignore[no-any-return]

    async def _send(self, commits: Commits, token: str) -> None:
        gone = asyncio.create_task(self._until_closed())
        try:
            while not gone.done():
                messages = await self._host.aside(next, commits.pages)
                await self._credentials.identify(token)  # after the read, so that nothing later than a revocation goes
                for message in messages:
                    async with asyncio.timeout(self._host.limits.stall):
                        await self._socket.send_text(message)
        except TimeoutError:
            raise Stalled("you read too slowly; connect again, and resume from the last commit that you got") from None
        finally:
            gone.cancel()

    async def _until_closed(self) -> None:
        while (await self._socket.receive())["type"] != "websocket.disconnect":
            pass

    async def _refuse(self, status: int, refusal: dict[str, Any]) -> None:
        socket = self._socket
        if socket.application_state is WebSocketState.CONNECTING:
            await socket.send_denial_response(JSONResponse(refusal, status))
        elif socket.application_state is socket.client_state is WebSocketState.CONNECTED:
            reason = refusal["error"].encode(errors="replace")[:REASON_BYTES].decode(errors="ignore")
            await socket.close(REFUSED + status, reason)
