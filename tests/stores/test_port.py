"""One contract for every store."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cell.stores.embedded.store import EmbeddedStore
from cell.stores.memory import MemoryStore
from cell.stores.postgres import PostgresStore
from cell_engine.port import Change, Stale, rows


@pytest.fixture(params=["memory", "embedded", "postgres"])
def port(request, tmp_path, monkeypatch):
    monkeypatch.setattr("cell.stores.embedded.store.MOST_ROWS_ERASED_SINGLY", 1)
    opened = {
        "memory": MemoryStore,
        "embedded": lambda: EmbeddedStore(str(tmp_path), create=True),
        "postgres": lambda: PostgresStore(request.getfixturevalue("database"), create=True),
    }[request.param]()
    yield opened
    opened.close()


def test_a_commit_is_conditional_and_whole(port):
    port.commit(Change({b"Ha": None}, {b"Ha": b"1", b"Cb": b""}))
    for expect in ({b"Ha": None}, {b"Ha": b"2"}, {b"Ha": b"1", b"Cb": None}):
        with pytest.raises(Stale):
            port.commit(Change(expect, {b"Ha": b"3", b"Cc": b"3"}))
    assert (port.get(b"Ha"), port.get(b"Cb"), port.get(b"Cc")) == (b"1", b"", None)


def test_a_snapshot_does_not_move(port):
    port.commit(Change({}, {b"Ca": b"1", b"Cb": b"1"}))
    with port.snapshot() as frozen:
        port.commit(Change({}, {b"Ca": b"2", b"Cb": None, b"Cc": b"2"}))
        port.sync()
        assert list(rows(frozen, b"C")) == [(b"Ca", b"1"), (b"Cb", b"1")]
        assert (frozen.get(b"Ca"), frozen.get(b"Cc")) == (b"1", None)


KEYS = st.text("ab\xff", min_size=1, max_size=3).map(lambda text: b"C" + text.encode("latin-1"))
STEPS = st.one_of(st.dictionaries(KEYS, st.none() | st.binary(max_size=2), max_size=12), KEYS)


@settings(max_examples=25)
@given(st.lists(STEPS, max_size=10), KEYS, KEYS, st.integers(1, 6))
def test_it_reads_as_a_sorted_dict_does(port, steps, start, stop, limit):
    port.commit(Change({}, {}, [b"C"]))
    model = {}
    for step in steps:
        if isinstance(step, bytes):  # Erasing several rows also moves an embedded store's rows to its tables.
            port.commit(Change({}, {}, [step]))
            model = {key: value for key, value in model.items() if not key.startswith(step)}
        else:
            port.commit(Change({}, step))
            model = {key: value for key, value in (model | step).items() if value is not None}
        assert port.scan(start, stop, limit) == sorted(row for row in model.items() if start <= row[0] < stop)[:limit]
        assert dict(rows(port, b"C")) == model
        assert port.get(start) == model.get(start)


def test_a_queue_that_is_drained_from_the_front_is_not_walked_again(tmp_path, monkeypatch):
    class Key(bytes):
        """It counts how often it is looked up."""

        def __hash__(self):
            touches.append(1)
            return super().__hash__()

    touches, queue = [], [b"Q%04d" % n for n in range(1000)]
    monkeypatch.setattr("cell.stores.embedded.store.JOURNAL_BYTES", 0)
    with closing(EmbeddedStore(str(tmp_path), create=True)) as store:
        store.commit(Change({}, dict.fromkeys(queue[:500], b"in the tables")))
        store.sync()
        store.commit(Change({}, {Key(key): b"in memory" for key in queue[500:]}))
        for key in queue:
            assert store.scan(b"Q", b"R", 1)[0][0] == key
            store.commit(Change({}, {Key(key): None}))
        store.commit(Change({}, {queue[3]: b"again", queue[700]: b"again"}))
        assert store.scan(b"Q", b"R", 5) == [(queue[3], b"again"), (queue[700], b"again")]
    assert len(touches) < 20 * len(queue)
