"""Taking measurements, each in a process of its own. As a program, this module is that process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from tempfile import mkdtemp
from typing import NamedTuple

from harness import HERE, Figures, Job

PEERS = Path(os.environ.get("BENCH_PEERS") or HERE.parent / ".venv-peers").absolute() / "bin"
SMALL = 100  # `scale` shrinks nothing below this, so that a small case stays what it is
LONGEST_SECONDS = 1800

PRIVATE_NETWORK = (
    *("unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--mount", "sh", "-c"),
    'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && IN_PRIVATE_NETWORK=1 exec "$@"',
    "sh",
)


class Driver(NamedTuple):
    title: str
    module: str
    needs: str | None = None  # an optional peer runs if this program is in `PEERS`
    wrapper: tuple[str, ...] = ()
    in_python: bool = False

    def is_installed(self) -> bool:
        return self.needs is None or ((PEERS / self.needs).exists() and all(map(shutil.which, self.wrapper[:1])))


class Probe(NamedTuple):
    function: str  # "module:name", which takes a `Job` and gives `Figures`
    size: int = 1
    driver: Driver | None = None
    on: "Probe | None" = None  # the probe that builds its store
    once: bool = False  # too long to repeat each round; if it builds a store, that is shared
    scales: bool = True

    def then(self, function: str, *, once: bool = False) -> "Probe":
        return Probe(function, self.size, on=self, once=once)

    def __str__(self) -> str:
        return f"{self.function}({self.size:,})" + (f" on {self.driver.title}" if self.driver else "")


class Failed(Exception):
    pass


@dataclass
class Bench:
    directory: str
    seconds: float
    scale: float
    announce: Callable[[str], None]
    samples: dict[Probe, list[Figures]] = field(default_factory=dict)
    failures: dict[Probe, str] = field(default_factory=dict)
    _shared: dict[Probe, str] = field(default_factory=dict)

    def run(self, probes: Iterable[Probe], rounds: int, deadline: float) -> int:
        """Take every probe in turn, and then again, so that a slow spell of the machine falls on all alike.

        A round is left out if, going by the one before, it would end after the deadline. This gives the rounds taken.
        """
        distinct = list(dict.fromkeys(probes))
        for taken in range(1, rounds + 1):
            began = time.monotonic()
            for probe in distinct:
                with suppress(Failed):
                    self._take(probe)
            ended = time.monotonic()
            if ended + (ended - began) > deadline:
                return taken
        return rounds

    def _take(self, probe: Probe) -> str:
        """Gives the directory that it leaves."""
        if probe in self.failures:
            raise Failed(self.failures[probe])
        if probe in self._shared:
            return self._shared[probe]
        try:
            directory = self._take(probe.on) if probe.on else mkdtemp(dir=self.directory)
            size = max(min(probe.size, SMALL), round(probe.size * self.scale)) if probe.scales else probe.size
            self.announce(str(probe))
            job = Job(directory, size, self.seconds)
            if probe.driver:
                job = job._replace(driver=probe.driver.module, in_python=probe.driver.in_python)
            figures = _in_new_process(probe, job)
        except Failed as failure:
            self.failures[probe] = str(failure)
            raise
        self.samples.setdefault(probe, []).append(figures)
        if probe.once:
            self._shared[probe] = directory
        return directory


def _in_new_process(probe: Probe, job: Job) -> Figures:
    driver = probe.driver
    python = PEERS / "python" if driver and driver.needs else Path(sys.executable)
    command = [*(driver.wrapper if driver else ()), str(python), __file__, probe.function, json.dumps(job)]
    environment = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "TMPDIR": job.directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process would be timed compiling
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, errors = process.communicate(timeout=LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failed(f"it took more than {LONGEST_SECONDS} seconds") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any server that it left behind
    if process.returncode:
        raise Failed(errors.strip()[-2000:] or f"it exited with {process.returncode}")
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


if __name__ == "__main__":
    print(json.dumps(resolve_name(sys.argv[1])(Job(*json.loads(sys.argv[2])))))
