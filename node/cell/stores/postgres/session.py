"""One connection to the server, and how statements run on it.

They go through psycopg's libpq layer with their parameters already in binary, because its cursors would spend more
time adapting a commit's arrays than the server spends committing them. Waiting is done here rather than inside
libpq, where Ctrl-C could not end it.
"""

import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, pq

from cell.stores.postgres.statements import Statement

Connection = psycopg.Connection[tuple[Any, ...]]

CHECK_EVERY_MS = 100
CANCEL_SECONDS = 2.0
SUCCESS = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)


class Result(NamedTuple):
    rows: list[tuple[Any, ...]]
    server: str  # It names the server that answered, and changes with each restart or failover.
    warned: bool  # A warning is the only sign that a commit's wait for the standby was cancelled.


class Session:
    def __init__(self, connection: Connection, server: str, still_waiting: Callable[[float], None]) -> None:
        """`still_waiting` is told now and then for how many seconds a statement has waited, and raises to give up."""
        self.connection = connection
        self._server = server
        self._still_waiting = still_waiting
        self._prepared: set[bytes] = set()
        self._warnings: list[errors.Diagnostic] = []
        self._socket = connection.fileno()
        self._poller = select.poll()
        connection.add_notice_handler(self._warnings.append)

    def run(self, statement: Statement, *parameters: bytes | None) -> Result:
        """Run a statement. If it raises, the session must be closed."""
        pgconn = self.connection.pgconn
        if statement.name not in self._prepared:
            pgconn.send_prepare(statement.name, statement.sql)
            self._receive()
            self._prepared.add(statement.name)
        self._warnings.clear()
        formats = [pq.Format.BINARY] * len(parameters)
        pgconn.send_query_prepared(statement.name, list(parameters), formats, result_format=pq.Format.BINARY)
        result = self._receive()
        columns = [[result.get_value(row, column) for row in range(result.ntuples)] for column in range(result.nfields)]
        return Result(list(zip(*columns, strict=True)), self._server, bool(self._warnings))

    def _receive(self) -> pq.abc.PGresult:
        pgconn = self.connection.pgconn
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        results: list[pq.abc.PGresult] = []
        while True:  # An error in the commit itself comes as a second result, after the rows.
            while pgconn.is_busy():
                self._wait(select.POLLIN)
            if (result := pgconn.get_result()) is None:
                return results[0]
            if result.status not in SUCCESS:
                raise _error_of(result)
            results.append(result)

    def _wait(self, events: int) -> None:
        started = time.monotonic()
        self._poller.register(self._socket, events)
        try:
            while not self._poller.poll(CHECK_EVERY_MS):
                self._still_waiting(time.monotonic() - started)
        except BaseException:
            # A server that waits for a lock does not notice a closed connection, and would run the statement later.
            with suppress(psycopg.Error):
                self.connection.cancel_safe(timeout=CANCEL_SECONDS)
            raise
        self.connection.pgconn.consume_input()

    def close(self) -> None:
        self.connection.close()


def _error_of(result: pq.abc.PGresult) -> psycopg.Error:
    if result.error_field(pq.DiagnosticField.SQLSTATE) is None:  # It is libpq's own error: the connection has gone.
        return psycopg.OperationalError(result.error_message.decode(errors="replace"))
    return errors.error_from_result(result)
