"""The table of acts: all that the engine knows about `emit`, `send`, `sleep`, `call` and the acts of adapters.

An *act* is something that a program asks of the world. The runtime serves a few acts itself, and each of those
is a row of `RUNTIME_ACTS`. Every other name is served by an adapter, and behaves as `ADAPTER_ACT` says.
The rest of the engine asks a row what to do, and never compares an act's name.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from cell_model import Noun
from cell_model import records as r
from cell_rune import CHILD as CHILD
from cell_rune import RECEIVE as RECEIVE
from cell_rune import SPAWN as SPAWN

# A cell with several open operations has the first of their statuses in this order, which most needs a person.
WaitStatus = Literal[
    "unknown-outcome", "awaiting-approval", "awaiting-executor", "retrying", "running", "receiving", "sleeping"
]

EMIT, SEND, SLEEP, CALL = "emit", "send", "sleep", "call"
TIMED_OUT = "timeout: the operation was not taken in time"
CHILD_TIMED_OUT = "timeout: the child did not end in time"


def _timeout_option(now: int, arguments: list[Noun], options: dict[str, Noun]) -> int | None:
    timeout: int | None = options.get("timeout")
    return None if timeout is None else now + timeout


def _end_of_sleep(now: int, arguments: list[Noun], options: dict[str, Noun]) -> int | None:
    milliseconds: int = arguments[0]
    return now + milliseconds


def _time_out(operation: r.Particle) -> r.Outcome | r.Failure:
    return r.Failure(operation, None, TIMED_OUT)


def _nothing_came(operation: r.Particle) -> r.Outcome | r.Failure:
    return r.Failure(operation, None, "timeout: no event that it waits for came in time")


def _no_reply(operation: r.Particle) -> r.Outcome | r.Failure:
    return r.Failure(operation, None, "timeout: the reply did not come in time")


def _no_result(operation: r.Particle) -> r.Outcome | r.Failure:
    return r.Failure(operation, None, CHILD_TIMED_OUT)


def _wake(operation: r.Particle) -> r.Outcome | r.Failure:
    return r.Outcome(operation, None, None)


class Act(NamedTuple):
    """How the operations of one act behave."""

    # The runtime settles the operation. It has no attempts, and neither an adapter nor a person can take it.
    served_by_runtime: bool = True
    # A program that lacks the grant for the act faults when it comes to it.
    needs_grant: bool = True
    # The name of its grant, if that is not the act's own.
    grant: str | None = None
    # The machine performs the act as it runs. An operation is made only to ask for approval, which settles it.
    inline: bool = False
    # The deadline is what the operation waits for, rather than a limit on the wait. It never cuts an approval short.
    is_timer: bool = False
    # The operation sends its arguments to its target, and that cell's reply settles it.
    calls_target: bool = False
    # The target is a workflow, which the operation starts. Closing the operation unanswered cancels that workflow.
    starts_target: bool = False
    # An event from the cell's own inbox settles the operation. One that came by the deadline wins over it.
    reads_inbox: bool = False
    # The operation's deadline, from the time, and from the arguments and options that the program gave.
    deadline: Callable[[int, list[Noun], dict[str, Noun]], int | None] = _timeout_option
    # The record that settles an operation which nobody has taken by its deadline.
    at_deadline: Callable[[r.Particle], r.Outcome | r.Failure] = _time_out
    # The status of an operation that waits neither for approval nor for the result of an attempt.
    status: WaitStatus = "awaiting-executor"
    # The command that moves such an operation on. By `{seconds}` from now, its deadline will have passed.
    next_command: str = "cell run {cell} --wait 60"


ADAPTER_ACT = Act(served_by_runtime=False, next_command="cell take {cell} {operation}")

RUNTIME_ACTS = {
    EMIT: Act(inline=True),
    SEND: Act(inline=True),
    SPAWN: Act(inline=True, grant="spawn"),
    CALL: Act(calls_target=True, at_deadline=_no_reply),
    CHILD: Act(calls_target=True, starts_target=True, grant="child", at_deadline=_no_result),
    RECEIVE: Act(
        needs_grant=False,
        reads_inbox=True,
        at_deadline=_nothing_came,
        status="receiving",
        next_command="cell submit {cell} VALUE",
    ),
    SLEEP: Act(
        is_timer=True,
        deadline=_end_of_sleep,
        at_deadline=_wake,
        status="sleeping",
        next_command="cell run {cell} --wait {seconds}",
    ),
}

INLINE_ACTS = tuple(name for name, act in RUNTIME_ACTS.items() if act.inline)
INBOX_ACTS = frozenset(name for name, act in RUNTIME_ACTS.items() if act.reads_inbox)


def grant_for(name: str) -> str:
    return act_named(name).grant or name


def act_named(name: str) -> Act:
    return RUNTIME_ACTS.get(name, ADAPTER_ACT)
