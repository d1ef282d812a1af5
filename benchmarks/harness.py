"""What every measurement uses. It needs the standard library alone, since it also runs among the peers' packages."""

import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Figures = dict[str, float]  # a name ends in its unit: see `report.UNITS`

HERE = Path(__file__).resolve().parent
LOOPBACK = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 20


class Job(NamedTuple):
    """What a measurement is given."""

    directory: str  # empty, or as the measurement that it builds on left it
    size: int
    seconds: float
    driver: str | None = None
    in_python: bool = False  # cell's workflows are otherwise in rune

    @property
    def store(self) -> str:
        return f"{self.directory}/store"


class WrongResult(Exception):
    pass


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise WrongResult(f"got {got!r:.200}, wanted {wanted!r:.200}")


def clock_us() -> int:
    """Every process of the machine reads the same clock, so a reading can be compared with one from a server."""
    return time.monotonic_ns() // 1000


def timed(work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """What `work` gives, and the milliseconds that it took."""
    start = time.perf_counter()
    answer = work(*arguments, **options)
    return answer, (time.perf_counter() - start) * 1000


def median_ms(samples: Iterable[float], seconds: float) -> float:
    """Draw timings for `seconds`, and at least four. The first only warms the caches."""
    deadline, drawn = time.monotonic() + seconds, []
    for sample in samples:
        drawn.append(sample)
        if len(drawn) >= 4 and time.monotonic() > deadline:
            break
    return statistics.median(drawn[1:])


def peak_mb(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def answer_of(command: Sequence[str]) -> Any:
    """Run a process to its end, and read the JSON that it prints."""
    return json.loads(subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, check=True).stdout)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def listening(port: int) -> Callable[[], None]:
    return lambda: socket.create_connection((LOOPBACK, port)).close()


def patiently(attempt: Callable[[], T]) -> T:
    """Repeat `attempt` for as long as a server that is still starting refuses it."""
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return attempt()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def bare_environment(home: str, **settings: str) -> dict[str, str]:
    """For a peer's server, which must see none of the user's proxies, credentials or configuration."""
    return {"PATH": os.environ["PATH"], "HOME": home, **settings}


@contextmanager
def running(command: Sequence[str], ready: Callable[[], object], env: dict[str, str] | None = None) -> Iterator[None]:
    """Keep a server up for the block, which begins once `ready` stops raising `OSError`."""
    with TemporaryFile("w+") as log, subprocess.Popen(command, cwd=HERE, env=env, stdout=log, stderr=log) as server:

        def started() -> None:
            if server.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command[0]} ended as it started:\n{log.read()[-2000:]}")
            ready()

        try:
            patiently(started)
            yield
        finally:
            server.terminate()
            try:
                server.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
