"""Finding the store's tables in a database, and making them."""

import re
from importlib.resources import files

from psycopg.errors import InsufficientPrivilege

from cell.stores.postgres.database import Database
from cell.stores.postgres.session import Connection
from cell_model.errors import NotFound, Storage

FORMAT = 1
LOCK_SPACE = 1667591276  # The first half of each advisory lock's key is "cell" in ASCII.
SCHEMA_LOCK = -2


def prepare(database: Database, create: bool) -> None:
    """Check the store's format, after making the store if that is allowed. Two nodes may do so at once."""
    try:
        with database.borrow() as session:
            if not _has_tables(session.connection):
                if not create:
                    raise NotFound(f"{database.name} holds no store. Check the address; `cell create` makes a new one")
                _create_tables(database, session.connection)
            found = session.connection.execute("SELECT version FROM cell.format").fetchall()
    except Storage as error:
        # libpq gives no code for a refused connection. Once a store is open, the same error is only a failure.
        if re.search('database ".*" does not exist', str(error)):
            raise NotFound(f"{database.name} does not exist; make it with `createdb`") from None
        raise
    if found != [(FORMAT,)]:
        raise Storage(
            f"the store in {database.name} has a format that this version does not know ({found}); upgrade cell"
        )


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
            connection.execute(files(__package__).joinpath("schema.sql").read_bytes())
    except InsufficientPrivilege:
        raise Storage(
            f"this role may not make the store's tables in {database.name}. Its administrator can run "
            "`CREATE SCHEMA cell AUTHORIZATION ROLE`, or grant the role USAGE and CREATE on that schema"
        ) from None
