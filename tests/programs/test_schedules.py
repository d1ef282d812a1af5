"""Schedules, the list of timers, and the limit on a chain of messages."""

import asyncio
import random
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import cell
from cell.holder.holder import Holder
from cell.stores.memory import MemoryStore
from cell_model import limits
from simulation.faulty import FaultyStore, fail
from support import eventually

LOG = "initial []; push(~mem, ~now)"
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


NEW_YEAR = at("2025-01-01T00:00Z")


def node_with_log(now=NEW_YEAR, store=None):
    node = cell.testing.Node(now=now, store=store)
    return node, node.create(LOG, name="log")


def test_a_daily_schedule_fires_365_times_on_two_nodes_through_faults():
    store, chance, now = FaultyStore(), random.Random(1), NEW_YEAR
    maker = cell.testing.Node(store=store, now=now)
    maker.deploy('workflow; if starts_with(~key, "nightly@2025-02") { fail("no") } 1', name="report")
    maker.schedule("nightly", "30 2 * * *", "report", zone="Europe/Berlin")

    def restart():
        holders = [Holder(store, lambda: now, scheduler_threads=0) for _ in range(2)]
        for holder in holders:
            holder.background.scheduler.start()
        return holders

    def calm(moment):
        pass

    def mischief(moment):
        """The other node gets in between a decision and its commit, or the store fails."""
        roll, store.mischief = chance.random(), calm
        if moment == "before commit" and roll < 0.2:
            for _ in range(3):
                holders[1].background.scheduler.step()
        store.mischief = mischief
        if roll > 0.95:
            fail(moment)

    holders = restart()
    for step in range(365 * 2):
        now = NEW_YEAR + step * 12 * HOUR + 2 * HOUR
        for holder in holders:
            holder.read_indexes_again()
        store.mischief = mischief
        with suppress(cell.Storage):
            for _ in range(chance.randrange(8)):
                holders[0].background.scheduler.step()
        store.mischief = calm
        if chance.random() < 0.2:
            store.crash(chance)
            holders = restart()
        now += 2000
        for holder in holders:
            holder.read_indexes_again()
            while holder.background.scheduler.step():
                pass
        store.sync()

    node = cell.testing.Node(store=store, now=now)
    times = [datetime.fromisoformat(row.key.removeprefix("nightly@")) for row in node.list(program="report")]
    local = [time.astimezone(ZoneInfo("Europe/Berlin")).strftime("%F %R") for time in times]
    days = [f"{datetime(2025, 1, 1) + timedelta(days):%F}" for days in range(365)]
    assert local == [f"{day} {'03:00' if day == '2025-03-30' else '02:30'}" for day in days]
    assert [(row.fired, row.skipped) for row in node.schedules()] == [(365, 0)]
    assert [fault.kind for fault in node.faults()] == ["undelivered"] * 28 and node.verify().ok


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2025-10-26T00:00Z", ["2025-10-26T00:30Z"]),
        ("30 2 * * *", "2025-10-26T01:15Z", []),
        ("30 * * * *", "2025-10-26T00:00Z", ["2025-10-26T00:30Z", "2025-10-26T01:30Z", "2025-10-26T02:30Z"]),
        ("0,30 2,3 * * *", "2025-03-30T00:00Z", ["2025-03-30T01:00Z", "2025-03-30T01:30Z"]),
        ("@daily", "2025-06-01T21:00Z", ["2025-06-01T22:00Z"]),
    ],
)
def test_changes_of_the_clock(cron, start, expected):
    node, log = node_with_log(at(start))
    node.schedule("s", cron, "log", zone="Europe/Berlin")
    node.advance(hours=3)
    assert log.inspect().state == [*map(at, expected)]


def test_after_downtime_only_the_latest_fires():
    node, log = node_with_log()
    node.schedule("s", "* * * * *", "log")
    node.now += 2 * DAY + 5
    node.advance()
    (row,) = node.schedules()
    assert (len(log.inspect().state), row.fired, row.skipped, row.last_at) == (1, 1, 2879, NEW_YEAR + 2 * DAY)


