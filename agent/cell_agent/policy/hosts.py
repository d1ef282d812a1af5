"""Which host a URL names, and whether an address is a public one. Nothing here touches the network."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

LOOPBACK = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
CARRY_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))


class Host(NamedTuple):
    name: str
    addresses: tuple[Address, ...]  # Until a fetch looks the name up, these are only what it spells out.

    @classmethod
    def of(cls, url: str) -> "Host":
        """Raise ValueError for a bad URL. The library that fetches also parses, so that the two cannot disagree."""
        from httpx2 import URL, InvalidURL

        try:
            parsed = URL(url)
        except InvalidURL as error:
            raise ValueError(f"the URL is malformed: {error}") from None
        if parsed.scheme not in ("http", "https") or not parsed.raw_host or parsed.userinfo:
            raise ValueError("the URL must be http:// or https://, with a host and no user name")
        if not 0 <= (parsed.port or 0) < 2**16:
            raise ValueError("the URL's port is out of range")
        name = canonical(parsed.raw_host.decode())
        return cls(name, spelled_out(name))


def canonical(name: str) -> str:
    return name.encode("idna").decode().lower().rstrip(".")


def spelled_out(name: str) -> tuple[Address, ...]:
    if name == "localhost" or name.endswith(".localhost"):
        return LOOPBACK
    with suppress(ValueError):
        return (unwrapped(name),)
    with suppress(OSError):
        return (IPv4Address(socket.inet_aton(name)),)  # The resolver also takes 127.1 and 0x7f000001.
    return ()


def unwrapped(text: str) -> Address:
    """Return the address, or the IPv4 address that it carries."""
    address = ip_address(text)
    return IPv4Address(address.packed[-4:]) if any(address in net for net in CARRY_IPV4) else address


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address) and (address.is_site_local or address.sixtofour):
        return False
    return address.is_global and not (address.is_multicast or address.is_reserved)
