"""Connections: made with the settings that durability rests on, reused, and never naming the password."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from cell.core.request import FORKED
from cell.stores.postgres.statements import Session
from cell_model.errors import Error, Invalid, NotFound, Storage

FORMAT = 1
MOST_CONNECTIONS = 8
LOCKS = 1667591276  # "cell": the first half of each advisory lock's key
SCHEMA_LOCK = -2

# So that a dead peer is noticed, and with it the locks that its session held. The address can override these.
DEFAULTS = {
    "connect_timeout": "10", "application_name": "cell", "keepalives_idle": "5", "keepalives_interval": "2",
    "keepalives_count": "3", "tcp_user_timeout": "30000",
}  # fmt: skip
# Set whatever the server's defaults are. A commit's check must see all that committed before its locks were granted.
SESSION = """
SELECT set_config('default_transaction_isolation', 'read committed', false), set_config('jit', 'off', false),
    set_config('plan_cache_mode', 'force_generic_plan', false), set_config('enable_seqscan', 'off', false),
    set_config('tcp_keepalives_idle', '5', false), set_config('tcp_keepalives_interval', '2', false),
    set_config('synchronous_commit', CASE current_setting('synchronous_commit')
        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false),
    current_setting('fsync'), pg_is_in_recovery()
"""

Connection = psycopg.Connection[Any]


class Interrupted(Storage):
    """The database could not be reached, or rolled back to break a deadlock. A commit may or may not have happened."""


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # its message quotes the address, password and all
            raise Invalid("the address is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE") from None
        if (
            "@" in str(self._settings.get("host", "")).lstrip("@")
            or not str(self._settings.get("port", "0")).replace(",", "").isdigit()
        ):
            raise Invalid("the address has a malformed host or port; write @ / : in a password as %40 %2F %3A")
        self.name = f"the database {self._settings.get('dbname', '')} at {self._settings.get('host', 'localhost')}"
        self._idle: list[Session] = []
        self._room = threading.Semaphore(MOST_CONNECTIONS)
        self._pid, self._closed = os.getpid(), False
        self._offset_ns = 0

    def check(self) -> None:
        if self._closed:
            raise Storage(f"the store in {self.name} is closed")
        if self._pid != os.getpid():
            raise Invalid(FORKED)

    def connect(self) -> Connection:
        """A connection of the caller's own."""
        self.check()
        with self.translating():
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
            try:
                *_, fsync, is_standby = connection.execute(SESSION).fetchall()[0]
                if is_standby:
                    raise Interrupted(f"{self.name} is a standby, which may be behind; connect to the primary")
                if fsync != "on":
                    raise Storage(f"{self.name} runs with fsync=off, so it cannot keep what it acknowledges")
                self.read_clock(connection)
            except BaseException:
                connection.close()
                raise
        return connection

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._explain(error) from None

    def _explain(self, error: psycopg.Error) -> Error:
        text = str(error.diag.message_primary or error).strip().partition("\n")[0]
        if password := self._settings.get("password"):
            text = text.replace(password, "…")
        state = error.sqlstate or ""
        passing = (
            isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "40", "57") and state != "57014"
        )
        if "database" in text and "does not exist" in text:
            return NotFound(f"{self.name} does not exist; make it with `createdb`")
        return (Interrupted if passing else Storage)(f"{self.name} failed: {text}")

    def run(self, statement: bytes, *parameters: bytes | None) -> list[Any]:
        self.check()
        with self._room:
            try:
                session = self._idle.pop()
            except IndexError:
                session = Session(self.connect())
            try:
                rows = session.run(statement, *parameters)
            except BaseException as error:
                session.close()
                self._drop_idle()  # after a restart they are all dead
                raise self._explain(error) if isinstance(error, psycopg.Error) else error from None
            self._idle.append(session)
        if self._closed:
            self._drop_idle()
        return rows

    # The database's clock, followed by the local monotonic one between readings

    def read_clock(self, connection: Connection) -> None:
        seconds = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchall()[0][0]
        self._offset_ns = int(seconds * 1e9) - time.monotonic_ns()

    def clock(self) -> int:
        return (time.monotonic_ns() + self._offset_ns) // 1_000_000

    def prepare(self, create: bool) -> None:
        """Check the schema's format, making the schema if that is allowed. Two nodes may do so at once."""
        connection = self.connect()
        self._idle.append(Session(connection))
        with self.translating():
            if not _has_schema(connection):
                if not create:
                    raise NotFound(f"{self.name} holds no store. Check the address; `cell create` makes a new one")
                with connection.transaction():
                    connection.execute("SELECT pg_advisory_xact_lock(%s, %s)", (LOCKS, SCHEMA_LOCK))
                    if not _has_schema(connection):
                        connection.execute(files(__package__).joinpath("schema.sql").read_bytes(), prepare=False)
            if (found := connection.execute("SELECT version FROM cell.format").fetchall()) != [(FORMAT,)]:
                raise Storage(
                    f"the store in {self.name} has a format that this version does not know ({found}); upgrade cell"
                )

    def _drop_idle(self) -> None:
        idle, self._idle = self._idle, []
        for session in idle:
            session.close()

    def close(self) -> None:
        self._closed = True
        if self._pid == os.getpid():
            self._drop_idle()


def _has_schema(connection: Connection) -> bool:
    found = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'cell' AND tablename = 'format'"
    return bool(connection.execute(found).rowcount)