def test_pause_resume_replace_and_remove():
    node, log = node_with_log()
    assert [node.schedule("s", "0 * * * *", "log").changed for _ in range(2)] == [True, False]
    assert node.pause_schedule("s").paused and node.schedule("s", "0  * * * *", "log").paused
    node.advance(hours=2)
    node.now += HOUR + MINUTE  # No node sees this occurrence before the schedule is resumed.
    assert node.resume_schedule("s").changed and (log.inspect().state, node.schedules()[0].skipped) == ([], 3)
    node.advance(hours=1)
    node.schedule("s", "15 * * * *", "log")
    assert [(timer.kind, timer.due) for timer in node.timers()] == [("schedule", NEW_YEAR + 4 * HOUR + 15 * MINUTE)]
    node.advance(hours=1)
    node.remove_schedule("s")
    node.advance(days=1)
    assert log.inspect().state == [NEW_YEAR + 4 * HOUR, NEW_YEAR + 4 * HOUR + 15 * MINUTE]
    assert (node.schedules(), node.timers()) == ([], [])
    with pytest.raises(cell.NotFound, match="no schedule"):
        node.pause_schedule("s")
    assert node.schedule("s", "15 * * * *", "log").fired == 0 and node.verify().ok


def test_a_refusal_or_a_bounce_is_listed_and_the_schedule_goes_on():
    node = cell.testing.Node(now=NEW_YEAR)
    picky = node.create("fail(event)", name="picky")
    node.schedule("s", "@hourly", "picky", "not now")
    node.advance(hours=2)
    picky.retire()
    node.advance(hours=2)
    assert [fault.name for fault in node.faults()] == ["picky"] * 2 + ["schedule:s"] * 2
    assert node.schedules()[0].fired == 4


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"cron": "* * * * * *"}, cell.Invalid, "five fields"),
        ({"cron": "61 * * * *"}, cell.Invalid, "bad minute"),
        ({"cron": "0 0 30 2 *"}, cell.Invalid, "day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, cell.Invalid, "never"),
        ({"zone": "Europe"}, cell.Invalid, "no time zone"),
        ({"zone": "Mars/Olympus"}, cell.Invalid, "no time zone"),
        ({"name": "a/b"}, cell.Invalid, "slash"),
        ({"target": "nobody"}, cell.NotFound, "no cell"),
        ({"target": "account"}, cell.Invalid, "account/KEY"),
    ],
)
def test_bad_terms_are_refused(change, error, words):
    node, _ = node_with_log()
    node.deploy(LOG, name="account")
    with pytest.raises(error, match=words):
        node.schedule(**{"name": "s", "cron": "@daily", "target": "account/ann"} | change)
    assert len(node.list()) == 1


def test_an_imported_schedule_waits_to_be_resumed(tmp_path):
    node, _ = node_with_log()
    node.schedule("s", "@daily", "log")
    node.export(tmp_path / "bundle")
    copy = cell.testing.Node(now=NEW_YEAR)
    copy.import_(tmp_path / "bundle")
    copy.advance(days=3)
    assert copy.schedules()[0].paused and copy.cell("log").inspect().state == []
    copy.resume_schedule("s")
    assert (copy.schedules()[0].skipped, len(copy.cell("log").inspect().state)) == (2, 1) and copy.verify().ok


def test_schedules_and_timers_stay_within_their_tenant(store):
    async def use():
        async with cell.open_async(store, tenant="acme") as node:
            await node.create(LOG, name="log")
            await node.schedule("s", "@yearly", "log", {"a": 1})
            return [row.value for row in await node.schedules()], len(await node.timers())

    assert asyncio.run(use()) == ([{"a": 1}], 1)
    with cell.open(store) as node:
        assert (node.schedules(), node.timers(), node.verify().ok) == ([], [], True)


def test_a_retry_is_listed_with_its_time():
    @cell.adapter("charge")
    def charge(effect):
        raise cell.Retry("the bank is down", after=5)

    node = cell.testing.Node(adapters=[charge], now=NEW_YEAR)
    node.create("host::charge(1)", allow=["charge"]).submit(0)
    (timer,) = node.timers()
    assert (timer.kind, timer.act) == ("retry", "charge") and timer.due >= NEW_YEAR + 5000


def test_a_real_node_fires_the_latest_occurrence_of_a_restored_schedule(store, tmp_path):
    past = cell.testing.Node(now=at("2020-06-01T00:00Z"))
    past.deploy("workflow; event", name="report")
    past.schedule("s", "@yearly", "report", 7)
    past.export(tmp_path / "bundle")
    with cell.open(store) as node:
        node.import_(tmp_path / "bundle")
        node.resume_schedule("s")
        (report,) = eventually(lambda: node.list(program="report", status="done"))
        (row,) = node.schedules()
        assert (report.state, report.key, row.fired) == (7, f"s@{2021 + row.skipped}-01-01T00:00:00Z", 1)
        assert row.skipped > 0 and node.verify().ok


