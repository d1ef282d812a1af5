"""One owner's notes and artifacts as of one commit of the ledger, in a tantivy index that processes share.

The commit is written in the index itself, so the two cannot part, whenever a process is killed.
"""

import json
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import tantivy
from tantivy import FieldType, Occur

from cell_agent.memory.ranking import EVERY_ROW, GRAIN, LIGHTEST, STRESS, Entry, Found, Query, key_of

MARK = "mark"  # This is the key of the document that holds the commit.
ROUNDING = 1e-6  # A score in 32 bits is off by at most this share.
COMMON = 500  # A term that so many rows have is slow to count, and there are few such, so its count is kept.
WRITER_BYTES = 64_000_000


class Update(NamedTuple):
    key: str
    version: int  # It is part of the row's digest.
    entry: Entry | None  # None removes the row.


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    for name in ("key", "label"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    for name in ("term", "stressed"):
        builder.add_text_field(name, tokenizer_name="whitespace", index_option="basic")
    builder.add_float_field("weight", fast=True).add_float_field("boost", fast=True)
    builder.add_unsigned_field("version", fast=True)
    return builder.add_float_field("expiry", indexed=True).add_bytes_field("row", stored=True).build()


SCHEMA = _schema()


def _has(field: str, value: str) -> tantivy.Query:
    return tantivy.Query.term_query(SCHEMA, field, value, "basic")


def _any(queries: Iterable[tantivy.Query]) -> tantivy.Query:
    return tantivy.Query.boolean_query([(Occur.Should, query) for query in queries])


def _document(key: str, stored: Any) -> tantivy.Document:
    document = tantivy.Document()
    document.add_text("key", key)
    document.add_bytes("row", json.dumps(stored).encode())
    return document


def _describe(entry: Entry, version: int) -> tantivy.Document:
    document = _document(entry.key, [entry.kind, entry.row])
    document.add_unsigned("version", version)
    document.add_text("term", " ".join(entry.terms))
    document.add_text("stressed", " ".join(entry.stressed))
    for label in entry.labels:
        document.add_text("label", label)
    document.add_float("weight", entry.weight)
    document.add_float("boost", 2 ** (entry.weight / LIGHTEST) - 2)  # Tantivy multiplies by log2(2 + this).
    if entry.expiry is not None:
        document.add_float("expiry", entry.expiry)
    return document


def _check_files(folder: Path) -> None:
    """Tantivy ends each file with a checksum, and never looks at it: on damage it panics, or answers wrongly."""
    listing = folder / "meta.json"
    for segment in json.loads(listing.read_bytes())["segments"] if listing.exists() else ():
        for file in folder.glob(segment["segment_id"].replace("-", "") + ".*"):
            data = memoryview(file.read_bytes())
            # The body is followed by a footer in JSON, by the footer's length, and by a constant.
            end = -8 - int.from_bytes(data[-8:-4], "little")
            if zlib.crc32(data[:end]) != json.loads(bytes(data[end:-8]))["crc"]:
                raise ValueError(f"{file} is damaged")


class Index:
    """It goes on showing what it held when it was opened or last written, whatever becomes of its files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            _check_files(folder)
            self._open()
        except (ValueError, KeyError):
            shutil.rmtree(folder)
            folder.mkdir(0o700)
            self._open()

    def _open(self) -> None:
        self._index = tantivy.Index(SCHEMA, str(self._folder))
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()
        self._common: dict[str, int] = {}
        self.mark: tuple[int, str] | None = self.stored(MARK)

    def write(self, updates: Iterable[Update], position: int, commit: str) -> None:
        writer = self._index.writer(WRITER_BYTES, 1)
        writer.garbage_collect_files()  # A writer that was killed leaves files under the names that this one will use.
        for key, version, entry in updates:
            if self.mark:
                writer.delete_documents_by_term("key", key)
            if entry:
                writer.add_document(_describe(entry, version))
        writer.delete_documents_by_term("key", MARK)
        writer.add_document(_document(MARK, [position, commit]))
        writer.commit()
        writer.wait_merging_threads()
        self._open()

    def differences(self, wanted: dict[int, str]) -> set[str]:
        """Return the keys that must be updated, given the key of each version that it should have."""
        hits = self._searcher.search(_has("term", EVERY_ROW), self._searcher.num_docs + 1, count=False).hits
        addresses = [address for _, address in hits]
        versions: list[Any] = self._searcher.fast_field_values("version", addresses)
        held = dict(zip(versions, addresses, strict=True))
        stale = (self._load(held[version]) for version in held.keys() - wanted.keys())
        return {key_of(kind, row["id"]) for kind, row in stale} | {wanted[new] for new in wanted.keys() - held.keys()}

    def stored(self, key: str) -> Any:
        hits = self._searcher.search(_has("key", key), 1, count=False).hits
        return self._load(hits[0][1]) if hits else None

    def _load(self, address: tantivy.DocAddress) -> Any:
        return json.loads(self._searcher.doc(address)["row"][0])

    def holders(self, term: str) -> int:
        """Count the rows that have a term. Tantivy's `doc_freq` would count deleted rows too."""
        if not (count := self._common.get(term, 0)):
            count = self._searcher.search(_has("term", term), 1).count  # type: ignore[attr-defined]
            if count >= COMMON:
                self._common[term] = count
        return count

    def best(self, query: Query, limit: int, hidden: Iterable[str]) -> list[Found]:
        """Return the best matches with their exact scores, and any that tie with the last."""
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
        return [Found(score, *self._load(hit[1])) for score, hit in zip(scores, hits, strict=True) if score >= least]

    def _translate(self, query: Query, hidden: Iterable[str]) -> tantivy.Query:
        scored = tantivy.Query.const_score_query
        match = _any(
            scored(_has(field, term), rarity * share)
            for term, rarity in query.rarities.items()
            for field, share in (("term", 1), ("stressed", STRESS))
        )
        filters = [scored(_any(_has("label", label) for label in labels), 0) for labels in query.selection.filters]
        expired = tantivy.Query.range_query(SCHEMA, "expiry", FieldType.Float, 0.0, query.now, use_inverted_index=True)
        unwanted = [expired, tantivy.Query.term_set_query(SCHEMA, "key", [*hidden])]
        return tantivy.Query.boolean_query(
            [(Occur.Must, part) for part in (match, *filters)] + [(Occur.MustNot, part) for part in unwanted]
        )
