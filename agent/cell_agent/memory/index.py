"""Notes and artifacts as of one commit of the ledger, in a tantivy index that processes share.

The commit is written in the index itself, so the two cannot part, whenever a process is killed.
"""

import fcntl
import json
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tantivy
from tantivy import FieldType, Occur

import cell
from cell_agent.memory.ranking import GRAIN, LIGHTEST, STRESS, Entry, Query

FORMAT = 2  # raise it when terms or weights change
MARK = "mark"
ROUNDING = 1e-6  # the most that a score in 32 bits is off by
COMMON = 500  # a term that so many rows have is slow to count, and there are few such
WRITER_BYTES = 64_000_000


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    for name in ("key", "label"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    for name in ("term", "stressed"):
        builder.add_text_field(name, tokenizer_name="whitespace", index_option="basic")
    builder.add_float_field("weight", fast=True).add_float_field("boost", fast=True)
    return builder.add_float_field("expiry", indexed=True).add_bytes_field("row", stored=True).build()


SCHEMA = _schema()


def _filed(shelf: str, term: str) -> str:
    return f"{shelf}:{term}"


def _all_filed(shelf: str, terms: frozenset[str]) -> str:
    return _filed(shelf, f" {_filed(shelf, '')}".join(terms)) if terms else ""


def _has(field: str, value: str) -> tantivy.Query:
    return tantivy.Query.term_query(SCHEMA, field, value, "basic")


def _any(queries: Iterable[tantivy.Query]) -> tantivy.Query:
    return tantivy.Query.boolean_query([(Occur.Should, query) for query in queries])


def _document(key: str, stored: Any) -> tantivy.Document:
    document = tantivy.Document()
    document.add_text("key", key)
    document.add_bytes("row", json.dumps(stored).encode())
    return document


def _describe(entry: Entry) -> tantivy.Document:
    document = _document(entry.key, [entry.kind, entry.row])
    document.add_text("term", _all_filed(entry.shelf, entry.terms))
    document.add_text("stressed", _all_filed(entry.shelf, entry.stressed))
    for label in entry.labels:
        document.add_text("label", label)
    document.add_float("weight", entry.weight)
    document.add_float("boost", 2 ** (entry.weight / LIGHTEST) - 2)  # tantivy multiplies by log2(2 + this)
    if entry.expiry is not None:
        document.add_float("expiry", entry.expiry)
    return document


@contextmanager
def explaining(cache: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, sqlite3.Error) as error:  # tantivy raises ValueError for everything
        raise cell.Storage(f"the search index failed: {error}. Its folder is safe to delete: {cache}") from error


@contextmanager
def locked(cache: str, ledger: str) -> Iterator[Path]:
    """The folder of one ledger's index, to the exclusion of other processes."""
    folder = Path(cache, f"memory-{FORMAT}-{ledger}")
    os.makedirs(cache, 0o700, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder.mkdir(0o700, exist_ok=True)
        yield folder


def remove_indexes(cache: str | None, ledgers: Iterable[str]) -> None:
    """Tantivy keeps the text of a deleted row until it merges, so an erasure removes the whole index, of any format."""
    for ledger in ledgers if cache else ():
        if any(Path(cache or "").glob(f"memory-*-{ledger}")):
            with explaining(cache), locked(cache or "", ledger) as current:
                for folder in [*current.parent.glob(f"memory-*-{ledger}")]:
                    shutil.rmtree(folder)


def _check_files(folder: Path) -> None:
    """Tantivy ends each file with a checksum, and never looks at it: on damage it panics, or answers wrongly."""
    listing = folder / "meta.json"
    for segment in json.loads(listing.read_bytes())["segments"] if listing.exists() else ():
        for file in folder.glob(segment["segment_id"].replace("-", "") + ".*"):
            data = memoryview(file.read_bytes())
            end = -8 - int.from_bytes(data[-8:-4], "little")  # the body, a footer in JSON, its length, a constant
            if zlib.crc32(data[:end]) != json.loads(bytes(data[end:-8]))["crc"]:
                raise ValueError(f"{file} is damaged")


class Index:
    """It goes on showing what it held when it was opened or last written, whatever becomes of its files."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder it is empty."""
        self._folder = folder
        try:
            if folder:
                _check_files(folder)
            self._open()
        except (ValueError, KeyError):
            self.clear()

    def _open(self) -> None:
        self._index = tantivy.Index(SCHEMA, str(self._folder) if self._folder else None)
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()
        self._common: dict[str, int] = {}
        self.mark: tuple[int, str] | None = self.stored(MARK)

    def clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder)
            self._folder.mkdir(0o700)
        self._open()

    def write(self, changes: Iterable[tuple[str, Entry | None]], position: int, commit: str) -> None:
        writer = self._index.writer(WRITER_BYTES, 1)
        writer.garbage_collect_files()  # a writer that was killed leaves files under the names that this one will use
        for key, entry in changes:
            if self.mark:
                writer.delete_documents_by_term("key", key)
            if entry:
                writer.add_document(_describe(entry))
        writer.delete_documents_by_term("key", MARK)
        writer.add_document(_document(MARK, [position, commit]))
        writer.commit()
        writer.wait_merging_threads()
        self._open()

    def stored(self, key: str) -> Any:
        hits = self._searcher.search(_has("key", key), 1, count=False).hits
        return self._load(hits[0][1]) if hits else None

    def _load(self, address: tantivy.DocAddress) -> Any:
        return json.loads(self._searcher.doc(address)["row"][0])

    def holders(self, shelf: str, term: str) -> int:
        """`doc_freq` would count deleted rows too."""
        term = _filed(shelf, term)
        if not (count := self._common.get(term, 0)):
            count = self._searcher.search(_has("term", term), 1).count  # type: ignore[attr-defined]
            if count >= COMMON:
                self._common[term] = count
        return count

    def best(self, query: Query, limit: int, hidden: Iterable[str]) -> list[tuple[float, str, dict[str, Any]]]:
        """The exact score, kind and row of the best matches, and of any that tie with the last."""
        wanted, count = self._translate(query, hidden), limit + 16
        while True:
            hits = self._searcher.search(wanted, count, count=False, weight_by_field="boost").hits
            if len(hits) < count or hits[-1][0] < hits[limit - 1][0] * (1 - ROUNDING):
                break
            count *= 4
        weights: Any = self._searcher.fast_field_values("weight", [address for _, address in hits])
        scores = [
            round(rough * LIGHTEST / weight * GRAIN) / GRAIN * weight
            for (rough, _), weight in zip(hits, weights, strict=True)
        ]
        least = min(sorted(scores, reverse=True)[:limit], default=0)
        return [(score, *self._load(hit[1])) for score, hit in zip(scores, hits, strict=True) if score >= least]

    def _translate(self, query: Query, hidden: Iterable[str]) -> tantivy.Query:
        scored = tantivy.Query.const_score_query
        match = _any(
            scored(_has(field, _filed(shelf, term)), rarity * share)
            for term, rarity in query.rarities.items()
            for shelf in query.shelves
            for field, share in (("term", 1), ("stressed", STRESS))
        )
        filters = [scored(_any(_has("label", label) for label in labels), 0) for labels in query.selection.filters]
        expired = tantivy.Query.range_query(SCHEMA, "expiry", FieldType.Float, 0.0, query.now, use_inverted_index=True)
        unwanted = [expired, tantivy.Query.term_set_query(SCHEMA, "key", [*hidden])]
        return tantivy.Query.boolean_query(
            [(Occur.Must, part) for part in (match, *filters)] + [(Occur.MustNot, part) for part in unwanted]
        )
