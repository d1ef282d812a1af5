"""The statements that a node runs all the time, prepared once on each connection.

They go through psycopg's libpq layer with their parameters already in binary, and give only `bytea` columns.
Its cursors would spend more time adapting a commit's arrays than the server spends committing them.
"""

import struct
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import errors, pq

BYTEA, INTEGER, BINARY = 17, 23, 1
NULL = b"\xff\xff\xff\xff"

STATEMENTS = {
    b"get": b"SELECT key, value FROM cell.rows WHERE key = ANY ($1::bytea[])",
    b"scan": b"SELECT key, value FROM cell.rows WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3::bigint",
    b"commit": b"SELECT int4send(unnest(cell.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)))",
    b"notify": b"SELECT pg_notify('cell', convert_from($1, 'UTF8'))::text::bytea",
    # A head that is being committed is skipped: its notice will follow. A loan holds for one head and one second.
    b"lend": b"""
        WITH unhurried AS (SELECT set_config('synchronous_commit', 'off', true)), free AS (
            SELECT key, sha256(value) AS head FROM cell.rows WHERE key = ANY ($1::bytea[])
            ORDER BY key FOR NO KEY UPDATE SKIP LOCKED
        )
        INSERT INTO cell.loans AS loan SELECT key, head, clock_timestamp() + '1 second' FROM free, unhurried
        ON CONFLICT (key) DO UPDATE SET head = excluded.head, until = excluded.until
        WHERE loan.until < clock_timestamp() OR loan.head <> excluded.head
        RETURNING key
    """,
}


class Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection, self.close = connection, connection.close
        self._prepared: set[bytes] = set()

    def run(self, name: bytes, *parameters: bytes | None) -> list[Any]:
        link = self.connection.pgconn
        if name not in self._prepared:
            _checked(link.prepare(name, STATEMENTS[name]))
            self._prepared.add(name)
        result = _checked(link.exec_prepared(name, parameters, [BINARY] * len(parameters), BINARY))  # type: ignore[arg-type]
        columns = [[result.get_value(row, column) for row in range(result.ntuples)] for column in range(result.nfields)]
        return list(zip(*columns, strict=True))


def _checked(result: pq.abc.PGresult) -> pq.abc.PGresult:
    if result.status in (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK):
        return result
    if result.error_field(pq.DiagnosticField.SQLSTATE) is None:  # libpq's own: the connection has gone
        raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
    raise errors.error_from_result(result)


def byte_array(items: Sequence[bytes | None], kind: int = BYTEA) -> bytes:
    header = struct.pack(">5i", 1, None in items, kind, len(items), 1)
    return header + b"".join([NULL if item is None else len(item).to_bytes(4) + item for item in items])


def integer_array(items: Sequence[int]) -> bytes:
    return byte_array([item.to_bytes(4) for item in items], INTEGER)


def arrays(rows: Sequence[tuple[Any, ...]], width: int) -> list[bytes]:
    """Rows of a change's number and then some bytes, as one array for each column."""
    numbers, *others = zip(*rows, strict=True) if rows else [()] * width
    return [integer_array(numbers), *map(byte_array, others)]
