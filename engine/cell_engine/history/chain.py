"""A cell's commits in order, and the check of each against the particle that the next one, or the head, has for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from cell_engine import keys
from cell_engine.port import Reader, rows
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_model import digest
from cell_model.errors import Corrupt, Error, Storage
from cell_model.records import Commit, decode_commit

PARENT = slice(3, 35)  # Where a commit's bytes hold the particle of its parent.


def damage(cell: Cell, index: int, problem: str) -> Corrupt:
    return Corrupt(f"cell {cell.hex}, commit {index}: {problem}", cell=cell.hex, index=index)


@contextmanager
def blaming(turn: Turn) -> Iterator[None]:
    """Report whatever goes wrong in folding a commit as damage to it, since its records can be any bytes at all."""
    try:
        yield
    except Storage:
        raise
    except (Error, TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        if isinstance(error, Corrupt) and "index" in error.details:
            raise
        problem = str(error) if isinstance(error, Error) else "its records do not make sense"
        raise damage(turn.cell, turn.cell.index + 1, problem) from None


def sound_commits(reader: Reader, cell: Cell) -> Iterator[bytes]:
    """Give each commit's bytes, and raise `Corrupt` on coming to one that is missing or damaged."""
    stored = _numbered(reader, cell)
    data = next(stored)
    for index in range(cell.index):
        following = next(stored)
        if digest(data) != following[PARENT]:
            # Either end of the link may be the damaged one. If it is the later, its own link onward is broken too.
            onward = next((after[PARENT] for after in islice(stored, 1)), cell.commit)
            if digest(following) == onward:
                raise damage(cell, index, "its bytes are not those that the next commit names")
            yield data
            raise damage(cell, index + 1, "its bytes are not those that the next commit names")
        yield data
        data = following
    if digest(data) != cell.commit:
        raise damage(cell, cell.index, "its bytes are not those that the head names")
    yield data


def stored_commits(reader: Reader, cell: Cell, first: int = 0, last: int | None = None) -> Iterator[Commit]:
    """The commits from `first` to `last`, or to the latest in the store. Their links are taken on trust."""
    stop = None if last is None else keys.number(last + 1)
    for _, data in rows(reader, cell.prefix + keys.COMMITS, keys.number(first), stop):
        yield decode_commit(data, cell.chunks)


def _numbered(reader: Reader, cell: Cell) -> Iterator[bytes]:
    found = rows(reader, cell.prefix + keys.COMMITS)
    for index in range(cell.index + 1):
        key, data = next(found, (b"", b""))
        if not key.endswith(keys.number(index)):
            raise damage(cell, index, "it is missing")
        yield data
