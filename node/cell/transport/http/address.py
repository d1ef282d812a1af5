"""Addresses that a credential may be sent to, or keys be taken from. No proxy is used and no redirect followed."""

from http.client import HTTPConnection, HTTPSConnection
from ipaddress import ip_address
from urllib.parse import urlsplit

from cell_model.errors import Invalid

COUNTS_HEADER = "cell-export"  # This header comes with a bundle, and says how much that holds.


class Address:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port, self._secure = parts.hostname or "", parts.port, parts.scheme == "https"
            sound = self._host and parts.scheme in ("http", "https") and url.isascii() and url.isprintable()
        except ValueError:
            sound = False
        if not sound or " " in url:
            raise Invalid("a server's address is https://HOST[:PORT], or http:// for this machine")
        if parts.username is not None:
            raise Invalid("a server's address holds no credential; put the key in $CELL_API_KEY")
        if not (self._secure or _is_loopback(self._host)):
            raise Invalid(f"others could read and alter plain HTTP to {self._host}; use https://")
        self.path = parts.path.rstrip("/").removesuffix("/api/v1")
        self.target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self.shown = f"{parts.scheme}://{parts.netloc}{self.path}"

    def connection(self, timeout: float) -> HTTPConnection:
        """It connects when it is first used."""
        return (HTTPSConnection if self._secure else HTTPConnection)(self._host, self._port, timeout=timeout)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
