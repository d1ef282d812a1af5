"""Equality and order. Both walk values with a stack of their own, and pay as if nothing were shared."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from cell_rune.library.containers import as_list, has, keys, ordered_values
from cell_rune.library.registry import builtin, operation
from cell_rune.library.texts import COMPARED_PER_STEP, read_text
from cell_rune.run import Run
from cell_rune.values import LISTS, MAPS, NUMBERS, TEXTS, TYPE_NAMES, Value, cut, fault, wrong_type

CONTAINER_STEPS = 4

_END, _NUMBER, _TEXT, _LIST = range(4)


@operation("==", gives=bool, borrows=2)
def equal(run: Run, left: Value, right: Value) -> bool:
    stack: list[Iterator[tuple[Value, Value]]] = [iter([(left, right)])]
    while stack:
        for left, right in stack[-1]:
            name = TYPE_NAMES[type(left)]
            if type(left) in NUMBERS:
                if type(right) not in NUMBERS or left != right:
                    return False
            elif name != TYPE_NAMES[type(right)]:
                return False
            elif name == "function":
                raise fault("functions cannot be compared")
            elif left is None or name == "bool":
                if left is not right:
                    return False
            elif len(left) != len(right):
                return False
            elif name == "text":
                run.spend(len(left) // COMPARED_PER_STEP)
                if str(left) != str(right):
                    return False
            else:
                run.spend(CONTAINER_STEPS + len(left))
                if name == "map":
                    if keys(run, left) != keys(run, right):
                        return False
                    left, right = ordered_values(left), ordered_values(right)
                stack.append(zip(left, right, strict=True))
                break
        else:
            stack.pop()
    return True


@operation("!=", gives=bool, borrows=2)
def unequal(run: Run, left: Value, right: Value) -> bool:
    return not equal(run, left, right)


def _comparison(sign: str, holds: Callable[[Any, Any], bool]) -> None:
    @operation(sign, gives=bool, borrows=2)
    def compare(run: Run, left: Value, right: Value) -> bool:
        if type(left) in NUMBERS and type(right) in NUMBERS:
            return holds(left, right)
        if type(left) not in TEXTS or type(right) not in TEXTS:
            raise wrong_type(f"`{sign}`", "two numbers or two texts", left, right)
        enough = min(len(left), len(right)) + 1
        run.spend(enough // COMPARED_PER_STEP)
        return holds(cut(left, 0, enough), cut(right, 0, enough))


for _sign, _holds in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    _comparison(_sign, _holds)


@builtin("contains", steps=2, gives=bool, borrows=2)
def contains(run: Run, whole: Value, part: Value) -> bool:
    if type(whole) in TEXTS:
        return read_text(run, "`contains`", part) in read_text(run, "`contains`", whole)
    if type(whole) in MAPS:
        return has(run, whole, part)
    if type(whole) not in LISTS:
        raise wrong_type("`contains`", "text, a list or a map", whole)
    for item in whole:
        run.spend(2)
        if equal(run, item, part):
            return True
    return False


def _sort_keys(run: Run, who: str, items: list[Value], passes: int) -> list[Any]:
    """Things that Python orders as rune orders these items, paid for `passes` readings."""
    types = set(map(type, items))
    if types <= NUMBERS:
        return items
    if types <= TEXTS:
        run.spend(passes * (sum(map(len, items)) // COMPARED_PER_STEP))
        return list(map(str, items))
    if types <= LISTS:
        return [_flatten(run, who, item, passes) for item in items]
    group = next((group for group in (NUMBERS, TEXTS, LISTS) if type(items[0]) in group), None)
    odd = [items[0], next(item for item in items if type(item) not in group)] if group else items[:1]
    raise wrong_type(who, "all numbers, all texts or all lists", *odd)


def _flatten(run: Run, who: str, items: Value, passes: int) -> list[Any]:
    """A list as a flat run of tags and scalars, which orders item by item."""
    flat: list[Any] = []
    stack = [iter([items])]
    while stack:
        for item in stack[-1]:
            if type(item) in NUMBERS:
                flat += _NUMBER, item
            elif type(item) in TEXTS:
                run.spend(passes * (len(item) // COMPARED_PER_STEP))
                flat += _TEXT, str(item)
            elif type(item) in LISTS:
                run.spend(CONTAINER_STEPS + len(item) * (1 + passes // 4))
                flat.append(_LIST)
                stack.append(iter(item))
                break
            else:
                raise wrong_type(who, "numbers, texts or lists inside a list", item)
        else:
            stack.pop()
            flat.append(_END)
    return flat


@operation("arrange", steps=4)
def arrange(run: Run, items: Value, by: Value, who: str = "`sort_by`") -> list[Value]:
    """The items in the order of `by`, which has one entry for each. Equal ones keep their order."""
    if len(as_list(who, items)) != len(as_list(who, by)):
        raise wrong_type(who, "a key for each item", items, by)
    passes = 1 + len(items).bit_length() // 2
    run.spend(len(items) * passes)
    ranks = _sort_keys(run, who, list(by), passes)
    return list(map(list(items).__getitem__, sorted(range(len(ranks)), key=ranks.__getitem__)))


@builtin("sort", steps=4, borrows=1)
def sort(run: Run, items: Value) -> list[Value]:
    return arrange(run, items, items, "`sort`")


def _extreme(name: str, choose: Callable[..., Any]) -> None:
    who = f"`{name}`"

    @builtin(name, steps=3)
    def extreme(run: Run, first: Value, *others: Value) -> Value:
        items = [first, *others] if others else as_list(who, first)
        if not len(items):
            raise fault(f"{who} of an empty list has no value")
        run.spend(len(items))
        items = list(items)
        ranks = _sort_keys(run, who, items, 1)
        return items[ranks.index(choose(ranks))]


_extreme("min", min)
_extreme("max", max)
