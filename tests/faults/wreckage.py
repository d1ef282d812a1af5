"""A store with rows in several tables and in its journal, and ways to damage it."""

import contextlib
import random
import shutil

import cell
from support import COUNTER, TOOL

NAMES = [f"no-{n}" for n in range(6)] + ["notes", "tool"]


def build(path):
    chance = random.Random(6)
    for era in range(3):
        with cell.open(path, adapters=[cell.adapter("host")(lambda effect: effect.arguments)]) as node:
            for name in NAMES[:6]:
                node.create(COUNTER, name=name).submit_many([1] * (30 if era < 2 else 2), nonce=f"{name}-{era}")
            notes = node.create("push(~mem, event)", initial=[], name="notes")
            notes.submit_many(chance.randbytes(100).hex() for _ in range(20 if era < 2 else 1))
            for n in range(3):
                node.create(TOOL, allow=["host"], name="tool").submit(1, nonce=f"tool-{era}-{n}")
            if era < 2:  # a purge also moves all that is in the journal to the tables
                secret = node.create("event", name=f"secret-{era}")
                secret.submit("a secret", nonce=f"secret-{era}")
                secret.retire()
                secret.purge()
    return path


def files(path):
    return {file: file.read_bytes() for file in sorted(path.rglob("*")) if file.is_file()}


def tables(path):
    return sorted(path.glob("tables/*.sst"))


def journal_end(path):
    return int.from_bytes((path / "mark").read_bytes()[8:16])


def frames(path):
    """Where each of the journal's frames starts and ends."""
    data, start = (path / "journal.log").read_bytes(), 0
    while start < journal_end(path):
        yield start, (start := start + 16 + int.from_bytes(data[start : start + 4]))


def flip(file, offset, bit=0):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1 << bit
    file.write_bytes(data)


def cut(file, size):
    file.write_bytes(file.read_bytes()[:size])


LOSSES = {
    "deleted journal": lambda path: (path / "journal.log").unlink(),
    "emptied journal": lambda path: cut(path / "journal.log", 0),
    "journal cut in a frame": lambda path: cut(path / "journal.log", journal_end(path) - 1),
    "journal cut between frames": lambda path: cut(path / "journal.log", list(frames(path))[-1][0]),
    "zeroed journal": lambda path: (path / "journal.log").write_bytes(bytes(1 << 18)),
    "deleted mark": lambda path: (path / "mark").unlink(),
    "deleted FORMAT": lambda path: (path / "FORMAT").unlink(),
    "damaged FORMAT": lambda path: flip(path / "FORMAT", 3),
    "deleted table": lambda path: tables(path)[-1].unlink(),
    "cut table": lambda path: cut(tables(path)[-1], 500),
    "deleted tables": lambda path: shutil.rmtree(path / "tables"),
    "deleted CURRENT": lambda path: (path / "tables/CURRENT").unlink(),
    "deleted MANIFEST": lambda path: next(path.glob("tables/MANIFEST-*")).unlink(),
}


def flips(path, chance):
    """An endless choice of a file, a byte of it that is in use, and a bit."""
    kinds = ["journal.log"] * 3 + ["tables/*.sst"] * 4 + ["tables/MANIFEST-*"] * 2
    while True:
        for kind in [*kinds, "mark", "tables/CURRENT", "tables/OPTIONS-*", "tables/*.json"]:
            file = chance.choice(sorted(path.glob(kind)))
            size = journal_end(path) if kind == "journal.log" else file.stat().st_size
            yield file.relative_to(path), chance.randrange(size), chance.randrange(8)


def commits(handle):
    return [commit["commit"] for commit in handle.history(limit=4096, states=False).history]


def answers(path):
    """What each of many reads gives, leaving out those that are refused as `corrupt`."""
    found = {}
    with contextlib.suppress(cell.Corrupt), cell.open(path, create=False) as node:
        reads = {"list": lambda: [(row.cell, row.head["commit"]) for row in node.list(states=False)]}
        for name in NAMES:
            reads[name, "state"] = lambda name=name: node.cell(name).inspect().state
            reads[name, "history"] = lambda name=name: commits(node.cell(name))
        reads["repeat"] = lambda: node.cell("no-0").submit(1, nonce="no-0-0:7").duplicate
        reads["verify"] = lambda: node.verify().commits
        for what, read in reads.items():
            with contextlib.suppress(cell.Corrupt):
                found[what] = read()
    return found
