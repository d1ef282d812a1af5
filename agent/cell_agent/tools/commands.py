"""Running a shell command, within bounds of time and output."""

import os
import selectors
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import cell
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools import confinement
from cell_agent.tools.tool import Call, Tool

PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")
GLANCE_SECONDS = 0.05


def run_command(call: Call) -> str:
    line = call.arguments["command"]
    if not call.settings.confine:
        return _report(call, *_run(call, ["sh", "-c", line]))
    with tempfile.TemporaryDirectory() as scratch:
        code, printed = _run(call, confinement.confined(line, call.places, Path(scratch)))
    before, started, after = printed.partition(confinement.STARTED)
    if not started and code is not None:
        raise cell.Failed(
            f"the command was not run, as it could not be confined: {before.strip()}. {confinement.WAY_OUT}"
        )
    return _report(call, code, after)


def _seconds(call: Call) -> float:
    return float(min(call.arguments.get("timeout", call.settings.timeout), call.settings.timeout))


def _report(call: Call, code: int | None, printed: str) -> str:
    if code is None:
        raise cell.Unsure(f"the command was killed after {_seconds(call):g} seconds. It had printed: {printed}")
    return f"exit code {code}\n{printed}"


def _run(call: Call, program: list[str]) -> tuple[int | None, str]:
    """Its exit code, or None if it ran out of time, and what it printed."""
    environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ.keys() - call.secrets.names}
    try:
        process = subprocess.Popen(
            program, cwd=call.places.workspace, start_new_session=True,
            env=environment | {"CELL_OPERATION": call.operation},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        way = f". {confinement.WAY_OUT}" if getattr(error, "filename", None) == confinement.NAMESPACES[0] else ""
        raise cell.Failed(f"the command did not start: {error}{way}") from None
    with process:
        try:
            printed = _collect(process, time.monotonic() + _seconds(call), call.settings.kept)
            return process.poll(), printed.decode(errors="replace")
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # also whatever it left running


def _collect(process: "subprocess.Popen[bytes]", deadline: float, most: int) -> bytes:
    """The first and the last `most` bytes that it prints, until it ends or the time is up."""
    assert process.stdout
    printed = bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            ended = process.poll() is not None
            if selector.select(GLANCE_SECONDS):
                if not (chunk := os.read(process.stdout.fileno(), 65_536)):
                    break
                printed += chunk
                del printed[most:-most]
            elif ended:  # though something that it started still holds the pipe
                break
    with suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic())
    return bytes(printed)


TOOLS = (
    Tool(
        "run_command",
        "Run a shell command in the workspace, and get its exit code and output. `timeout` is in seconds. "
        "Secret files are hidden from it.",
        record({"command": TEXT}, timeout={"type": "number", "minimum": 0.1}),
        "exec",
        run_command,
    ),
)
