"""Refusing the blocking ways to the outside while a workflow's own code runs.

Python's audit hooks are the one way to see a socket or a thread being started, wherever that is done. A hook cannot
be taken away again, so it is added only when the first Python program runs, and does nothing outside of one.
"""

import asyncio
import sys
import threading
from functools import cache, wraps
from typing import Any

from cell.python.loop import OutsideStep, PrivateLoop

REFUSED = {
    "socket.__new__": "a socket",
    "socket.sendto": "a socket",
    "socket.sendmsg": "a socket",
    "socket.connect": "a socket",
    "socket.bind": "a socket",
    "socket.getaddrinfo": "a socket",
    "socket.gethostbyname": "a socket",
    "_thread.start_new_thread": "a thread",
    "_thread.start_joinable_thread": "a thread",
    "subprocess.Popen": "a process",
    "os.system": "a process",
    "os.fork": "a process",
    "os.posix_spawn": "a process",
}


@cache
def install() -> None:
    sys.addaudithook(_check)
    start = threading.Thread.start

    @wraps(start)
    def start_unless_in_a_program(thread: threading.Thread) -> None:
        _check("_thread.start_new_thread", ())
        start(thread)

    # Not every release of Python 3.11 tells the hooks of a new thread.
    if sys.version_info < (3, 12):
        threading.Thread.start = start_unless_in_a_program  # type: ignore[assignment]


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event in REFUSED and isinstance(asyncio._get_running_loop(), PrivateLoop) and not _is_cells_own():
        raise OutsideStep(REFUSED[event])


def _is_cells_own() -> bool:
    """Holding back a signal starts a thread, and a signal may come at any time."""
    return bool(sys._getframe(2).f_globals.get("__name__") == "cell.worker.interrupts")
