"""Telling the other nodes of commits, so that their idle workers and waiting callers wake.

`NOTIFY` holds a server-wide lock until its transaction is flushed, so inside commits it would make all the nodes
take turns. Notices are therefore sent afterwards, in batches, and they are only hints: one may be late, or lost
with its node. To bound that delay, each commit leaves a reminder in an unlogged table, which its announcement
deletes. A listener that finds an old reminder tells everyone to read the store's indexes again.
"""

import json
import os
import select
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import NamedTuple

import psycopg

from cell.backoff import delays
from cell.stores.postgres import statements
from cell.stores.postgres.database import Database
from cell.stores.postgres.session import Session
from cell.stores.postgres.statements import byte_array
from cell_engine.port import Notice, past
from cell_model.errors import Error

REMINDERS = b"!"  # The other keys in `cell.loans` are those of heads.
SWEEP_SECONDS = 2.0  # This is both how often a listener looks for old reminders, and the age that counts as old.
# Under load, sending or hearing each notice by itself would cost more than the commits do.
SENDING_PAUSE_SECONDS = 0.005
GATHERING_SECONDS = 0.002
MOST_TIMERS_TOLD = 100  # A notification holds 8,000 bytes.
CELLS_REMEMBERED = 10_000
READ_AGAIN = b""  # This payload tells every node to read the indexes again.


class Announcement(NamedTuple):
    """The notices of one transaction."""

    notices: list[Notice]
    committed_at: int  # It is in microseconds by the server's clock, and orders the notices of one cell.
    reminder: bytes


def new_reminder() -> bytes:
    return REMINDERS + os.urandom(12)


def _encode(notice: Notice, committed_at: int) -> bytes:
    # A node reads the timers on from the earliest that it is told of, so the later ones can be left out.
    timers = sorted(set(notice.timers))[:MOST_TIMERS_TOLD]
    return json.dumps([notice.address.hex(), notice.offered, timers, committed_at, notice.lent]).encode()


def _decode(payload: str) -> tuple[Notice, int]:
    address, offered, timers, committed_at, lent = json.loads(payload)
    return Notice(bytes.fromhex(address), offered, timers, lent=lent), committed_at


class Announcer:
    """Sends notices from a thread of its own, which starts with the first of them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: SimpleQueue[Announcement | None] = SimpleQueue()  # None asks the thread to end.
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def announce(self, announcement: Announcement) -> None:
        """Only one thread at a time may call this."""
        self._queue.put(announcement)
        if self._thread is None:
            thread = threading.Thread(target=self._send_batches, name="cell-announcer", daemon=True)
            with suppress(RuntimeError):  # The interpreter is exiting. The commit stands, and has its reminder.
                thread.start()
                self._thread = thread

    def announce_unknown_changes(self) -> None:
        """Tell every node that rows came or went without a notice."""
        self._database.run(statements.ANNOUNCE, byte_array([READ_AGAIN]), byte_array([]))

    def _send_batches(self) -> None:
        while True:
            taken = [self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))]
            if batch := [announcement for announcement in taken if announcement]:
                payloads = [_encode(notice, each.committed_at) for each in batch for notice in each.notices]
                reminders = [each.reminder for each in batch]
                with suppress(Error):  # The reminders then stay, and a listener will find them.
                    self._database.run(statements.ANNOUNCE, byte_array(payloads), byte_array(reminders))
            if None in taken:
                return
            self._closing.wait(SENDING_PAUSE_SECONDS)

    def close(self) -> None:
        """Send what is left."""
        if self._thread and self._thread.is_alive():
            self._queue.put(None)
            self._closing.set()
            self._thread.join()


class Listener:
    """Hears the notices of every node, this one included, on a thread and a connection of its own.

    It calls `hear` with each notice, and `read_again` when some may have been missed. It also keeps the database's
    clock fresh.
    """

    def __init__(self, database: Database, hear: Callable[[Notice], None], read_again: Callable[[], None]) -> None:
        self._database = database
        self._hear = hear
        self._read_again = read_again
        # For each cell, this has the time of the latest commit that was heard of, and what that left on offer.
        self._latest: OrderedDict[bytes, tuple[int, str | None]] = OrderedDict()
        self._closing = threading.Event()
        session = self._subscribe()
        self._stop_reader, self._stop_writer = os.pipe()
        self._thread = threading.Thread(target=self._listen, args=(session,), name="cell-notices", daemon=True)
        self._thread.start()

    def _subscribe(self) -> Session:
        session = self._database.connect()
        try:
            with self._database.translating_errors():
                session.connection.execute("LISTEN cell")
        except BaseException:
            session.close()
            raise
        return session

    def _listen(self, session: Session | None) -> None:
        while session:
            with suppress(Error, psycopg.Error), closing(session):
                self._receive(session)
            session = self._subscribe_again()

    def _subscribe_again(self) -> Session | None:
        pauses = delays(0.05, 1.0)
        while not self._closing.wait(next(pauses)):
            with suppress(Error):
                session = self._subscribe()
                self._latest.clear()  # Another server may have another clock.
                self._read_again()  # The server keeps no notices for those who were away.
                return session
        return None

    def _receive(self, session: Session) -> None:
        connection = session.connection
        connection.add_notify_handler(lambda notification: self._handle(notification.payload))
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        poller.register(self._stop_reader, select.POLLIN)
        next_sweep = time.monotonic() + SWEEP_SECONDS
        while not self._closing.is_set():
            if time.monotonic() >= next_sweep:
                self._database.read_clock(connection)
                self._sweep()
                next_sweep = time.monotonic() + SWEEP_SECONDS
            connection.pgconn.consume_input()
            while notification := connection.pgconn.notifies():
                self._handle(notification.extra.decode())
            self._closing.wait(GATHERING_SECONDS)
            poller.poll(max(next_sweep - time.monotonic(), 0) * 1000)

    def _sweep(self) -> None:
        oldest_ms = round(SWEEP_SECONDS * 1000)
        with suppress(Error):  # The next sweep, or another node's, will do as well.
            self._database.run(statements.SWEEP, REMINDERS, past(REMINDERS), oldest_ms.to_bytes(4))

    def _handle(self, payload: str) -> None:
        try:
            notice, committed_at = _decode(payload)
        except (TypeError, ValueError):  # It is READ_AGAIN, or comes from another version.
            self._read_again()
            return
        # Two nodes can announce a cell's commits out of order, and the later commit says what is on offer.
        latest_at, offered = self._latest.pop(notice.address, (0, None))
        if committed_at >= latest_at:
            latest_at, offered = committed_at, notice.offered
        self._latest[notice.address] = latest_at, offered
        if len(self._latest) > CELLS_REMEMBERED:
            self._latest.popitem(last=False)
        self._hear(notice._replace(offered=offered, lent=notice.lent and committed_at == latest_at))

    def close(self) -> None:
        if self._thread.is_alive():  # In a forked child it is not.
            self._closing.set()
            os.write(self._stop_writer, b"!")
            self._thread.join()
            os.close(self._stop_reader)
            os.close(self._stop_writer)
