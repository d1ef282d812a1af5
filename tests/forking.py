"""The `cell` command in a process forked from one that has loaded the models' SDKs, which saves seconds each time.

A process can be told to kill itself once the store has answered its nth write, and to run some seconds `later`.
"""

import os
import signal
import sys
import time

from support import IMPORT_FORKING, WITH_SDKS, Shell

WRITES = ("create", "submit", "report_outcome", "report_failure", "retire")


class Forked(Shell):
    def __init__(self, directory, nursery=WITH_SDKS):
        super().__init__(directory)
        self.nursery = nursery
        self.environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}

    def run(self, *arguments, stdin="", die_after=None, counting=WRITES, later=0):
        program = f"{IMPORT_FORKING}; forking.be_the_command({die_after}, {counting}, {later})"
        done = self.complete([sys.executable, "-c", program, *self.line(arguments)], stdin=stdin)
        assert "Traceback" not in done.stderr, done.stderr
        return done


def be_the_command(die_after, counting, later):
    from cell.transport.socket.shared import SharedStore
    from cell_cli.main import main

    sys.argv, call, writes = sys.argv[1:], SharedStore.call, []
    sys.path.remove("")  # The real command does not import from the directory that it runs in.

    def mortal(store, request, *more):
        reply = call(store, request, *more)
        writes.extend([request] * (request.command.command_name in counting))
        if len(writes) == die_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return reply

    SharedStore.call = mortal
    time.time_ns = lambda now=time.time_ns: now() + later * 10**9
    try:
        main()
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(end.code)  # Taking the SDKs' modules apart would cost more than the command did.


def warm_up(api="chat"):
    """Make a whole run, which imports all that an agent needs and builds the SDK's validators."""
    import tempfile
    from pathlib import Path

    import cell
    import cell_agent.doctor  # noqa: F401
    import cell_cli.commands.agent  # noqa: F401
    import scripted
    from cell_agent.runs import Run

    with tempfile.TemporaryDirectory() as folder, scripted.Model() as server, cell.open(f"{folder}/store") as node:
        server.script = [scripted.call("list_files"), "ready"]
        Run.start(node, "warm up", Path(folder), server.options(api)).advance()
