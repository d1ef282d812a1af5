"""A node on a store that others share. Its cache may be stale; its answers never are, as each checks the head."""

import json
import os
import select
import threading
import time
import zlib
from contextlib import closing, suppress

import psycopg

from cell.core.core import Core, Slot
from cell.core.request import Progress, Reply, Request
from cell.stores.postgres.database import LOCKS, Connection, Interrupted
from cell.stores.postgres.statements import byte_array
from cell.stores.postgres.store import PostgresStore
from cell_engine import keys
from cell_engine.port import Notice
from cell_model.errors import Busy, Error

PATIENCE_SECONDS = 60
CLOCK_SECONDS = 5.0
GATHERING_SECONDS = 0.002


class PostgresNode(Core):
    def __init__(self, store: PostgresStore, listen: bool) -> None:
        super().__init__(store, store.database.clock)
        self._database = store.database
        self._listener: threading.Thread | None = None
        if listen:
            self._stop_reader, self._stop_writer = os.pipe()
            self._listener = threading.Thread(
                target=self._listen, args=(self._subscribe(),), name="cell-notices", daemon=True
            )
            self._listener.start()

    def call(self, request: Request, progress: Progress | None = None) -> Reply:
        """A request that was cut off is sent again. Its id makes that harmless, whether or not it had committed."""
        deadline, pause = None, 0.005
        while True:
            try:
                return super().call(request, progress)
            except Interrupted as error:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise Busy(f"{error}, for {PATIENCE_SECONDS} seconds. Repeat the command, with its nonce") from None
            self.board.forget()  # a commit that did happen was not heard of
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def call_at_once(self, request: Request) -> None:
        """Everything here waits for the network."""

    def _run_long(self, address: bytes, slot: Slot) -> bool:
        """Without this, another node would take a live reservation for an interrupted one. The lock dies with us."""
        if slot.release:
            return False
        connection = self._database.connect()
        slot.release = connection.close
        with self._database.translating():
            connection.execute("SELECT pg_advisory_lock(%s, %s)", (LOCKS + 1, zlib.crc32(address) >> 1))
        return True

    def lend(self, addresses: list[bytes]) -> list[bytes]:
        lent = self._database.run(b"lend", byte_array([keys.HEADS + address for address in addresses]))
        return [key[len(keys.HEADS) :] for (key,) in lent]

    def reindex(self) -> None:
        super().reindex()
        self._database.run(b"notify", b"")

    # Hearing of commits

    def _subscribe(self) -> Connection:
        connection = self._database.connect()
        with self._database.translating():
            connection.execute("LISTEN cell")
        return connection

    def _listen(self, connection: Connection | None) -> None:
        while not self.board.closed:
            with suppress(Error, psycopg.Error):
                if connection is None:
                    connection = self._subscribe()
                    self.board.forget()  # notices are not kept for those who were away
                with closing(connection):
                    self._receive(connection)
            connection = None
            time.sleep(0 if self.board.closed else 0.2)

    def _receive(self, connection: Connection) -> None:
        clock_read = time.monotonic()
        connection.add_notify_handler(lambda notification: self._hear(notification.payload))
        waiting = select.poll()
        for fd in (connection.fileno(), self._stop_reader):
            waiting.register(fd, select.POLLIN)
        while not self.board.closed:
            waiting.poll(CLOCK_SECONDS * 1000)
            connection.pgconn.consume_input()
            while notification := connection.pgconn.notifies():
                self._hear(notification.extra.decode())
            if time.monotonic() > clock_read + CLOCK_SECONDS:
                self._database.read_clock(connection)
                clock_read = time.monotonic()
            time.sleep(GATHERING_SECONDS)  # under load, waking for each notice would cost more than the commits

    def _hear(self, payload: str) -> None:
        """Our own notices count too: they come in the order of the commits, so a late one never has the last word."""
        try:
            address, offered, alarms = json.loads(payload)
            self.board.hear(Notice(bytes.fromhex(address), offered, alarms), changed=True)
        except (TypeError, ValueError):  # an empty one: rows came or went without a turn
            self.board.forget()

    def close(self) -> None:
        self.board.close()
        if self._listener and self._listener.is_alive():
            os.write(self._stop_writer, b"!")
            self._listener.join()
            os.close(self._stop_reader)
            os.close(self._stop_writer)
        super().close()
