"""Any program as an adapter. The argument goes to its standard input, and never into a command line."""

import os
import signal
import subprocess
import tempfile
from typing import IO, Any, NamedTuple

from cell.log import log
from cell.processes import supervised
from cell.worker.adapters import Absent, Adapter, Failed, Retry, Unsure, adapter
from cell_engine.replies import Effect
from cell_model import limits
from cell_model.errors import Invalid, Limit
from cell_model.jsontext import parse_json, to_json

DEFINITE_FAILURE = 10  # No shell, signal or crashing interpreter gives this code by accident, as they do 1 and 2.
TRY_AGAIN = 75  # This is EX_TEMPFAIL of sysexits.h.
LONGEST_OUTPUT = 8 * limits.VALUE_BYTES
LONGEST_REASON = 4096
PASSED_ON = ("operation", "attempt", "act", "tenant", "event", "number")


class _Exit(NamedTuple):
    code: int
    printed: bytes
    complaint: str


def program_adapter(
    act: str, command: str, timeout: float | None = None, lookup: str | None = None, **options: Any
) -> Adapter:
    """`command` and `lookup` are the operator's own shell lines, and hold nothing from a cell."""

    @adapter(act, **options)
    def perform(effect: Effect) -> Any:
        ended = _run(command, effect, timeout)
        if ended.code == DEFINITE_FAILURE:
            raise Failed(ended.complaint or f"the program for `{act}` failed")
        if ended.code == TRY_AGAIN:
            raise Retry(ended.complaint or f"the program for `{act}` asked for a retry", _seconds(ended.printed))
        return _outcome(act, ended)

    if lookup is not None:

        @perform.lookup
        def find(effect: Effect) -> Any:
            ended = _run(lookup, effect, timeout)
            if ended.code == DEFINITE_FAILURE:
                raise Absent
            if ended.code == 0 and not ended.printed.strip():  # A search that finds nothing often ends like this.
                raise Unsure("the program printed nothing. It must print the outcome, or exit with 10")
            return _outcome(act, ended)

    return perform


def _run(command: str, effect: Effect, timeout: float | None) -> _Exit:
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
            raise Failed(f"the program for `{effect.act}` did not start: {error}") from None
        code = process.wait()
        if code == -signal.SIGUSR1 and timeout is not None:
            raise Unsure(f"the program was killed after {timeout} seconds")
        return _Exit(code, _read(out, LONGEST_OUTPUT + 1), _read(err, LONGEST_REASON).decode(errors="replace").strip())


def _seconds(printed: bytes) -> float | None:
    try:
        return float(printed)
    except ValueError:
        return None


def _read(file: IO[bytes], most: int) -> bytes:
    file.seek(0)
    return file.read(most)


def _outcome(act: str, ended: _Exit) -> Any:
    if ended.complaint:
        log().warning("the program for `%s` said: %r", act, ended.complaint)
    if ended.code != 0:
        raise Unsure(f"the program exited with {ended.code}")
    printed = ended.printed
    if len(printed) > LONGEST_OUTPUT:
        raise Unsure("the program printed more than the limit of 16 MiB for an outcome")
    try:
        return parse_json(printed.decode()) if printed.strip() else None
    except (UnicodeDecodeError, Invalid, Limit):
        raise Unsure("the program exited with 0, but what it printed is not one JSON value") from None
