"""cell as a user runs it from a shell."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cell
from harness import HERE, Job, answer_of, running, timed


def command_line(job: Job, *words: str) -> list[str]:
    return [str(Path(sys.executable).with_name("cell")), "--store", job.store, *words]


def timed_command(job: Job, *words: str) -> tuple[Any, float]:
    return timed(answer_of, command_line(job, *words))


@contextmanager
def worker(job: Job) -> Iterator[None]:
    """A `cell work` process. It holds the store by the time the block begins, since it has run an effect."""
    with TemporaryDirectory() as scratch:
        sign = Path(scratch, "working")
        with cell.open(job.store) as node:
            node.create("host::touch(event)", allow=["touch"], name="herald").submit(str(sign))
        served = HERE / ("shop.py" if job.in_python else "adapters.py")
        with running(command_line(job, "work", str(served)), sign.stat):
            yield
