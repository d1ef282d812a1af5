"""What the lowered forms of conditions, patterns, loops and calls need."""

from typing import NoReturn

from cell_model import limits
from cell_model.errors import Faulted, Limit
from cell_rune.library.containers import as_integer, as_list, describe_keys, get
from cell_rune.library.conversions import text_
from cell_rune.library.registry import operation
from cell_rune.library.texts import read_text
from cell_rune.run import Run
from cell_rune.values import LISTS, MAPS, Closure, Failure, Value, counted, describe, fault, wrong_type

_ABSENT = object()


@operation("condition", gives=bool)
def condition(run: Run, value: Value) -> bool:
    if type(value) is not bool:
        raise wrong_type("a condition", "true or false", value)
    return value


@operation("not", gives=bool)
def not_(run: Run, value: Value) -> bool:
    return not condition(run, value)


@operation("bound", gives=int)
def bound(run: Run, value: Value) -> int:
    return as_integer("`range`", value)


@operation("extent", gives=int, borrows=1)
def extent(run: Run, items: Value, who: Value) -> int:
    """The length of a list that `who` is about to walk."""
    return len(as_list(read_text(run, "a loop's name", who), items))


@operation("callback")
def callback(run: Run, function: Value, who: Value) -> Value:
    if type(function) is not Closure:
        raise wrong_type(read_text(run, "a loop's name", who), "a function", function)
    return function


@operation("is_list", gives=bool, borrows=1)
def is_list(run: Run, value: Value, length: Value, or_more: Value) -> bool:
    if type(value) not in LISTS:
        return False
    return len(value) >= as_integer("a pattern", length) if or_more else bool(len(value) == length)


@operation("is_map", gives=bool, borrows=1)
def is_map(run: Run, value: Value) -> bool:
    return type(value) in MAPS


@operation("captured")
def captured(run: Run, captures: Value, key: Value) -> Value:
    value = get(run, captures, key, _ABSENT)
    if value is _ABSENT:
        name = str(key).partition("#")[0]
        raise fault(f"this function needs `{name}`, which had no value yet; use it below the function's declaration")
    return value


@operation("effect_flag", gives=bool)
def effect_flag(run: Run) -> bool:
    """Whether an effect has succeeded since a `try` began. The machine sets the register when it resumes with one."""
    return False


@operation("caught", steps=20)
def caught(run: Run, after_effect: Value = False) -> Value:
    """The reason for a `catch`. After an effect, a mistake in the program must not pass for the effect's failure."""
    if after_effect is True and run.error_at:
        why = "`try` does not catch this, since an effect inside it had already succeeded"
        raise Faulted(f"{run.reason} ({why})", position=run.error_at)
    return run.reason


@operation("fail", steps=2)
def fail(run: Run, reason: Value) -> NoReturn:
    text = read_text(run, "`fail`", text_(run, reason))
    if len(text) > limits.VALUE_BYTES:
        raise Limit(f"the reason of `fail` is larger than the limit of {limits.VALUE_BYTES // limits.MIB} MiB")
    raise Failure(text)


@operation("mismatch")
def mismatch(run: Run, value: Value) -> NoReturn:
    raise fault(f"no pattern matches {describe(value)}{describe_keys(value)}")


def refuse_arguments(function: Value, arities: list[int], given: int) -> NoReturn:
    if type(function) is not Closure:
        raise fault(f"only a function can be called, not {describe(function)}")
    *fewer, most = sorted(arities)
    takes = " or ".join([*map(str, fewer), counted(most, "argument")])
    raise fault(f"the function takes {takes}, but got {given}")


def refuse_call(run: Run) -> NoReturn:
    run.spend(0)
    raise Limit(f"calls are nested deeper than the limit of {limits.CALL_DEPTH}")
