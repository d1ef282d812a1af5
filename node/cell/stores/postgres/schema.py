"""Finding the store's tables in a database, and making them."""

import re
from importlib.resources import files
from typing import NamedTuple

from psycopg.errors import InsufficientPrivilege

from cell.stores.postgres.database import Database
from cell.stores.postgres.session import Connection
from cell_model.errors import Corrupt, NotFound, Storage
from cell_model.records import FORMAT, written_by_newer_version

LOCK_SPACE = 1667591276  # The first half of each advisory lock's key is "cell" in ASCII.
SCHEMA_LOCK = -2


class Format(NamedTuple):
    """The row of `cell.format`. Format 1 has only the first column."""

    version: int
    upgrading: bool = False


CURRENT, FORMAT_1 = Format(FORMAT), Format(1)


def prepare(database: Database, create: bool) -> Format:
    """Return the store's format, after making the store if that is allowed. Two nodes may do so at once."""
    try:
        with database.borrow() as session:
            if not _has_tables(session.connection):
                if not create:
                    raise NotFound(f"{database.name} holds no store. Check the address; `cell create` makes a new one")
                _create_tables(database, session.connection)
            return read_format(database, session.connection)
    except Storage as error:
        # libpq gives no code for a refused connection. Once a store is open, the same error is only a failure.
        if re.search('database ".*" does not exist', str(error)):
            raise NotFound(f"{database.name} does not exist; make it with `createdb`") from None
        raise


def read_format(database: Database, connection: Connection) -> Format:
    # The columns are not named, since they differ between formats.
    rows = connection.execute("SELECT * FROM cell.format").fetchall()
    if len(rows) != 1 or rows[0][0] < 1:
        raise Corrupt(f"the table cell.format in {database.name} is damaged; restore the database from a backup")
    found = Format(*rows[0][: len(Format._fields)])
    if found.version > FORMAT:
        raise written_by_newer_version(f"the store in {database.name}, of format {found.version},")
    return found


def run_script(connection: Connection, name: str) -> None:
    connection.execute(files(__package__).joinpath(name).read_bytes())


def _has_tables(connection: Connection) -> bool:
    query = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'cell' AND tablename = 'format'"
    return bool(connection.execute(query).rowcount)


def _create_tables(database: Database, connection: Connection) -> None:
    try:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s, %s)", (LOCK_SPACE, SCHEMA_LOCK))
            if _has_tables(connection):
                return
            # `CREATE SCHEMA IF NOT EXISTS` would need the right to make schemas even where this one is there.
            if not connection.execute("SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'cell'").rowcount:
                connection.execute("CREATE SCHEMA cell")
            run_script(connection, "schema.sql")
            run_script(connection, "feed.sql")
            run_script(connection, "counts.sql")
            run_script(connection, "commit.sql")
    except InsufficientPrivilege:
        raise Storage(
            f"this role may not make the store's tables in {database.name}. Its administrator can run "
            "`CREATE SCHEMA cell AUTHORIZATION ROLE`, or grant the role USAGE and CREATE on that schema"
        ) from None
