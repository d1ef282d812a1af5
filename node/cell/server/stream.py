"""The WebSocket: commits from a cursor, with no gap and no repeat.

Nothing is queued for a reader. The stream keeps only how far it has come, and reads the next page from the
store when the last has been sent. So a slow reader costs one page, and falling behind loses nothing.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from starlette.responses import JSONResponse
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from cell.holder.polling import FollowFeed, Watch
from cell.server import bodies, refusals
from cell.server.api import PREFIX
from cell.server.credentials import Credentials, bearer
from cell.server.declared import STATES
from cell.server.fields import Field, read_body, read_query
from cell.server.host import Host, Tenant
from cell.server.refusals import TooLarge, TooOften, Unauthenticated
from cell_engine import checks
from cell_engine.commands.feed import Feed
from cell_engine.commands.listing import ListHeads
from cell_engine.commands.queries import History, Identify
from cell_engine.history.feed_cursors import NOW, SPELLING, START
from cell_model.errors import Conflict, Error, Invalid, NotFound

PATH = PREFIX + "/ws"
PARTICLE = "[0-9a-f]{64}"
STREAMS_AT_ONCE = 128  # One tenant may have this many open.
PAGE_COMMITS = 64
PAGE_BYTES = 128 << 10
POLL_SECONDS = 0.5  # This is also how soon a quiet stream is closed when its key is revoked.
GREETING_SECONDS = 5
STRANGERS_BYTES = 1 << 20  # No more than this is parsed for a caller who has shown no credential yet.
REFUSED = 4000  # A stream's close code is this plus the HTTP status.
REASON_BYTES = 123

QUERY = {
    "cell": Field(str, None),
    "after": Field(int, -1, least=-1, most=checks.LARGEST_COUNT),
    "from": Field(str, None),
    "cursor": Field(dict, {}),
    "program": Field(str, None),
    "ready": Field(bool, False),
    **STATES,
}
GREETING = {"token": Field(str, ""), "cursor": Field(dict, {})}


class Stalled(Error):
    code, status = "busy", 408


def _feed_pages(tenant: Tenant, cursor: str, program: str | None, states: bool) -> Iterator[list[dict[str, Any]]]:
    while True:
        page = tenant.ask(FollowFeed(cursor, PAGE_COMMITS, program, states, POLL_SECONDS, with_cursors=True))
        cursor = page.cursor
        yield page.raw["commits"]


def open_pages(tenant: Tenant, query: dict[str, Any]) -> Iterator[list[str]]:
    """The messages of one stream, a page at a time. Each step blocks, but not for long, and may give none."""
    cursor, program = query["feed"], query["program"]
    if cursor is None and program is None:
        return ByIndex(tenant, query).pages
    if query["cell"] or query["cursor"] or (cursor and query["from"] == "now"):
        raise Invalid("the feed's cursor, or `program`, cannot go with `cell`, indexes of cells or another start")
    if NOW in (cursor, query["from"]):
        cursor = tenant.ask(Feed(NOW)).cursor
    tenant.ask(Feed(cursor, 1))  # A cursor that is no good refuses the handshake.
    return ([*map(bodies.encode, page)] for page in _feed_pages(tenant, cursor, program, query["states"]))


def _take_feed_cursor(given: dict[str, Any], name: str, query: dict[str, Any]) -> None:
    """Move the field to `feed`, if it holds the feed's cursor and not an index or a map of them."""
    if isinstance(text := given.get(name), str) and (text in (START, NOW) or SPELLING.fullmatch(text)):
        query["feed"] = given.pop(name)


class ByIndex:
    """A stream whose reader knows the last index that it has of each cell."""

    def __init__(self, tenant: Tenant, query: dict[str, Any]) -> None:
        self._tenant, self._states = tenant, query["states"]
        self._cell = query["cell"] and tenant.ask(Identify(), query["cell"]).cell
        self._sent: dict[str, int] = {self._cell: query["after"]} if self._cell else {}
        self._page_commits = 1
        if self._cell and query["from"] == "now":
            self._sent |= dict(self._heads([self._cell]))
        self._sent |= {id: checks.count(index, "an index in `cursor`", -1) for id, index in query["cursor"].items()}
        for cell, index in self._heads([id for id in self._sent if re.fullmatch(PARTICLE, id)]):
            if self._sent[cell] > index:  # This is so after a restore, and waiting would skip the commits in between.
                raise Conflict(f"cell {cell} ends at commit {index}, before the cursor; read it again from there")
        if self._cell:
            self.pages = self._of_cell(self._cell)
        else:
            behind = [id for id in self._sent if re.fullmatch(PARTICLE, id)] if query["from"] == "now" else None
            self.pages = self._of_tenant(behind, tenant.ask(Feed(NOW)).cursor)

    def _of_cell(self, cell: str) -> Iterator[list[str]]:
        while True:
            self._tenant.ask(Watch(self._sent[cell], POLL_SECONDS), cell)
            yield self._page(cell)

    def _of_tenant(self, behind: list[str] | None, cursor: str) -> Iterator[list[str]]:
        """Catch up on the cells that are `behind`, or on all, from their histories. Then follow the feed."""
        for cell, index in self._heads(behind):
            with suppress(NotFound):  # It has been purged.
                while self._sent.get(cell, -1) < index:
                    yield self._page(cell)
        for page in _feed_pages(self._tenant, cursor, None, self._states):
            new = (row for row in page if "purged" not in row and row["index"] > self._sent.get(row["cell"], -1))
            yield [bodies.encode({key: row[key] for key in row if key not in ("name", "cursor")}) for row in new]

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
        given, header = dict(socket.query_params), socket.headers.get("authorization")
        query: dict[str, Any] = {"feed": None}
        _take_feed_cursor(given, "after", query)
        _take_feed_cursor(given, "cursor", query)
        query |= read_query(QUERY, given)
        if query["from"] not in (None, "now", "cursor"):
            raise Invalid("`from` is `now`, or `cursor` if the first message brings one")
        if query["after"] >= 0 and not query["cell"]:
            raise Invalid("`after` is an index in one cell, so it needs `cell`; for all cells, give the feed's cursor")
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
            # This comes before the handshake ends, so a reader who asked for `now` misses nothing that it then commits.
            pages = await self._host.aside(open_pages, tenant, query)
            if socket.application_state is WebSocketState.CONNECTING:
                await socket.accept()
            if query["ready"]:
                await socket.send_text('{"ready":true}')
            await self._send(pages, token)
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
        given = await self._host.aside(bodies.parse, data)
        if type(given) is dict:
            _take_feed_cursor(given, "cursor", query)
        greeting = read_body(GREETING, given)
        query["cursor"] = query["cursor"] | greeting["cursor"]
        return greeting["token"]  # type: ignore[no-any-return]

    async def _send(self, pages: Iterator[list[str]], token: str) -> None:
        gone = asyncio.create_task(self._until_closed())
        try:
            while not gone.done():
                messages = await self._host.aside(next, pages)
                # The credential is checked after the read, so that no commit later than a revocation is sent.
                await self._credentials.identify(token)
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
