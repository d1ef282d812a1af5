"""From what a user gives as a store to a session on it."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from cell.base import BaseNode
from cell.core.core import Core
from cell.core.request import Link
from cell.extras import import_extra
from cell.flows import Session
from cell.sharing.shared import SharedStore
from cell.stores.embedded import directory
from cell_engine import checks
from cell_engine.port import Store
from cell_model import Chunks, digest, pack, plain, unpack
from cell_model.errors import Denied, Invalid

StoreLike = str | os.PathLike[str] | Store | BaseNode[Any, Any, Any] | None


class Borrowed(Core):
    """A store that the user opened stays open: it is theirs to close."""

    def close(self) -> None:
        self.board.close()


class Lent:
    """Another node's way to its store, which stays open for that node."""

    def __init__(self, link: Link) -> None:
        self._link, self.call, self.call_at_once = link, link.call, link.call_at_once
        self.tenant = getattr(link, "tenant", None)

    @property
    def holds_store(self) -> bool:
        return self._link.holds_store

    def close(self) -> None:
        pass


def connector(store: StoreLike, key: str | None) -> Callable[[bool, bool], Link]:
    """A function that connects, given whether it may make the store and whether it stays to answer others."""
    if key is not None and not (isinstance(store, str | None) and directory.is_server(directory.choose(store))):
        raise Invalid("a `key` is for a server's address; without one, you act as the store's owner")
    if isinstance(store, BaseNode):
        return lambda create, serve: Lent(store._session.link)
    if not isinstance(store, str | os.PathLike | None):
        if not hasattr(store, "commit"):
            raise Invalid(f"a store is a directory's path or a store that is open, not {type(store).__name__}")
        return lambda create, serve: Borrowed(store)
    place = directory.choose(store)
    if directory.is_server(place):
        from cell import remote

        return lambda create, serve: remote.connect(place, key)
    if place.startswith(("postgresql://", "postgres://")):
        return partial(import_extra("cell.stores.postgres", "postgres").connect, place)
    if "://" in place or (re.fullmatch(r"[\w.-]+:\d+", place) and not os.path.exists(place)):
        raise Invalid("a store is a directory, or an address that begins with postgresql://, https:// or http://")
    return partial(SharedStore, os.path.abspath(place))


def cache_directory(store: StoreLike) -> str | None:
    if isinstance(store, BaseNode):
        return store.cache_directory
    if not isinstance(store, str | os.PathLike | None):
        return None
    place = directory.choose(store)
    if "://" not in place:
        return os.path.abspath(os.path.join(place, "cache"))
    without_passwords = re.sub(r"(?<=://)[^/]*@|\w*password=[^&]*", "", place)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "cell", digest(os.fsencode(without_passwords)).hex()[:32])


def open_session(
    store: StoreLike, tenant: str | None = None, key: str | None = None, *, create: bool = False, serve: bool = False
) -> Session:
    """Without a `tenant`, it is the key's on a server, and on another node that node's."""
    if tenant is not None:
        checks.label(tenant, "a tenant")
    elif isinstance(store, BaseNode):
        tenant = store._session.named
    connect = connector(store, key)

    def reopen(cell: str, lazy: Any) -> Any:
        """Read a large value of a view whose node has been closed since."""
        with closing(connect(False, False)) as link:
            chunks = Chunks(lambda particle: link.call(session.request("chunk", cell, particle=particle))["data"])
            return plain(unpack(pack(lazy), chunks))

    link = connect(create, serve)
    of_key = getattr(link, "tenant", None) or tenant
    if tenant not in (None, of_key):
        link.close()
        raise Denied(f"the credential is for the tenant {of_key!r}, not {tenant!r}")
    session = Session(link, of_key, reopen, cache_directory(store))
    return session
