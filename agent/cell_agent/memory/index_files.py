"""Where the search indexes are kept: a folder for each ledger, and in it a folder or a file for each owner.

The name of a ledger's folder has the cell's id in it, so the store removes the folder when that cell is purged.
"""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cell
from cell_agent.memory.ledger import Ledger, Moment, digest
from cell_agent.memory.owners import Owner

FORMAT = 3  # Raise it when terms or weights change.


@contextmanager
def explaining(cache: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, sqlite3.Error) as error:  # Tantivy raises ValueError for everything.
        raise cell.Storage(f"the search index failed: {error}. Its folder is safe to delete: {cache}") from error


def ledger_folder(cache: str, ledger: str) -> Path:
    return Path(cache, f"memory-{FORMAT}-{ledger}")


def owner_folder(cache: str, ledger: str, owner: Owner) -> Path:
    """The name of each other file of this owner begins with the same."""
    return ledger_folder(cache, ledger) / f"{digest(owner.user_id)}-{digest(owner.agent_id)}"


@contextmanager
def _locked(cache: str, ledger: str) -> Iterator[None]:
    """Keep other processes out of one ledger's folder."""
    os.makedirs(cache, 0o700, exist_ok=True)
    with open(f"{ledger_folder(cache, ledger)}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger_folder(cache, ledger).mkdir(0o700, exist_ok=True)
        yield


@contextmanager
def writing(ledger: Ledger, cache: str, now: Moment) -> Iterator[Moment]:
    """Lock the folder, and give the ledger as it then is, so that nothing is written for a ledger that was purged."""
    with _locked(cache, now.cell):
        latest = ledger.read()
        if latest.cell != now.cell:
            raise cell.Conflict("an erasure has replaced the ledger")
        yield latest


def hand_over(cache: str | None, ledger: str, successor: str, losers: Iterable[Owner], person: str | None) -> None:
    """Move a ledger's indexes to its successor, but for those of the owners whose rows were erased.

    Tantivy keeps the text of a deleted row until it merges, and cannot be made to merge. So those are built again.
    """
    if not (cache and ledger_folder(cache, ledger).exists()):
        return
    with explaining(cache), _locked(cache, ledger):
        tainted = tuple(owner_folder(cache, ledger, owner).name for owner in losers)
        tainted += (digest(person),) if person else ()
        for name in os.listdir(ledger_folder(cache, ledger)):
            if name.startswith(tainted):
                path = ledger_folder(cache, ledger) / name
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
        if not ledger_folder(cache, successor).exists():  # Otherwise another process has done this.
            ledger_folder(cache, ledger).rename(ledger_folder(cache, successor))


def remove(cache: str | None, ledgers: Iterable[str]) -> None:
    """Remove these ledgers' indexes, of any format."""
    if not cache:
        return
    for ledger in ledgers:
        if any(Path(cache).glob(f"memory-*-{ledger}")):
            with explaining(cache), _locked(cache, ledger):
                for folder in [*Path(cache).glob(f"memory-*-{ledger}")]:
                    shutil.rmtree(folder)
