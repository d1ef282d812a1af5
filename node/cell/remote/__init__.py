"""A store behind `cell serve`, reached over HTTP."""

import os

from cell.core.request import Link
from cell.remote.address import Address
from cell.remote.client import Client
from cell.remote.transport import Transport
from cell_model.errors import Denied

KEY_VARIABLE = "CELL_API_KEY"


def connect(url: str, key: str | None) -> Link:
    address, key = Address(url), (os.environ.get(KEY_VARIABLE, "") if key is None else key).strip()
    if not (key and key.isascii() and key.isprintable()):
        raise Denied(f"put a key in ${KEY_VARIABLE}. The store's owner makes one with `cell key create`")
    return Client(Transport(address, key))
