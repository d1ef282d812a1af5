"""Running a past event again, on any code, against the answers that it really got. Nothing is carried out.

An invocation is a series of *runs* of the machine: one from the top, and one after each wait. `walk` folds a commit
and gives each run as it comes to it, with all that the machine was given. `run_again` repeats one run, which is how
`verify` checks a commit. `replay` repeats all the runs of an event on other code, for as long as that code asks
for the same acts, which is how `upgrade --dry-run` compares them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cell_engine.acts import INLINE_ACTS
from cell_engine.code import subject_of
from cell_engine.history import reading
from cell_engine.history.fold import record
from cell_engine.invocation import answer_of, direct_acts
from cell_engine.state import Invocation
from cell_engine.turn import Turn
from cell_model import Chunks, Noun, pack
from cell_model import records as r
from cell_rune import Answer, Machine, Send, Stop, Subject, Suspended

MADE_BY_A_RUN = (r.Emit, r.Send, r.Result, r.Checkpoint, r.Fault, r.Operation, r.Progress, r.Undone)


class Question(NamedTuple):
    """What a program asked for when it stopped to wait."""

    act: str
    arguments: list[Noun]  # One for each operation.
    target: str | None


class Run(NamedTuple):
    """One run of the machine, as it went."""

    subject: Subject
    direct: Sequence[str]  # The acts that it could perform without stopping.
    question: Question | None  # What it had waited for, unless it ran from the top or the wait ended in a denial.
    answer: Answer | None
    records: list[r.Record]  # What it gave rise to.


class Recording(NamedTuple):
    """One invocation that has ended, as it went."""

    event: r.Particle
    admitted: int  # The index of the commit that admitted its event.
    runs: list[Run]
    denied: str | None  # The act whose missing grant ended it.
    ending: r.Result | r.Fault | r.Cancel


class Replayed(NamedTuple):
    """How far code came with a recording's answers."""

    stop: Stop  # This is `Suspended` if the code asked for something that the recording does not answer next.
    emitted: list[Noun]
    unasked: list[Question]  # What the recording answers and the code did not ask for, in order.
    sends: list[Send]  # Those that left, at a wait or at the end.


def walk(turn: Turn, commit: r.Commit) -> Iterator[Run | r.Record]:
    """Fold a commit's records, giving each one just before it is folded, and a `Run` before the first that a run made.

    So whoever receives an item sees the cell as it stood when that item came about. The caller seals the commit.
    """
    reading.follow(turn, commit)
    has_run = False
    for position, fact in enumerate(commit.records):
        if not has_run and (type(fact) in MADE_BY_A_RUN or (type(fact) is r.Denial and fact.operation is None)):
            has_run = True
            if current := turn.cell.current:  # Without one, folding the record reports the damage.
                yield _run(turn, current, commit.records[position:])
        yield fact
        record(turn, fact)


def _run(turn: Turn, current: Invocation, records: list[r.Record]) -> Run:
    cell = turn.cell
    question = answer = None
    if cell.batch and not cell.open and not current.denied:
        operations = [operation.record for operation in cell.batch.values()]
        question = Question(operations[0].act, [operation.arguments for operation in operations], operations[0].target)
        answer = answer_of(cell, current)
    return Run(subject_of(turn, current), direct_acts(cell), question, answer, records)


def run_again(machine: Machine, run: Run, checkpoint: Noun, fuel: int, chunks: Chunks) -> Stop:
    """Give `machine` what the run was given: from the top, or with its answer from `checkpoint`."""
    if run.answer is None:
        return machine.start(run.subject, fuel, run.direct, chunks)
    return machine.resume(checkpoint, run.answer, run.subject, fuel, run.direct, chunks)


def recordings(turn: Turn, commits: Iterable[bytes]) -> Iterator[Recording | r.Upgrade]:
    """Fold the stored commits that follow the head of a scratch turn, and give each invocation that ends in them.

    The upgrades between them are given too, since a migration changes the shape of the state. An invocation that
    had started before the first commit is left out. To get one event's, start from the commit before its admission.
    """
    cell = turn.cell
    started_earlier = cell.live
    runs: list[Run] = []
    denied: str | None = None
    for data in commits:
        for item in walk(turn, r.decode_commit(data, cell.chunks)):
            if isinstance(item, Run):
                runs.append(item)
            elif isinstance(item, r.Denial):
                denied = item.act
            elif isinstance(item, r.Upgrade):
                yield item
            elif isinstance(item, r.Result | r.Fault | r.Cancel) and (current := cell.current):
                if runs and current is not started_earlier:
                    yield Recording(current.id, current.admitted, runs, denied, item)
                runs, denied = [], None
        turn.seal(data)
        turn.writes.clear()  # The rows that folding reads back are in the store too.


def replay(machine: Machine, recording: Recording, state: Noun, fuel: int, chunks: Chunks) -> Replayed:
    """Run an event from the top on `state`. While the code asks the same, it gets the same answers and times.

    Approvals of `emit` and `send` are not part of the comparison: the code performs both without stopping.
    """

    def again(run: Run, checkpoint: Noun) -> Stop:
        adapted = run._replace(subject=run.subject._replace(mem=state), direct=INLINE_ACTS)
        return run_again(machine, adapted, checkpoint, fuel, chunks)

    first, *later = recording.runs
    waits = [(run.question, run) for run in later if run.question and run.question.act not in INLINE_ACTS]
    stop = again(first, None)
    emitted, sends, answered = list(stop.emitted), list(stop.sends), 0
    for question, run in waits:
        if type(stop) is not Suspended or pack(question_of(stop)) != pack(question):
            break
        fuel -= stop.steps
        stop = again(run, stop.checkpoint)
        emitted += stop.emitted
        sends += stop.sends
        answered += 1
    return Replayed(stop, emitted, [question for question, _ in waits[answered:]], sends)


def question_of(stop: Suspended) -> Question:
    return Question(stop.act, stop.arguments, stop.options.get("target"))
