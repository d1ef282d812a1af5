"""Running a translation on what the original recorded. No effect happens: each act is answered from the record."""

from collections.abc import Iterator
from itertools import islice

from cell.legacy.graph import decode_noun, is_oversized
from cell.legacy.parser import Unfaithful
from cell.legacy.story import Input, Story
from cell_model import Chunks, freeze, plain
from cell_rune import Answer, Done, Fault, Machine, Stop, Subject, Suspended

INTERPRETER_FAULT = "cell: "
HEADROOM = 2  # The step limit is at least this many times what the costliest recorded event takes.
PATIENCE = 4  # A replay may take this many times the scaled step limit.


def stops(machine: Machine, input: Input, fuel: int, chunks: Chunks) -> Iterator[Stop]:
    """Where the machine stops, before each recorded effect and after the last. Each counts all the steps so far."""
    state, value = (freeze(decode_noun(data), chunks) for data in (input.state, input.value))
    subject = Subject(state, value, None, "local", input.context, 0)
    stop = machine.start(subject, fuel, (), chunks)
    yield stop
    for effect in input.effects:
        if not isinstance(stop, Suspended) or effect.value is None:
            return
        answer, spent = Answer(True, freeze(decode_noun(effect.value), chunks)), stop.steps
        stop = machine.resume(stop.checkpoint, answer, subject, fuel - spent, (), chunks)
        stop = stop._replace(steps=spent + stop.steps)
        yield stop


def check(machine: Machine, story: Story, limit: int) -> int:
    """Raise `Unfaithful` unless every event goes as it did. Return a step limit that is ample for them all."""
    most_steps = 0
    for input in story.inputs:
        run = stops(machine, input, PATIENCE * limit, Chunks())
        made = list(islice(run, len(input.effects) + _ended_by_itself(input)))
        if problem := _difference(input, made):
            raise Unfaithful(f"replaying event {input.id.hex()} on the translation gives {problem}")
        most_steps = max(most_steps, made[-1].steps if made else 0)
    return max(limit, HEADROOM * most_steps)


def _ended_by_itself(input: Input) -> bool:
    """A cancellation, a failed effect or a spent budget says nothing of where the program would have gone."""
    answered = all(effect.value is not None for effect in input.effects)
    return answered and (input.result is not None or (input.fault or "").startswith(INTERPRETER_FAULT))


def _difference(input: Input, made: list[Stop]) -> str | None:
    for effect, stop in zip(input.effects, made, strict=False):
        asked = (stop.act, plain(stop.arguments[0])) if isinstance(stop, Suspended) else None
        if asked != (effect.act, decode_noun(effect.argument)):
            return f"something other than its operation {effect.id.hex()}"
    if not _ended_by_itself(input):
        return None
    last = made[-1]
    if input.result is not None:
        same = isinstance(last, Done) and plain(last.state) == decode_noun(input.result)
        return None if same else "another result than was recorded"
    # The original also faulted on a noun too large for it. Rune's wider limits do not change a program's meaning.
    given = last.state if isinstance(last, Done) else last.arguments[0] if isinstance(last, Suspended) else 0
    return None if isinstance(last, Fault) or is_oversized(given) else "no fault, where one was recorded"
