"""Running a shell command. It is not confined: it can do whatever the user can, which is why policy asks first."""

import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress

import cell
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools.tool import Call, Tool

PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")
GLANCE_SECONDS = 0.05


def run_command(call: Call) -> str:
    seconds = min(call.arguments.get("timeout", call.settings.timeout), call.settings.timeout)
    environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ.keys() - call.secrets.names}
    try:
        process = subprocess.Popen(
            call.arguments["command"], shell=True, cwd=call.places.workspace, start_new_session=True,
            env=environment | {"CELL_OPERATION": call.operation},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        raise cell.Failed(f"the command did not start: {error}") from None
    with process:
        try:
            printed = _collect(process, time.monotonic() + seconds, call.settings.kept).decode(errors="replace")
            code = process.poll()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # also whatever it left running
    if code is None:
        raise cell.Unsure(f"the command was killed after {seconds} seconds. It had printed: {printed}")
    return f"exit code {code}\n{printed}"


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
        "Run a shell command in the workspace, and get its exit code and output. `timeout` is in seconds.",
        record({"command": TEXT}, timeout={"type": "number", "minimum": 0.1}),
        "exec",
        run_command,
    ),
)
