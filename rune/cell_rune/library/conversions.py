"""From one type to another, and from values to nouns.

JSON support is imported where it is used: it is slow to load, and most programs never need it.
"""

from collections.abc import Iterator

from cell_model import limits, particle
from cell_model.errors import Invalid, Limit
from cell_rune.library.containers import keys, ordered_values
from cell_rune.library.numbers import checked, overflow
from cell_rune.library.registry import builtin
from cell_rune.library.texts import CODE_POINTS_PER_STEP, read_text
from cell_rune.run import Run
from cell_rune.values import LISTS, MAPS, NUMBERS, TEXTS, TYPE_NAMES, Closure, Value, fault, quote, wrong_type

CONTAINER_STEPS = 10
INTEGER_DIGITS = len(str(limits.INTEGER_BOUND))

_DECIMAL_LETTERS = frozenset("0123456789+-.eE")


def pay_for_weight(run: Run, value: Value, what: str, scalar_steps: int = 1) -> None:
    """Pay for writing a value out in full, and refuse one that is no noun."""
    stack: list[Iterator[Value]] = [iter([value])]
    while stack:
        for item in stack[-1]:
            kind = type(item)
            if kind in TEXTS:
                run.fuel -= len(item) // CODE_POINTS_PER_STEP
            elif kind in LISTS or kind in MAPS:
                if len(stack) > limits.NESTING:
                    raise Limit(f"{what} is nested deeper than the limit of {limits.NESTING} levels")
                run.spend(CONTAINER_STEPS + len(item) * scalar_steps)
                if kind in MAPS:
                    keys(run, item)
                stack.append(iter(ordered_values(item) if kind in MAPS else item))
                break
            elif kind is Closure:
                raise fault(f"{what} holds a function, which is not data")
        else:
            stack.pop()
    run.spend(0)


@builtin("type")
def type_(run: Run, value: Value) -> str:
    return TYPE_NAMES[type(value)]


@builtin("int", steps=2, gives=int)
def int_(run: Run, value: Value) -> Value:
    if type(value) in NUMBERS:
        return checked(int(value))
    if type(value) not in TEXTS:
        raise wrong_type("`int`", "a number or text", value)
    text = read_text(run, "`int`", value)
    digits = text[1:] if text.startswith(("-", "+")) else text
    if not (digits.isascii() and digits.isdigit()):
        raise fault(f"the text {quote(text)} does not spell an integer")
    digits = digits.lstrip("0") or "0"
    if len(digits) > INTEGER_DIGITS:
        raise overflow(0)
    return checked(-int(digits) if text[0] == "-" else int(digits))


@builtin("float", steps=2, gives=float)
def float_(run: Run, value: Value) -> Value:
    if type(value) in NUMBERS:
        return float(value)
    if type(value) not in TEXTS:
        raise wrong_type("`float`", "a number or text", value)
    text = read_text(run, "`float`", value)
    try:
        return checked(float(text if _DECIMAL_LETTERS.issuperset(text) else ""))
    except ValueError:
        raise fault(f"the text {quote(text)} does not spell a number") from None


@builtin("text", steps=2)
def text_(run: Run, value: Value) -> Value:
    if type(value) in NUMBERS:
        return repr(value)
    return value if type(value) in TEXTS else to_json(run, value, what="the argument of `text`")


@builtin("to_json", steps=2, borrows=1)
def to_json(run: Run, value: Value, *, what: str = "the argument of `to_json`") -> str:
    from cell_model import jsontext

    pay_for_weight(run, value, what, scalar_steps=2)
    text = jsontext.to_json(value)
    run.spend(CONTAINER_STEPS + len(text) // CODE_POINTS_PER_STEP)
    return text


@builtin("from_json", steps=20)
def from_json(run: Run, value: Value) -> Value:
    from cell_model import jsontext

    text = read_text(run, "`from_json`", value)
    run.spend(2 * sum(map(text.count, ",:\\")) + CONTAINER_STEPS * sum(map(text.count, "[{")))
    try:
        return jsontext.parse_json(text, advise=False)
    except Invalid as error:
        raise fault(str(error)) from None


@builtin("hash", steps=20, borrows=1)
def hash_(run: Run, value: Value) -> str:
    pay_for_weight(run, value, "the argument of `hash`", scalar_steps=2)
    return particle(value).hex()
