"""Real processes that start quickly, because they are forked from one that has already done the imports.

A forked process is handed over to the test's own process as its child, so it is waited for, signalled and killed like
any other. Only Linux can hand a process over. Elsewhere, and for whatever a fork cannot imitate, it starts afresh.
"""

import atexit
import ctypes
import gc
import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

CELL = str(Path(sys.executable).with_name("cell"))
PR_SET_CHILD_SUBREAPER = 36
LONGEST_ORDER = 200_000
FORKABLE_OPTIONS = {"cwd", "env", "stdin", "stdout", "stderr", "encoding", "text", "start_new_session"}


def read_at_start(environment):
    """The variables that Python reads as it starts, which a fork is too late to change."""
    names = [name for name in environment if name.startswith(("PYTHON", "LC_", "LANG", "LD_"))]
    return {name: environment[name] for name in names if name != "PYTHONPATH"}


class Nursery:
    """A process that runs the program `warm_up` when it is first needed, and then forks on request."""

    def __init__(self, warm_up):
        self.warm_up, self.process, self.lock = warm_up, None, threading.Lock()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("CELL_")}

    def start(self, line, **options):
        """Do what `subprocess.Popen` does, by forking where that comes to the same."""
        settings = read_at_start(options.get("env") or os.environ)
        forkable = (
            sys.platform == "linux"
            and not os.environ.get("TEST_FRESH_PROCESSES")
            and (line[0] == CELL or line[:2] == [sys.executable, "-c"])
            and options.keys() <= FORKABLE_OPTIONS
            and settings.items() <= read_at_start(self.environment).items()
            and len(json.dumps(line, default=os.fsdecode)) < LONGEST_ORDER // 2
        )
        return ForkedProcess(self, line, **options) if forkable else subprocess.Popen(line, **options)

    def fork(self, order, streams):
        """The id of a new child of this process, which carries out the order on these three file descriptors."""
        prctl = ctypes.CDLL(None).prctl
        with self.lock:
            if self.process is None:
                self._open()
            # This process adopts orphans only for a moment, so that it does not collect those that tests make.
            prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
            try:
                socket.send_fds(self.channel, [json.dumps(order, default=os.fsdecode).encode()], streams)
                return int(self.channel.recv(32))
            except BaseException:
                self.close()  # A late answer must not be taken for that of the next order.
                raise
            finally:
                prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))

    def _open(self):
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, __file__, self.warm_up], stdin=theirs, env=self.environment
            )
        atexit.register(self.close)

    def close(self):
        if self.process:
            self.channel.close()
            self.process.kill()
            self.process.wait()
            self.process = None


class ForkedProcess(subprocess.Popen):
    """A `Popen` in all but the step that makes the process."""

    def __init__(self, nursery, line, **options):
        self.nursery = nursery
        self.order = {
            "line": line,
            "cwd": os.path.abspath(options.get("cwd") or "."),
            "env": dict(options.get("env") or os.environ),
            "new_session": options.get("start_new_session", False),
        }
        super().__init__(line, **options)

    def _get_handles(self, *streams):
        self.pipe_ends = super()._get_handles(*streams)
        return self.pipe_ends

    def _execute_child(self, *_):
        stdin, _, _, stdout, _, stderr = self.pipe_ends
        streams = [inherited if given == -1 else given for inherited, given in enumerate((stdin, stdout, stderr))]
        self.pid = self.nursery.fork(self.order, streams)
        self._child_created = True
        self._close_pipe_fds(*self.pipe_ends)


def wait_for_an_order():
    """Serve the test's process. This returns only in a forked process, with its order and its streams."""
    with socket.socket(fileno=os.dup(0)) as channel:
        while True:
            order, streams, _, _ = socket.recv_fds(channel, LONGEST_ORDER, 3)
            if not order:
                os._exit(0)
            reading, writing = os.pipe()
            if go_between := os.fork():
                os.close(writing)
                os.waitpid(go_between, 0)  # Its child is now an orphan, which the test's process has adopted.
                for stream in streams:
                    os.close(stream)
                with open(reading, "rb") as announcement:
                    channel.send(announcement.read())
            elif os.fork():
                os._exit(0)
            else:
                order = json.loads(order)
                if order.pop("new_session"):
                    os.setsid()
                while os.getppid() != TEST_PROCESS and os.path.exists(f"/proc/{TEST_PROCESS}"):
                    time.sleep(0.0005)
                os.write(writing, str(os.getpid()).encode())
                os.close(reading)
                os.close(writing)
                return order, streams


def take_streams(streams):
    """Make the standard streams anew, since Python decides how to buffer them by what they lead to."""
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        unbuffered = number > 0 and bool(os.environ.get("PYTHONUNBUFFERED"))
        binary = open(number, "wb" if number else "rb", buffering=0 if unbuffered else -1, closefd=False)  # noqa: SIM115
        getattr(binary, "raw", binary).name = f"<{name}>"
        old, by_line = getattr(sys, name), name == "stderr" or binary.isatty()
        text = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, write_through=unbuffered)
        setattr(sys, name, text)
        setattr(sys, f"__{name}__", text)


def become(line, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    take_streams(streams)
    if line[0] == CELL:
        program, sys.argv, sys.path[0] = Path(CELL).read_text(), line, os.path.dirname(CELL)
    else:
        program, sys.argv, sys.path[0] = line[2], ["-c", *line[3:]], ""
    sys.path[1:1] = [os.path.abspath(folder) for folder in env.get("PYTHONPATH", "").split(os.pathsep) if folder]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(program, "<string>", "exec"), vars(main))


if __name__ == "__main__":
    TEST_PROCESS = os.getppid()
    gc.disable()
    exec(sys.argv[1], {})
    gc.collect()
    gc.freeze()  # A search for cycles would make each fork copy all of this memory.
    gc.enable()
    order, streams = wait_for_an_order()
    become(**order, streams=streams)
