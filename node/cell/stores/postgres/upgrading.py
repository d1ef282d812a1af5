"""Upgrading a database from format 1. specs/store.md lists the steps."""

import time

from psycopg.errors import InsufficientPrivilege

from cell.stores.postgres.database import Database
from cell.stores.postgres.schema import CURRENT, FORMAT_1, LOCK_SPACE, SCHEMA_LOCK, read_format, run_script
from cell.stores.postgres.session import Connection
from cell.stores.upgrading import rebuild_aloud
from cell_engine.port import Store
from cell_model.errors import Busy, Storage
from cell_model.records import FORMAT

OLDER_NODE_SECONDS = 2.0  # A short command of the older version is waited for, and one that stays is not.

# A node of format 1 holds no lock, so it is known by its name, or by its last statement if its address renames it.
# Nodes of this version that have found format 1 hold the schema lock or wait for it.
OLDER_NODES = r"""
SELECT pid FROM pg_catalog.pg_stat_activity
WHERE datname = current_database()
    AND (application_name = 'cell' OR query ~ '^(SELECT key, value FROM cell\.rows WHERE key .*\$1|LISTEN cell$)'
        OR query LIKE 'SELECT int4send(unnest(cell.commit(%%' OR query = 'SELECT version FROM cell.format')
    AND pid NOT IN (
        SELECT pid FROM pg_catalog.pg_locks
        WHERE locktype = 'advisory' AND classid = %s::integer::oid AND objid = %s::integer::oid
    )
"""

# An older node that has lost its connections does not check the format when it connects again. It is stopped by
# the loss of the function that it commits through, whose replacement takes other arguments.
SHUT_OUT_OLDER_NODES = f"""
DROP FUNCTION cell.commit;
ALTER TABLE cell.format ADD COLUMN upgrading boolean NOT NULL DEFAULT false;
UPDATE cell.format SET version = {FORMAT}, upgrading = true;
"""


def upgrade(database: Database, store: Store) -> None:
    """Upgrade the store, or wait for the node that is doing so. The lock dies with a node that is killed."""
    with database.borrow() as session:
        connection = session.connection
        connection.execute("SELECT pg_advisory_lock(%s, %s)", (LOCK_SPACE, SCHEMA_LOCK))
        if read_format(database, connection) == FORMAT_1:
            _require_no_older_node(database, connection)
            _change_schema(database, connection)
        if read_format(database, connection) != CURRENT:
            rebuild_aloud(store, database.name)
            connection.execute("UPDATE cell.format SET upgrading = false")
        connection.execute("SELECT pg_advisory_unlock(%s, %s)", (LOCK_SPACE, SCHEMA_LOCK))


def _require_no_older_node(database: Database, connection: Connection) -> None:
    def suspects() -> set[int]:
        return {pid for (pid,) in connection.execute(OLDER_NODES, (LOCK_SPACE, SCHEMA_LOCK))}

    # A node of this version that has only just connected looks like an older one, but not for long.
    deadline, older = time.monotonic() + OLDER_NODE_SECONDS, suspects()
    while older:
        if time.monotonic() > deadline:
            raise Busy(
                f"an older version of cell is connected to {database.name} (server process {min(older)}), so the "
                f"store cannot be upgraded to format {FORMAT}. Stop every such node, then try again"
            )
        time.sleep(0.05)
        older &= suspects()


def _change_schema(database: Database, connection: Connection) -> None:
    try:
        with connection.transaction():
            connection.execute(SHUT_OUT_OLDER_NODES)
            run_script(connection, "feed.sql")
            run_script(connection, "counts.sql")
            run_script(connection, "commit.sql")
    except InsufficientPrivilege:
        raise Storage(
            f"the store in {database.name} must be upgraded to format {FORMAT}, which only the role that owns its "
            "tables may do. Run any command once as that role, such as `cell list`"
        ) from None
