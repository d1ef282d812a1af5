"""A Ctrl-C at any line of the store's own code costs nothing that was acknowledged, and the store goes on."""

import itertools
import sys
from contextlib import closing

import pytest

from cell.stores.embedded import store as embedded
from cell_engine.port import Change, rows


def interrupted(step, nth):
    """Run `step`, raising at the nth place where Python looks for signals: a call's start, or a built-in's end."""
    places = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and "/stores/" in frame.f_code.co_filename and next(places) == nth:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        step()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("checkpoints", [False, True])
def test_the_store_goes_on_after_an_interrupt_anywhere(tmp_path, monkeypatch, checkpoints):
    def write():
        store.commit(Change({}, {b"Ca%03d" % nth: b"x" * 3000, b"Cb%03d" % (nth - 1): None}))
        store.scan(b"C", b"D", 1000)
        store.sync()

    monkeypatch.setattr(embedded, "JOURNAL_BYTES", 3000 if checkpoints else 1 << 20)
    embedded.EmbeddedStore(str(tmp_path), create=True).close()
    shown = {}
    for nth in itertools.count():
        with closing(embedded.EmbeddedStore(str(tmp_path))) as store:
            assert dict(rows(store, b"C")) == shown
            store.commit(Change({}, dict.fromkeys(shown)))
            was_interrupted = interrupted(write, nth)
            store.commit(Change({}, {b"Cb%03d" % nth: b"acknowledged"}))
            store.sync()
            shown = dict(rows(store, b"C"))
            assert shown[b"Cb%03d" % nth] == b"acknowledged"
        if not was_interrupted:
            break
    assert nth > 30
