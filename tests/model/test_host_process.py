"""cell is a guest in its user's process."""

import gc

import cell


def test_the_garbage_collector_is_left_alone(monkeypatch):
    touched = []
    for name in ("disable", "enable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: touched.append(name))
    assert len(cell.evaluate("map(range(5000), fn(n) { [n] })").state) == 5000
    assert touched == []
