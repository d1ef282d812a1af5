"""Fetching a URL.

Each hop is judged by its name before anything is looked up, since a look-up can itself carry data away. It is judged
again by the addresses found, and the connection goes to those very addresses, so a second look-up cannot differ.
"""

import socket
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cell
from cell_agent.policy.hosts import Host, unwrapped
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool, enforce

if TYPE_CHECKING:
    from httpx2 import URL, Response

MOST_REDIRECTS = 5


@dataclass
class Progress:
    """How far the latest request got."""

    sent: bool = False
    response: "Response | None" = None
    body: bytes = b""


def fetch_url(call: Call) -> str:
    """A GET can act, as one to a webhook does. So the call fails only if no request has reached a server."""
    import httpx2

    deadline = time.monotonic() + call.settings.timeout
    first = url = httpx2.URL(call.arguments["url"])
    for redirects in range(MOST_REDIRECTS + 1):
        progress = Progress()
        try:
            addresses = _addresses(call, url, approved=call.approved and url.raw_host == first.raw_host)
            response = _get(url, addresses, call.settings.bytes_to_collect, deadline, progress)
            if not response.has_redirect_location:
                return _page(response, progress.body)
            url = url.join(response.headers["location"])
        except (cell.Failed, httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, LookupError) as error:
            reason = str(error) or type(error).__name__
            if progress.response is not None:
                return f"{_page(progress.response, progress.body)}\n[the rest could not be read: {reason}]"
            if progress.sent:
                raise cell.Unsure(f"the request for {url} was sent, but no answer came: {reason}") from None
            if redirects:
                return f"[{first} answered with a redirect to {url}, which was not followed: {reason}]"
            raise cell.Failed(reason if isinstance(error, cell.Failed) else f"cannot fetch {url}: {reason}") from None
    return f"[{first} answered, but redirects more than {MOST_REDIRECTS} times]"


def _addresses(call: Call, url: "URL", approved: bool) -> list[str]:
    host = Host.of(str(url))
    enforce(call.judge(host=host), approved)
    if not host.addresses:
        found = socket.getaddrinfo(host.name, None, type=socket.SOCK_STREAM)
        host = host._replace(addresses=tuple(unwrapped(str(entry[4][0])) for entry in found))
        enforce(call.judge(host=host), approved)
    return [*map(str, host.addresses)]


def _get(url: "URL", addresses: list[str], most: int, deadline: float, progress: Progress) -> "Response":
    import anyio
    import httpx2

    async def trace(event: str, details: object) -> None:
        if event.endswith("send_request_headers.started"):
            progress.sent = True

    async def get(address: str) -> "Response":
        headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "cell-agent"}
        extensions = {"sni_hostname": url.raw_host.decode(), "trace": trace}  # The certificate must fit the name.
        request = httpx2.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
        with anyio.fail_after(deadline - time.monotonic()):  # One limit covers all, however slowly a server drips.
            async with httpx2.AsyncHTTPTransport() as transport:
                progress.response = response = await transport.handle_async_request(request)
                async for chunk in response.aiter_raw():
                    progress.body += chunk
                    if len(progress.body) > most:
                        break
        return response

    for address in addresses[:-1]:
        try:
            return anyio.run(get, address)
        except httpx2.ConnectError:
            continue
    return anyio.run(get, addresses[-1])


def _page(response: "Response", body: bytes) -> str:
    text = body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    if "\0" in text or response.headers.get("content-encoding", "identity") != "identity":
        text = f"[not text: {response.headers.get('content-type', 'no type given')}]"
    return text if response.is_success else f"HTTP {response.status_code}: {text}"


TOOLS = (
    Tool(
        "fetch_url",
        "Get the text at an http or https URL.",
        record({"url": TEXT | {"maxLength": 8000}}),
        "network",
        fetch_url,
        urls=["url"],
    ),
)
