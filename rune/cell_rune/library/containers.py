"""Lists and maps. No operation here reads more of a tree than its steps pay for."""

from collections.abc import Iterable
from typing import Any

from cell_model import TreeList, TreeMap
from cell_rune.library.registry import builtin, operation
from cell_rune.library.texts import CODE_POINTS_PER_STEP, COMPARED_PER_STEP, read_text
from cell_rune.run import Run
from cell_rune.values import LISTS, MAPS, TEXTS, Failure, Value, cut, describe, fault, quote, wrong_type

UPDATE_STEPS = 16  # The price of one edit of a tree.
SPLICE_STEPS = 24  # The price of cutting a tree, or of joining two.
MOST_KEYS_SHOWN = 8

_ABSENT = object()


def as_list(who: str, value: Value) -> Value:
    if type(value) not in LISTS:
        raise wrong_type(who, "a list", value)
    return value


def as_map(who: str, value: Value) -> Value:
    if type(value) not in MAPS:
        raise wrong_type(who, "a map", value)
    return value


def as_integer(who: str, value: Value) -> int:
    if type(value) is not int:
        raise wrong_type(who, "an integer", value)
    return value


def as_key(run: Run, key: Value) -> str:
    return read_text(run, "a map's key", key, COMPARED_PER_STEP)


def _position(items: Value, index: Value) -> int:
    count = len(items)
    if type(index) is not int or not -count <= index < count:
        as_integer("an index", index)
        raise fault(f"the index {index} is out of range for {describe(items)}")
    return int(index % count)


def describe_keys(value: Value) -> str:
    """A clause that lists a small map's keys, to end a fault's reason with."""
    if type(value) not in MAPS or not 0 < len(value) <= MOST_KEYS_SHOWN:
        return ""
    return f"; its keys are {', '.join(map(quote, sorted(value)))}"


def _missing(pairs: Value, key: str) -> Failure:
    return fault(f"the map has no key {quote(key)}{describe_keys(pairs)}")


@operation("index", steps=2, borrows=1)
def index(run: Run, collection: Value, key: Value) -> Value:
    kind = type(collection)
    if kind in MAPS:
        found = collection.get(as_key(run, key), _ABSENT)
        if found is _ABSENT:
            raise _missing(collection, key)
        return found
    if kind in LISTS and type(key) in TEXTS:
        raise fault(f"a list has no key {quote(key)}; built-ins are functions, as in `len(xs)` and `push(xs, x)`")
    if kind in LISTS:
        at = _position(collection, key)
        return collection[at] if kind is list else run.item(collection, at)
    if kind in TEXTS and type(key) not in TEXTS:
        at = _position(collection, key)
        return cut(collection, at, at + 1)
    if type(key) in TEXTS:
        raise wrong_type(f"reading the key {quote(key)}", "a map", collection)
    raise wrong_type("indexing", "a list, a map or text", collection)


@builtin("has", steps=2, gives=bool, borrows=1)
def has(run: Run, collection: Value, key: Value) -> bool:
    if type(collection) in MAPS:
        return as_key(run, key) in collection
    if type(collection) in LISTS:
        return -len(collection) <= as_integer("an index", key) < len(collection)
    raise wrong_type("`has`", "a map or a list", collection)


@builtin("get", steps=2, borrows=1)
def get(run: Run, collection: Value, key: Value, default: Value = None) -> Value:
    if type(collection) in MAPS:
        return collection.get(as_key(run, key), default)
    if type(collection) in LISTS:
        return index(run, collection, key) if has(run, collection, key) else default
    raise wrong_type("`get`", "a map or a list", collection)


@builtin("len", gives=int, borrows=1)
def length(run: Run, value: Value) -> int:
    if not (type(value) in LISTS or type(value) in MAPS or type(value) in TEXTS):
        raise wrong_type("`len`", "a list, a map or text", value)
    return len(value)


@operation("set", steps=UPDATE_STEPS)
def put(run: Run, collection: Value, key: Value, value: Value, *, owned: type | None = None) -> Value:
    if type(collection) in MAPS:
        key = as_key(run, key)
    elif type(collection) in LISTS:
        key = _position(collection, key)
    else:
        raise wrong_type("`rebind` of a part", "a map or a list", collection)
    return _assign(run.writable(collection, owned), key, value)


def _assign(writable: Any, key: str | int, value: Value) -> Value:
    if type(writable) in (TreeList, TreeMap):
        return writable.set(key, value)
    writable[key] = value
    return writable


@operation("collect")  # The push of `map` and `filter`. They own their list, so it costs only one step.
@builtin("push", steps=UPDATE_STEPS)
def push(run: Run, items: Value, item: Value, *, owned: type | None = None) -> Value:
    items = run.writable(as_list("`push`", items), owned)
    if type(items) is TreeList:
        return items.push(item)
    items.append(item)
    return items


