"""What only a store that many nodes share has to get right."""

import json
import random
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import cell
from cell.stores.postgres.store import PostgresStore
from cell_engine import keys
from postgres import PASSWORD
from support import COUNTER, TOOL, Shell, eventually, kinds, populate


def test_a_node_never_answers_from_a_stale_cache(database):
    with cell.open(database) as one, cell.open(database) as two:
        here = one.create(COUNTER, name="total")
        there = two.cell("total")
        assert [handle.submit(1).state for handle in (here, there, here, there)] == [1, 2, 3, 4]
        assert here.run().state == 4
        here.pause()
        there.resume()
        assert here.submit(1, nonce="n").state == 5
        assert there.submit(1, nonce="n").duplicate
        there.retire()
        there.purge()
        with pytest.raises(cell.NotFound):
            here.run()


def test_an_actor_that_is_in_use_does_not_read_its_program_again_and_yet_misses_no_deploy(database, monkeypatch):
    with cell.open(database) as one, cell.open(database) as two:
        one.deploy(COUNTER, "total")
        total, reads, get = one.cell("total/a"), [], PostgresStore.get
        total.submit(1)
        monkeypatch.setattr(PostgresStore, "get", lambda store, key: reads.append(key) or get(store, key))
        assert total.submit(1).state == 2 and not any(key.startswith(keys.PROGRAMS) for key in reads)
        two.deploy("~mem * event", "total")
        assert [total.submit(5).state for _ in range(2)] == [10, 50]


def test_a_nonce_has_one_winner_across_cells_and_nodes(database):
    def race(number):
        with suppress(cell.Conflict):
            counters[number % 6].submit(1, nonce=str(number // 6))

    with cell.open(database) as one, cell.open(database) as two, ThreadPoolExecutor(12) as pool:
        counters = [node.create(COUNTER) for node in (one, two) * 3]
        list(pool.map(race, range(300)))
        assert (sum(row.state for row in one.list()), two.verify().ok) == (50, True)


def test_a_long_run_is_not_taken_for_an_interrupted_one(database):
    nothing = cell.adapter("unused")(print)
    nodes = [cell.open(database, adapters=[nothing]) for _ in range(3)]
    slow = nodes[0].create("for i in range(400_000) { } ~mem + 1")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda node: [node.cell(slow.id).submit(0) for _ in range(2)], nodes))
    assert (slow.inspect().state, kinds(slow).count("reservation")) == (6, 6)
    for node in nodes:
        node.close()


def test_a_store_moves_in_both_directions(database, tmp_path):
    with cell.open(tmp_path / "first") as first, cell.open(database) as middle, cell.open(tmp_path / "last") as last:
        populate(first)
        for source, destination in ((first, middle), (middle, last)):
            source.export(tmp_path / "bundle")
            destination.import_(tmp_path / "bundle")
        assert last.list() == middle.list() and last.cell("log").inspect() == first.cell("log").inspect()
        assert middle.verify() == last.verify()


def test_the_schema_has_a_version_and_only_create_makes_it(database, postgres_server, tmp_path):
    sh = Shell(tmp_path, database)
    sh.refused("not-found", "list")
    sh.create(COUNTER)
    postgres_server.execute("UPDATE cell.format SET version = 99")
    assert "upgrade cell" in sh.refused("storage", "list")["error"]


def test_no_error_shows_the_password(database, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = f"postgresql://cell:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/postgres"
        malformed = [database.replace(PASSWORD, f"{PASSWORD}%zz"), database.replace(PASSWORD, f"x@{PASSWORD}")]
        for url in (
            unreachable,
            database + "-absent",
            database + "?nonsense=1",
            database.replace("//cell", "//x"),
            *malformed,
        ):
            done = Shell(tmp_path, url).run("list")
            assert done.returncode == 1 and json.loads(done.stderr)["code"] and PASSWORD not in done.stderr


class Cutter:
    """A proxy that now and then drops a connection just after a commit has gone by, so that its answer is lost."""

    def __init__(self, port):
        self.port, self.cuts, self.chance, self.rate = port, 0, random.Random(1), 0.02
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self.port))
                except OSError:
                    client.close()
                    continue
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)
                if (b"\xa5event" in data or b"\xa7outcome" in data) and self.chance.random() < self.rate:
                    self.cuts += 1
                    break
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


RACER = """
import cell, itertools, os, sys

def note(name, line):
    with open(name, "a") as file:
        print(line, file=file)

@cell.adapter("host")
def effect(effect):
    note("effects", effect.operation)
    return effect.arguments

while not os.path.exists("stop"):
    try:
        node = cell.open(sys.argv[1], adapters=[effect])
        break
    except cell.Storage:
        pass
for number in itertools.count():
    if os.path.exists("stop"):
        break
    name = f"{os.getpid()}-{number}"
    node.cell(f"log-{number % 3}").submit(name, nonce=name if number % 2 else None)
    note("acknowledged", name)
"""


