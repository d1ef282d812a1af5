"""Fetching a URL.

Each hop is judged by its name before anything is looked up, since a look-up can itself carry data away. It is judged
again by the addresses found, and the connection goes to those very addresses, so a second look-up cannot differ.
"""

import socket
import time
from typing import TYPE_CHECKING

import cell
from cell_agent.policy.hosts import Host, unwrapped
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool, enforce

if TYPE_CHECKING:
    from httpx2 import URL, Response

MOST_REDIRECTS = 5


def fetch_url(call: Call) -> str:
    import httpx2

    deadline = time.monotonic() + call.settings.timeout
    first = url = httpx2.URL(call.arguments["url"])
    try:
        for _ in range(MOST_REDIRECTS + 1):
            addresses = _addresses(call, url, approved=call.approved and url.raw_host == first.raw_host)
            response, body = _get(url, addresses, call.settings.kept, deadline)
            if not response.has_redirect_location:
                return _page(response, body)
            url = url.join(response.headers["location"])
    except cell.Failed as error:
        raise cell.Failed(f"{error}" + (f" (after a redirect to {url})" if url != first else "")) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, LookupError) as error:
        raise cell.Failed(f"fetching {url} failed: {str(error) or type(error).__name__}") from None
    raise cell.Failed(f"{first} redirects more than {MOST_REDIRECTS} times")


def _addresses(call: Call, url: "URL", approved: bool) -> list[str]:
    host = Host.of(str(url))
    enforce(call.judge(host=host), approved)
    if not host.addresses:
        found = socket.getaddrinfo(host.name, None, type=socket.SOCK_STREAM)
        host = host._replace(addresses=tuple(unwrapped(str(entry[4][0])) for entry in found))
        enforce(call.judge(host=host), approved)
    return [*map(str, host.addresses)]


def _get(url: "URL", addresses: list[str], most: int, deadline: float) -> tuple["Response", bytes]:
    import anyio
    import httpx2

    async def get(address: str) -> tuple["Response", bytes]:
        headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "cell-agent"}
        names = {"sni_hostname": url.raw_host.decode()}  # the certificate is checked against the name
        request = httpx2.Request("GET", url.copy_with(host=address), headers=headers, extensions=names)
        body = b""
        with anyio.fail_after(deadline - time.monotonic()):  # one limit for all, however slowly a server drips
            async with httpx2.AsyncHTTPTransport() as transport:
                response = await transport.handle_async_request(request)
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > most:
                        break
        return response, body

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
    if not response.is_success:
        raise cell.Failed(f"HTTP {response.status_code}: {text}")
    return text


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
