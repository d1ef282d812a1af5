"""A store behind `cell serve`, reached over HTTP."""

import os

from cell.core.request import Link
from cell.remote.address import Address
from cell.remote.client import Client
from cell.remote.transport import Transport
from cell_model.errors import Denied

KEY_VARIABLE = "CELL_API_KEY"


def connect(url: str, create: bool, serve: bool) -> Link:
    """The server has made the store and answers the others, so `create` and `serve` change nothing."""
    address, key = Address(url), os.environ.get(KEY_VARIABLE, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise Denied(f"put a key in ${KEY_VARIABLE}. The store's owner makes one with `cell key create`")
    return Client(Transport(address, key))
