"""A private PostgreSQL, started from the machine's own binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from support import eventually

PASSWORD = "not-for-logs"
OWNER = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root


def find_binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


class Server:
    def __init__(self, binaries, directory, primary=None):
        self.binaries, self.directory = binaries, directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        if primary:
            self._run("pg_basebackup", "-d", primary.url(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--username=cell", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")

    def _run(self, program, *arguments):
        line = [self.binaries / program, "--pgdata", f"{self.directory}/data", *arguments]
        subprocess.run(line, user=OWNER, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        # Defaults that would lose or double writes, were cell to rely on them.
        careless = "-c synchronous_commit=off -c default_transaction_isolation=serializable"
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.directory} {careless}"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self.directory}/log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def url(self, port=None):
        return f"postgresql://cell:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def execute(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def waiting_on(self, event):
        """The process ids of cell's sessions that wait for this."""
        rows = self.execute("SELECT pid, wait_event FROM pg_stat_activity WHERE application_name = 'cell'")
        return [pid for pid, waits_for in rows if waits_for == event]

    @contextmanager
    def locking(self, table):
        with psycopg.connect(self.url()) as connection:
            connection.execute(f"LOCK TABLE {table}")
            yield

    @contextmanager
    def configured(self, **settings):
        """Change the server's settings while it runs."""

        def apply(statements):
            (before,) = self.execute("SELECT pg_conf_load_time()")
            for statement in (*statements, "SELECT pg_reload_conf()"):
                self.execute(statement)
            eventually(lambda: self.execute("SELECT pg_conf_load_time()") != [before])

        apply(f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items())
        try:
            yield
        finally:
            apply(f"ALTER SYSTEM RESET {name}" for name in settings)

    def empty_database(self):
        self.execute("DROP SCHEMA IF EXISTS cell CASCADE")
        return self.url()


@contextmanager
def running(primary=None):
    """A new server, which is a standby of `primary` if that is given."""
    if (binaries := find_binaries()) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's server programs are not installed")
    with tempfile.TemporaryDirectory(prefix="cell-postgres-") as directory:
        if OWNER:
            shutil.chown(directory, OWNER)
        server = Server(binaries, directory, primary)
        server.start()
        try:
            yield server
        finally:
            server.crash()
