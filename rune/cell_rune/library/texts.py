"""Built-ins on text, which counts in code points. Steps are spent before the work, so nothing huge is ever made."""

from cell_rune.library.registry import builtin
from cell_rune.run import Run
from cell_rune.values import LISTS, TEXTS, Value, cut, wrong_type

CODE_POINTS_PER_STEP = 16  # The rate for text that is made or searched.
COMPARED_PER_STEP = 64  # The rate for text that is only compared, such as a key.


def read_text(run: Run, who: str, value: Value, rate: int = CODE_POINTS_PER_STEP) -> str:
    """The whole of a text, paid for."""
    if type(value) not in TEXTS:
        raise wrong_type(who, "text", value)
    if len(value) >= rate:
        run.spend(len(value) // rate)
    return str(value)


def joining_steps(left: int, right: int) -> int:
    """Joining pays for the shorter text and for the seam, so appending to a long text stays cheap."""
    seam = left + right
    return (left if left < right else right) // CODE_POINTS_PER_STEP + (seam // 32 if seam < 768 else 24)


def join_two(run: Run, left: Value, right: Value) -> Value:
    run.spend(joining_steps(len(left), len(right)))
    if type(left) is str is type(right) and run.may_copy(str, len(left) + len(right)):
        return left + right
    return run.tree(left).concat(run.tree(right))


@builtin("lower", steps=2)
def lower(run: Run, text: Value) -> str:
    return read_text(run, "`lower`", text, CODE_POINTS_PER_STEP // 2).lower()


@builtin("upper", steps=2)
def upper(run: Run, text: Value) -> str:
    return read_text(run, "`upper`", text, CODE_POINTS_PER_STEP // 2).upper()


@builtin("trim", steps=2)
def trim(run: Run, text: Value) -> str:
    return read_text(run, "`trim`", text).strip()


@builtin("starts_with", steps=2, gives=bool, borrows=2)
def starts_with(run: Run, text: Value, start: Value) -> bool:
    if type(text) not in TEXTS:
        raise wrong_type("`starts_with`", "text", text)
    return read_text(run, "`starts_with`", start) == cut(text, 0, len(start))


@builtin("ends_with", steps=2, gives=bool, borrows=2)
def ends_with(run: Run, text: Value, end: Value) -> bool:
    if type(text) not in TEXTS:
        raise wrong_type("`ends_with`", "text", text)
    return read_text(run, "`ends_with`", end) == cut(text, max(0, len(text) - len(end)), len(text))


@builtin("split", steps=3)
def split(run: Run, text: Value, separator: Value) -> list[str]:
    whole, mark = read_text(run, "`split`", text), read_text(run, "`split`", separator)
    run.spend(whole.count(mark))
    return whole.split(mark) if mark else list(whole)


@builtin("join", steps=3, borrows=1)
def join(run: Run, parts: Value, separator: Value) -> str:
    if type(parts) not in LISTS:
        raise wrong_type("`join`", "a list of texts", parts)
    mark = read_text(run, "`join`", separator)
    run.spend(len(parts))
    if not TEXTS.issuperset(map(type, parts)):
        raise wrong_type("`join`", "text in each item", next(part for part in parts if type(part) not in TEXTS))
    run.spend((sum(map(len, parts)) + len(mark) * len(parts)) // CODE_POINTS_PER_STEP)
    return mark.join(map(str, parts))


@builtin("replace", steps=3)
def replace(run: Run, text: Value, old: Value, new: Value) -> str:
    whole, before, after = (read_text(run, "`replace`", part) for part in (text, old, new))
    run.spend(whole.count(before) * (len(after) + 1) // CODE_POINTS_PER_STEP)
    return whole.replace(before, after)