def test_timers_are_listed_soonest_first_and_in_pages():
    node = cell.testing.Node(now=NEW_YEAR)
    node.create("sleep(30); 0", allow=["sleep"]).submit(0)
    node.create("receive { after 10 => 0 }").submit(0)
    node.create("send(~self, 0, {after: 20}); 0", allow=["send"]).submit(0)
    first = node.timers(limit=2)
    found = [*first, *node.timers(after=first.next)]
    assert [(row.kind, row.due - NEW_YEAR) for row in found] == [("deadline", 10), ("message", 20), ("sleep", 30)]
    assert node.timers(overdue=True) == []


def test_the_command_line_shows_overdue_timers_and_run_fires_them(sh):
    source = 'if event == "go" { sleep(1); send(~self, "on", {after: 1}); send("log", 0, {after: 1}) } event'
    sh.write("late.rune", source)
    sh.write("log.rune", LOG)
    sh("create", "log.rune", "--name", "log")
    sh("create", "late.rune", "--name", "late", "--allow", "sleep", "--allow", "send")
    sh("submit", "late", '"go"')
    assert sh("schedule", "add", "s", "0 0 1 1 *", "log", "-5", "--zone", "Asia/Tokyo")["value"] == -5
    assert [row["kind"] for row in sh("timers", "--overdue")["timers"]] == ["sleep"]
    assert [sh("run", "late")["state"] for _ in range(2)] == ["go", "on"]
    assert len(sh("inspect", "log")["state"]) == 1 and sh("schedule", "pause", "s")["paused"]
    assert [row["name"] for row in sh("schedule", "list")["schedules"]] == ["s"]


@pytest.mark.parametrize("other", ["a", "b"], ids=["to itself", "back and forth"])
def test_an_endless_chain_ends_as_a_listed_fault(monkeypatch, other):
    monkeypatch.setattr(limits, "HOPS", 20)
    node = cell.testing.Node(store=MemoryStore())
    a = node.create(f'send("{other}", 1); ~mem + 1', name="a", allow=["send"])
    b = node.create('send("a", 1); ~mem + 1', name="b", allow=["send"])
    a.submit(0)
    (fault,) = node.faults()
    assert a.inspect().state + b.inspect().state == 21 and "no outside cause and no pause" in fault.reason
    assert node.verify().ok


@pytest.mark.parametrize(
    "source",
    [
        "send(~self, 1); send(~self, 1); 1",
        'map(filter(["a", "b", "c"], fn(key) { key != ~key }), fn(key) { send("split/" + key, 1) }); 1',
        'workflow; spawn("split/" + ~key + "0", 1); spawn("split/" + ~key + "1", 1); 1',
    ],
    ids=["to itself", "among three", "into new cells"],
)
def test_a_chain_that_branches_ends_as_listed_faults(monkeypatch, source):
    monkeypatch.setattr(limits, "CHAIN_MESSAGES", 20)
    node = cell.testing.Node()
    node.deploy(source, name="split", allow=["spawn" if "spawn" in source else "send"])
    node.start("split", "a", 1) if "spawn" in source else node.cell("split/a").submit(1)
    faults = [*node.faults()]
    assert 20 < len(faults) < 200 and all("messages that caused each other" in fault.reason for fault in faults)
    first = node.faults(limit=1)
    assert first + node.faults(after=first.next) == faults and node.verify().ok


def test_chains_with_different_causes_are_counted_apart(monkeypatch):
    monkeypatch.setattr(limits, "CHAIN_MESSAGES", 20)
    node = cell.testing.Node()
    counter = node.create("if event > 0 { send(~self, event - 1); } ~mem + 1", allow=["send"])
    counter.submit_many([20, 20, 20])
    assert counter.inspect().state == 63 and not [*node.faults()]


@pytest.mark.parametrize(
    ("step", "rounds"),
    [
        ("send(~self, 1, {after: 1})", 50),
        ("sleep(1); send(~self, 1)", 50),
        ("host::poll(1); send(~self, 1)", 50),
        ("sleep(0); send(~self, 1)", 21),
    ],
)
def test_a_pause_or_an_effect_begins_a_new_chain(monkeypatch, step, rounds):
    monkeypatch.setattr(limits, "HOPS", 20)
    node = cell.testing.Node(adapters=[cell.adapter("poll")(lambda effect: 1)])
    looping = node.create(f"if ~mem < 49 {{ {step}; }} ~mem + 1", allow=["send", "sleep", "poll"])
    looping.submit(0)
    node.advance(seconds=1)
    assert looping.inspect().state == rounds
