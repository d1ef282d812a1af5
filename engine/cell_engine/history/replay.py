"""Running a past event again, on any code, against the answers that it really got. Nothing is carried out.

An invocation is a series of *runs* of the machine: one from the top, and one after each wait. `walk` folds a commit
and gives each run as it comes to it, with all that the machine was given, and `verify` repeats that one run. The runs
of an invocation together make its *script*. `--dry-run` and `redrive` both play a script on other code.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from cell_engine import keys
from cell_engine.acts import INLINE_ACTS
from cell_engine.head import Invocation
from cell_engine.history import reading
from cell_engine.history.fold import record
from cell_engine.history.matching import Matching, Question, ScriptReader
from cell_engine.history.observations import recorded_outside
from cell_engine.history.playing import Run, play
from cell_engine.history.recording import Recorder, Recording
from cell_engine.port import rows
from cell_engine.rules.invocation import next_run
from cell_engine.turn import Turn
from cell_model import Chunks, Noun
from cell_model import records as r
from cell_model.errors import Corrupt
from cell_rune import Machine, Outside, Stop

MADE_BY_A_RUN = (r.Emit, r.Send, r.Result, r.Checkpoint, r.Fault, r.Operation, r.Progress, r.Undone, r.Observation)


class PastRun(NamedTuple):
    """One run of the machine, as it went."""

    given: Run
    records: list[r.Record]  # What it gave rise to.


class Replayed(NamedTuple):
    """How far code came with a recording's answers."""

    # This is `Suspended` if the code asked for something that the recording does not answer next.
    # It has the emits and sends of all the runs.
    stop: Stop
    unasked: list[Question]  # What the recording answers and the code did not ask for, in order.


def walk(turn: Turn, commit: r.Commit) -> Iterator[PastRun | r.Record]:
    """Fold a commit's records, giving each one just before it is folded, and a run before the first that it made.

    So whoever receives an item sees the cell as it stood when that item came about. The caller seals the commit.
    """
    reading.follow(turn, commit)
    has_run = turn.cell.goes_in_rounds  # Only a worker that has the app can run Python code again.
    for position, fact in enumerate(commit.records):
        if not has_run and (type(fact) in MADE_BY_A_RUN or (type(fact) is r.Denial and fact.operation is None)):
            has_run = True
            if current := turn.cell.current:  # Without one, folding the record reports the damage.
                yield PastRun(next_run(turn, current, recorded_outside(fact)), commit.records[position:])
        yield fact
        record(turn, fact)


class _Recorders:
    """Follows one invocation after another through the commits that a scratch turn folds."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._started_earlier = turn, turn.cell.live
        self.latest: Recorder | None = None

    def fold(self, data: bytes) -> Iterator[Recording | r.Upgrade]:
        turn, cell = self._turn, self._turn.cell
        for item in walk(turn, r.decode_commit(data, cell.chunks)):
            if isinstance(item, r.Upgrade):
                yield item
            if cell.current is None or cell.current is self._started_earlier or cell.goes_in_rounds:
                continue
            if self.latest is None or self.latest.invocation is not cell.current:
                self.latest = Recorder(turn, cell.current)
            if isinstance(item, PastRun):
                self.latest.note_run(item.given.subject)
            elif not isinstance(item, r.Result | r.Fault | r.Cancel):
                self.latest.note(item)
            elif recording := self.latest.recording(item):
                yield recording
        turn.seal(data)
        turn.writes.clear()  # The rows that folding reads back are in the store too.


def recordings(turn: Turn, commits: Iterable[bytes]) -> Iterator[Recording | r.Upgrade]:
    """Fold the stored commits that follow the head of a scratch turn, and give each invocation that ends in them.

    So is a workflow given that becomes stuck. The upgrades between them are given too, since a migration changes the
    shape of the state. An invocation that had started before the first commit is left out.
    """
    recorders = _Recorders(turn)
    for data in commits:
        yield from recorders.fold(data)


def recording_from(turn: Turn, started: int) -> tuple[Invocation, Recording | None]:
    """The invocation that began at that commit, as it stood at its end or stands now, and how it went until then."""
    past = reading.at(turn, started - 1)
    recorders, recording = _Recorders(past), None
    commits = rows(turn.reader, turn.cell.prefix + keys.COMMITS, keys.number(started))
    for _, data in islice(commits, turn.cell.index + 1 - started):
        for item in recorders.fold(data):
            recording = item if isinstance(item, Recording) else recording
        if recorders.latest and recorders.latest.invocation is not past.cell.current:
            return recorders.latest.invocation, recording
    if recorders.latest is None:
        raise Corrupt(f"no invocation of cell {turn.cell.hex} began at commit {started}")
    invocation = recorders.latest.invocation
    return invocation, recording if invocation.stuck else recorders.latest.recording(None)


def replay(machine: Machine, recording: Recording, state: Noun, fuel: int, chunks: Chunks) -> Replayed:
    """Run an event from the top on `state`. While the code asks the same, it gets the same answers and times.

    Approvals of `emit` and `send` are not part of the comparison: the code performs both without stopping.
    """
    script = recording.script
    waits = [wait for wait in script.waits if wait.is_answered and wait.question.act not in INLINE_ACTS]
    reader = ScriptReader(script._replace(waits=waits), Matching.STRICT)
    outside = Outside(recording.event.hex(), script.observed)
    first = Run(recording.subject._replace(mem=state, now=script.started_at), INLINE_ACTS, outside=outside)
    stop = play(machine, reader, first, fuel, chunks).stop
    return Replayed(stop, [wait.question for wait in reader.unasked])
