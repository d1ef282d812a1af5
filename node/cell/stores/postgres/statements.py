"""The statements that a node runs all the time, and the binary form of their parameters.

Every column that they give is read as bytes.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

BYTEA_TYPE = 17
INTEGER_TYPE = 23
NULL_ELEMENT = b"\xff\xff\xff\xff"


class Statement(NamedTuple):
    """SQL that each connection prepares once, under this name."""

    name: bytes
    sql: bytes


# A read ends with a row of nulls if the server requires a synchronous standby; see replication.py. That setting
# can change at any moment, so it is asked for with each read.
_STANDBY_ROW = b" UNION ALL SELECT NULL, NULL WHERE current_setting('synchronous_standby_names') <> ''"

GET = Statement(b"get", b"SELECT key, value FROM cell.rows WHERE key = ANY ($1::bytea[])" + _STANDBY_ROW)

SCAN = Statement(
    b"scan",
    b"(SELECT key, value FROM cell.rows WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3::bigint)" + _STANDBY_ROW,
)

# It gives the numbers of the stale changes, and the time. The cells are still locked when the clock is read, so the
# time orders each cell's commits. $15 is the key of the reminder that notices.py describes, or null.
COMMIT = Statement(
    b"commit",
    b"""
    WITH reminder AS (
        INSERT INTO cell.loans SELECT $15::bytea, '', clock_timestamp() WHERE $15::bytea IS NOT NULL
    )
    SELECT array_to_string(stale, ' '), clock_timestamp()
    FROM cell.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) AS stale
    """,
)

FEED_END = Statement(b"feed_end", b"SELECT cell.feed_end()")

# A transaction waits for the standby only if it wrote to the write-ahead log. This writes there and to no table.
AWAIT_STANDBY = Statement(b"await_standby", b"SELECT pg_logical_emit_message(true, 'cell', '')")

ANNOUNCE = Statement(
    b"announce",
    b"""
    WITH done AS (DELETE FROM cell.loans WHERE key = ANY ($2::bytea[]))
    SELECT set_config('synchronous_commit', 'off', true), count(pg_notify('cell', convert_from(payload, 'UTF8')))
    FROM unnest($1::bytea[]) AS payload
    """,
)

# If any reminder between the keys $1 and $2 is older than $3 milliseconds, it sends everyone an empty notice.
# It also deletes the loans that have run out, whose keys come after those.
SWEEP = Statement(
    b"sweep",
    b"""
    WITH overdue AS (
        DELETE FROM cell.loans WHERE key >= $1 AND key < $2 AND until < now() - $3::integer * interval '1 ms'
        RETURNING key
    ), run_out AS (
        DELETE FROM cell.loans WHERE key = ANY (ARRAY(
            SELECT key FROM cell.loans WHERE key >= $2 AND until < now() FOR UPDATE SKIP LOCKED
        ))
    )
    SELECT set_config('synchronous_commit', 'off', true), pg_notify('cell', '') WHERE EXISTS (SELECT FROM overdue)
    """,
)

# A head that is being committed is skipped, since its notice will follow. A loan holds for one head and one second.
LEND = Statement(
    b"lend",
    b"""
    WITH unhurried AS (SELECT set_config('synchronous_commit', 'off', true)), free AS (
        SELECT key, sha256(value) AS head FROM cell.rows WHERE key = ANY ($1::bytea[])
        ORDER BY key FOR NO KEY UPDATE SKIP LOCKED
    )
    INSERT INTO cell.loans AS loan SELECT key, head, clock_timestamp() + '1 second' FROM free, unhurried
    ON CONFLICT (key) DO UPDATE SET head = excluded.head, until = excluded.until
    WHERE loan.until < clock_timestamp() OR loan.head <> excluded.head
    RETURNING key
    """,
)

FORGET_LOANS = Statement(b"forget_loans", b"DELETE FROM cell.loans WHERE key = ANY ($1::bytea[])")

LOCK = Statement(b"lock", b"SELECT pg_advisory_lock($1::integer, $2::integer)")


def byte_array(items: Sequence[bytes | None], element_type: int = BYTEA_TYPE) -> bytes:
    dimensions, has_nulls, first_index = 1, None in items, 1
    header = struct.pack(">5i", dimensions, has_nulls, element_type, len(items), first_index)
    return header + b"".join([NULL_ELEMENT if item is None else len(item).to_bytes(4) + item for item in items])


def integer_array(items: Sequence[int]) -> bytes:
    return byte_array([item.to_bytes(4, signed=True) for item in items], INTEGER_TYPE)


def column_arrays(rows: Sequence[tuple[int, bytes, bytes | None]]) -> tuple[bytes, bytes, bytes]:
    """Turn rows of a change's number, a key and a value into one array for each column."""
    numbers, keys, values = zip(*rows, strict=True) if rows else ((), (), ())
    return integer_array(numbers), byte_array(keys), byte_array(values)
