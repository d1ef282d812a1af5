"""The store port on PostgreSQL.

Callers that arrive during one round trip share the next: reads as one query, and commits as one transaction.
A commit is on the primary's disk when it returns, so `sync` has only the standby to see to.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from cell.stores.postgres import schema, statements
from cell.stores.postgres.batching import Batcher
from cell.stores.postgres.database import Database
from cell.stores.postgres.notices import Announcement, Announcer, new_reminder
from cell.stores.postgres.replication import Replication
from cell.stores.postgres.session import Result, Session
from cell.stores.postgres.statements import byte_array, column_arrays, integer_array
from cell.stores.postgres.upgrading import upgrade
from cell_engine import keys
from cell_engine.port import Change, Reader, Row, Stale, past

MOST_LOCKS = 600  # A batch of 512 events fits, and ten nodes fit the server's default lock table.
# Some change may expect a row of these tables without writing it, so whoever writes one locks it too.
EXPECTED_TABLES = (keys.CODE, keys.LAST_CODE_USER, keys.PURGED, keys.IMPORTING, keys.PROGRAMS)
LONG_RUN_LOCKS = schema.LOCK_SPACE + 1


class _Found(NamedTuple):
    """What a read gave."""

    rows: dict[bytes, bytes]
    doubted_server: str | None  # This names the server if its standby may lack some of what was read.


class _Committed(NamedTuple):
    """What became of a change."""

    is_stale: bool
    doubted_server: str | None


class PostgresStore:
    def __init__(self, url: str, create: bool = False) -> None:
        self.database = Database(url)
        self.announcer = Announcer(self.database)
        self._replication = Replication(self.database)
        self._reads = Batcher(self._read_batch)
        self._commits = Batcher(self._commit_batch, _count_compatible)
        try:
            if schema.prepare(self.database, create) != schema.CURRENT:
                upgrade(self.database, self)
        except BaseException:
            self.database.close()
            raise

    # Reading

    def get(self, key: bytes) -> bytes | None:
        return self._see(self._reads.ask(key)).get(key)

    def _read_batch(self, wanted: list[bytes]) -> list[_Found]:
        return [_found(self.database.run(statements.GET, byte_array(wanted)))] * len(wanted)

    def get_many(self, wanted: list[bytes]) -> dict[bytes, bytes]:
        return self._see(_found(self.database.run(statements.GET, byte_array(wanted))))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        return [*self._see(_found(self.database.run(statements.SCAN, start, stop, limit.to_bytes(8)))).items()]

    def feed_end(self) -> int:
        ((position,),) = self.database.run(statements.FEED_END).rows
        return int.from_bytes(position)

    def _see(self, found: _Found) -> dict[bytes, bytes]:
        if found.doubted_server:
            self._replication.doubt(found.doubted_server)
        return found.rows

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with closing(self.database.connect()) as session:
            with self.database.translating_errors():
                session.connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                self._see(_found(session.run(statements.GET, byte_array([]))))  # The first query takes the snapshot.
            self.sync()  # An export must not write out what the standby lacks.
            yield _Snapshot(self.database, session)

    # Writing

    def commit(self, change: Change) -> None:
        if change.writes or change.erase or change.feed:
            is_stale, doubted_server = self._commits.ask(change)
            if doubted_server:
                self._replication.doubt(doubted_server)
        else:
            is_stale = any(self.get(key) != value for key, value in change.expect.items())
        if is_stale:
            raise Stale

    def _commit_batch(self, changes: list[Change]) -> list[_Committed]:
        guarded = set().union(*map(_guarded_keys, changes))
        locks = integer_array(_locks(guarded, changes)) if len(guarded) <= MOST_LOCKS else None
        numbered = [*enumerate(changes)]
        expected = [(number, key, value) for number, change in numbered for key, value in change.expect.items()]
        written = [(number, key, value) for number, change in numbered for key, value in change.writes.items()]
        erased = [(number, prefix, past(prefix)) for number, change in numbered for prefix in change.erase]
        columns = (*column_arrays(expected), *column_arrays(written), *column_arrays(erased), *_feed_columns(changes))
        reminder = new_reminder() if any(change.notice for change in changes) else None

        mark = self._replication.mark()
        result = self.database.run(statements.COMMIT, locks, *columns, reminder)
        ((stale_numbers, committed_at),) = result.rows
        stale = {int(number) for number in stale_numbers.split()}

        # Only a transaction that stored a row is sure to have written to the log, and so waited for the standby.
        if not result.warned and any(value is not None and number not in stale for number, _, value in written):
            self._replication.settle(mark, result.server)
        if reminder:
            notices = [change.notice for number, change in numbered if change.notice and number not in stale]
            self.announcer.announce(Announcement(notices, int.from_bytes(committed_at), reminder))
        doubted_server = result.server if result.warned else None
        return [_Committed(number in stale, doubted_server) for number, _ in numbered]

    def sync(self) -> None:
        self._replication.confirm()

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        """The rows are deleted already. What the server's files still hold is its administrator's to clear."""
        self.database.run(statements.FORGET_LOANS, byte_array(prefixes))

    # Sharing work with other nodes

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        """Return those of these cells that no worker on any node has just been offered, and mark them as offered."""
        lent = self.database.run(statements.LEND, byte_array([keys.HEADS + address for address in addresses]))
        return [key.removeprefix(keys.HEADS) for (key,) in lent.rows]

    def lock_cell(self, address: bytes) -> Callable[[], None]:
        """Wait until no other node has this cell locked, and return what unlocks it. The lock dies with the process."""
        session = self.database.connect()
        try:
            with self.database.translating_errors():
                session.run(statements.LOCK, LONG_RUN_LOCKS.to_bytes(4), _lock_id(address).to_bytes(4))
        except BaseException:
            session.close()
            raise
        return session.close

    def close(self) -> None:
        self.database.hurry()
        self.announcer.close()
        self.database.close()


class _Snapshot:
    def __init__(self, database: Database, session: Session) -> None:
        self._database = database
        self._session = session

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, wanted: list[bytes]) -> dict[bytes, bytes]:
        with self._database.translating_errors():
            return _found(self._session.run(statements.GET, byte_array(wanted))).rows

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._database.translating_errors():
            return [*_found(self._session.run(statements.SCAN, start, stop, limit.to_bytes(8))).rows.items()]


def _found(result: Result) -> _Found:
    rows = dict(result.rows)
    if None not in rows:
        return _Found(rows, None)
    del rows[None]  # This row says that the server requires a standby.
    return _Found(rows, result.server)


def _feed_columns(changes: list[Change]) -> tuple[bytes, ...]:
    """For each entry: its change's number, its value, and the keys of its row and its block, short of the position."""
    entries = [(number, entry) for number, change in enumerate(changes) for entry in change.feed]
    return (
        integer_array([number for number, _ in entries]),
        byte_array([entry.value for _, entry in entries]),
        byte_array([keys.FEED + keys.space_of(entry.address) for _, entry in entries]),
        byte_array([None if entry.is_permanent else keys.FEED_BLOCKS + entry.address for _, entry in entries]),
    )


