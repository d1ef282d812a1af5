"""Likeness of meaning. Vectors are rounded to bytes, so their products are exact, and the same in any order."""

import hashlib
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cell_agent.memory.embeddings import Embedder
from cell_agent.memory.index import locked
from cell_agent.memory.owners import Owner
from cell_agent.memory.ranking import shelf_of, title_of

SCALE = 127
MOST_ALIKE = 100
UNRELATED = 0.15  # the cosine of texts that have nothing to do with each other
LIKENESS = 3.0  # a cosine of 1 beyond that counts as so many terms that only one row has
EMBEDDED_CHARACTERS = 4000


@contextmanager
def _saved(cache: str | None, ledger: str) -> Iterator[sqlite3.Connection]:
    """Vectors by the digest of their model and text. Without a cache, they are kept nowhere."""
    with (
        locked(cache, ledger) if cache else nullcontext() as folder,
        closing(sqlite3.connect(folder / "vectors.sqlite" if folder else ":memory:")) as saved,
        saved,
    ):
        saved.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
        yield saved


class Shelf:
    """One owner's vectors, in the first rows of a matrix that grows by doubling."""

    def __init__(self, width: int) -> None:
        self.keys: list[str] = []
        self._places: dict[str, int] = {}
        self._matrix = np.zeros((1, width), np.float32)

    def append(self, key: str, vector: NDArray[np.int8]) -> None:
        place = self._places[key] = len(self.keys)
        if place == len(self._matrix):
            self._matrix = np.concatenate([self._matrix, np.zeros_like(self._matrix)])
        self.keys.append(key)
        self._matrix[place] = vector

    def drop(self, key: str) -> None:
        """The last vector fills the gap."""
        place, last = self._places.pop(key), self.keys.pop()
        if last != key:
            self.keys[place], self._places[last] = last, place
            self._matrix[place] = self._matrix[len(self.keys)]

    def cosines(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        return (self._matrix[: len(self.keys)] @ vector / SCALE**2).astype(np.float32)


class Vectors:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        width = len(self._embed("width"))
        self._shelves: dict[str, Shelf] = defaultdict(lambda: Shelf(width))
        self._shelf_of_row: dict[str, Shelf] = {}

    def _embed(self, text: str) -> NDArray[np.int8]:
        vector = np.asarray(self._embedder(text), np.float64)
        return np.rint(vector * SCALE / (np.linalg.norm(vector) or 1)).astype(np.int8)

    def take(self, changes: Iterable[tuple[str, Mapping[str, Any] | None]], cache: str | None, ledger: str) -> None:
        with _saved(cache, ledger) as saved:
            for key, row in changes:
                if key in self._shelf_of_row:
                    self._shelf_of_row.pop(key).drop(key)
                if row:
                    text = f"{title_of(row)}\n{row['content']}".strip()
                    shelf = self._shelf_of_row[key] = self._shelves[shelf_of(Owner.of(row))]
                    shelf.append(key, self._recall(saved, text[:EMBEDDED_CHARACTERS]))

    def _recall(self, saved: sqlite3.Connection, text: str) -> NDArray[np.int8]:
        digest = hashlib.sha256(f"{self._embedder.name}\0{text}".encode()).digest()
        if row := saved.execute("SELECT vector FROM vectors WHERE digest = ?", [digest]).fetchone():
            return np.frombuffer(row[0], np.int8)
        vector = self._embed(text)
        saved.execute("INSERT INTO vectors VALUES (?, ?)", [digest, vector.tobytes()])
        return vector

    def likeness(self, text: str, shelves: list[str], rows: int) -> dict[str, float]:
        """What the most alike rows on these shelves gain, on the scale of a match."""
        vector, asked = self._embed(text).astype(np.float32), [self._shelves[shelf] for shelf in shelves]
        keys, cosines = (
            [key for shelf in asked for key in shelf.keys],
            np.concatenate([shelf.cosines(vector) for shelf in asked]),
        )
        floor = UNRELATED
        if len(cosines) > MOST_ALIKE:
            floor = max(floor, float(np.partition(cosines, -MOST_ALIKE)[-MOST_ALIKE]))
        scale = LIKENESS * math.log(1 + rows)
        return {keys[at]: scale * (float(cosines[at]) - floor) for at in np.flatnonzero(cosines > floor)}
