"""Arithmetic. A bool is never a number, an integer stays below 2^256, and a float stays finite."""

import operator
from collections.abc import Callable
from functools import reduce
from math import isfinite

from cell_model.limits import INTEGER_BOUND
from cell_rune.library.containers import as_list, concat
from cell_rune.library.registry import builtin, operation
from cell_rune.library.texts import join_two
from cell_rune.run import Run
from cell_rune.values import LISTS, NUMBERS, TEXTS, Failure, Value, fault, wrong_type

INTEGER_BITS = INTEGER_BOUND.bit_length() - 1
MOST_DIGITS = 400  # Rounding to more places than this, either way, changes nothing further.


def overflow(number: float) -> Failure:
    bound = "an integer's magnitude must stay below 2^256" if type(number) is int else "a float must stay finite"
    return fault(f"overflow: {bound}")


def checked(number: Value) -> Value:
    if number.bit_length() > INTEGER_BITS if type(number) is int else not isfinite(number):
        raise overflow(number)
    return number


def as_number(who: str, value: Value) -> Value:
    if type(value) not in NUMBERS:
        raise wrong_type(who, "a number", value)
    return value


@operation("+")
def add(run: Run, left: Value, right: Value, *, owned: type | None = None) -> Value:
    if type(left) in NUMBERS and type(right) in NUMBERS:
        return checked(left + right)
    if type(left) in TEXTS and type(right) in TEXTS:
        return join_two(run, left, right)
    if type(left) in LISTS and type(right) in LISTS:
        return concat(run, left, right, owned=owned)
    raise wrong_type("`+`", "two numbers, two texts or two lists", left, right)


def _binary(name: str, compute: Callable[[Value, Value], Value], types: frozenset[type]) -> Callable[..., Value]:
    def apply(run: Run, left: Value, right: Value) -> Value:
        if type(left) not in types or type(right) not in types:
            raise wrong_type(f"`{name}`", "two numbers" if float in types else "two integers", left, right)
        try:
            return checked(compute(left, right))
        except ZeroDivisionError:
            raise fault("division by zero") from None

    return apply


def _shift(count: int) -> int:
    if count < 0:
        raise fault(f"cannot shift by {count} bits: the count must not be negative")
    return min(count, INTEGER_BITS + 1)


for _name, _compute in {"-": operator.sub, "*": operator.mul, "%": operator.mod}.items():
    operation(_name)(_binary(_name, _compute, NUMBERS))
operation("/", gives=float)(_binary("/", operator.truediv, NUMBERS))
builtin("div")(_binary("div", operator.floordiv, NUMBERS))
for _name, _compute in {
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "shl": lambda number, count: number << _shift(count),
    "shr": lambda number, count: number >> _shift(count),
}.items():
    builtin(_name, gives=int)(_binary(_name, _compute, frozenset({int})))


@operation("negate")
def negate(run: Run, number: Value) -> Value:
    return -as_number("`-`", number)


@builtin("abs")
def absolute(run: Run, number: Value) -> Value:
    return abs(as_number("`abs`", number))


@builtin("round", steps=4)
def round_(run: Run, number: Value, digits: Value = ...) -> Value:
    """Halves go away from zero. The arithmetic is exact, so every machine agrees."""
    top, bottom = abs(as_number("`round`", number)).as_integer_ratio()
    sign = -1 if number < 0 else 1
    if digits is ...:
        return checked(sign * ((2 * top + bottom) // (2 * bottom)))
    if type(digits) is not int or abs(digits) > MOST_DIGITS:
        raise wrong_type("`round`", f"a whole number of digits, at most {MOST_DIGITS}", digits)
    run.spend(4 + abs(digits) // 16)
    up, down = 10 ** max(digits, 0), 10 ** max(-digits, 0)
    rounded = sign * down * ((2 * top * up + bottom * down) // (2 * bottom * down))
    try:
        return checked(rounded // up if type(number) is int else rounded / up)
    except OverflowError:
        raise overflow(number) from None


@builtin("sum", steps=2, borrows=1)
def total(run: Run, items: Value) -> Value:
    run.spend(len(as_list("`sum`", items)))
    if not NUMBERS.issuperset(map(type, items)):
        raise wrong_type("`sum`", "a list of numbers", next(item for item in items if type(item) not in NUMBERS))
    return checked(reduce(operator.add, items, 0))  # Python's own sum rounds floats differently from 3.12 on.
