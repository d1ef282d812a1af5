"""The PostgreSQL store: any number of nodes, on any number of machines, with the database doing the coordination."""

from cell.stores.postgres.holder import PostgresHolder
from cell.stores.postgres.store import PostgresStore


def connect(url: str, create: bool, serve: bool) -> PostgresHolder:
    return PostgresHolder(PostgresStore(url, create), listen=serve)
