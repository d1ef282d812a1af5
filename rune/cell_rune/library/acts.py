"""Acts, and the other ways in which a value leaves the program."""

from typing import NoReturn

from cell_model import Noun, freeze, show_path
from cell_model.errors import Faulted, Invalid
from cell_rune.library.containers import as_list, as_map, push
from cell_rune.library.conversions import pay_for_weight
from cell_rune.library.registry import builtin, operation
from cell_rune.library.texts import read_text
from cell_rune.run import Run
from cell_rune.values import TEXTS, Value, fault, quote, wrong_type

NAMED_ACTS = ("emit", "sleep", "send", "call")
HOST_ACTS = ("host", "host_all")  # The first operand of these is the act's name.
ACTS = frozenset({*NAMED_ACTS, *HOST_ACTS, "child", "child_all", "spawn"})
BATCH_ACTS = ("host_all", "child_all")  # These give a list of answers. Each is granted as its single form is.
# The acts that change something which a fault does not take back.
EFFECTS = frozenset({*HOST_ACTS, "call", "child", "child_all"})
# The one option of each act that has any.
OPTIONS = {**dict.fromkeys((*HOST_ACTS, "call", "child"), "timeout"), "send": "after", "child_all": "window"}

RECORD_STEPS = 50  # The price of each emit, send or operation, since the engine must store it.
LONGEST_WAIT = (1 << 53) - 1
LONGEST_TARGET = 1024


class Suspension(Exception):
    """Unwinds the run. Its traceback holds the frames, from which the machine takes the checkpoint."""

    def __init__(
        self, act: str, arguments: list[Noun], options: dict[str, Noun], many: bool = False, deferred: Noun = None
    ) -> None:
        self.act = act
        self.arguments = arguments
        self.options = options
        self.many = many
        self.deferred = deferred  # An emit or a send, which happens only if the answer allows it.


def freeze_argument(run: Run, value: Value, what: str) -> Noun:
    try:
        # Freezing comes first, because it is quickest to refuse a value that is too large.
        frozen = freeze(value, run.chunks, what=what)
    except Invalid:
        frozen = None  # The value holds a function. The next line pays for the search, and raises the fault.
    pay_for_weight(run, value, what)
    return frozen


def _milliseconds(who: str, value: Value) -> int:
    if type(value) is not int or not 0 <= value <= LONGEST_WAIT:
        raise wrong_type(who, "a whole number of milliseconds, from 0 to below 2^53", value)
    return value


def _count(who: str, value: Value) -> int:
    if type(value) is not int or not 1 <= value <= LONGEST_WAIT:
        raise wrong_type(who, "a whole number, from 1 to below 2^53", value)
    return value


def read_options(who: str, options: Value, allowed: str) -> dict[str, Noun]:
    if options is ...:
        return {}
    given = as_map(f"the last argument of {who}", options)
    if len(given) > (1 if allowed in given else 0):
        unknown = min(key for key in options if key != allowed) if len(options) <= 8 else ""
        raise fault(f"{who} has only the option `{allowed}`{f', not {quote(unknown)}' * bool(unknown)}")
    read = _count if allowed == "window" else _milliseconds
    return {allowed: read(f"`{allowed}`", options.get(allowed))} if len(options) else {}


def read_target(run: Run, who: str, target: Value) -> str:
    if type(target) not in TEXTS or not 0 < len(target) <= LONGEST_TARGET:
        raise wrong_type(who, "a cell's id or name", target)
    return read_text(run, who, target)


def perform(run: Run, deferred: Noun) -> None:
    """Carry out `[value]`, an emit, or `[target, value, after]`, a send. A spawn has `true` after those."""
    if len(deferred) == 1:
        run.emitted.append(deferred[0])
    else:
        run.sends = push(run, run.sends, deferred, owned=list)


@builtin("emit", steps=RECORD_STEPS)
def emit(run: Run, value: Value) -> None:
    frozen = freeze_argument(run, value, "the argument of `emit`")
    if "emit" not in run.direct:
        raise Suspension("emit", [frozen], {}, deferred=[frozen])
    perform(run, [frozen])


@builtin("send", steps=2 * RECORD_STEPS)
def send(run: Run, target: Value, value: Value, options: Value = ...) -> None:
    target = read_target(run, "`send`", target)
    after = read_options("`send`", options, OPTIONS["send"]).get("after", 0)
    frozen = freeze_argument(run, value, "the message of `send`")
    if "send" not in run.direct:
        raise Suspension("send", [frozen], {"target": target, "after": after}, deferred=[target, frozen, after])
    perform(run, [target, frozen, after])


@builtin("call", steps=RECORD_STEPS)
def call(run: Run, target: Value, value: Value, options: Value = ...) -> NoReturn:
    settings = {"target": read_target(run, "`call`", target), **read_options("`call`", options, OPTIONS["call"])}
    raise Suspension("call", [freeze_argument(run, value, "the message of `call`")], settings)


@builtin("sleep", steps=RECORD_STEPS)
def sleep(run: Run, milliseconds: Value) -> NoReturn:
    raise Suspension("sleep", [_milliseconds("`sleep`", milliseconds)], {})


@operation("host", steps=RECORD_STEPS)
def host(run: Run, act: str, value: Value, options: Value = ...) -> NoReturn:
    settings = read_options(f"`{act}`", options, OPTIONS["host"])
    raise Suspension(act, [freeze_argument(run, value, f"the argument of `{act}`")], settings)


@operation("host_all", steps=4)
def host_all(run: Run, act: str, values: Value, options: Value = ...) -> list[Value]:
    who = f"`{act}.all`"
    settings = read_options(who, options, OPTIONS["host_all"])
    run.spend(RECORD_STEPS * len(as_list(who, values)))
    if not len(values):
        return []
    raise Suspension(
        act, [freeze_argument(run, value, f"an argument of {who}") for value in values], settings, many=True
    )


@builtin("reply", steps=10)
def reply(run: Run, value: Value) -> None:
    run.reply = freeze_argument(run, value, "the reply")


def finish(run: Run, state: Value) -> Noun:
    """Freeze the next state. The program has ended, so no `try` catches a fault here."""
    if run.fuel < 0:
        run.spend(0)
    try:
        return run.freeze_lasting(state, "the state")
    except Invalid as error:
        where = show_path(error.details["path"])
        raise Faulted(f"error: the state holds a function{f' at {where}' * bool(where)}, which is not data") from None
