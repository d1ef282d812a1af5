"""The store port on PostgreSQL. What a commit returns from is durable, so `sync` has nothing left to do.

Callers that arrive during one round trip share the next: reads as one query, and commits as one transaction.
"""

import json
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from cell.stores.group import Group
from cell.stores.postgres.database import Database, Interrupted
from cell.stores.postgres.statements import Session, arrays, byte_array, integer_array
from cell_engine import keys
from cell_engine.port import Change, Notice, Reader, Row, Stale, past
from cell_model.errors import Error

MOST_LOCKS = 600  # a batch of 512 events fits, and ten nodes fit the server's default lock table
MOST_ALARMS_TOLD = 100  # a notification holds 8,000 bytes
# Some change may expect a row of these tables without writing it, so whoever writes one locks it too.
EXPECTED_TABLES = (keys.CODE, keys.LAST_CODE_USER, keys.PURGED, keys.ARRIVING)


class Ticket:
    __slots__ = ("answer", "question")

    def __init__(self, question: Any) -> None:
        self.question = question
        self.answer: Any = Ticket  # until it has been served


class Batcher:
    def __init__(self, serve: Callable[["deque[Ticket]", list[Ticket]], None]) -> None:
        """`serve` moves tickets from the queue to the list, and answers them."""
        self._queue: deque[Ticket] = deque()
        self._serve, self._group = serve, Group(self._flush)

    def ask(self, question: Any) -> Any:
        self._queue.append(ticket := Ticket(question))
        while ticket.answer is Ticket:
            self._group.join()
        if isinstance(ticket.answer, Error):
            raise type(ticket.answer)(str(ticket.answer))
        return ticket.answer

    def _flush(self) -> None:
        taken: list[Ticket] = []
        try:
            if self._queue:
                self._serve(self._queue, taken)
        except BaseException as error:
            for ticket in taken:
                ticket.answer = error if isinstance(error, Error) else Interrupted("a round trip was interrupted")
            if not isinstance(error, Error):
                raise


class PostgresStore:
    def __init__(self, url: str, create: bool = False) -> None:
        self.database = Database(url)
        self._reads, self._commits = Batcher(self._read), Batcher(self._write)
        try:
            self.database.prepare(create)
        except BaseException:
            self.database.close()
            raise

    def get(self, key: bytes) -> bytes | None:
        return self._reads.ask(key)  # type: ignore[no-any-return]

    def _read(self, queue: deque[Ticket], taken: list[Ticket]) -> None:
        taken += [queue.popleft() for _ in range(len(queue))]
        found = self.get_many([ticket.question for ticket in taken])
        for ticket in taken:
            ticket.answer = found.get(ticket.question)

    def get_many(self, wanted: list[bytes]) -> dict[bytes, bytes]:
        return dict(self.database.run(b"get", byte_array(wanted)))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        return self.database.run(b"scan", start, stop, limit.to_bytes(8))

    def commit(self, change: Change) -> None:
        if change.writes or change.erase:
            applied = self._commits.ask(change)
        else:
            applied = all(self.get(key) == value for key, value in change.expect.items())
        if not applied:
            raise Stale

    def _write(self, queue: deque[Ticket], taken: list[Ticket]) -> None:
        """All expectations are checked before any write, so a change that shares a key with another waits a turn."""
        guarded: set[bytes] = set()
        while queue:
            change = queue[0].question
            guards = {*change.expect, *(key for key in change.writes if key.startswith(EXPECTED_TABLES))}
            if taken and (guards & guarded or change.erase or len(guards) + len(guarded) > MOST_LOCKS):
                break
            taken.append(queue.popleft())
            guarded |= guards
        changes: list[Change] = [ticket.question for ticket in taken]
        locks = integer_array(sorted({zlib.crc32(key) >> 1 for key in guarded})) if len(guarded) <= MOST_LOCKS else None
        expected = [(n, *row) for n, change in enumerate(changes) for row in change.expect.items()]
        written = [(n, *row) for n, change in enumerate(changes) for row in change.writes.items()]
        erased = [(n, prefix, past(prefix)) for n, change in enumerate(changes) for prefix in change.erase]
        told = [(n, self._announce(change.notice)) for n, change in enumerate(changes) if change.notice]
        columns = [*arrays(expected, 3), *arrays(written, 3), *arrays(erased, 3), *arrays(told, 2)]
        stale = {int.from_bytes(number) for (number,) in self.database.run(b"commit", locks, *columns)}
        for number, ticket in enumerate(taken):
            ticket.answer = number not in stale

    def _announce(self, notice: Notice) -> bytes:
        """The board reads the alarms from the earliest that it is told of, so the later ones can be left out."""
        alarms = sorted(set(notice.timers))
        told = [notice.address.hex(), notice.offered, alarms[:MOST_ALARMS_TOLD]]
        return json.dumps(told).encode()

    def sync(self) -> None:
        pass

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with closing(self.database.connect()) as connection:
            with self.database.translating():
                connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            frozen = _Snapshot(self.database, Session(connection))
            frozen.get(b"")  # the snapshot is taken by the first query
            yield frozen

    def scrub(self, prefixes: Sequence[bytes]) -> None:
        """The rows are deleted. What the server's files still hold is its administrator's to clear."""

    def close(self) -> None:
        self.database.close()


class _Snapshot:
    def __init__(self, database: Database, session: Session) -> None:
        self._database, self._session = database, session

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, wanted: list[bytes]) -> dict[bytes, bytes]:
        with self._database.translating():
            return dict(self._session.run(b"get", byte_array(wanted)))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        with self._database.translating():
            return self._session.run(b"scan", start, stop, limit.to_bytes(8))
