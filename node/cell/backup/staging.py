"""Bringing whole histories into a store, all or nothing.

A cell does not exist until its head does. So the bulk of a long history is written ahead, out of sight, and one
last commit adds the heads and all that other cells can see (names, nonces, timers), provided that none of it
has been taken meanwhile. An `IMPORTING` row claims the space that is written ahead; the next import of that cell
clears it if this one dies.
"""

from typing import Any, Self

from cell.backup.programs import StagedPrograms
from cell_engine import feed, keys
from cell_engine.code import store_code
from cell_engine.commands.base import Holder
from cell_engine.history.importing import adopt_commit, code_named_in, quarantine
from cell_engine.history.verify import MOST_PROVEN
from cell_engine.port import Change, FeedEntry, Stale
from cell_engine.rules.terms import require_within_terms
from cell_engine.turn import Turn, load
from cell_model import digest
from cell_model.errors import Conflict, Corrupt
from cell_rune import Program

AHEAD_BYTES = 16 << 20
MOST_LISTED = 1000
UNCHANGED = "Nothing was imported"


class StagedImport:
    """Call `begin`, `add_chunks` and `add_commit` for each cell, and then `finish`, inside a `with` block."""

    def __init__(self, holder: Holder, request: str, how: str, confined: bool = False) -> None:
        self.code: dict[bytes, bytes] = {}  # All the code that the histories may use, by particle.
        self._holder, self._store, self._request, self._how = holder, holder.store, request, how
        self._confined = confined  # The cells must then be within their tenant's terms.
        self.final = Change({}, {})  # The change that makes all the cells visible at once.
        self.programs = StagedPrograms(self._store, self.final, self._code, confined)
        self._feed: list[FeedEntry] = []
        self._bulk: dict[bytes, bytes | None] = {}  # Rows of new cells, which can be written ahead of their heads.
        self._bulk_bytes = 0
        self._claimed: set[bytes] = set()  # The addresses whose `IMPORTING` row is ours.
        self._unclaimed: list[bytes] = []  # The addresses of new cells for which nothing is written yet.
        self._seen: set[bytes] = set()
        self._programs: set[bytes] = set()  # The programs that are known to decode.
        self._turn: Turn | None = None
        self._counts = {"cells": 0, "commits": 0, "unchanged": 0}
        self._paused: list[str] = []
        self._imported: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Take back what was written ahead, unless it has become visible."""
        mine = [a for a in self._claimed if self._store.get(keys.IMPORTING + a) == self._request.encode()]
        if mine:
            self._store.commit(Change({}, {keys.IMPORTING + a: None for a in mine}, [keys.OWNED + a for a in mine]))

    # One cell

    def begin(self, address: bytes, head: tuple[int, bytes] | None) -> None:
        """Start on a cell whose history ends at `head`, if that is known."""
        self.end()
        cell = load(address, self._store)
        if address in self._seen:
            raise Corrupt(f"cell {cell.hex} is there twice")
        if self._store.get(keys.PURGED + address) is not None:
            raise Conflict(f"cell {cell.hex} was purged here, and its id stays spent. {UNCHANGED}")
        self._seen.add(address)
        self.final.expect[keys.PURGED + address] = None
        self._turn, self._head, self._proven = Turn(cell, self._store, 0, self._request), head, set[bytes]()
        self._stored_index, self._index, self._last_commit = cell.index, -1, b""
        self._used: set[bytes] = set()  # The code that the new commits name.
        if cell.stored is None:
            self._unclaimed.append(address)
            if self._store.get(keys.IMPORTING + address) is not None:
                self._claim()  # This clears what an interrupted import left, which is no part of this history.

    def add_chunks(self, chunks: list[bytes]) -> None:
        fresh = self._current().cell.chunks.fresh
        for data in chunks:
            fresh[digest(data)] = data
        self._flush_if_full(sum(map(len, chunks)))

    def add_commit(self, data: bytes) -> None:
        """Check and fold the next commit. If the store has one at that index already, it must be the same."""
        turn = self._current()
        if self._index < self._stored_index:
            if turn.get(keys.commit(turn.cell.address, self._index + 1)) != data:
                raise Conflict(
                    f"cell {turn.cell.hex} has another history here from commit {self._index + 1} on, "
                    f"as it does once an import has paused it. {UNCHANGED}; use a fresh store"
                )
        else:
            if len(self._proven) > MOST_PROVEN:
                self._proven.clear()
            self._used.update(code_named_in(adopt_commit(turn, data, self._proven)))
            self._counts["commits"] += 1
        self._index, self._last_commit = self._index + 1, data
        self._flush_if_full(len(data) + 300)

    def end(self, lost_commits: bool = False) -> None:
        """Finish the current cell. It is paused if it has work in flight, or may have lost commits."""
        turn, self._turn = self._turn, None
        if turn is None:
            return
        cell = turn.cell
        if self._index < 0 or self._head not in (None, (self._index, digest(self._last_commit))):
            raise Corrupt(f"the history of cell {cell.hex} does not end at its head")
        if self._index <= self._stored_index:
            self._counts["unchanged"] += 1
            return
        if self._confined:
            require_within_terms(turn)
        if cell.program:
            self.programs.adopt(cell, self._used, may_be_lost=self._head is None)
        turn.now = self._holder.clock()
        if quarantine(turn, self._how, lost_commits):
            self._paused.append(cell.hex)
        self._counts["cells"] += 1
        if len(self._imported) < MOST_LISTED:
            self._imported.append(cell.hex)
        for code in (cell.code, cell.current and cell.current.code):
            if code and code.program and code.program not in self._programs:
                Program.decode(self._code(code.program))
                self._programs.add(code.program)
        is_new = cell.stored is None
        change = turn.change()
        turn.writes, turn.expect = change.writes, change.expect
        self._feed += change.feed
        self._sort_writes(turn, is_new)

    def _current(self) -> Turn:
        if self._turn is None:
            raise Corrupt("it has commits or chunks that belong to no cell")
        return self._turn

    def _code(self, particle: bytes) -> bytes:
        if particle not in self.code:
            raise Corrupt(f"the code {particle.hex()} is missing")
        return self.code[particle]

    # Sorting rows into those written ahead and those written last

    def _sort_writes(self, turn: Turn, is_new: bool) -> None:
        cell, final, own_code = turn.cell, self.final, turn.cell.prefix + keys.OWN_CODE
        for key in [key for key in turn.writes if key.startswith(own_code)]:
            store_code(turn, key[len(own_code) :], self._code(key[len(own_code) :]))
        final.expect.update(turn.expect)
        for key, value in turn.writes.items():
            if key[:1] == keys.OWNED and is_new:
                self._bulk[key] = value
                continue
            if key[:1] in (keys.NONCES, keys.NAMES):
                held = final.writes.get(key) or final.expect.setdefault(key, self._store.get(key))
                if held is not None and cell.id not in held:
                    what = "a nonce" if key[:1] == keys.NONCES else f"the name {cell.name!r}"
                    raise Conflict(f"{what} of cell {cell.hex} belongs to another cell here. {UNCHANGED}")
            final.writes[key] = value
        turn.writes, turn.expect = {}, {}

    def _flush_if_full(self, size: int) -> None:
        self._bulk_bytes += size
        if self._bulk_bytes < AHEAD_BYTES:
            return
        turn = self._current()
        if turn.cell.stored is None:
            cell = turn.cell
            self._sort_writes(turn, True)
            self._bulk |= {cell.prefix + keys.CHUNKS + particle: data for particle, data in cell.chunks.fresh.items()}
            cell.chunks.fresh.clear()
        self._claim()
        self._commit(Change(self._claims(self._bulk), self._bulk))
        self._store.sync()
        self._bulk, self._bulk_bytes = {}, 0

    def _claim(self) -> None:
        """Reserve the new cells' addresses, so that nobody creates or imports them while we write ahead."""
        fresh, self._unclaimed = self._unclaimed, []
        leftovers = [keys.OWNED + a for a in fresh if self._store.get(keys.IMPORTING + a) is not None]
        claims: dict[bytes, bytes | None] = {keys.IMPORTING + a: self._request.encode() for a in fresh}
        self._commit(Change({keys.HEADS + a: None for a in fresh}, claims, leftovers))
        self._claimed.update(fresh)

    def _claims(self, rows: dict[bytes, bytes | None]) -> dict[bytes, bytes | None]:
        """What a change must expect before it writes these rows: that their cells are still reserved for us."""
        owners = {key[1 : key.index(b"\0") + 1 + keys.ID_BYTES] for key in rows}
        return {keys.IMPORTING + address: self._request.encode() for address in owners}

    def _commit(self, change: Change) -> None:
        try:
            self._store.commit(change)
        except Stale:
            raise Conflict(f"another command took one of its cells, names or nonces meanwhile. {UNCHANGED}") from None

    # What purged cells leave behind

    def keep_purged(self, address: bytes) -> None:
        if address in self._seen or self._store.get(keys.HEADS + address) is not None:
            cell = address[-keys.ID_BYTES :].hex()
            raise Conflict(f"cell {cell} is purged in the bundle and not here; purge it first. {UNCHANGED}")
        self.final.expect[keys.HEADS + address] = None
        if (key := keys.PURGED + address) not in self.final.writes and self._store.get(key) is None:
            self.final.expect[key] = None
            self._feed.append(feed.removal_entry(address))
        self.final.writes[key] = b""

    def keep_spent(self, place: bytes, cell: bytes, row: bytes) -> None:
        key, final = keys.NONCES + place, self.final
        if keys.PURGED + place[: -keys.NONCE_DIGEST_BYTES] + cell not in final.writes:
            raise Corrupt("a spent nonce belongs to no purged cell")
        held = final.writes.get(key) or final.expect.setdefault(key, self._store.get(key))
        if held is not None and cell not in held:
            raise Conflict(f"a nonce of the purged cell {cell.hex()} belongs to another cell here. {UNCHANGED}")
        final.writes[key] = row

    def finish(self) -> dict[str, Any]:
        self.end()
        expect, writes = self.final.expect, self.final.writes
        expect |= {keys.IMPORTING + address: None for address in self._unclaimed}
        for address in self._claimed:
            expect[keys.IMPORTING + address], writes[keys.IMPORTING + address] = self._request.encode(), None
        writes |= self._bulk
        self._commit(Change(expect, writes, feed=self._feed))
        self._holder.reindex()
        return self._counts | {"programs": self.programs.added, "imported": self._imported, "paused": self._paused}
