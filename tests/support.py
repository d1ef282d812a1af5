"""Driving cell as its users do: by real processes."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import cell
from nursery import CELL, Nursery

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"

# Of cell's own modules, only the compiler and those that every command imports are loaded ahead. A command that
# forgot to import another one must still fail.
NURSERY = Nursery("import asyncio, cell, cell_cli.main; cell.check('0')")
# A larger process takes longer to fork and to end, so the libraries of the extras have nurseries of their own.
WITH_EXTRAS = Nursery(f"{NURSERY.warm_up}; import psycopg, starlette.applications, uvicorn")
WITH_AGENT = Nursery(f"{NURSERY.warm_up}; import jsonschema, tantivy, cell_agent.memory.memory, cell_agent.tools")
IMPORT_FORKING = f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import forking; sys.path.pop()"
WITH_SDKS = Nursery(f"{IMPORT_FORKING}; forking.warm_up()")

COUNTER = "~mem + event"
TOOL = "~mem + host(event)"


def sized(quick, soak):
    """How large a test is: `quick` in `make test`, and `soak` in `make soak`, which sets CELL_SOAK."""
    return soak if os.environ.get("CELL_SOAK") else quick


def eventually(check, seconds=30):
    """The first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def kinds(handle):
    return [record.kind for commit in handle.history(limit=4096).history for record in commit.records]


def assert_counts_agree(node):
    """`status` and the filters of both lists read an index, and must give what the cells themselves say."""
    status, cells = node.status(), node.list(states=False)
    for counts, field in ((status.statuses, "status"), (status.lifecycles, "lifecycle"), (status.endings, "ending")):
        assert counts == Counter(row[field] for row in cells if row[field]), f"the count by {field} is wrong"
        for word in counts:
            assert node.list(status=word, states=False) == [row for row in cells if row[field] == word]
    assert status.faulted == len(node.list(faulted=True)) == sum(row.fault is not None for row in cells)
    waits = [(row, wait) for row in cells for wait in node.cell(row.cell).inspect().pending]
    counted = {(row.program, row.act, row.status): row.count for row in status.waiting if row.act}
    assert counted == Counter((row.program, wait.act, wait.status) for row, wait in waits), "a count of waits is wrong"
    for program, act, word in counted:
        ours = [wait for row, wait in waits if (row.program, wait.act, wait.status) == (program, act, word)]
        listed = [row for row in node.pending(act=act, status=word) if row.program == program]
        assert {row.operation for row in listed} == {wait.operation for wait in ours}
        (row,) = (row for row in status.waiting if (row.program, row.act, row.status) == (program, act, word))
        assert row.oldest_at == listed[0].at == min(wait.at for wait in ours)
    return status


def nursery_for(line, store):
    """The smallest nursery that has loaded what a command line is likely to need. A wrong guess costs only time."""
    if {"agent", "run"} <= set(line):
        return WITH_SDKS
    if {"agent", "memory", "pack"} & set(line):
        return WITH_AGENT
    if "://" in str(store) or "serve" in line:
        return WITH_EXTRAS
    return NURSERY


class Shell:
    """The `cell` command, run in a directory of its own on the store `store`.

    Its processes are forked from a warm one. With `fresh=True`, a process starts from the executable instead.
    """

    nursery = None

    def __init__(self, directory, store="store"):
        self.directory = directory
        self.store = store if store is None or "://" in store else str(directory / store)
        self.children = []
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("CELL_")}

    def line(self, arguments):
        return [CELL, *(["--store", self.store] if self.store else []), *map(str, arguments)]

    def complete(self, line, stdin=None, timeout=120, **options):
        """Run any command line to its end."""
        with self.spawn(line, stdin=None if stdin is None else subprocess.PIPE, **options) as child:
            try:
                output, errors = child.communicate(stdin, timeout)
            finally:
                child.kill()
        return subprocess.CompletedProcess(line, child.returncode, output, errors)

    def run(self, *arguments, **options):
        done = self.complete(self.line(arguments), **options)
        assert "Traceback" not in done.stderr or arguments[0] == "work", done.stderr
        return done

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refused(self, code, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 1, done.stdout + done.stderr
        refusal = json.loads(done.stderr)
        assert refusal["code"] == code, refusal
        return refusal

    def spawn(self, line, fresh=False, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        start = subprocess.Popen if fresh else (self.nursery or nursery_for(line, self.store)).start
        child = start(line, **{"cwd": self.directory, "env": self.environment, **pipes, **options})
        self.children.append(child)
        return child

    def start(self, *arguments, **options):
        return self.spawn(self.line(arguments), **options)

    def python(self, program, *arguments, **options):
        """Start a Python program, with the store as its first argument."""
        return self.spawn([sys.executable, "-c", program, self.store, *map(str, arguments)], **options)

    def on_terminal(self, *arguments):
        leader, follower = pty.openpty()
        child = self.start(*arguments, stdout=follower, stderr=follower)
        os.close(follower)
        shown = b""
        with open(leader, "rb", buffering=0) as screen:
            try:
                while data := screen.read(65536):
                    shown += data
            except OSError:  # how Linux says that the other end has closed
                pass
        child.wait()
        return shown.decode()

    def write(self, name, content):
        path = self.directory / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def create(self, source, *options):
        return self("create", self.write("program.rune", source), *options)["cell"]

    def follow_next(self, view, value="1"):
        """Run the command that a view names as `next`, as it stands."""
        line = view["next"].replace("VALUE", value).replace("cell", CELL, 1)
        done = subprocess.run(line, shell=True, cwd="/", env=self.environment, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def stop_children(self):
        for child in self.children:
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()


def populate(node):
    """Cells in every kind of situation, with every kind of record between them."""
    log = node.create("reply(len(~mem)); push(~mem, event)", initial=[], name="log")
    log.submit_many(f"entry {n}" * 20 for n in range(70))
    source = 'emit(event); send("log", 1); send("nobody", 1); sleep(0); [call("log", 2), host::get.all([1, 2])]'
    busy = node.create(source, allow=["emit", "send", "sleep", "call"], ask=["get"], name="busy")
    first, second = busy.submit(1, nonce="first").pending
    busy.submit(2)
    busy.deny(second.operation)
    taken = busy.take(busy.approve(first.operation).operation)
    busy.retry(taken.operation, taken.attempt)
    busy.outcome(taken.operation, taken.attempt, "late")
    eventually(lambda: busy.inspect().status == "awaiting-approval" and busy.inspect().undelivered)
    busy.dismiss()
    moody = node.create("for i in range(event) { } emit(1); 1", name="moody")
    with contextlib.suppress(cell.Error):
        moody.submit_many([200_000, "x"])
    moody.grant("emit")
    moody.upgrade("~mem.n", migrate="({n: ~mem})")
    moody.submit(0, queue_only=True)
    moody.retire()
    timer = node.create(
        "send(~self, 0, {after: 9_000_000_000}); sleep(9_000_000_000); 0", allow=["sleep", "send"], name="timer"
    )
    timer.submit(0)
    timer.upgrade("send(~self, 0, {after: 9_000_000_000}); 0")
    timer.cancel()
    timer.submit(0)
    tool = node.create(TOOL, allow=["host"], name="tool")
    tool.take(tool.submit(1).operation)


def read_feed(node, cursor=None, **options):
    """All the commits that the feed has after a cursor, and the cursor at its end."""
    commits = []
    while (page := node.feed(after=cursor, **options)).commits:
        commits, cursor = commits + page.commits, page.cursor
    return commits, page.cursor


def histories(node):
    return {row.cell: node.cell(row.cell).history(limit=4096).history for row in node.list()}
