"""A program that puts a store under every kind of load, and kills the processes that do it.

    python killing.py DIRECTORY KILLS SEED

Each process appends what it was told, and each effect that it carried out, to DIRECTORY/witness. Whichever of
them has the lock is the holder, so holders and clients die alike. They are forked, which starts them quickly.
"""

import contextlib
import importlib
import io
import json
import os
import pkgutil
import random
import signal
import sys
import time
import traceback

import cell
from cell.backup import staging
from cell.stores.embedded import store as embedded
from cell_cli.main import cli

TALLY = "let m = ~mem; rebind m[event] = get(m, event, 0) + 1; m"
ACTS, CELLS_PER_ACT = ("charge", "ship"), 6


def witness(*fact):
    with open("witness", "ab", buffering=0) as file:
        file.write(b"\n" + json.dumps(fact).encode() + b" .")  # a line without its full stop was cut by a kill


def token():
    return os.urandom(8).hex()


def adapter(act):
    def carry_out(effect):
        witness("effect", effect.arguments, effect.attempt)
        time.sleep(random.random() / 500)
        return effect.arguments

    return cell.adapter(act)(carry_out)


def submit(node, name, value, **options):
    node.cell(name).submit(value, **options)
    witness("admitted", name, value)


def plain(node):
    submit(node, "tally", token())
    repeated = f"nonce-{int(time.time() * 50) - random.randrange(30)}"
    submit(node, "tally", repeated, nonce=repeated)
    submit(node, "relay", token())


def effects(node):
    for act in ACTS:  # it has the adapter for the first, and another process has that for the second
        submit(node, f"{act}-{random.randrange(CELLS_PER_ACT)}", token(), wait=0.02)


def operate(node):
    """Settles what the dead leave behind, without ever asking for an effect again."""
    for row in node.pending():
        if row.attempt:
            witness("settled", row.arguments)
            node.cell(row.cell).outcome(row.operation, row.attempt, row.arguments)
    time.sleep(0.1)


def purge(node):
    secret = token()
    doomed = node.create("event", nonce=token())
    doomed.submit(secret, nonce=doomed.id)
    doomed.retire()
    doomed.purge()
    witness("purged", doomed.id, secret)
    time.sleep(0.05)


def create_and_import(node):
    path = f"side-{token()}"
    with cell.open(path) as side:
        traveller = side.create("~mem + event", nonce=path)
        traveller.submit_many([1] * 40, nonce=path)
        witness("made", path, traveller.id)
        side.export(f"bundle-{path}")
    node.import_(f"bundle-{path}")
    witness("imported", traveller.id)


def commands():
    while True:
        with contextlib.redirect_stdout(io.StringIO()):
            cli(
                ["--store", "store", "--no-state", "submit", "tally", json.dumps(value := token())],
                standalone_mode=False,
            )
        witness("admitted", "tally", value)
        time.sleep(0.05)  # as a real command takes that long to start, and leaves the store to others meanwhile


def repeating(step, *acts):
    def run():
        while True:
            with cell.open("store", adapters=map(adapter, acts)) as node:
                for _ in range(random.randrange(1, 60)):
                    step(node)

    return run


ROLES = [
    commands,
    repeating(plain),
    repeating(effects, "charge"),
    repeating(operate, "ship"),
    repeating(purge),
    repeating(create_and_import),
]


def start(role):
    if pid := os.fork():
        return pid
    try:
        role()
    except BaseException:
        witness("failed", traceback.format_exc())
    os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def main(directory, kills, seed):
    os.chdir(directory)
    embedded.JOURNAL_BYTES, staging.AHEAD_BYTES = 100_000, 4000  # so that many kills fall in these rare steps
    with cell.open("store") as node:
        node.create(TALLY, initial={}, name="tally")
        node.create('send("tally", event); 0', allow=["send"], name="relay")
        for act in ACTS:
            for n in range(CELLS_PER_ACT):
                node.create(f'send("tally", host::{act}(event)); 0', allow=[act, "send"], name=f"{act}-{n}")
    for module in pkgutil.walk_packages(cell.__path__, "cell."):  # once, and not in each short life
        if module.name.startswith(("cell.holder", "cell.backup", "cell.transport", "cell.worker")):
            importlib.import_module(module.name)
    chance, living = random.Random(int(seed)), [start(role) for role in ROLES]
    try:
        for _ in range(int(kills)):
            time.sleep(chance.uniform(0, 0.12))
            kill(living[victim := chance.randrange(len(ROLES))])
            living[victim] = start(ROLES[victim])
    finally:
        for pid in living:
            kill(pid)


if __name__ == "__main__":
    main(*sys.argv[1:])
