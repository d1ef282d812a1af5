"""From what a user gives as a store to a session on it."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from cell.client.node import NodeMethods
from cell.client.session import Session
from cell.extras import import_extra
from cell.holder.holder import Holder
from cell.link import Link
from cell.stores.embedded import directory
from cell.transport.socket.shared import SharedStore
from cell_engine import checks
from cell_engine.commands.queries import ReadChunk
from cell_engine.port import Store
from cell_model import Chunks, Noun, digest, pack, plain, unpack
from cell_model.errors import Denied, Invalid

Place = str | os.PathLike[str] | None
StoreLike = Place | Store | NodeMethods

# It is given whether it may make the store, and whether it stays to answer other processes.
Connect = Callable[[bool, bool], Link]


def open_session(
    store: StoreLike, tenant: str | None = None, key: str | None = None, *, create: bool = False, serve: bool = False
) -> Session:
    """Without a `tenant`, it is the key's on a server, and on another node that node's."""
    if tenant is not None:
        checks.label(tenant, "a tenant")
    if key is not None and not (isinstance(store, str | None) and directory.is_server(directory.choose(store))):
        raise Invalid("a `key` is for a server's address; without one, you act as the store's owner")
    if isinstance(store, NodeMethods):
        return _beside(store._session, tenant)
    connect = _connector(store, key)
    link = connect(create, serve)
    if link.tenant and tenant not in (None, link.tenant):
        link.close()
        raise _other_tenant(link.tenant, tenant)
    session = Session(link, link.tenant or tenant, cache=cache_directory(store))
    session.read_after_close = partial(_read_after_close, connect, session)
    return session


def _beside(other: Session, tenant: str | None) -> Session:
    """A session on another's link, which stays open for that one. It has no more rights than that has."""
    if (other.confined or other.link.tenant) and tenant not in (None, other.tenant):
        raise _other_tenant(other.tenant, tenant)
    session = Session(other.link, tenant or other.named, owns_link=False, confined=other.confined, cache=other.cache)
    session.read_after_close = other.read_after_close if session.tenant == other.tenant else None
    return session


def _other_tenant(own: str, asked: str | None) -> Denied:
    return Denied(f"the credential is for the tenant {own!r}, not {asked!r}")


def _connector(store: Place | Store, key: str | None) -> Connect:
    if not isinstance(store, str | os.PathLike | None):
        if not hasattr(store, "commit"):
            raise Invalid(f"a store is a directory's path or a store that is open, not {type(store).__name__}")
        return lambda create, serve: Holder(store, borrowed=True)
    place = directory.choose(store)
    if directory.is_server(place):
        from cell.transport.http.client import HttpLink

        return lambda create, serve: HttpLink(place, key)
    if place.startswith(("postgresql://", "postgres://")):
        return partial(import_extra("cell.stores.postgres", "postgres").connect, place)
    if "://" in place or (re.fullmatch(r"[\w.-]+:\d+", place) and not os.path.exists(place)):
        raise Invalid("a store is a directory, or an address that begins with postgresql://, https:// or http://")
    return partial(SharedStore, os.path.abspath(place))


def _read_after_close(connect: Connect, session: Session, cell: str, value: Noun) -> Any:
    """Read a large value of a view whose node has been closed since."""
    with closing(connect(False, False)) as link:
        chunks = Chunks(lambda particle: link.call(session.request(ReadChunk(particle.hex()), cell)).answer.raw["data"])
        return plain(unpack(pack(value), chunks))


def cache_directory(store: Place | Store) -> str | None:
    if not isinstance(store, str | os.PathLike | None):
        return None
    place = directory.choose(store)
    if "://" not in place:
        return os.path.abspath(os.path.join(place, "cache"))
    without_passwords = re.sub(r"(?<=://)[^/]*@|\w*password=[^&]*", "", place)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "cell", digest(os.fsencode(without_passwords)).hex()[:32])
