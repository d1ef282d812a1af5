"""Each of cell's own parsers, as a function of bytes that may raise only `cell.Error`, with samples to start from."""

import tempfile
from contextlib import suppress
from functools import cache

import msgpack

import cell
from cell.backup import frames
from cell.backup.commands import Export, Import
from cell.holder.holder import Holder
from cell.holder.polling import IsIdle
from cell.stores.memory import MemoryStore
from cell.transport.encoding import encode_reply
from cell.transport.socket import client, listener
from cell_engine import keys
from cell_engine.commands.base import Request
from cell_engine.commands.control import Grant
from cell_engine.commands.events import Submit
from cell_engine.commands.listing import ListCells
from cell_engine.commands.queries import History
from cell_engine.history.importing import adopt_commit
from cell_engine.port import rows
from cell_engine.turn import Turn, load
from cell_model import Chunks, digest, pack, unpack
from cell_model.errors import Error
from cell_rune import Answer, Machine, Program, Subject, Suspended
from cell_rune.compiler import compile_source
from support import EXAMPLES, TOOL, populate

SUBJECT = Subject({"n": 1}, [1, "two"], "ab" * 32, "local", None, 0)
SUSPENDING = """
fn twice(f) { fn(x) { f(f(x)) } }
let step = twice(fn(x) { try { x + host(x) } catch reason { len(reason) } });
send("other", 1);
map([1, 2], step)
"""


@cache
def stored():
    store = MemoryStore()
    populate(cell.testing.Node(store=store))
    return dict(store.scan(b"\0", b"\xff", 10**6))


def source(data):
    cell.evaluate(data.decode(errors="replace"), event=[1, "two"], steps=5000)


def program(data):
    Machine(Program.decode(data)).start(SUBJECT, 5000, ["emit", "send"], Chunks())


@cache
def suspending():
    return compile_source(SUSPENDING)


def checkpoint(data):
    Machine(suspending()).resume(unpack(data, Chunks()), Answer(True, 1), SUBJECT, 5000, ["send"], Chunks())


def checkpoints():
    stop = Machine(suspending()).start(SUBJECT, 5000, ["send"], Chunks())
    assert isinstance(stop, Suspended)
    return [pack(stop.checkpoint)]


@cache
def history():
    """The address and the commits of the cell with the most kinds of record."""
    store = MemoryStore(stored())
    address = b"local\0" + store.get(keys.name(b"local\0", "busy"))
    return address, [data for _, data in rows(store, keys.OWNED + address + keys.COMMITS)]


def records(data):
    """The first byte says which commit the rest stands in for."""
    address, commits = history()
    store = MemoryStore()
    turn = Turn(load(address, store), store, 0)
    for commit in [*commits[: data[0] % len(commits) if data else 0], data[1:]]:
        adopt_commit(turn, commit, set())


def bundle(data):
    """Frames, with their checksums and links mended, so that the fuzzer reaches what lies behind those."""
    try:
        listed = [frame for frame in msgpack.unpackb(data) if isinstance(frame, list)]
    except (TypeError, ValueError, msgpack.UnpackException):
        listed = None
    with tempfile.NamedTemporaryFile() as file:
        writer = frames.Writer(file)
        if listed is None:
            file.write(data)
        with suppress(TypeError, LookupError):
            _mend(listed)
        for frame in [*(listed or []), ["end"]]:
            writer.write(*frame)
        file.flush()
        node = cell.testing.Node()
        for id in node.import_(file.name).imported:
            handle = node.cell(id)
            for command in (handle.inspect, handle.history, handle.resume, handle.verify):
                with suppress(Error):
                    command()


def _mend(listed):
    heading, commits = listed[-2], listed[-1][1]
    for at in range(1, len(commits)):
        commits[at] = commits[at][:3] + digest(commits[at - 1]) + commits[at][35:]
    heading[4] = digest(commits[-1])


def bundles():
    node = cell.testing.Node()
    tool = node.create(TOOL, allow=["host"], nonce="n")
    taken = tool.take(tool.submit(1).operation)
    tool.outcome(taken.operation, taken.attempt, 2)
    tool.submit(3)
    with tempfile.NamedTemporaryFile() as file:
        node.export(file.name)
        return [msgpack.packb([frame for _, frame in frames.read(file.name)])]


def socket(data):
    command = listener.decode_request(data).command
    if not (command.polls or isinstance(command, Export | Import | IsIdle)):  # These wait, or name files.
        holder = Holder(MemoryStore(dict(stored())))
        with suppress(Error):
            encode_reply(holder.call(listener.decode_request(data)))


def requests():
    commands = [Submit(["x" * 2000], nonce="n"), History(None, 5), Grant("emit"), ListCells()]
    return [client.encode_request(Request(command, "local", "ab" * 16, "log")) for command in commands]


TARGETS = {
    "source": (source, lambda: [SUSPENDING.encode(), *(path.read_bytes() for path in sorted(EXAMPLES.glob("*.rune")))]),
    "program": (program, lambda: [suspending().encode()]),
    "checkpoint": (checkpoint, checkpoints),
    "records": (records, lambda: [bytes([at]) + commit for at, commit in enumerate(history()[1])]),
    "bundle": (bundle, bundles),
    "socket": (socket, requests),
}


def attempt(target, data):
    """Gives whether the bytes were accepted."""
    try:
        target(data)
    except Error:
        return False
    return True
