"""`repair`: salvaging a damaged store into a fresh one. docs/guides/repair.md describes the report."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from cell.backup.damaged_store import DamagedStore
from cell.backup.salvage import Salvage
from cell.stores.embedded import directory
from cell.stores.embedded.fresh import fresh_store
from cell.stores.embedded.pinning import Pin
from cell.stores.embedded.store import EmbeddedStore
from cell_engine.commands.base import Progress
from cell_engine.port import Change, Row, Store
from cell_model.errors import Invalid

SCRATCH = "salvaging"
BATCH_BYTES = 16 << 20


def repair(
    source: str | os.PathLike[str], destination: str | os.PathLike[str], progress: Progress | None = None
) -> dict[str, Any]:
    """Salvage what can be read of the store `source`, which is left as it is, and report what was lost."""
    source, destination = os.fspath(source), os.fspath(destination)
    if "://" in source:
        raise Invalid("`repair` salvages a store directory; a database is restored from its own backups")
    if destination and Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(source)):
        raise Invalid(f"the store {source} is to be left as it is, so choose a destination outside it")
    with directory.held_still(source), fresh_store(destination) as holder, _scratch(destination) as scratch:
        damaged = DamagedStore(source, scratch)
        with closing(EmbeddedStore(scratch, create=True)) as found:
            _pour(damaged.rows(), found)
            return {"source": source, "destination": destination, **Salvage(damaged, found, holder).run(progress)}


@contextmanager
def _scratch(destination: str) -> Iterator[str]:
    """Make a scratch folder inside the destination, which is private and has room for a store."""
    with closing(Pin(destination)) as pin:
        path = os.path.join(pin.path, SCRATCH)
        shutil.rmtree(path, ignore_errors=True)  # An interrupted repair may have left one behind.
        os.mkdir(path, 0o700)
        try:
            yield path
        finally:
            shutil.rmtree(path)


def _pour(rows: Iterable[Row], store: Store) -> None:
    size = 0
    for key, value in rows:
        store.commit(Change({}, {key: value}))
        size += len(key) + len(value)
        if size >= BATCH_BYTES:
            store.sync()
            size = 0
