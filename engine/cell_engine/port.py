"""What the engine needs from a store: ordered reads, and a commit that is atomic and conditional."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

Row = tuple[bytes, bytes]
Writes = dict[bytes, bytes | None]  # None deletes the row.

SCAN_PAGE = 256


class Notice(NamedTuple):
    """How a change leaves its cell, for the workers that wait. A store that several nodes share passes it on."""

    address: bytes
    offered: str | None  # The act that a worker could take now, or "" if the cell is ready to run.
    timers: list[int]  # The times for which the change set timers.
    throttled: bool = False  # The turn freed a place under an act's limits, or was turned away for the lack of one.
    lent: bool = False  # A worker has just been given what is offered, so others get it only if that one goes silent.
    midway: bool = False  # No event ended and a worker stays with the cell, so those who wait need not look yet.


class FeedEntry(NamedTuple):
    """What a change adds to its tenant's feed. The store gives it a position, as feed.py describes."""

    address: bytes
    value: bytes
    is_permanent: bool  # No purge will look for it, so its block is not noted.


class Change(NamedTuple):
    expect: dict[bytes, bytes | None]  # What each key must hold now. None means that it must be absent.
    writes: Writes
    erase: Sequence[bytes] = ()  # Prefixes whose rows are all deleted. No write may fall under one of them.
    notice: Notice | None = None
    feed: Sequence[FeedEntry] = ()


class Stale(Exception):
    """Something that a change expected has moved. Nothing was written: decide again."""


class Reader(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        """The first `limit` rows with `start <= key < stop`, in key order."""


class Store(Reader, Protocol):
    def commit(self, change: Change) -> None:
        """Apply all of `change` or raise `Stale`. Reads see it at once; a crash may undo it until `sync`.

        The counts of groups change with it, as `groups.count_changes` says.
        """

    def sync(self) -> None:
        """Return once every commit so far is durable. Concurrent callers share one trip to the disk."""

    def feed_end(self) -> int:
        """A position such that reads from now on see every entry of the feed up to it that there will ever be."""

    def snapshot(self) -> AbstractContextManager[Reader]:
        """A view that later commits do not change."""

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        """Remove what was deleted under these prefixes from the store's files too."""

    def close(self) -> None: ...


def get_many(reader: Reader, wanted: list[bytes]) -> dict[bytes, bytes | None]:
    """Read several rows, in one round trip if the reader has a `get_many` of its own."""
    found = reader.get_many(wanted) if wanted and hasattr(reader, "get_many") else reader
    return {key: found.get(key) for key in wanted}


def past(prefix: bytes) -> bytes:
    """The first key after all that begin with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])


def rows(reader: Reader, prefix: bytes, start: bytes = b"", stop: bytes | None = None) -> Iterator[Row]:
    """Every row under `prefix`, from `prefix + start` and before `prefix + stop`."""
    return rows_between(reader, prefix + start, past(prefix) if stop is None else prefix + stop)


def rows_between(reader: Reader, start: bytes, stop: bytes, at_once: int = SCAN_PAGE) -> Iterator[Row]:
    """Every row with `start <= key < stop`, read a page at a time."""
    while start < stop and (page := reader.scan(start, stop, at_once)):
        yield from page
        if len(page) < at_once:
            return
        start, at_once = page[-1][0] + b"\0", min(2 * at_once, SCAN_PAGE)
