"""The acts that start workflows: `child`, `child.all` and `spawn`."""

from typing import NoReturn

from cell_rune.library.acts import (
    OPTIONS,
    RECORD_STEPS,
    Suspension,
    freeze_argument,
    perform,
    read_options,
    read_target,
)
from cell_rune.library.containers import as_list
from cell_rune.library.registry import builtin, operation
from cell_rune.run import Run
from cell_rune.values import LISTS, Value, wrong_type

# As with `receive`, the dot keeps these apart from an adapter's act, since `host::spawn` may well be one.
CHILD, SPAWN = "cell.child", "cell.spawn"


def _workflow_name(run: Run, who: str, target: Value) -> str:
    name = read_target(run, who, target)
    program, _, key = name.partition("/")
    if not (program and key):
        raise wrong_type(who, "a workflow's name, as PROGRAM/KEY", target)
    return name


@builtin("child", steps=RECORD_STEPS)
def child(run: Run, target: Value, value: Value, options: Value = ...) -> NoReturn:
    settings = {"target": _workflow_name(run, "`child`", target), **read_options("`child`", options, OPTIONS["child"])}
    raise Suspension(CHILD, [freeze_argument(run, value, "the value of `child`")], settings)


@operation("child_all", steps=4)
def child_all(run: Run, children: Value, options: Value = ...) -> list[Value]:
    who = "`child.all`"
    settings = read_options(who, options, OPTIONS["child_all"])
    run.spend(RECORD_STEPS * len(as_list(who, children)))
    targets, values = [], []
    for pair in children:
        if type(pair) not in LISTS or len(pair) != 2:
            raise wrong_type(who, "each child as [name, value]", pair)
        targets.append(_workflow_name(run, who, pair[0]))
        values.append(freeze_argument(run, pair[1], f"a value of {who}"))
    if not targets:
        return []
    raise Suspension(CHILD, values, {"targets": targets, **settings}, many=True)


@builtin("spawn", steps=2 * RECORD_STEPS)
def spawn(run: Run, target: Value, value: Value) -> None:
    name, frozen = _workflow_name(run, "`spawn`", target), freeze_argument(run, value, "the value of `spawn`")
    message = [name, frozen, 0, True]
    if SPAWN not in run.direct:
        raise Suspension(SPAWN, [frozen], {"target": name}, deferred=message)
    perform(run, message)
