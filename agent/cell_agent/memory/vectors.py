"""Likeness of meaning. Vectors are rounded to bytes, so their products are exact, and the same in any order."""

import hashlib
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cell_agent.memory import index_files
from cell_agent.memory.embeddings import Embedder
from cell_agent.memory.ledger import Ledger, Moment
from cell_agent.memory.owners import Owner
from cell_agent.memory.ranking import title_of

SCALE = 127
MOST_ALIKE = 100
UNRELATED = 0.15  # This is the cosine of texts that have nothing to do with each other.
LIKENESS = 3.0  # A cosine of 1 beyond that counts as so many terms that only one row has.
EMBEDDED_CHARACTERS = 4000


def _embed(embedder: Embedder, text: str) -> NDArray[np.int8]:
    vector = np.asarray(embedder(text), np.float64)
    return np.rint(vector * SCALE / (np.linalg.norm(vector) or 1)).astype(np.int8)


@contextmanager
def _saved(ledger: Ledger, now: Moment, owner: Owner) -> Iterator[sqlite3.Connection | None]:
    """Open an owner's vectors, which are kept by the digest of their model and text if the node has a cache."""
    if not (cache := ledger.node.cache_directory):
        yield None
        return
    with index_files.writing(ledger, cache, now):
        folder = index_files.owner_folder(cache, now.cell, owner)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "vectors.sqlite")) as saved, saved:
            saved.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
            yield saved


class Vectors:
    """Some rows' vectors, in the first rows of a matrix that grows by doubling."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.keys: list[str] = []
        self._places: dict[str, int] = {}
        self._matrix = np.zeros((0, 0), np.float32)

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def put(self, key: str, row: Mapping[str, Any], saved: sqlite3.Connection | None = None) -> None:
        text = f"{title_of(row)}\n{row['content']}".strip()[:EMBEDDED_CHARACTERS]
        vector = self._look_up(saved, text) if saved else _embed(self._embedder, text)
        place = self._places[key] = len(self.keys)
        if place == len(self._matrix):
            self._matrix = np.resize(self._matrix, (2 * place + 1, len(vector)))
        self.keys.append(key)
        self._matrix[place] = vector

    def drop(self, key: str) -> None:
        """The last vector fills the gap."""
        place, last = self._places.pop(key), self.keys.pop()
        if last != key:
            self.keys[place], self._places[last] = last, place
            self._matrix[place] = self._matrix[len(self.keys)]

    def take_and_save(
        self, changes: Iterable[tuple[str, Mapping[str, Any] | None]], ledger: Ledger, now: Moment, owner: Owner
    ) -> None:
        with _saved(ledger, now, owner) as saved:
            for key, row in changes:
                if key in self:
                    self.drop(key)
                if row:
                    self.put(key, row, saved)

    def _look_up(self, saved: sqlite3.Connection, text: str) -> NDArray[np.int8]:
        digest = hashlib.sha256(f"{self._embedder.name}\0{text}".encode()).digest()
        if row := saved.execute("SELECT vector FROM vectors WHERE digest = ?", [digest]).fetchone():
            return np.frombuffer(row[0], np.int8)
        vector = _embed(self._embedder, text)
        saved.execute("INSERT INTO vectors VALUES (?, ?)", [digest, vector.tobytes()])
        return vector

    def cosines(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        return (self._matrix[: len(self.keys)] @ vector / SCALE**2).astype(np.float32)


def likeness(embedder: Embedder, text: str, among: Sequence[Vectors], rows: int) -> dict[str, float]:
    """Return what the rows that are most like the text gain, on the scale of a match."""
    vector = _embed(embedder, text).astype(np.float32)
    keys = [key for vectors in among for key in vectors.keys]
    cosines = np.concatenate([vectors.cosines(vector) for vectors in among if vectors.keys])
    floor = UNRELATED
    if len(cosines) > MOST_ALIKE:
        floor = max(floor, float(np.partition(cosines, -MOST_ALIKE)[-MOST_ALIKE]))
    scale = LIKENESS * math.log(1 + rows)
    return {keys[at]: scale * (float(cosines[at]) - floor) for at in np.flatnonzero(cosines > floor)}
