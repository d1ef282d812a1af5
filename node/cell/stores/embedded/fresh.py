"""Filling a new store out of sight, for `repair` and `migrate-redb`."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from cell.core.core import Core
from cell.stores.embedded import directory
from cell.stores.embedded.store import EmbeddedStore
from cell_model.errors import Busy, Conflict, Invalid, Storage


@contextmanager
def fresh_store(path: str) -> Iterator[Core]:
    """It opens as a store only once the block has ended well. What an interrupted try left is cleared."""
    if not path or "://" in path:
        raise Invalid("the destination must be a directory; `export` and `import` can move it on from there")
    taken = Conflict(f"{path} is a store already, and the destination must be fresh; choose a new directory")
    if directory.is_made(path, may_create=True):
        raise taken
    if (lock := directory.try_lock(path, may_create=True)) is None:
        raise Busy(f"another process is making a store at {path}")
    try:
        if directory.is_made(path, may_create=True):
            raise taken
        directory.begin_making(path)
        with closing(Core(EmbeddedStore(os.path.abspath(path), create=True))) as core:
            yield core
            core.store.sync()
        directory.finish_making(path)
    except OSError as error:
        raise Storage(f"cannot make the store {path}: {error}") from None
    finally:
        os.close(lock)
