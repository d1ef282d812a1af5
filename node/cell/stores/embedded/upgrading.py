"""Upgrading a store directory from format 1. specs/store.md lists the steps."""

import os

from cell.stores.embedded import directory
from cell.stores.embedded.journal import sync_directory
from cell_engine.port import Store

# This differs from `directory.MAKING`, whose presence says that there is nothing in the directory to lose.
NEXT_FORMAT_FILE = "FORMAT.next"


def upgrade_if_old(path: str, store: Store, name: str) -> None:
    """The caller holds the directory's lock, and `store` is open on it. `name` is the path that the user knows."""
    if directory.read_format(path) not in (directory.FORMAT_1, directory.UPGRADING):
        return
    from cell.stores.upgrading import rebuild_aloud  # It is needed once in a store's life.

    _write_format(path, directory.UPGRADING)  # From here on, the older version refuses the store.
    rebuild_aloud(store, name)
    _write_format(path, directory.FORMAT)


def _write_format(path: str, text: bytes) -> None:
    with open(os.path.join(path, NEXT_FORMAT_FILE), "wb") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.rename(os.path.join(path, NEXT_FORMAT_FILE), os.path.join(path, directory.FORMAT_FILE))
    sync_directory(path)
