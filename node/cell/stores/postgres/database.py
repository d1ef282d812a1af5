"""A pool of sessions, each with the settings that durability rests on. No error from it names the password."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from cell.backoff import delays
from cell.link import FORKED
from cell.stores.postgres.session import Connection, Result, Session
from cell.stores.postgres.statements import Statement
from cell_model.errors import Busy, Invalid, Storage

T = TypeVar("T")

MOST_CONNECTIONS = 8
RESEND_SECONDS = 60
# For this long after a node begins to close, it gives up on any statement that has waited for the second figure.
HURRY_SECONDS = 10.0
HURRIED_WAIT_SECONDS = 1.0

# The address can override these. The keep-alives see that a dead peer is noticed, and its locks are released.
CONNECTION_DEFAULTS = {
    "application_name": "cell",
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "target_session_attrs": "primary",
}

# These are set whatever the server's defaults are. One that the server is too old to know is skipped.
SESSION_SETTINGS = {
    # A commit's check must see all that committed before its locks were granted.
    "default_transaction_isolation": "read committed",
    # A cancelled wait for the standby is reported as a warning.
    "client_min_messages": "warning",
    # Limits meant for other programs would refuse a large commit each time it was sent, end an export's snapshot,
    # or silently release the lock of a long run.
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    # Every statement is a short walk of an index, whose rows must come in order.
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "max_parallel_workers_per_gather": "0",
    # A plain walk marks the index's entries of deleted rows, so that later ones skip them. A bitmap scan does not, and
    # each change to a count would visit every part that the count has had since the last vacuum.
    "enable_bitmapscan": "off",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
}
SET_UP_SESSION = """
SELECT count(set_config(name, value, false)) FILTER (WHERE current_setting(name, true) IS NOT NULL),
    set_config('synchronous_commit', CASE current_setting('synchronous_commit')
        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false),
    current_setting('fsync'), pg_is_in_recovery(), extract(epoch FROM pg_postmaster_start_time())::text
FROM (VALUES {}) AS settings (name, value)
""".format(", ".join(f"('{name}', '{value}')" for name, value in SESSION_SETTINGS.items()))

# The SQLSTATE codes, or classes of them, after which the same statement may well succeed: a lost connection,
# a deadlock, a lock that was not available, and a cancellation or shutdown by the administrator.
PASSING_STATES = ("08", "40", "55P03", "57")


class Interrupted(Storage):
    """The database failed in a way that should pass. A commit may or may not have happened."""


class Database:
    def __init__(self, url: str) -> None:
        self._settings = _parse_address(url)
        self.name = f"the database {self._settings.get('dbname', '')} at {self._settings.get('host', 'localhost')}"
        self._idle: list[Session] = []
        self._room = threading.Semaphore(MOST_CONNECTIONS)
        self._pid = os.getpid()
        self._closed = False
        self._hurry_until = 0.0
        self._clock_offset_ns = 0

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that the connections belong to."""
        return self._pid != os.getpid()

    def _check_usable(self) -> None:
        if self._closed:
            raise Storage(f"the store in {self.name} is closed")
        if self.is_inherited:
            raise Invalid(FORKED)

    def connect(self) -> Session:
        """Make a session outside the pool, which the caller must close."""
        self._check_usable()
        with self.translating_errors():
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
            try:
                *_, fsync, is_standby, started_at = connection.execute(SET_UP_SESSION).fetchall()[0]
                if is_standby:
                    raise Interrupted(f"{self.name} is a standby, which may be behind; connect to the primary")
                if fsync != "on":
                    raise Storage(f"{self.name} runs with fsync=off, so it cannot keep what it acknowledges")
                self.read_clock(connection)
                return Session(connection, started_at, self._check_hurry)
            except BaseException:
                connection.close()
                raise

    @contextmanager
    def borrow(self) -> Iterator[Session]:
        """Lend a session from the pool. One that fails is closed, so the next statement starts afresh."""
        self._check_usable()
        with self._room:
            try:
                session = self._idle.pop()
            except IndexError:
                session = self.connect()
            try:
                yield session
            except psycopg.Error as error:
                session.close()
                self._close_idle()  # After a restart they are all dead.
                raise self._translate(error) from None
            except BaseException:
                session.close()
                raise
            self._idle.append(session)
        if self._closed:
            self._close_idle()

    def run(self, statement: Statement, *parameters: bytes | None) -> Result:
        with self.borrow() as session:
            return session.run(statement, *parameters)

    # Errors

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _translate(self, error: psycopg.Error) -> Storage:
        text = str(error.diag.message_primary or error).strip().partition("\n")[0]
        if password := self._settings.get("password"):
            text = text.replace(password, "…")
        if error.sqlstate:
            is_passing = error.sqlstate.startswith(PASSING_STATES)
        else:
            is_passing = isinstance(error, psycopg.OperationalError)
        return (Interrupted if is_passing else Storage)(f"{self.name} failed: {text}")

    def resending(self, command: Callable[[], T], before_resend: Callable[[], None]) -> T:
        """Run a command again while it is interrupted. It must be harmless to repeat, even after it has committed."""
        deadline, pauses = None, delays(0.005, 0.5)
        while True:
            try:
                return command()
            except Interrupted as error:
                deadline = deadline or time.monotonic() + RESEND_SECONDS
                if time.monotonic() > deadline or self._is_hurried():
                    raise Busy(f"{error}. Repeat the command later, with its nonce") from None
            before_resend()
            time.sleep(next(pauses))

    # The database's clock, which the local monotonic clock follows between readings

    def read_clock(self, connection: Connection) -> None:
        ((seconds,),) = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchall()
        self._clock_offset_ns = int(seconds * 1e9) - time.monotonic_ns()

    def clock(self) -> int:
        return (time.monotonic_ns() + self._clock_offset_ns) // 1_000_000

    # Closing

    def hurry(self) -> None:
        """Make the threads that wait for a lock, a standby or a server that is down raise `Busy`, so they can end."""
        self._hurry_until = time.monotonic() + HURRY_SECONDS

    def _is_hurried(self) -> bool:
        return time.monotonic() < self._hurry_until

    def _check_hurry(self, seconds_waited: float) -> None:
        if seconds_waited >= HURRIED_WAIT_SECONDS and self._is_hurried():
            raise Busy(f"{self.name} had not answered when the node closed. Repeat the command, with its nonce")

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:  # Taking them one at a time leaves alone any that another thread takes meanwhile.
                self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        if not self.is_inherited:
            self._close_idle()


def _parse_address(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # Its message quotes the address, password and all.
        raise Invalid("the address is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE") from None
    # Part of a password that was not escaped lands in the host or the port, which errors show. Only the name of an
    # abstract socket has an @, at its start. Any host in a list may leave its port out.
    hosts, ports = str(given.get("host", "")), str(given.get("port", ""))
    if "@" in hosts.lstrip("@") or not re.fullmatch("[0-9,]*", ports):
        raise Invalid("the address has a malformed host or port; write @ / : in a password as %40 %2F %3A")
    # Rows are bytes, so the database's encoding matters only to messages, which the server converts.
    return CONNECTION_DEFAULTS | given | {"client_encoding": "UTF8"}
