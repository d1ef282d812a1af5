"""A cell's commits in order, each checked against the particle that the next one, or the head, has for it."""

from collections.abc import Iterator
from itertools import islice

from cell_engine import keys
from cell_engine.port import Reader, rows
from cell_engine.state import Cell
from cell_model import digest
from cell_model.errors import Corrupt

PARENT = slice(3, 35)  # where a commit's bytes hold its parent


def damage(cell: Cell, index: int, problem: str) -> Corrupt:
    return Corrupt(f"cell {cell.hex}, commit {index}: {problem}", cell=cell.hex, index=index)


def sound_commits(reader: Reader, cell: Cell) -> Iterator[bytes]:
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


def _numbered(reader: Reader, cell: Cell) -> Iterator[bytes]:
    found = rows(reader, cell.prefix + keys.COMMITS)
    for index in range(cell.index + 1):
        key, data = next(found, (b"", b""))
        if not key.endswith(keys.number(index)):
            raise damage(cell, index, "it is missing")
        yield data