@pytest.mark.soak
def test_nothing_is_lost_or_repeated_while_nodes_connections_and_the_server_die(database, postgres_server, sh):
    with cell.open(database) as node:
        for n in range(3):
            node.create(
                "try { host(event); } catch lost { } push(~mem, event)", initial=[], allow=["host"], name=f"log-{n}"
            )
    cutter, chance = Cutter(postgres_server.port), random.Random(2)
    sh.store = postgres_server.url(cutter.listener.getsockname()[1])

    def lines(name):
        return (sh.directory / name).read_text().split() if (sh.directory / name).exists() else []

    racers = [sh.python(RACER) for _ in range(3)]
    for round in range(6):
        goal = len(lines("acknowledged")) + 40
        eventually(lambda goal=goal: len(lines("acknowledged")) >= goal, 60)
        if round % 3 == 1:
            postgres_server.crash()
            postgres_server.start()
        else:
            victim = racers.pop(chance.randrange(3))
            assert victim.poll() is None, victim.stderr.read()
            victim.kill()
            postgres_server.execute(
                f"DELETE FROM cell.rows WHERE key LIKE 'Lworker-{victim.pid}-%'"
            )  # as if 10 s had passed
            racers.append(sh.python(RACER))
            with cell.open(database) as node:
                node.settle(row | {"reason": "lost"} for row in node.pending(status="unknown-outcome"))
    sh.stop_children()
    cutter.listener.close()

    with cell.open(database) as node:
        while waiting := node.pending() or node.list(status="ready"):
            log = node.cell(waiting[0].cell)
            view = log.run()
            view = log.take(view.operation) if view.status == "awaiting-executor" else view
            if view.attempt:
                log.fail(view.operation, view.attempt, "lost")
        applied = Counter(name for row in node.list() for name in row.state)
        assert node.verify().ok
    assert cutter.cuts and set(applied.values()) == {1} and set(lines("acknowledged")) <= set(applied)
    assert set(Counter(lines("effects")).values()) == {1}


def test_a_worker_on_another_node_is_woken(database):
    with cell.open(database) as caller, cell.open(database, adapters=[cell.adapter("host")(lambda effect: 2)]):
        tool = caller.create(TOOL, allow=["host"])
        time.sleep(0.05)
        assert [tool.submit(0, wait=30).state for _ in range(3)] == [2, 4, 6]


def test_a_notice_that_comes_late_does_not_take_an_offer_away(database, monkeypatch):
    monkeypatch.setattr("cell.stores.postgres.notices.GATHERING_SECONDS", 0.1)
    go = threading.Event()
    adapters = [cell.adapter("host")(lambda effect: go.wait(60))]
    with cell.open(database, adapters=adapters, concurrency=1) as worker, cell.open(database) as other:
        for _ in range(6):
            asking = other.create("host(event)", ask=["host"])
            worker.cell(asking.id).approve(asking.submit(1).operation)
        time.sleep(0.3)  # for the notices
        go.set()
        eventually(lambda: not worker.pending())


def test_a_turn_that_ends_late_does_not_take_a_newer_offer_away(database, monkeypatch):
    started, go, commit = threading.Event(), threading.Event(), PostgresStore.commit

    def overtaken(store, change):
        commit(store, change)
        if threading.current_thread() is threading.main_thread():
            monkeypatch.undo()
            tool.submit(1)
            time.sleep(0.3)  # The notice arrives meanwhile.

    adapters = [cell.adapter("host")(lambda effect: started.set() or go.wait(60))]
    with cell.open(database, adapters=adapters, concurrency=1) as worker, cell.open(database) as other:
        other.create(TOOL, allow=["host"]).submit(1)
        started.wait()
        tool = other.create(TOOL, allow=["host"])
        here = worker.cell(tool.id)
        monkeypatch.setattr(PostgresStore, "commit", overtaken)
        here.run(wait=0)
        go.set()
        eventually(lambda: not worker.pending(), seconds=10)


def test_loans_that_have_run_out_are_deleted(database, postgres_server, monkeypatch):
    monkeypatch.setattr("cell.stores.postgres.notices.SWEEP_SECONDS", 0.1)
    with cell.open(database, adapters=[cell.adapter("host")(lambda effect: 1)]), cell.open(database) as other:
        assert other.create(TOOL, allow=["host"]).submit(1, wait=30).status == "idle"
        eventually(lambda: not postgres_server.execute("SELECT FROM cell.loans"))
