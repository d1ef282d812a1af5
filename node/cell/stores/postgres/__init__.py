"""The PostgreSQL store: any number of nodes, on any number of machines, with the database doing the coordination."""

from cell.stores.postgres.node import PostgresNode
from cell.stores.postgres.store import PostgresStore


def connect(url: str, create: bool, serve: bool) -> PostgresNode:
    return PostgresNode(PostgresStore(url, create), listen=serve)
