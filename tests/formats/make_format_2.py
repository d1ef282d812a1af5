"""Makes the fixtures that test_format_2.py describes. It must not be run once format 2 is released.

    python tests/formats/make_format_2.py
    git add --all tests/formats

Its clock is the testing node's, so all that is stored lies in the past.
"""

import gzip
import json
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

import cell  # noqa: E402
import postgres  # noqa: E402
from cell.stores.embedded.store import EmbeddedStore  # noqa: E402
from cell.stores.postgres import PostgresStore  # noqa: E402
from cell_agent import Memory  # noqa: E402
from formats import shop_2 as shop  # noqa: E402

ORDER = """
workflow;
host("reserve");
undo { host("release") }
publish("awaiting payment");
let payment = receive { {op: "paid", payment} => payment };
undo { host("refund") }
[payment, host("ship"), len(uuid()), to_iso(0, "Europe/Berlin")]
"""
REMINDER = 'workflow; receive { "answer" => "answered", after 86400000 => "silent" }'


def fill_with_programs(node):
    node.deploy(ORDER, "order", allow=["host"])
    node.deploy('workflow; child("order/child", 0)', "parent", allow=["child"])
    node.deploy(REMINDER, "reminder")
    node.deploy('workflow; host("begin"); event.typo', "buggy", allow=["host"])
    node.deploy("~mem + event", "counter")
    for program, key in [("order", "paid"), ("order", "cancelled"), ("parent", "1"), ("reminder", "1"), ("buggy", "1")]:
        node.start(program, key, 0)
    node.cell("order/paid").submit("a stray event", nonce="stray")
    node.cell("counter/ann").submit(5)
    node.deploy("({total: ~mem.total + event})", "counter", migrate="({total: ~mem})")
    node.deploy("~mem + event", "tally")
    node.schedule("yearly", "0 0 1 1 *", "tally/years", 1, zone="Europe/Berlin")


def fill_with_python(node):
    node.actor(shop.Account, "ann").deposit(Decimal("5.10"))
    _, failed = (node.start(shop.checkout, key, shop.Order(Decimal("9.50"))) for key in ("waiting", "failed"))
    node.advance(seconds=1)
    failed.submit(shop.InStock("north"))
    with suppress(cell.Faulted):
        failed.redrive()  # It fails again, and its history then has a redrive too.


def heads_of(node):
    assert node.verify().ok
    return {row.name or row.cell: {"cell": row.cell, **row.head} for row in node.list()}


def make_shop(store, bundle=None):
    with closing(store), cell.testing.Node(adapters=[shop.host], app=shop.app, store=store) as node:
        fill_with_programs(node)
        node.start("reminder", "purged", 0).submit("answer")
        node.cell("reminder/purged").purge()  # In a directory, this also moves the rows so far into the tables.
        fill_with_python(node)
        if bundle:
            bundle.unlink(missing_ok=True)
            node.export(bundle)
        return heads_of(node)


def make_memory(store):
    with closing(store), cell.testing.Node(store=store) as node:
        memory = Memory(node)
        memory.add_notes([{"content": "The heron is everybody's."}])
        memory.add_notes([{"content": "The heron is Ann's secret.", "user_id": "ann"}])
        return heads_of(node)


def new_directory(name):
    shutil.rmtree(HERE / name, ignore_errors=True)
    cell.open(HERE / name).close()
    return EmbeddedStore(str(HERE / name))


def tidy(name):
    """Remove what is derived or names this machine, and the file by which a store hides from Git."""
    shutil.rmtree(HERE / name / "cache", ignore_errors=True)
    for path in [HERE / name / ".gitignore", *(HERE / name).glob("tables/LOG*")]:
        path.unlink(missing_ok=True)


def dump(server):
    """Plain SQL that any client can run, on any supported version of the server."""
    line = [server.binaries / "pg_dump", "--schema=cell", "--rows-per-insert=100", "--no-owner", server.url()]
    text = subprocess.run(line, check=True, capture_output=True, text=True).stdout
    body = text[text.index("CREATE SCHEMA") :].splitlines(keepends=True)
    kept = (each for each in body if not each.startswith(("\\", "SET default_")))
    return "".join(["SET check_function_bodies = false;\n", *kept]).encode()


def main():
    heads = {"store": make_shop(new_directory("store-2"), HERE / "bundle-2")}
    heads["agent"] = make_memory(new_directory("agent-2"))
    with postgres.running() as server:
        cell.open(server.url()).close()
        heads["postgres"] = make_shop(PostgresStore(server.url()))
        (HERE / "postgres-2").write_bytes(gzip.compress(dump(server), mtime=0))
    tidy("store-2")
    tidy("agent-2")
    (HERE / "heads-2.json").write_text(json.dumps(heads, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
