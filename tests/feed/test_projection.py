"""The example projection equals the cells' states, though its reader, the writers and the holder are killed."""

import json
import os
import random
import runpy
import sqlite3
import time
from contextlib import closing, suppress

import cell
from support import EXAMPLES, eventually

KILLS = int(os.environ.get("CELL_SOAK_KILLS", "6"))
PROJECTION = EXAMPLES / "projection.py"
READER = f"import runpy, sys; print(flush=True); runpy.run_path({str(PROJECTION)!r})['main'](*sys.argv[1:])"
WRITER = """
import contextlib, random, sys, time, cell
chance = random.Random(sys.argv[2])
with cell.open(sys.argv[1]) as node:
    print(flush=True)
    while True:
        with contextlib.suppress(cell.NotFound, cell.Lifecycle, cell.Conflict):
            node.cell(f"account/{chance.randrange(8)}").submit_many([1] * chance.randint(1, 3))
            brief = node.cell(f"account/brief-{chance.randrange(1000)}")
            brief.submit(1)
            if chance.random() < 0.1:
                brief.retire()
                brief.purge()
        time.sleep(0.01)
"""
# On PostgreSQL, some transactions commit well after they have taken their place in the feed.
DAWDLE = """
CREATE FUNCTION cell.dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON cell.rows INITIALLY DEFERRED
    FOR EACH ROW WHEN (substring(NEW.key FOR 1) = 'f' AND random() < 0.2) EXECUTE FUNCTION cell.dawdle();
"""


def projected(path):
    with closing(sqlite3.connect(path, timeout=60)) as database, suppress(sqlite3.OperationalError):
        found = database.execute("SELECT cell, name, state, commits FROM cells")
        return {id: (name, json.loads(state), commits) for id, name, state, commits in found}


def expected(node):
    views = (node.cell(row.cell).inspect() for row in node.list())
    return {view.cell: (view.name, view.state, view.head.index + 1) for view in views}


def test_it_survives_kills(anywhere, request):
    path, chance = anywhere.directory / "states.db", random.Random(1)
    with cell.open(anywhere.store) as node:
        node.deploy("~mem + event", name="account")
    if "://" in anywhere.store:
        request.getfixturevalue("postgres_server").execute(DAWDLE)

    def start(role):
        child = anywhere.python(WRITER, chance.random()) if role else anywhere.python(READER, path)
        child.stdout.readline()
        return child

    children = [start(role) for role in range(4)]  # One reads and three write. Any of them may hold a directory.
    eventually(lambda: projected(path))
    for kill in range(KILLS):
        time.sleep(chance.uniform(0, 0.1))
        role = kill % 4 if kill < 4 else chance.randrange(4)
        assert children[role].poll() is None, children[role].stderr.read()
        children[role].kill()
        children[role].communicate()
        children[role] = start(role)
    for writer in children[1:]:
        writer.kill()
        writer.wait()
    with cell.open(anywhere.store) as node:
        eventually(lambda: projected(path) == expected(node), 120)
        assert sum(commits for _, _, commits in projected(path).values()) > KILLS


def test_it_fetches_a_large_state(tmp_path):
    example, node = runpy.run_path(str(PROJECTION)), cell.testing.Node()
    node.create("event", name="large").submit("x" * 100_000)
    with closing(example["open_database"](tmp_path / "states.db")) as database:
        example["apply_page"](node, database, None, node.feed())
    assert projected(tmp_path / "states.db") == expected(node)
