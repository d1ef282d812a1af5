"""Filling a new store out of sight, for `repair` and `migrate-redb`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from cell.holder.holder import Holder
from cell.stores.embedded.directory import Directory
from cell.stores.embedded.store import EmbeddedStore
from cell_model.errors import Busy, Conflict, Invalid, Storage


@contextmanager
def fresh_store(path: str) -> Iterator[Holder]:
    """It opens as a store only once the block has ended well. What an interrupted try left is cleared."""
    if not path or "://" in path:
        raise Invalid("the destination must be a directory; `export` and `import` can move it on from there")
    taken = Conflict(f"{path} is a store already, and the destination must be fresh; choose a new directory")
    with closing(Directory(path, may_create=True)) as place:
        if place.is_made(may_create=True):
            raise taken
        if not place.try_lock():
            raise Busy(f"another process is making a store at {path}")
        if place.is_made(may_create=True):
            raise taken
        try:
            place.begin_making()
            with closing(Holder(EmbeddedStore(place, create=True))) as holder:
                yield holder
                holder.store.sync()
            place.finish_making()
        except OSError as error:
            raise Storage(f"cannot make the store {path}: {error}") from None
