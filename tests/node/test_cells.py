"""Ids, the inbox, nonces and the lifecycle, through the Python API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import cell
from support import COUNTER, TOOL, kinds, populate


def test_an_id_comes_from_what_the_cell_is_made_of(node):
    same = node.create(COUNTER, nonce="n").id
    assert node.create("\ufeff" + COUNTER, nonce="n", file="other.rune").id == same
    assert cell.testing.Node().create(COUNTER, nonce="n").id == same
    changes = [{"initial": 0.0}, {"initial": None}, {"allow": ["emit"]}, {"ask": ["emit"]}, {"name": "named"}]
    assert len({same, *(node.create(COUNTER, nonce="n", **change).id for change in changes)}) == 6
    assert node.create(COUNTER).id != node.create(COUNTER).id


def test_a_name_makes_create_get_or_create(node):
    node.create(COUNTER, name="total").submit(3)
    again = node.create(COUNTER, name="total")
    assert (again.created.created, again.inspect().state) == (False, 3)
    for other in ({"source": TOOL}, {"source": COUNTER, "steps": 5}):
        with pytest.raises(cell.Conflict):
            node.create(**other, name="total")
    for name in ("beef" * 16, "", "two\nlines"):
        with pytest.raises(cell.Invalid):
            node.create(COUNTER, name=name)


def test_the_program_sees_its_subject(node):
    mirror = node.create("[~self, ~origin, ~here, ~now]")
    view = mirror.submit(0, origin="shop", context="till 4")
    assert view.state == [mirror.id, "shop", "till 4", mirror.history().history[1].at]


@pytest.mark.parametrize("value", [{1: 2}, b"x", float("nan"), "\ud800", {1}, object()])
def test_only_nouns_get_in(node, value):
    echo = node.create("event")
    with pytest.raises(cell.Invalid):
        echo.submit([value])
    assert echo.inspect().head.index == 0


def test_a_noun_comes_back_unchanged(node):
    deep = 0
    for _ in range(200):
        deep = [deep]
    echo = node.create("event")
    for value in (deep, [1, 1.0, True, None, -(2**255), "é" * 5000, {str(n): [n] for n in range(3000)}]):
        assert repr(echo.submit(value).state) == repr(echo.inspect().state)
        assert echo.inspect().state == value


def test_events_wait_in_order_and_a_fault_does_not_stop_the_next(node):
    log = node.create('if event == "bad" { fail("no") } push(~mem, host(event))', initial=[], allow=["host"])
    log.submit("a")
    assert [log.submit(value, nonce=value).status for value in ("bad", "b")] == ["queued", "queued"]
    for expected in "ab":
        taken = log.take(log.inspect().operation)
        assert taken.arguments == expected
        log.outcome(taken.operation, taken.attempt, expected.upper())
    assert log.inspect().state == ["A", "B"]
    with pytest.raises(cell.Faulted) as fault:
        log.submit("bad", nonce="bad")
    assert (fault.value.view.duplicate, fault.value.view.state, fault.value.view.fault) == (True, ["A"], "no")


def test_a_repeat_gets_its_own_result_for_good(node):
    counter = node.create("emit(event); reply(-event); ~mem + event", allow=["emit"])
    for number in range(1, 150):
        counter.submit(number, nonce=str(number))
    counter.retire()
    for number in (1, 63, 64, 65, 149):
        view = counter.submit(number, nonce=str(number))
        assert (view.state, view.emitted, view.reply) == (number * (number + 1) // 2, [number], -number)


def test_queue_only_waits_for_run(node):
    counter = node.create(COUNTER)
    assert counter.submit_many(range(3000), queue_only=True).queued == 3000
    assert counter.inspect().status == "ready"
    assert counter.run().state == sum(range(3000))


def test_cancel_ends_the_live_invocation_and_retire_the_inbox_too(node):
    tool = node.create(TOOL, allow=["host"])
    assert tool.cancel().cancelled == []
    first, second, third = (tool.submit(n, nonce=str(n)) for n in (1, 2, 3))
    cancelled = tool.cancel()
    assert (cancelled.cancelled, cancelled.arguments) == ([first.event], 2)
    with pytest.raises(cell.Conflict):
        tool.take(first.operation)
    assert tool.retire().cancelled == [second.event, third.event]
    assert tool.submit(3, nonce="3").status == "cancelled"
    for refused in (lambda: tool.submit(4), tool.run, tool.pause, tool.resume, lambda: tool.grant("emit")):
        with pytest.raises(cell.Lifecycle):
            refused()


def test_a_long_invocation_reserves_its_steps_first(node):
    summer = node.create("let n = 0; for i in range(event) { rebind n = n + i; } n")
    summer.submit(10)
    assert summer.submit(200_000).state == sum(range(200_000))
    assert kinds(summer) == ["birth", "event", "result", "event", "reservation", "result"]


def test_submit_many_stops_at_a_bad_event_and_says_how_to_go_on(node):
    counter = node.create(COUNTER)
    with pytest.raises(cell.Invalid, match="event 3") as refusal:
        counter.submit_many([1, 2, set(), 4])
    view = counter.submit_many([1, 2, 3, 4], nonce=refusal.value.details["nonce"])
    assert (view.state, view.admitted, view.duplicates) == (10, 2, 2)
    for _ in range(2):
        with pytest.raises(cell.Faulted, match="2 of 3") as fault:
            counter.submit_many(["a", 1, "b"], nonce="mixed")
        assert fault.value.view.state == 11
    with pytest.raises(cell.Invalid):
        counter.submit_many("123")


def test_history_comes_in_pages(node):
    counter = node.create(COUNTER)
    counter.submit_many([1] * 99)
    first = counter.history()
    second = counter.history(first.next)
    assert [commit.index for commit in first.history + second.history] == list(range(100))
    assert (first.next, second.next, counter.history(500).history) == (49, None, [])


def test_threads_share_a_node(node):
    counters = [node.create(COUNTER) for _ in range(4)]
    with ThreadPoolExecutor(32) as pool:
        views = list(pool.map(lambda n: counters[n % 4].submit(1, nonce=str(n % 400)), range(800)))
    assert sum(view.duplicate for view in views) == 400
    assert [counter.inspect().state for counter in counters] == [100] * 4


def test_a_large_state_can_be_read_after_the_node_has_closed(store):
    state = {str(n): n for n in range(5000)}
    with cell.open(store) as node:
        node.create("~mem", initial=state, name="large")
    with cell.open(store) as node:
        view = node.cell("large").inspect()
    assert view.state == state
    with pytest.raises(cell.Storage, match="closed"):
        node.cell("large")


def test_tenants_share_nothing(store):
    with cell.open(store, tenant="a") as a, cell.open(store, tenant="b") as b:
        mine = a.create(COUNTER, name="total")
        mine.submit(1, nonce="n")
        assert b.create(COUNTER, name="total").submit(2, nonce="n").state == 2
        with pytest.raises(cell.NotFound):
            b.cell(mine.id)
        assert [row.state for row in a.list()] == [1]


def test_a_filtered_list_is_the_whole_list_filtered(node):
    populate(node)
    for name in ("paused", "paused and ready", "mended", "purged"):
        handle = node.create(COUNTER, name=name)
        with pytest.raises(cell.Faulted):
            handle.submit("text")
    node.cell("mended").submit(1)
    node.cell("paused and ready").submit(1, queue_only=True)
    for name in ("paused", "paused and ready"):
        node.cell(name).pause()
    handle.retire()
    handle.purge()
    node.create(COUNTER, name="ready").submit(1, queue_only=True)

    everything = node.list()
    for status in ("paused", "ready", "unknown-outcome", "awaiting-approval", "sleeping", "idle", "retired"):
        assert node.list(status=status) == [row for row in everything if status in (row.status, row.lifecycle)]
    assert node.list(faulted=True) == [row for row in everything if row.fault is not None] != []
    assert {row.name for row in node.list(status="ready")} == {"ready", "paused and ready"}
    assert node.verify().ok


def test_a_large_state_that_is_read_after_a_purge_says_so_and_reports_no_damage(node):
    large = node.create("~mem", initial={f"key {number}": "x" * 100 for number in range(500)})
    unread = large.inspect().part()
    large.retire()
    large.purge()
    with pytest.raises(cell.NotFound, match="was purged"):
        list(unread)
