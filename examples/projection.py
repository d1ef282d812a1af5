"""Keep a SQLite table of every cell's latest state: `python projection.py STORE DATABASE`.

Each page of the feed is applied in one transaction with its cursor. So this can be killed at any moment, and when it
starts again it neither misses a commit nor applies one twice.
"""

import json
import sqlite3
import sys
from contextlib import closing, suppress

import cell

SCHEMA = """
CREATE TABLE IF NOT EXISTS cells (cell TEXT PRIMARY KEY, name TEXT, state TEXT, commits INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS progress (only_row INTEGER PRIMARY KEY, cursor TEXT);
INSERT OR IGNORE INTO progress VALUES (1, NULL);
"""


def open_database(path):
    database = sqlite3.connect(path, timeout=60)
    database.executescript(SCHEMA)
    return database


def saved_cursor(database):
    return database.execute("SELECT cursor FROM progress").fetchone()[0]


def apply_page(node, database, cursor, page):
    """Apply the page that follows `cursor`, and save the next cursor with it."""
    with database:
        if not database.execute("UPDATE progress SET cursor = ? WHERE cursor IS ?", (page.cursor, cursor)).rowcount:
            raise SystemExit("another process is keeping this database")
        for commit in page.commits:
            apply_commit(node, database, commit)


def apply_commit(node, database, commit):
    if commit.get("purged"):
        database.execute("DELETE FROM cells WHERE cell = ?", (commit.cell,))
        return
    database.execute(
        "INSERT INTO cells VALUES (?, ?, NULL, 1) ON CONFLICT (cell) DO UPDATE SET commits = commits + 1",
        (commit.cell, commit.name),
    )
    for record in commit.records:
        if "state" in record:
            save_state(database, commit.cell, record.state)
        elif "large_state" in record:  # The feed only names a state of more than 64 KiB.
            with suppress(cell.NotFound):  # The cell has been purged since, and a later page will say so.
                save_state(database, commit.cell, node.cell(commit.cell).inspect(at=commit.index).state)


def save_state(database, id, state):
    database.execute("UPDATE cells SET state = ? WHERE cell = ?", (json.dumps(state), id))


def main(store, path):
    with cell.open(store, create=False) as node, closing(open_database(path)) as database:
        cursor = saved_cursor(database)
        for page in node.follow(cursor):
            apply_page(node, database, cursor, page)
            cursor = page.cursor


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
