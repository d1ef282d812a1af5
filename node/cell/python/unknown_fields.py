"""Keeping the fields of an actor's state that this worker's classes lack, as in a rolling release or a rollback.

A field is unknown if reading the state and writing it again would drop it. It stays with the object that it was read
with, wherever a method moves that object, and goes when the method removes the object. Where that cannot be done for
certain, the call is a bug, and so changes nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cell.python import conversion
from cell_engine.objects import Key, parts
from cell_model import Noun, limits, plain
from cell_model.errors import Invalid

Path = tuple[Key, ...]
ANY_KEY = "*"


def patterns(removed: Sequence[str]) -> list[list[str]]:
    if isinstance(removed, str) or not all(isinstance(path, str) for path in removed):
        raise Invalid('`removed` is a list of the paths of fields, such as ["coupon", "lines.*.note"]')
    return [path.split(".") for path in removed]


class UnknownFields:
    """It is made before a method runs, and `restore` is called afterwards."""

    def __init__(self, state: Any, stored: Noun, removed: list[list[str]]) -> None:
        self._state, self._stored = state, stored
        self._unknown: dict[Path, dict[str, Any]] = {}
        self._removes = False
        if stored is None:
            return
        known = conversion.spelled(state)
        for path, name, value in _dropped(plain(stored), known, ()):
            if any(_matches(pattern, (*path, name)) for pattern in removed):
                self._removes = True
            else:
                self._unknown.setdefault(path, {})[name] = value
        if self._unknown:
            self._known = plain(conversion.encode(known, "the state", limits.STATE_BYTES))
            # Holding on to the objects keeps their ids from being used again.
            self._read = {path: value for path, value, _ in _walk(state, known, ())}

    def restore(self, encoded: Noun) -> Noun:
        """The state that the method left, with the unknown fields back in it."""
        if not self._unknown:
            return encoded
        written, merged = plain(encoded), plain(encoded)
        if unreachable := next((path for path in self._unknown if path not in self._read), None):
            if written == self._known and not self._removes:
                return self._stored
            raise self._refusal(unreachable, "cell cannot tell which object it belongs to")
        self._put_back(merged)
        restored = conversion.freeze(merged, "the state", limits.STATE_BYTES)
        # A validator may read a field that it does not write, as when it renames one. The old value must not win.
        if self._as_read(restored) != self._as_read(encoded):
            raise self._refusal(next(iter(self._unknown)), "keeping it would undo a change, since the class reads it")
        return restored

    def _put_back(self, merged: Any) -> None:
        owners = {id(self._read[path]): path for path in self._unknown}
        were_read = set(map(id, self._read.values()))
        kept, new_kinds, may_hide = set[Path](), set[type](), False
        for _, value, spelled in [*_walk(self._state, merged, ())]:
            if (path := owners.get(id(value))) is not None and isinstance(spelled, dict):
                kept.add(path)
                spelled.update(self._unknown[path] | spelled)
            elif id(value) not in were_read:
                new_kinds.add(type(value))
            may_hide = may_hide or (parts(value, spelled) is None and _holds_a_map(spelled))
        for path in self._unknown:
            if path not in kept and (may_hide or (type(self._read[path]) in new_kinds)):
                kind = type(self._read[path]).__name__
                raise self._refusal(path, f"the method may have put a copy in place of its {kind}")

    def _as_read(self, state: Noun) -> Any:
        return conversion.spelled(conversion.decode(state, type(self._state), "the state"))

    def _refusal(self, path: Path, why: str) -> Invalid:
        field = (*path, next(iter(self._unknown[path])))
        is_item = [isinstance(key, int) or type(self._read.get(path[:n])) is dict for n, key in enumerate(path)]
        pattern = [ANY_KEY if any_key else key for any_key, key in zip([*is_item, False], field, strict=True)]
        return Invalid(
            f"the state has the field `{_dotted(field)}`, which this worker's class lacks, and {why}. The state is as "
            "it was. Redrive on code that has the field, or if it is gone for good, write "
            f'`@app.actor(removed=["{_dotted(pattern)}"])`'
        )


def _dropped(stored: Any, known: Any, path: Path) -> Iterator[tuple[Path, str, Any]]:
    """The entries that `stored` has and `known` lacks, each after the path of its map."""
    if stored == known:
        return
    if isinstance(stored, dict) and isinstance(known, dict):
        for name, value in stored.items():
            yield from _dropped(value, known[name], (*path, name)) if name in known else [(path, name, value)]
    elif isinstance(stored, list) and isinstance(known, list | tuple):
        for index, (item, known_item) in enumerate(zip(stored, known, strict=False)):
            yield from _dropped(item, known_item, (*path, index))


def _walk(value: Any, spelled: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """Each object that is spelled as a map or a list, between its path and that spelling."""
    if isinstance(spelled, dict | list | tuple):
        yield path, value, spelled
        for key, part in (parts(value, spelled) or {}).items():
            yield from _walk(part, spelled[key], (*path, key))  # type: ignore[index]


def _holds_a_map(spelled: Any) -> bool:
    return isinstance(spelled, dict) or (isinstance(spelled, list) and any(map(_holds_a_map, spelled)))


def _matches(pattern: list[str], path: Path) -> bool:
    return len(pattern) == len(path) and all(
        wanted in (ANY_KEY, str(key)) for wanted, key in zip(pattern, path, strict=True)
    )


def _dotted(path: Iterable[Key]) -> str:
    return ".".join(map(str, path))
