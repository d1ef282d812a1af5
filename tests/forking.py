"""The `cell` command in a process forked from one that has loaded the SDKs, which saves seconds each time.

A process can be told to kill itself once the store has answered its nth write, and to run some seconds `later`.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

from support import Shell

WRITES = ("create", "submit", "report_outcome", "report_failure", "retire")


class Nursery:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = subprocess.Popen([sys.executable, __file__], **pipes)
        self.lock = threading.Lock()

    def run(self, **order):
        with self.lock:
            print(json.dumps(order), file=self.process.stdin, flush=True)
            return int(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


class Forked(Shell):
    def __init__(self, directory, nursery):
        super().__init__(directory)
        self.nursery, self.streams = nursery, directory.parent / f"{directory.name}-stream"
        self.environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}

    def run(self, *arguments, stdin="", die_after=None, counting=WRITES, later=0):
        streams = [self.streams.with_suffix(f".{number}") for number in range(3)]
        streams[0].write_text(stdin)
        line, how = self.line(arguments), {"die_after": die_after, "counting": counting, "later": later}
        code = self.nursery.run(
            line=line, cwd=str(self.directory), env=self.environment, streams=[*map(str, streams)], **how
        )
        done = subprocess.CompletedProcess(line, code, streams[1].read_text(), streams[2].read_text())
        assert "Traceback" not in done.stderr, done.stderr
        return done


def be_the_command(line, cwd, env, streams, die_after, counting, later):
    from cell.transport.socket.shared import SharedStore
    from cell_cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC if number else os.O_RDONLY), number)
    sys.argv, call, writes = line, SharedStore.call, []

    def mortal(store, request, *more):
        reply = call(store, request, *more)
        writes.extend([request] * (request.command.command_name in counting))
        if len(writes) == die_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return reply

    SharedStore.call = mortal
    time.time_ns = lambda now=time.time_ns: now() + later * 10**9
    main()


def warm_up_the_models_library():
    """A first request imports much more, and builds its validators."""
    from contextlib import closing

    import scripted
    from cell_agent import BriefBuilder, models
    from cell_agent.models.calling import Caller
    from cell_agent.secrets import Secrets

    with scripted.Model() as server, closing(Caller(models.choose({}, server.options()), Secrets([]))) as caller:
        server.script = ["ready"]
        caller(BriefBuilder().build())


def serve():
    import cell
    import cell_agent.doctor
    import cell_agent.runs  # noqa: F401
    import cell_cli.commands.agent  # noqa: F401

    cell.check("0")
    warm_up_the_models_library()
    gc.freeze()
    for order in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        code = 1
        try:
            be_the_command(**json.loads(order))
        except SystemExit as end:
            code = end.code
        except BaseException:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(code)


if __name__ == "__main__":
    serve()
