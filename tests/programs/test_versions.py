"""Actors, and the versions that they take as they wake."""

import pytest

import cell
from cell.stores.memory import MemoryStore
from cell_engine import keys
from support import kinds

LOG = "initial []; push(~mem, event)"


@pytest.fixture
def node():
    node = cell.testing.Node()
    yield node
    assert node.verify().ok


def test_the_same_terms_change_nothing_and_others_carry_over(node):
    def deploy(source=LOG, **terms):
        answer = node.deploy(source, name="log", **terms)
        return answer.version, answer.changed

    assert deploy(allow=["emit"], steps=5000, keep="30d") == (1, True)
    assert deploy(allow=["emit"], file="elsewhere/log.rune") == deploy("\ufeff" + LOG) == (1, False)
    assert deploy(LOG + " ", migrate="~mem") == (2, True)
    assert deploy(LOG + " ", migrate="~mem") == deploy(LOG + " ") == (2, False)
    (latest,) = node.programs()
    assert (latest.kind, latest.grants, latest.steps, latest.keep) == ("actor", {"emit": "allow"}, 5000, "30d")
    assert deploy(LOG + " ", migrate="~mem", allow=[], keep="forever") == (3, True)
    assert deploy() == (4, True)
    rows = [(row.migrates, row.grants, row.keep) for row in node.programs("log")]
    assert rows[1:] == [(True, {"emit": "allow"}, "30d"), (False, {}, None), (False, {}, None)]


@pytest.mark.parametrize(
    ("source", "terms", "error", "words"),
    [
        ("workflow; 1", {}, cell.Conflict, "must stay one"),
        ("workflow; 1", {"name": "flow", "migrate": "1"}, cell.Invalid, "nothing to migrate"),
        (LOG, {"name": "a/b"}, cell.Invalid, "slash"),
        (LOG, {"name": None}, cell.Invalid, "needs a `name`"),
        (LOG, {"keep": "30"}, cell.Invalid, "not a duration"),
        (LOG, {"migrate": "emit(1); 1"}, cell.Invalid, "cannot use `emit`"),
        (LOG, {"migrate": "1", "replaces": 1}, cell.Invalid, "no version 1 with a migration"),
        (LOG, {"allow": "emit"}, cell.Invalid, "lists of acts"),
        ("1 +", {}, cell.Syntax, "expected"),
    ],
)
def test_a_refused_deploy_changes_nothing(node, source, terms, error, words):
    node.deploy(LOG, name="log")
    with pytest.raises(error, match=words):
        node.deploy(source, **{"name": "log", **terms})
    assert [(row.program, row.version) for row in node.programs()] == [("log", 1)]


def test_an_actor_is_made_by_its_first_event_from_anyone(node):
    node.deploy("initial []; reply(~key); push(~mem, event)", name="log")
    relay = node.create('send("log/sent", 1); call("log/called/too", 2)', allow=["send", "call"])
    ann = node.cell("log/ann")
    for read in (ann.inspect, ann.history, ann.run, ann.pause, lambda: ann.submit_many([])):
        with pytest.raises(cell.NotFound, match="no event yet"):
            read()
    for refused in (lambda: ann.submit(1, nonce=" "), lambda: ann.submit_many([1], context=7)):
        with pytest.raises(cell.Invalid):
            refused()
    assert len(node.list()) == 1

    assert (ann.submit(1).cell, ann.submit(2).state) == (ann.id, [1, 2])
    assert node.cell("log/batch").submit_many([1, 2]).state == [1, 2]
    assert relay.submit(None).state == "called/too"
    assert node.cell("log/sent").inspect().state == [1]


