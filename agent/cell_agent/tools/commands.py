"""Running a shell command, within bounds of time and output."""

import os
import selectors
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import cell
from cell_agent.policy.schemas import TEXT, record
from cell_agent.tools import confinement
from cell_agent.tools.tool import Call, Tool

PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")
POLL_SECONDS = 0.05


class Ended(NamedTuple):
    code: int  # It is negative if the command was stopped.
    printed: str


def run_command(call: Call) -> str:
    line = call.arguments["command"]
    if not call.settings.confine:
        return _report(call, _run(call, ["/bin/sh", "-c", line]))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        ended = _run(call, confinement.confined(line, call.places, Path(scratch)))
    complaint, started, printed = ended.printed.partition(confinement.STARTED)
    if not started and ended.code >= 0:
        raise cell.Failed(
            f"the command was not run, as it could not be confined: {complaint.strip()}. {confinement.WAY_OUT}"
        )
    return _report(call, Ended(ended.code, printed))


def _seconds(call: Call) -> float:
    return float(min(call.arguments.get("timeout", call.settings.timeout), call.settings.timeout))


def _report(call: Call, ended: Ended) -> str:
    if ended.code < 0:
        when = f"after {_seconds(call):g} seconds" if ended.code == -signal.SIGUSR1 else "from outside"
        raise cell.Unsure(f"the command was killed {when}. It had printed: {ended.printed}")
    return f"exit code {ended.code}\n{ended.printed}"


def _run(call: Call, program: list[str]) -> Ended:
    environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ.keys() - call.secrets.names}
    try:
        process = subprocess.Popen(
            cell.supervised(program, _seconds(call)),
            cwd=call.places.workspace,
            env=environment | {"CELL_OPERATION": call.operation},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise cell.Failed(f"the command did not start: {error}") from None
    with process:
        try:
            printed = _collect(process, call.settings.bytes_to_collect)
        except BaseException:
            process.send_signal(signal.SIGUSR1)
            raise
        return Ended(process.wait(), printed.decode(errors="replace"))


def _collect(process: "subprocess.Popen[bytes]", most: int) -> bytes:
    """Return the first and the last `most` bytes that the process prints before it ends."""
    assert process.stdout
    printed = bytearray()
    # Another user's process may keep the pipe open and go on writing. What the command wrote fits in one more read.
    ended = False
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while not ended:
            ended = process.poll() is not None
            if selector.select(POLL_SECONDS):
                if not (chunk := os.read(process.stdout.fileno(), 2**20)):
                    break
                printed += chunk
                del printed[most:-most]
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
