"""The work of a turn does not grow with what a cell has open or has done. Work is counted, never timed."""

import cProfile
import pstats
import tracemalloc

import pytest

import cell
import cell.testing
from cell.stores.memory import MemoryStore
from cell_engine import code, keys
from cell_engine.turn import load
from cell_model import plain


def calls_made(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.soak
def test_a_fan_out_whose_adapter_raises_costs_the_same_for_each_operation(idempotent, caplog):
    caplog.set_level("CRITICAL", "cell")

    def fan_out(width):
        tried = []

        def broken(effect):
            tried.append(effect.operation)
            raise OSError("it is down")

        options = {"idempotent": True, "attempts": 2} if idempotent else {}
        node = cell.testing.Node(adapters=[cell.adapter("job", **options)(broken)])
        fan = node.create("host::job.all(range(event))", allow=["job"])
        calls = calls_made(lambda: (fan.submit(width), node.advance(minutes=5)))
        assert len(tried) == width * (1 + idempotent)
        return calls

    assert fan_out(400) < 11 * fan_out(40)


class Tombstones(MemoryStore):
    """Counts the deleted rows of an outbox that a scan of a log-structured store would step over."""

    def __init__(self):
        super().__init__()
        self.deleted, self.stepped_over = [], 0

    def commit(self, change):
        super().commit(change)
        self.deleted += [key for key, value in change.writes.items() if value is None and key[:1] == keys.OWNED]

    def scan(self, start, stop, limit):
        found = super().scan(start, stop, limit)
        end = found[-1][0] if len(found) == limit else stop
        self.stepped_over += sum(start <= key < end for key in self.deleted)
        return found


def test_reading_the_outbox_steps_over_no_delivered_message():
    node = cell.testing.Node(store=(store := Tombstones()))
    sink = node.create("~mem + 1", name="sink")
    sender = node.create('send("sink", 1); send("sink", 1, {after: event}); ~mem', allow=["send"])
    sender.submit(86_400_000)  # This one stays, so the outbox is never empty.
    for _ in range(100):
        sender.submit(1500)
        node.advance(seconds=1)
    assert sink.inspect().state == 200 and store.stepped_over == 0
    node.advance(days=1)
    assert sink.inspect().state == 202 and node.verify().ok


def test_a_message_is_delivered_though_the_clock_stepped_back_behind_the_last():
    node = cell.testing.Node()
    sink = node.create("~mem + 1", name="sink")
    sender = node.create('send("sink", 1, {after: 1000}); ~mem', allow=["send"])
    sender.submit(0)
    node.advance(seconds=2)
    node.now -= 60_000
    sender.submit(0)
    node.advance(seconds=2)
    assert sink.inspect().state == 2


@pytest.mark.parametrize(
    "state",
    [0, "some text " * 30_000, {f"key-{n}": n for n in range(10_000)}, [{"n": n} for n in range(10_000)]],
    ids=["tiny", "text", "map", "rows"],
)
def test_a_cell_knows_roughly_how_much_memory_it_holds(state):
    store = MemoryStore()
    address = b"local\0" + bytes.fromhex(cell.testing.Node(store=store).create("~mem", initial=state).id)
    tracemalloc.start()
    try:
        loaded = load(address, store)
        assert loaded.size < 10_000
        plain(loaded.state)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held / 4 < loaded.size < held * 8  # Text is counted as if it were as costly as a map.


def test_the_caches_of_code_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(code, "CACHE_BYTES", 1 << 20)
    for number in range(20):
        assert cell.evaluate(f'len("{"x" * 10_000}") + {number}').state == 10_000 + number
    for cache in (code._machines, code._compiled):
        assert 0 < cache.size <= 1 << 20 and len(cache._values) < 5


class RoundTrips(MemoryStore):
    count = 0

    def get(self, key):
        self.count += 1
        return super().get(key)

    def get_many(self, wanted):
        self.count += 1
        return {key: MemoryStore.get(self, key) for key in wanted}


def test_unread_events_are_read_in_pages_and_verified_in_proportion(monkeypatch):
    monkeypatch.setattr("cell_engine.history.verify.WINDOW_COMMITS", 2)

    def calls_to_verify(unread):
        node = cell.testing.Node(store=(trips := RoundTrips()))
        node.deploy('workflow; receive { "never" => 0 }', "job")
        job = node.start("job", "1")
        job.submit_many(range(unread))
        trips.count = 0
        job.cancel()
        assert trips.count < 30
        return calls_made(job.verify)

    assert calls_to_verify(400) < 11 * calls_to_verify(40)
