"""Reading a few fields of many heads quickly, for a search or a `where`."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

from cell_engine.head import HEAD_FIELDS
from cell_engine.port import Reader
from cell_engine.state import Cell, read_chunk
from cell_model import Chunks, Noun, unpack
from cell_model.records import FORMAT


class Glance(NamedTuple):
    """What a search of many cells reads from each head."""

    name: str | None
    state: Noun
    key: str | None
    progress: Noun
    chunks: Chunks


_glanced_at = itemgetter(*map(HEAD_FIELDS.index, Glance._fields[:-1]))


def glance(address: bytes, reader: Reader, head: bytes) -> Glance:
    """Read a few fields of a head, in a fraction of the time that making a `Cell` takes."""
    chunks = Chunks(partial(read_chunk, reader, address))
    row = unpack(head, chunks)
    try:
        stored_format, fields, _ = row
        if stored_format == FORMAT and len(fields) == len(HEAD_FIELDS):
            return Glance._make((*_glanced_at(fields), chunks))
    except (TypeError, ValueError):
        pass  # It is of another format, or is damaged, and `restore` knows what to do about either.
    cell = Cell(address, reader)
    cell.restore(head)
    return Glance(cell.name, cell.state, cell.key, cell.progress, cell.chunks)
