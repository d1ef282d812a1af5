"""The first run of a redriven invocation: from the top, through its script, to where it goes on live.

The run gives rise to records as any other does, less what has left already. `verify` repeats it in the same way.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cell_engine.acts import act_named
from cell_engine.head import Invocation
from cell_engine.history.matching import Difference, Matching, Script, ScriptReader, Wait
from cell_engine.history.playing import Played, Run, play, question_of
from cell_engine.turn import Turn
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_rune import Done, Fault, Machine, OutOfFuel, Stop, Suspended


class Rerun(NamedTuple):
    stop: Stop  # Its emits and sends are the new ones. If there is a difference, it is a fault that tells of that.
    difference: Difference | None = None
    deadline: int | None = None  # That of the operations which it asks for.
    unsettled: Wait | None = None  # The wait that it asks for again, of which some operations may have an answer.
    keeps_batch: bool = False  # It asks for the very operations that are open.

    def amend(self, cell: r.Particle, consequences: Iterable[r.Record]) -> Iterator[r.Record]:
        """Fit the records of an ordinary run to this one."""
        operations = []
        for fact in consequences:
            if type(fact) is r.Checkpoint:
                yield fact._replace(keeps_batch=self.keeps_batch)
            elif type(fact) is not r.Operation:
                yield fact
            elif not self.keeps_batch:
                operations.append(fact._replace(deadline=self.deadline))
                yield operations[-1]
        for operation, answer in zip(operations, self.unsettled.answers if self.unsettled else (), strict=False):
            if answer:
                yield (r.Outcome if answer.ok else r.Failure)(r.record_id(cell, operation), None, answer.value)


def script_of(turn: Turn, current: Invocation) -> tuple[Script, Matching]:
    redrive = turn.commit_at(current.redrive or 0).records[0]
    if type(redrive) is not r.Redrive:
        raise Corrupt(f"the head of cell {turn.cell.hex} points at commit {current.redrive}, which is no redrive")
    return Script.from_noun(redrive.script), Matching.LOOSE if redrive.loose else Matching.EXACT


def run_script(turn: Turn, runner: Machine, script: Script, matching: Matching, first: Run, fuel: int) -> Rerun:
    """Run code on a script, from the top. This changes nothing but the cell's unstored chunks."""
    cell, reader = turn.cell, ScriptReader(script, matching)
    first = first._replace(subject=first.subject._replace(now=script.started_at))
    if first.outside:
        first.outside.earlier = script.observed
    played = play(runner, reader, first, fuel, cell.chunks)
    stop = played.stop._replace(
        emitted=[value for value in played.stop.emitted if not reader.was_emitted(value)],
        sends=[send for send in played.stop.sends if not reader.was_sent(send.target, send.value)],
    )
    if type(stop) is OutOfFuel or (type(stop) is Fault and stop.cause == "error" and not stop.undone):
        return Rerun(stop)  # The bug says more than what it kept the code from reaching.
    if difference := reader.difference(question_of(stop) if type(stop) is Suspended else None):
        line, column = (1, 1) if isinstance(stop, Done) else (stop.line, stop.column)
        return Rerun(Fault(stop.steps, [], "faulted", str(difference), line, column), difference)
    if type(stop) is not Suspended:
        return Rerun(stop)

    act, wait = act_named(stop.act), played.unsettled
    is_waiting = bool(cell.open) and script.waits and not script.waits[-1].is_answered
    if is_waiting and script.waits[-1].question.act == stop.act and (act.is_timer or act.reads_inbox or wait):
        # It waits on, so the time that it has already waited counts.
        deadline = act.deadline(played.last_run.subject.now, stop.arguments, stop.options)
        has_same_deadline = next(iter(cell.open.values())).record.deadline == deadline
        if wait and (wait.happened or has_same_deadline):
            return Rerun(stop, keeps_batch=True)
        if act.is_timer or act.reads_inbox:
            return Rerun(stop, deadline=deadline)
    return Rerun(stop, deadline=_deadline_from_now(turn, runner, played, stop, fuel), unsettled=wait)


def _deadline_from_now(turn: Turn, runner: Machine, played: Played, stop: Suspended, fuel: int) -> int | None:
    """The deadline of a wait that begins now, though the run that asked for it saw a recorded time.

    A wait of an hour must last an hour from now, and a wait until noon must end at noon. The machine gives both as a
    duration, so the last run is repeated at today's time to see what becomes of that.
    """
    act, run = act_named(stop.act), played.last_run
    as_recorded = act.deadline(run.subject.now, stop.arguments, stop.options)
    if as_recorded is None or run.subject.now == turn.now:
        return as_recorded
    today = run._replace(subject=run.subject._replace(now=turn.now)).on(runner, fuel, turn.cell.chunks)
    if type(today) is Suspended and (today.act, today.line, today.column) == (stop.act, stop.line, stop.column):
        return act.deadline(turn.now, today.arguments, today.options)
    return act.deadline(turn.now, stop.arguments, stop.options)
