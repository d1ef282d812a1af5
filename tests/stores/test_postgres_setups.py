"""Databases as their administrators set them up, and treat them."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

import cell
from cell.stores.postgres.notices import Announcer
from support import COUNTER, TOOL, eventually


def works(url):
    with cell.open(url) as node:
        return node.create(COUNTER, initial="é", name="größe").submit("漢").state == "é漢" and node.verify().ok


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_TW"])
def test_any_encoding_will_do(postgres_server, encoding):
    postgres_server.execute(f"CREATE DATABASE in_{encoding} ENCODING '{encoding}' TEMPLATE template0")
    assert works(f"{postgres_server.url().removesuffix('postgres')}in_{encoding.lower()}")


def test_several_hosts_need_no_ports(database, postgres_server):
    # The hosts are directories of sockets, where the default port can be had without taking it from the machine.
    directory = Path(postgres_server.directory)
    (directory / ".s.PGSQL.5432").symlink_to(f".s.PGSQL.{postgres_server.port}")
    hosts = [quote(str(host), safe="") for host in (directory / "absent", directory)]
    assert works(f"postgresql://cell@{','.join(hosts)}/postgres")


def test_a_role_needs_only_a_schema_that_was_made_for_it(database, postgres_server):
    postgres_server.execute("CREATE ROLE humble LOGIN")
    url = database.replace("//cell", "//humble")
    with pytest.raises(cell.Storage, match="CREATE SCHEMA cell AUTHORIZATION"):
        cell.open(url)
    postgres_server.execute("CREATE SCHEMA cell AUTHORIZATION humble")
    assert works(url)


def test_a_missing_role_is_not_taken_for_a_missing_database(database):
    with pytest.raises(cell.Storage, match="role"):
        cell.open(database.replace("//cell", "//database_user"))
    with pytest.raises(cell.NotFound, match="createdb"):
        cell.open(database + "_absent")


@pytest.mark.parametrize("trouble", ["statement_timeout", "lock_timeout", "cancel"])
def test_a_result_outlasts_a_lock_on_the_table(database, postgres_server, trouble):
    @cell.adapter("host")
    def lock_the_table(effect):
        lock.enter_context(postgres_server.locking("cell.rows"))
        return 5

    url = database if trouble == "cancel" else f"{database}?options=-c{trouble}%3D100"
    with cell.open(url, adapters=[lock_the_table]) as node, ThreadPoolExecutor() as pool:
        with ExitStack() as lock:
            submitted = pool.submit(node.create(TOOL, allow=["host"]).submit, 1)
            eventually(lambda: postgres_server.waiting_on("relation"))
            time.sleep(0.3)
            if trouble == "cancel":
                for pid in postgres_server.waiting_on("relation"):
                    postgres_server.execute(f"SELECT pg_cancel_backend({pid})")
        assert submitted.result().state == 5


def test_idle_time_outs_do_not_end_a_session_that_holds_a_snapshot_or_a_lock(database, postgres_server):
    def sessions():
        return {*postgres_server.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'cell'")}

    def dawdle(*progress):
        before = sessions()
        time.sleep(0.2)
        kept.append(before <= sessions())

    kept = []
    with cell.open(database) as node:
        node.create(COUNTER)
    eventually(lambda: not sessions())
    with cell.open(
        f"{database}?options=-cidle_session_timeout%3D100%20-cidle_in_transaction_session_timeout%3D100"
    ) as node:
        assert node.verify(progress=dawdle).ok and kept and all(kept)


def test_a_commit_reads_no_more_as_deleted_rows_pile_up_before_a_vacuum(database, postgres_server):
    def blocks_read_so_far(orders):
        with cell.open(database, adapters=[cell.adapter("echo")(lambda effect: effect.arguments)]) as node:
            node.deploy("workflow; host::echo(event)", "order", allow=["echo"])
            assert [node.execute("order", number, number) for number in orders] == [*orders]
        # A server process hands in its figures as it ends.
        eventually(lambda: not postgres_server.execute("SELECT FROM pg_stat_activity WHERE application_name = 'cell'"))
        return postgres_server.execute("SELECT heap_blks_hit FROM pg_statio_user_tables WHERE relname = 'rows'")[0][0]

    first = blocks_read_so_far(range(150))
    assert blocks_read_so_far(range(150, 300)) - first < 1.3 * first


def test_a_refused_write_is_a_storage_error_and_the_node_goes_on(database, postgres_server):
    with cell.open(database) as node:
        total = node.create(COUNTER)
        postgres_server.execute("ALTER TABLE cell.rows ADD CONSTRAINT no_room CHECK (false) NOT VALID")
        with pytest.raises(cell.Storage, match="no_room"):
            total.submit(1)
        postgres_server.execute("ALTER TABLE cell.rows DROP CONSTRAINT no_room")
        assert total.submit(2).state == 2


SUBMITTER = """
import cell, sys

with cell.open(sys.argv[1], adapters=[cell.adapter("host")(print)]) as node:
    node.cell("total").submit(1)
"""


@pytest.mark.parametrize("command", ["submit", "python", "work"])
@pytest.mark.soak
def test_ctrl_c_ends_a_command_that_waits_on_a_lock(database, postgres_server, sh, command):
    sh.store = database
    with cell.open(database) as node:
        node.create(COUNTER, name="total")
    # A shell that runs the tests in the background has them ignore Ctrl-C, and their children would inherit that.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with postgres_server.locking("cell.rows"):
        if command == "python":
            child = sh.python(SUBMITTER, **options)
        else:
            child = sh.start(*{"submit": ["submit", "total", 1], "work": ["work"]}[command], **options)
        eventually(lambda: postgres_server.waiting_on("relation"))
        child.send_signal(signal.SIGINT)
        child.wait(20)
        eventually(lambda: not postgres_server.waiting_on("relation"))


def test_an_older_notice_from_another_node_does_not_take_an_offer_away(database, monkeypatch):
    held, go = [], threading.Event()
    announce = Announcer.announce
    adapters = [cell.adapter("host")(lambda effect: go.wait(60))]
    with cell.open(database, adapters=adapters, concurrency=1), cell.open(database) as caller:
        busy, asking = caller.create("host(event)", allow=["host"]), caller.create("host(event)", ask=["host"])
        busy.submit(1, wait=0)
        eventually(lambda: busy.inspect().attempt)
        with monkeypatch.context() as patch:
            patch.setattr(Announcer, "announce", lambda *late: held.append(late))
            operation = asking.submit(1, wait=0).operation
        monkeypatch.setattr("cell.stores.postgres.notices.SWEEP_SECONDS", 600)
        asking.approve(operation)
        for late in held:
            announce(*late)
        time.sleep(0.1)  # The notices arrive meanwhile.
        go.set()
        eventually(lambda: not caller.pending())


def test_work_is_found_though_its_notice_was_never_sent(database, monkeypatch):
    monkeypatch.setattr("cell.stores.postgres.notices.SWEEP_SECONDS", 0.1)
    monkeypatch.setattr("cell.stores.postgres.notices.Announcer.announce", lambda *_: None)  # as if the node died
    with cell.open(database) as caller, cell.open(database, adapters=[cell.adapter("host")(lambda effect: 2)]):
        tool = caller.create(TOOL, allow=["host"])
        time.sleep(0.1)  # The worker reads the store's index once, and then relies on notices.
        tool.submit(0, wait=0)
        eventually(lambda: tool.inspect().state == 2)
