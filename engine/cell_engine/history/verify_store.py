"""`verify` for many cells: each one's history, and then the rows that they share."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cell_engine import checks, feed, keys
from cell_engine.history.verify import Audit, require_count
from cell_engine.lists import groups
from cell_engine.port import Reader, rows
from cell_engine.programs.checking import verify_programs
from cell_engine.state import Cell
from cell_model import Chunks, digest, unpack
from cell_model.errors import Corrupt

COMMITS_BETWEEN_REPORTS = 1000
FEED_POSITION_BYTES = 8


class Totals(NamedTuple):
    cells: int
    commits: int
    carried: int
    in_python: int
    last: Cell | None


def cells_in(reader: Reader, scope: bytes) -> Iterator[Cell]:
    """The cells whose addresses begin with `scope`. Only their heads are loaded."""
    for key, head in rows(reader, keys.HEADS + scope):
        cell = Cell(key[len(keys.HEADS) :], reader)
        cell.restore(head)
        yield cell


def commit_meter(reader: Reader, scope: bytes, progress: Callable[[int, int], None] | None) -> Callable[[int], None]:
    """A function to call with each number of commits done, which tells `progress` now and then."""
    total = sum(cell.index + 1 for cell in cells_in(reader, scope)) if progress else 0
    done = told = 0

    def count(commits: int) -> None:
        nonlocal done, told
        done += commits
        if progress and (done - told >= COMMITS_BETWEEN_REPORTS or done == total):
            progress(told := done, total)

    return count


def verify_cells(reader: Reader, scope: bytes, head: str | None, progress: Callable[[int, int], None] | None) -> Totals:
    """Raises `Corrupt` at the first thing that is wrong, or if no history has the commit `head`."""
    noted = None if head is None else checks.id_prefix(checks.text(head, "a commit"), "a commit")
    tally: Counter[bytes] = Counter()
    lengths: dict[bytes, int] = {}  # How many commits each cell has, by its address.
    commits, carried, in_python, found, last = 0, 0, 0, False, None
    count = commit_meter(reader, scope, progress)
    for last in cells_in(reader, scope):
        audit = Audit(reader, last.address)
        found |= audit.run(noted, count)
        tally += audit.tally
        lengths[last.address] = last.index + 1
        commits, carried = commits + last.index + 1, carried + audit.carried
        in_python += audit.has_rounds
    verify_programs(reader, scope)
    if not scope:
        _check_shared_tables(reader, tally)
        _check_feed(reader, lengths)
    if head is not None and not found:
        raise Corrupt(f"commit {head} is not in the chain: that history was cut or rewritten, or is another cell's")
    return Totals(tally[keys.HEADS], commits, carried, in_python, last)


def _check_shared_tables(reader: Reader, tally: Counter[bytes]) -> None:
    """Each row that a history gives is there. What remains to be seen is that there are no others."""
    spent = sum(1 for _ in spent_nonces(reader, b""))
    for table in (keys.NAMES, keys.NONCES, keys.CODE_USERS, keys.WAITING, keys.MEMBERS, keys.FAULT_INDEX, keys.TIMERS):
        require_count(reader, table, tally[table] + spent * (table == keys.NONCES), "the store")
    members = Counter(key[: -groups.POSITION_BYTES] for key, _ in rows(reader, keys.MEMBERS))
    if members != groups.stored_counts(reader, b""):
        raise Corrupt("the store's counts of cells and operations are not what their histories give")
    for key, data in rows(reader, keys.CODE):
        if digest(data) != key[-keys.ID_BYTES :]:
            raise Corrupt(f"the code {key[-keys.ID_BYTES :].hex()} is damaged")


def _check_feed(reader: Reader, lengths: dict[bytes, int]) -> None:
    """The feed must name every commit once, and a cell's commits in order."""
    named: Counter[bytes] = Counter()
    for key, value in rows(reader, keys.FEED):
        try:
            entry = feed.read_entry(value)
            address = key[len(keys.FEED) : -FEED_POSITION_BYTES] + entry.cell
            if type(entry) is feed.Commits and address in lengths:
                is_sound, named[address] = entry.first == named[address], entry.last + 1
            else:
                is_sound = reader.get(keys.PURGED + address) is not None
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise Corrupt(f"the feed's row {key.hex()} is not what the histories give", row=key.hex())
    for address, length in lengths.items():
        if named[address] != length:
            id = address[-keys.ID_BYTES :].hex()
            raise Corrupt(f"the feed does not end at the head of cell {id}", cell=id)


def spent_nonces(reader: Reader, scope: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The nonce rows of purged cells, which no history accounts for any more."""
    if next(rows(reader, keys.PURGED + scope), None):
        for key, row in rows(reader, keys.NONCES + scope):
            space = key[len(keys.NONCES) : -keys.NONCE_DIGEST_BYTES]
            if reader.get(keys.PURGED + space + _cell_of(row)) is not None:
                yield key, row


def _cell_of(nonce_row: bytes) -> bytes:
    fields: Any = unpack(nonce_row, Chunks())
    return fields[0] if type(fields) is list and fields and type(fields[0]) is bytes else b""
