"""Which events a `receive` wants. The search of the inbox knows only `Matcher`, and nothing of where one came from.

An operation's arguments are a list of maps, each of which matches the events that have those entries. If they are
null instead, the patterns are rune code, in the checkpoint that waits for the operation.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from cell_engine.code import machine, subject_of
from cell_engine.operations import OperationState
from cell_engine.turn import Turn
from cell_model import Noun, TreeMap, digest, pack, plain
from cell_model.records import Particle


class Verdict(Enum):
    MISFIT = auto()  # No pattern fits the event.
    DECLINED = auto()  # A pattern fits, and its guard does not hold.
    WANTED = auto()


class Matcher(NamedTuple):
    """The two names let a later `receive` skip the events that an earlier one has already turned down."""

    judge: Callable[[Noun], Verdict]
    patterns: Particle  # Matchers that share this find the same events to be misfits.
    guards: Particle | None = None  # Matchers that share this give the same verdict on every event.


def matcher_of(turn: Turn, operation: OperationState) -> Matcher:
    patterns = operation.record.arguments
    return _rune_matcher(turn) if patterns is None else _entries_matcher(patterns)


def _entries_matcher(patterns: Noun) -> Matcher:
    """An empty map matches any event, even one that is not a map."""
    wanted = plain(patterns)

    def judge(event: Noun) -> Verdict:
        found = any(all(_has_entry(event, key, value) for key, value in pattern.items()) for pattern in wanted)
        return Verdict.WANTED if found else Verdict.MISFIT

    return Matcher(judge, digest(pack(patterns)))


def _has_entry(event: Noun, key: str, value: Noun) -> bool:
    if not isinstance(event, dict | TreeMap) or key not in event:
        return False
    found = plain(event.get(key))
    return bool(found == value) and isinstance(found, bool) == isinstance(value, bool)  # To Python, True equals 1.


def _rune_matcher(turn: Turn) -> Matcher:
    cell, current = turn.cell, turn.cell.current
    assert current and current.code
    program = current.code.program
    arms = machine(turn, program).matcher(current.frames, subject_of(turn, current), cell.chunks)

    def judge(event: Noun) -> Verdict:
        choice = arms.choose(event)
        turn.spent += choice.steps
        if choice.arm is not None or choice.error:  # A broken guard gets the event, so that it faults in plain sight.
            return Verdict.WANTED
        return Verdict.DECLINED if choice.fits else Verdict.MISFIT

    patterns = digest(pack((program, arms.function)))
    return Matcher(judge, patterns, None if arms.inputs is None else digest(pack((patterns, current.id, arms.inputs))))
