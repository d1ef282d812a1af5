"""A private PostgreSQL with its default settings, for cell and DBOS alike."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import LOOPBACK, Job, free_ports

OWNER = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
ON_PATH = shutil.which("initdb")
INITDB = [Path(ON_PATH).resolve()] if ON_PATH else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))


@contextmanager
def database(job: Job) -> Iterator[str]:
    (port,) = free_ports(1)
    with TemporaryDirectory(dir=Path(job.directory).parents[1]) as directory:  # on the same disk, and reachable
        shutil.chown(directory, OWNER or os.geteuid())

        def run(program: str, *arguments: str) -> None:
            line = [INITDB[-1].with_name(program), "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(line, user=OWNER, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=bench", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        options = f"-p {port} -c listen_addresses={LOOPBACK} -c unix_socket_directories="
        run("pg_ctl", "start", "--wait", "--log", f"{directory}/log", "--options", options)
        try:
            yield f"postgresql://bench:bench@{LOOPBACK}:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode", "immediate")
