"""`cell serve --open`: a link that signs one browser in to the console, once."""

import hmac
import html
import ipaddress
import secrets
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cell.server import keys
from cell.server.host import Host
from cell.server.refusals import Unauthenticated
from cell_engine.commands.access import CreateKey
from cell_model.errors import Invalid

LINK_SECONDS = 10 * 60
KEY_SECONDS = 12 * 3600


class Invitation:
    """Its token is no credential. It can only be exchanged for a key, which is then listed and revoked as any other."""

    def __init__(self) -> None:
        self._token = secrets.token_hex(32)
        self._open_until = time.monotonic() + LINK_SECONDS

    def link(self, url: str) -> str:
        """A browser does not send the part after the `#`, so the token is in no log."""
        return f"{url}/#/sign-in/{self._token}"

    async def accept(self, token: str, host: Host) -> str:
        """Give a new admin key of the default tenant."""
        if not hmac.compare_digest(token.encode(), self._token.encode()) or time.monotonic() >= self._open_until:
            raise Unauthenticated("this link has been used, or has expired. Sign in with a key")
        self._open_until = 0  # Nothing is awaited before this, so of two requests at once only one gets here.
        key = keys.mint()
        await host.ask(CreateKey(keys.id_of(key), keys.hash_of(key), "admin", KEY_SECONDS))
        return key


def require_loopback(address: str) -> None:
    if not ipaddress.ip_address(address).is_loopback:
        raise Invalid("--open is for a server on this machine alone. Leave out --host, or sign in with a key")


@contextmanager
def opened_in_browser(link: str) -> Iterator[None]:
    """Other users can read a program's arguments, so the browser is given a private file that leads to the link."""
    with tempfile.TemporaryDirectory(prefix="cell-") as folder:
        page = Path(folder, "console.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">')
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        yield