@builtin("remove", steps=UPDATE_STEPS)
def remove(run: Run, collection: Value, key: Value, *, owned: type | None = None) -> Value:
    if type(collection) in LISTS:
        at = _position(collection, key)
        run.spend(2 * SPLICE_STEPS)
        return _joined(run, _part(run, collection, 0, at), _part(run, collection, at + 1, len(collection)))
    if type(collection) not in MAPS:
        raise wrong_type("`remove`", "a map or a list", collection)
    key = as_key(run, key)
    collection = run.writable(collection, owned)
    if type(collection) is TreeMap:
        return collection.remove(key)
    collection.pop(key, None)
    return collection


@operation("concat")
def concat(run: Run, left: Value, right: Value, *, owned: type | None = None) -> Value:
    shorter = min(len(as_list("`..` in a list", left)), len(as_list("`..` in a list", right)))
    run.spend(shorter + min(2 + (len(left) + len(right)) // 4, SPLICE_STEPS))
    if owned is list and len(right) == shorter:
        left += right
        return left
    return _joined(run, left, right)


def _joined(run: Run, left: Value, right: Value) -> Value:
    if type(left) is list is type(right) and run.may_copy(list, len(left) + len(right)):
        return left + right
    return run.tree(left).concat(run.tree(right))


@operation("merge", steps=UPDATE_STEPS)
def merge(run: Run, left: Value, right: Value, *, owned: type | None = None) -> Value:
    """The smaller map goes into the larger, and the keys of `right` win."""
    forward = len(as_map("`..` in a map", left)) >= len(as_map("`..` in a map", right))
    small = right if forward else left
    run.spend(UPDATE_STEPS * len(small))
    pairs = list(zip(keys(run, small), ordered_values(small), strict=True))
    merged = run.writable(left, owned) if forward else run.writable(right, None)
    for key, value in pairs:
        if forward or key not in right:
            merged = _assign(merged, key, value)
    return merged


@builtin("slice", steps=4)
def slice_(run: Run, items: Value, start: Value, stop: Value = ...) -> Value:
    if type(items) not in LISTS and type(items) not in TEXTS:
        raise wrong_type("`slice`", "a list or text", items)
    stop = len(items) if stop is ... else stop
    start, stop, _ = slice(as_integer("`slice`", start), as_integer("`slice`", stop)).indices(len(items))
    run.spend(min(len(items) // 8, SPLICE_STEPS))
    if type(items) in LISTS:
        return _part(run, items, start, stop)
    run.spend(max(0, stop - start) // CODE_POINTS_PER_STEP)
    return cut(items, start, stop)


def _part(run: Run, items: Value, start: int, stop: int) -> Value:
    if type(items) is list and run.may_copy(list, stop - start):
        return items[start:stop]
    return run.tree(items).slice(start, stop)


@builtin("range", steps=3)
def range_(run: Run, first: Value, stop: Value = ..., stride: Value = 1) -> list[int]:
    start, stop = (0, first) if stop is ... else (first, stop)
    for bound in (start, stop, stride):
        as_integer("`range`", bound)
    if not stride:
        raise fault("`range` cannot count in strides of 0")
    run.spend(max(0, -((start - stop) // stride)))
    return list(range(start, stop, stride))


@builtin("reverse", steps=2)
def reverse(run: Run, items: Value) -> Value:
    if type(items) in TEXTS:
        return read_text(run, "`reverse`", items)[::-1]
    if type(items) not in LISTS:
        raise wrong_type("`reverse`", "a list or text", items)
    run.spend(len(items))
    return list(items)[::-1]


@builtin("keys", steps=3, borrows=1)
def keys(run: Run, pairs: Value) -> list[str]:
    run.spend(2 * len(as_map("`keys`", pairs)))
    found = list(pairs)
    run.spend(sum(map(len, found)) // CODE_POINTS_PER_STEP)
    found.sort()
    return found


def ordered_values(pairs: Value) -> Iterable[Value]:
    """A map's values in the order of its keys, for a caller that has paid for `keys`."""
    return map(pairs.__getitem__, sorted(pairs)) if type(pairs) is dict else pairs.values()


@builtin("values", steps=3, borrows=1)
def values(run: Run, pairs: Value) -> list[Value]:
    keys(run, as_map("`values`", pairs))
    return list(ordered_values(pairs))


@builtin("items", steps=3, borrows=1)
def items_(run: Run, pairs: Value) -> list[Value]:
    run.spend(2 * len(as_map("`items`", pairs)))
    return list(map(list, zip(keys(run, pairs), ordered_values(pairs), strict=True)))
