"""Child processes that cannot outlive their worker or their time-out.

A worker that is killed can clean nothing up, so each program runs under a supervisor, which is this file run as a
script. The supervisor waits for the program to end, the time to run out or the worker to die, and then kills whatever
is left. Linux's parent-death signal cannot do that alone: it misses grandchildren, and it also fires when only the
thread that started the child ends.

On Linux the supervisor adopts orphans, so it finds even a descendant that has left the program's session. Other
systems offer only the program's process group.

The script starts once for every program, so it imports as little as it can.
"""

import os
import signal
import sys
import time
from collections.abc import Sequence

# From <linux/prctl.h>.
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36

CANNOT_START = 127  # A shell gives this code for the same trouble.
POLL_SECONDS = 1.0 if sys.platform == "linux" else 0.05  # Only Linux reports the worker's death by itself.
GRACE_SECONDS = 1.0
WAKING_SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1}


def supervised(program: Sequence[str], timeout: float | None = None) -> list[str]:
    """Return a command line that runs `program`, and leaves nothing of it running afterwards.

    The program and all its descendants end when it exits, when this process dies, or after `timeout` seconds. Start
    the line directly from this process with `start_new_session=True`, so that a signal to this process's group does
    not take the supervisor with it.

    The exit code is the program's, or 128 plus the signal that killed it. A negative code means that the program was
    stopped: `-signal.SIGUSR1` is the time-out. Sending SIGUSR1 stops the program at once, and sending SIGTERM passes
    that signal on and allows it a second.
    """
    seconds = "inf" if timeout is None else str(timeout)
    return [sys.executable, "-I", "-S", os.path.abspath(__file__), str(os.getpid()), seconds, *program]


def _supervise(worker: int, timeout: float, program: list[str]) -> int:
    # A signal that is blocked stays pending until it is waited for, so none is missed between two checks.
    for number in WAKING_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, WAKING_SIGNALS)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    _prctl(PR_SET_PDEATHSIG, signal.SIGHUP)
    if os.getppid() != worker:
        return CANNOT_START
    child = os.fork()
    if child == 0:
        _become(program)
    try:
        code = _wait(child, worker, time.monotonic() + timeout)
    finally:
        _kill_descendants(child)
    if code is None:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR1})
        signal.raise_signal(signal.SIGUSR1)
    assert code is not None
    return code if code >= 0 else 128 - code


def _become(program: list[str]) -> None:
    """Replace the forked child with the program."""
    try:
        os.setsid()  # A program that signals its own group must not reach the supervisor.
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (*WAKING_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvp(program[0], program)
    except OSError as error:
        os.write(2, os.fsencode(f"{program[0]}: {error.strerror}\n"))
    finally:
        os._exit(CANNOT_START)


def _wait(child: int, worker: int, deadline: float) -> int | None:
    """Return the program's exit code, or None if it has to be stopped."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        remaining = deadline - time.monotonic()
        if remaining <= 0 or os.getppid() != worker:
            return None
        if ended:  # That was an adopted orphan, and more may have ended with it.
            continue
        signal.setitimer(signal.ITIMER_REAL, min(remaining, POLL_SECONDS))
        received = signal.sigwait(WAKING_SIGNALS)
        if received == signal.SIGUSR1:
            return None
        if received == signal.SIGTERM:
            _send(-child, signal.SIGTERM)
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)


def _kill_descendants(child: int) -> None:
    """Kill one generation at a time: as each dies, its children become the supervisor's."""
    _send(-child, signal.SIGKILL)
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)  # This raises once no child is left, which spares the search.
            killed = [process for process in _children() if _send(process, signal.SIGKILL)]
            if not killed:  # Whatever remains belongs to another user, as after `sudo`.
                return
            for process in killed:
                os.waitpid(process, 0)
    except ChildProcessError:
        return


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                _state, parent, *_ = file.read().rpartition(b")")[2].split()
        except (OSError, ValueError):  # The process has just ended.
            continue
        if int(parent) == os.getpid():
            children.append(int(name))
    return children


def _send(target: int, number: int) -> bool:
    """Signal a process, or a process group if `target` is negative, and return whether that worked."""
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if __name__ == "__main__":
    os._exit(_supervise(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
