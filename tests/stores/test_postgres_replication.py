"""With a synchronous standby required, nothing is acknowledged or acted on that the standby lacks."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import cell
import postgres
from support import COUNTER, TOOL, eventually


def cut_short(server, how):
    """End a commit's wait for the standby, which leaves it committed on the primary alone."""
    (pid,) = eventually(lambda: server.waiting_on("SyncRep"))
    if how == "restart":
        server.crash()
        server.start()
    else:
        server.execute(f"SELECT pg_{how}_backend({pid})")


@pytest.mark.parametrize("how", ["cancel", "terminate", "restart"])
def test_an_adapter_waits_until_the_standby_has_its_attempt(database, postgres_server, how):
    effects = []
    adapters = [cell.adapter("host")(lambda effect: effects.append(effect) or 5)]
    with cell.open(database, adapters=adapters) as node, ThreadPoolExecutor() as pool:
        tool = node.create(TOOL, allow=["host"])
        with postgres_server.configured(synchronous_standby_names="absent"):
            submitted = pool.submit(tool.submit, 1)
            cut_short(postgres_server, how)
            eventually(lambda: effects or postgres_server.waiting_on("SyncRep"))
            assert not wait([submitted], 0.2).done and not effects
        assert (submitted.result().state, len(effects)) == (5, 1)


def test_another_node_shows_nothing_that_the_standby_lacks(database, postgres_server, tmp_path):
    with cell.open(database) as one, cell.open(database) as two, ThreadPoolExecutor(8) as pool:
        here = one.create(COUNTER, name="total")
        there, other = two.cell("total"), two.create(COUNTER)
        with postgres_server.configured(synchronous_standby_names="absent"):
            pool.submit(here.submit, 1, nonce="n")
            cut_short(postgres_server, "cancel")
            duplicate = pool.submit(there.submit, 1, nonce="n")
            conflict = pool.submit(other.submit, 2, nonce="n")
            reads = [pool.submit(read) for read in (there.inspect, there.history, two.list)]
            export = pool.submit(two.export, tmp_path / "bundle")
            assert not wait([duplicate, conflict, export, *reads], 0.4).done and not (tmp_path / "bundle").exists()
        assert duplicate.result().duplicate and isinstance(conflict.exception(), cell.Conflict)
        assert (reads[0].result().state, export.result().cells) == (1, 2)


@pytest.mark.soak
def test_a_failover_between_two_hosts_loses_nothing_acknowledged():
    with postgres.running() as primary, postgres.running(primary) as standby, ThreadPoolExecutor() as pool:
        primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.execute("SELECT pg_reload_conf()")
        with cell.open(f"postgresql://cell@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres") as node:
            total = node.create(COUNTER)
            assert (total.submit(1).state, total.inspect().state) == (1, 1)
            standby.crash()
            submitted = pool.submit(total.submit, 10)
            cut_short(primary, "cancel")
            assert not wait([submitted], 0.2).done
            primary.crash()
            standby.start()
            standby.promote()
            assert (submitted.result().state, total.inspect().state, node.verify().ok) == (11, 11, True)
        primary.start()
