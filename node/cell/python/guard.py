"""Refusing the blocking ways to the outside while a workflow's own code runs.

Python's audit hooks are the one way to see a socket or a thread being started, wherever that is done. A hook cannot
be taken away again, so it is added only when the first Python program runs, and does nothing outside of one.
"""

import asyncio
import sys
from functools import cache
from typing import Any

from cell.python.loop import OutsideStep, PrivateLoop

REFUSED = {
    "socket.connect": "a socket",
    "socket.bind": "a socket",
    "socket.getaddrinfo": "a socket",
    "socket.gethostbyname": "a socket",
    "_thread.start_new_thread": "a thread",
    "_thread.start_joinable_thread": "a thread",
    "subprocess.Popen": "a process",
    "os.system": "a process",
    "os.fork": "a process",
}


@cache
def install() -> None:
    sys.addaudithook(_check)


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event in REFUSED and isinstance(asyncio._get_running_loop(), PrivateLoop) and not _is_cells_own():
        raise OutsideStep(REFUSED[event])


def _is_cells_own() -> bool:
    """Holding back a signal starts a thread, and a signal may come at any time."""
    return bool(sys._getframe(2).f_globals.get("__name__") == "cell.worker.interrupts")
