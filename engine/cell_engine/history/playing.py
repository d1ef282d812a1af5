"""Running a rune program from the top against a script, for as long as the script has answers. Nothing is recorded."""

from collections.abc import Container
from functools import partial
from typing import NamedTuple

from cell_engine.acts import act_named
from cell_engine.history.matching import Question, ScriptReader, Wait
from cell_engine.operations import Settlement
from cell_model import Chunks, Noun
from cell_rune import Answer, Machine, Outside, Send, Stop, Subject, Suspended


class Run(NamedTuple):
    """What the machine needs for one run, apart from the fuel."""

    subject: Subject
    direct: Container[str]  # The acts that it can perform without stopping.
    checkpoint: Noun = None
    answer: Answer | None = None  # Without one, it runs from the top.
    outside: Outside | None = None

    def on(self, machine: Machine, fuel: int, chunks: Chunks) -> Stop:
        if self.answer is None:
            return machine.start(self.subject, fuel, self.direct, chunks, self.outside)
        return machine.resume(self.checkpoint, self.answer, self.subject, fuel, self.direct, chunks, self.outside)


class Played(NamedTuple):
    """How far code came with a script."""

    # This is `Suspended` if the script does not answer what the code asks next. Its steps, emits, sends and
    # published value are those of all the runs together.
    stop: Stop
    last_run: Run
    unsettled: Wait | None  # The wait that the code has come to, if the script lacks some of its answers.


def play(machine: Machine, reader: ScriptReader, first: Run, fuel: int, chunks: Chunks) -> Played:
    """`first` is the run from the top. Each later one gets a wait's answers, and the time at which they were given."""
    run, steps = first, 0
    emitted: list[Noun] = []
    sends: list[Send] = []
    published: list[Noun] = []
    while True:
        repeatable = run._replace(outside=run.outside and run.outside.branch())
        stop = run.on(machine, fuel - steps, chunks)
        steps += stop.steps
        emitted += stop.emitted
        sends += stop.sends
        published += stop.published
        wait = None
        if type(stop) is Suspended:
            wait = reader.answer(question_of(stop), partial(_fits, machine, stop, run.subject, chunks))
        if type(stop) is not Suspended or wait is None or not wait.is_answered:
            whole = stop._replace(steps=steps, emitted=emitted, sends=sends, published=published[-1:])
            return Played(whole, repeatable, wait)
        subject = run.subject._replace(now=max(run.subject.now, wait.resumed_at or 0))
        answer = machines_answer([each for each in wait.answers if each], stop.many, wait.cancelled)
        run = Run(subject, run.direct, stop.checkpoint, answer, run.outside)


def question_of(stop: Suspended) -> Question:
    return Question.of(stop.act, stop.arguments, stop.targets)


def machines_answer(answers: list[Settlement], many: bool, cancelled: bool) -> Answer:
    """What the machine is resumed with. After `.all` it waits for `many`, and gets failures as values."""
    if many:
        return Answer(True, [{"ok" if ok else "error": value} for ok, value in answers], cancelled)
    return Answer(answers[0].ok, answers[0].value, cancelled)


def _fits(machine: Machine, stop: Suspended, subject: Subject, chunks: Chunks, wait: Wait) -> bool:
    """A `receive` has no arguments to compare. It must want the event that was received, or have a deadline too."""
    (answer, *_), reads_inbox = wait.answers, act_named(stop.act).reads_inbox
    if not reads_inbox or answer is None or (wait.cancelled and not answer.ok):
        return True
    if not answer.ok:
        return "timeout" in stop.options
    choice = machine.matcher(stop.checkpoint, subject, chunks).choose(answer.value)
    return choice.arm is not None or choice.error is not None
