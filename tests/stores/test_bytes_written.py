"""A change to a large state writes what changed, not the state."""

import pytest

import cell
from cell.stores.memory import MemoryStore


class Counting(MemoryStore):
    written = 0

    def commit(self, change):
        super().commit(change)
        self.written += sum(len(key) + len(value or b"") for key, value in change.writes.items())


@pytest.mark.parametrize(
    ("source", "initial"),
    [
        ("let m = ~mem; rebind m[event] = -1; m", lambda: {f"key-{n}": n for n in range(100_000)}),
        ("push(~mem, event)", lambda: list(range(100_000))),
    ],
)
def test_one_change_among_100_000_items_writes_a_few_kilobytes(source, initial):
    store = Counting()
    with cell.open(store) as node:
        large = node.create(source, initial=initial())
        assert store.written > 300_000
        store.written = 0
        for n in range(20):
            view = large.submit(f"key-{n * 4999}")
        assert store.written / 20 < 8000
        assert "key-94981" in view.state and len(view.state) >= 100_000


@pytest.mark.soak
def test_a_loop_that_appends_and_acts_writes_in_proportion_to_its_length():
    def written(length):
        store = Counting()
        source = "let xs = []; for i in range(event) { rebind xs = push(xs, host(i)); } xs"
        with cell.open(store, adapters=[cell.adapter("host")(lambda effect: f"item {effect.arguments:20}")]) as node:
            assert len(node.create(source, allow=["host"]).submit(length).state) == length
        return store.written

    assert written(2000) < 6 * written(500)
