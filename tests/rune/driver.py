"""Runs rune as the engine does. At every act, only bytes survive: the program, the checkpoint and the chunks."""

import json
from typing import NamedTuple

from cell_model import Chunks, check_frozen, freeze, limits, pack, plain, unpack
from cell_model.freezing import WRAPPED_NESTING
from cell_rune import Answer, Done, Fault, Machine, Outside, Program, Subject, Suspended
from cell_rune.compiler import compile_source

DIRECT = ("emit", "send")


def echo(stop):
    """Answers an act with its argument, except that "bad" fails."""
    if stop.many:
        return Answer(True, [{"error": "refused: bad"} if each == "bad" else {"ok": each} for each in stop.arguments])
    return Answer(False, "refused: bad") if stop.arguments == ["bad"] else Answer(True, stop.arguments[0])


class Trip(NamedTuple):
    stop: object
    emitted: list
    acts: list
    steps: int
    written: list  # bytes, at each act
    chunks_read: int

    @property
    def state(self):
        assert isinstance(self.stop, Done), self.stop
        return plain(self.stop.state)

    @property
    def code(self):
        return None if isinstance(self.stop, Done) else self.stop.code if isinstance(self.stop, Fault) else "limit"


def run(source, event=None, mem=..., fuel=limits.DEFAULT_STEPS, direct=DIRECT, answer=echo, new_machines=True):
    code = compile_source(source).encode()
    program = Program.decode(code)
    store, reads = {}, []

    def read(particle):
        reads.append(particle)
        return store.get(particle)

    chunks = Chunks(read)
    mem = program.initial if mem is ... else mem
    given = pack([freeze(value, chunks, limits.STATE_BYTES) for value in (mem, event)])
    machine, saved, reply = Machine(program), None, None
    emitted, acts, written, steps = [], [], [], 0
    while True:
        store.update(chunks.fresh)
        chunks = Chunks(read)
        subject = Subject(*unpack(given, chunks), "me", "you", None, 1000 + len(acts))
        if saved is None:
            stop = machine.start(subject, fuel, direct, chunks, Outside("seed"))
        else:
            machine = Machine(Program.decode(code)) if new_machines else machine
            checkpoint, value = unpack(saved, chunks)
            stop = machine.resume(
                checkpoint, Answer(reply.ok, value), subject, fuel - steps, direct, chunks, Outside("seed")
            )
        steps += stop.steps
        emitted += stop.emitted
        if not isinstance(stop, Suspended):
            chunks_read = len(reads)
            return Trip(stop, plain(emitted), acts, steps, written, chunks_read)
        if new_machines:
            check_frozen(stop.checkpoint, depth=WRAPPED_NESTING)
        acts.append(stop)
        reply = answer(stop)
        saved = pack([stop.checkpoint, freeze(reply.value, chunks)])
        written.append(len(saved) + sum(map(len, chunks.fresh.values())))


def exact(value):
    """A form in which 1, 1.0 and true all differ."""
    return json.dumps(value, sort_keys=True)
