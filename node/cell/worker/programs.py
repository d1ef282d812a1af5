"""Any program as an adapter. The argument goes to its standard input, and never into a command line."""

import os
import signal
import subprocess
import tempfile
from typing import IO, Any

from cell.log import log
from cell.processes import supervised
from cell.worker.adapters import Adapter, Failed, Unsure, adapter
from cell_engine.replies import Effect
from cell_model import limits
from cell_model.errors import Invalid, Limit
from cell_model.jsontext import parse_json, to_json

DEFINITE_FAILURE = 10  # no shell, signal or crashing interpreter gives this by accident, as they do 1 and 2
LONGEST_OUTPUT = 8 * limits.VALUE_BYTES
LONGEST_REASON = 4096
PASSED_ON = ("operation", "attempt", "act", "tenant", "event", "number")


def program_adapter(act: str, command: str, idempotent: bool = False, timeout: float | None = None) -> Adapter:
    """`command` is the operator's own shell line, and holds nothing from a cell."""

    def run(effect: Effect) -> Any:
        facts = {f"CELL_{name.upper()}": str(getattr(effect, name)) for name in PASSED_ON}
        environment = os.environ | facts | {"CELL_ID": effect.cell}
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            given.write(to_json(effect.arguments).encode() + b"\n")
            given.seek(0)
            # In its own session, Ctrl-C at the worker's terminal does not cut the effect short.
            line = supervised(["/bin/sh", "-c", command], timeout)
            try:
                process = subprocess.Popen(
                    line, stdin=given, stdout=out, stderr=err, env=environment, start_new_session=True
                )
            except OSError as error:
                raise Failed(f"the program for `{act}` did not start: {error}") from None
            code = process.wait()
            if code == -signal.SIGUSR1 and timeout is not None:
                raise Unsure(f"the program was killed after {timeout} seconds")
            complaint = _read(err, LONGEST_REASON).decode(errors="replace").strip()
            if code == DEFINITE_FAILURE:
                raise Failed(complaint or f"the program for `{act}` failed")
            if complaint:
                log().warning("the program for `%s` said: %r", act, complaint)
            if code != 0:
                raise Unsure(f"the program exited with {code}")
            return _outcome(_read(out, LONGEST_OUTPUT + 1))

    return adapter(act, idempotent=idempotent)(run)


def _read(file: IO[bytes], most: int) -> bytes:
    file.seek(0)
    return file.read(most)


def _outcome(printed: bytes) -> Any:
    if len(printed) > LONGEST_OUTPUT:
        raise Unsure("the program printed more than the limit of 16 MiB for an outcome")
    try:
        return parse_json(printed.decode()) if printed.strip() else None
    except (UnicodeDecodeError, Invalid, Limit):
        raise Unsure("the program exited with 0, but what it printed is not one JSON value") from None