def _lock_id(key: bytes) -> int:
    """Keys share the positive 32-bit numbers. Two that collide only take turns."""
    return zlib.crc32(key) >> 1


def _locks(guarded: set[bytes], changes: list[Change]) -> list[int]:
    """Return the locks to take, in the order in which everyone does. A shared one is given as its complement."""
    exclusive = set(map(_lock_id, guarded))
    shared = {_lock_id(key) for change in changes for key in change.expect if key not in guarded}
    return [lock if lock in exclusive else ~lock for lock in sorted(exclusive | shared)]


def _guarded_keys(change: Change) -> set[bytes]:
    """Every birth expects its program's row, so that is locked only against those who write it."""
    expected = (key for key in change.expect if not key.startswith(keys.PROGRAMS))
    return {*expected, *(key for key in change.writes if key.startswith(EXPECTED_TABLES))}


def _count_compatible(changes: list[Change]) -> int:
    """How many of the first changes can share a transaction.

    It checks all expectations before any write, so a change that shares a key with an earlier one waits for the next.
    """
    if len(changes) == 1:
        return 1
    guarded: set[bytes] = set()
    for count, change in enumerate(changes):
        wanted = _guarded_keys(change)
        overlaps = not (guarded.isdisjoint(wanted) and guarded.isdisjoint(change.expect))
        if count and (overlaps or change.erase or len(wanted) + len(guarded) > MOST_LOCKS):
            return count
        guarded |= wanted
    return len(changes)