def test_a_cell_that_stands_alone_keeps_its_name(node):
    old = node.create("~mem + event", name="log/old")
    node.deploy(LOG, name="log")
    assert node.cell("log/old").submit(2).state == 2
    assert node.create("~mem + event", name="log/old").id == old.id
    node.cell("log/ann").submit(1)
    for name in ("log/ann", "log/new"):
        with pytest.raises(cell.Conflict, match="the program 'log'"):
            node.create(LOG, name=name)
    with pytest.raises(cell.Conflict, match="cell deploy"):
        node.cell("log/ann").upgrade(LOG)
    assert node.cell(node.cell("log/ann").fork().cell).submit(2).program is None


def test_an_exact_name_wins_over_a_prefix(node):
    first = node.create("1")
    prefix = first.id[:6]
    assert node.cell(prefix).id == first.id
    second = node.create("2", name=prefix)
    assert (node.cell(prefix).id, node.cell(first.id[:7]).id) == (second.id, first.id)
    with pytest.raises(cell.Invalid, match="64 hex digits"):
        node.create("3", name=first.id)


def test_a_cell_that_slept_takes_each_migration_once_and_in_order(store):
    with cell.open(store) as node:
        node.deploy(LOG, name="log")
        sleeper, busy = node.cell("log/sleeper"), node.cell("log/busy")
        sleeper.submit("a"), busy.submit("a")
        for number in (2, 3, 4):
            node.deploy(f"// {number}\n{LOG}", name="log", migrate=f"push(~mem, [~key, {number}])")
            busy.submit("b")
        assert (sleeper.inspect().version, sleeper.inspect().state) == (1, ["a"])
        woken = sleeper.submit_many(["b", "c"])
        assert (woken.version, woken.state) == (4, ["a", ["sleeper", 2], ["sleeper", 3], ["sleeper", 4], "b", "c"])
        assert kinds(sleeper).count("upgrade") == kinds(busy).count("upgrade") == 3
        assert node.cell("log/new").submit("a").state == ["a"]
        assert node.verify().ok


def test_an_invocation_under_way_ends_on_its_own_code(node):
    node.deploy("sleep(1000); ~mem + event", name="sum", allow=["sleep"])
    total = node.cell("sum/a")
    total.submit(1, wait=0), total.submit(2, wait=0)
    node.deploy("{sum: ~mem.sum + event * 10}", name="sum", migrate="{sum: ~mem}")
    node.advance(seconds=1)
    assert total.inspect().state == {"sum": 21}


def test_a_deploy_changes_only_the_grants_that_it_changed(node):
    node.deploy(LOG, name="log", allow=["emit", "send", "old"])
    ann = node.cell("log/ann")
    ann.submit(1), ann.revoke("emit"), ann.grant("own")
    node.deploy(LOG, name="log", allow=["emit", "new"], ask=["send"], steps=999)
    ann.submit(2)
    assert (ann.inspect().grants, ann.inspect().steps) == ({"new": "allow", "own": "allow", "send": "ask"}, 999)


@pytest.fixture
def held(node):
    """An actor on whose state the migration to version 2 faults, beside one that took it."""
    node.deploy("event", name="price")
    node.cell("price/good").submit(5), node.cell("price/bad").submit("7"), node.cell("price/asleep").submit("9")
    node.deploy("~mem + event", name="price", migrate="~mem * 100")
    bad = node.cell("price/bad")
    for event in (1, 2):
        view = bad.submit(event)
    assert (view.status, view.state, view.version, view.queued) == ("queued", "7", 1, 2)
    assert node.cell("price/good").submit(1).state == 501
    return bad


def test_a_migration_that_faults_loses_nothing_and_is_corrected(node, held):
    assert "the migration to version 2 faulted" in held.inspect().fault
    assert [(row.name, row.kind) for row in node.faults()] == [("price/bad", "bug")]
    assert [(row.name, row.status) for row in node.list(faulted=True)] == [("price/bad", "stuck")]
    node.deploy("~mem + event // An unrelated change.", name="price", migrate="~mem + 10000")
    assert (held.run().state, kinds(held).count("migration_fault")) == ("7", 2)

    node.deploy("~mem + event", name="price", migrate="int(~mem) * 100", replaces=2)
    assert (held.redrive().state, held.inspect().fault, node.faults()) == (10703, None, [])
    assert node.cell("price/good").submit(1).state == 10502
    assert node.cell("price/asleep").submit(1).state == 10901


def test_the_same_source_with_another_migration_frees_a_cell_that_was_held_back(node, held):
    node.deploy("~mem + event", name="price", migrate="~mem.still_wrong")
    assert held.run().state == "7"
    node.deploy("~mem + event", name="price", migrate="int(~mem) * 100")
    assert held.run().state == 703


def test_no_cell_is_born_on_a_version_that_was_replaced_meanwhile():
    class Slow(MemoryStore):
        meanwhile = None

        def commit(self, change):
            meanwhile, self.meanwhile = self.meanwhile, None
            if meanwhile:
                meanwhile()
            super().commit(change)

    store = Slow()
    node, other = cell.testing.Node(store=store), cell.testing.Node(store=store)
    node.deploy("workflow; host(1)", name="order", allow=["host"])
    store.meanwhile = lambda: other.deploy("workflow; host(1)", name="order", allow=[])
    view = node.start("order", "1").inspect()
    assert (view.version, view.grants) == (2, {})


def test_a_view_shows_the_timers(node):
    source = 'if event == 0 { send(~self, 1, {after: 500}); send("nobody", 1); } if event == 2 { sleep(100); } 0'
    node.deploy(source, name="clock", allow=["send", "sleep"])
    clock = node.cell("clock/a")
    assert [(timer.kind, timer.due - node.now) for timer in clock.submit(0).timers] == [("message", 500)]
    assert [timer.kind for timer in clock.submit(2, wait=0).timers] == ["sleep", "message"]
    assert clock.inspect(at=0).timers == []
    node.advance(500)
    assert clock.inspect().timers == []


def test_a_dry_run_replays_the_fleet_and_changes_nothing(node):
    assert node.deploy("~mem + event", name="sum", dry_run=True).cells == 0
    node.deploy("~mem + event", name="sum")
    for key, events in {"a": [1, 2], "b": [200], "c": [0]}.items():
        node.cell(f"sum/{key}").submit_many(events)
    node.deploy("{n: ~mem.n + event}", name="sum", migrate="{n: ~mem}")
    source, migration = "[~mem[0] + min(event, 100)]", 'if ~key == "c" { fail("no") } [~mem.n]'
    trial = node.deploy(source, name="sum", migrate=migration, dry_run=True)
    assert (trial.version, trial.cells, trial.events, trial.different, trial.held_back) == (3, 3, 4, 2, 1)
    assert {(row.name, row.what) for row in trial.differences} == {("sum/b", "state"), ("sum/c", "migration")}
    assert (node.programs()[0].version, node.cell("sum/a").inspect().version) == (2, 1)


def test_a_deploy_touches_no_cell_and_a_birth_no_code():
    class Watched(MemoryStore):
        tables = b""

        def get(self, key):
            self.tables += key[:1]
            return super().get(key)

        def scan(self, start, stop, limit):
            self.tables += start[:1]
            return super().scan(start, stop, limit)

        def commit(self, change):
            self.tables += b"".join(key[:1] for key in change.writes)
            super().commit(change)

    store = Watched()
    node = cell.testing.Node(store=store)
    node.deploy(LOG, name="log")
    node.cell("log/first").submit(1)
    store.tables = b""
    node.cell("log/second").submit(1)
    assert not set(store.tables) & set(keys.CODE + keys.CODE_USERS + keys.LAST_CODE_USER + keys.PROGRAM_CODE)
    store.tables = b""
    node.deploy(LOG + " ", name="log", migrate="~mem")
    assert not set(store.tables) & set(keys.HEADS + keys.OWNED + keys.NAMES)
