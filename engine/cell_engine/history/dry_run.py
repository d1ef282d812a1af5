"""`upgrade --dry-run`: how past events would have gone on new code.

Each event starts from the state that it really had, and its acts get the answers that they really got. So one
difference does not spill into the next event, and nothing is carried out.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from cell_engine.code import compile_code
from cell_engine.history import reading
from cell_engine.history.chain import sound_commits
from cell_engine.history.fold import record
from cell_engine.invocation import answer_of
from cell_engine.state import Cell
from cell_engine.turn import Turn
from cell_engine.upgrading import compile_migration, migrate
from cell_model import Noun, diff, pack, plain
from cell_model import records as r
from cell_model.errors import Faulted, Limit
from cell_rune import Answer, Done, Fault, Machine, Subject, Suspended

MOST_LISTED = 100
MOST_CHANGES = 20
DIRECT = ("emit", "send")


class Wait(NamedTuple):
    act: dict[str, Any]
    answer: Answer
    resumed_at: int


class Past:
    """One invocation, as it went."""

    def __init__(self, subject: Subject, index: int) -> None:
        self.subject, self.index = subject, index
        self.waits: list[Wait] = []
        self.emitted: list[Noun] = []
        self.sends: list[Noun] = []
        self.denied: str | None = None


def rehearse(
    turn: Turn, source: str, file: str, migration: str | None, progress: Callable[[int], None]
) -> dict[str, Any]:
    cell, program = turn.cell, compile_code(source, file).program
    runner = Machine(program)
    mover = None if migration is None else compile_migration(migration)
    mover_machine = mover and Machine(mover.program)

    def moved(state: Noun) -> Noun:
        return migrate(turn, mover_machine, migration or "", state) if mover_machine else state

    events, different = 0, 0
    listed: list[dict[str, Any]] = []
    for invocation in _invocations(turn, progress):
        if invocation is None:  # an earlier migration: the states before it have another shape
            events, different, listed = 0, 0, []
            continue
        past, ending = invocation
        events += 1
        try:
            difference = _compare(runner, cell, past, ending, moved)
        except (Faulted, Limit) as error:
            difference = _differs("migration", None, str(error))
        different += difference is not None
        if difference and len(listed) < MOST_LISTED:
            listed.append({"index": past.index, "event": ending.event.hex(), **plain(difference)})
        cell.chunks.fresh.clear()
    return {
        "cell": cell.hex,
        "dry_run": True,
        "blocked": mover is not None and cell.live is not None,
        "events": events,
        "different": different,
        "differences": listed,
        "ungranted": [act for act in program.acts if act not in cell.grants],
        "state": plain(moved(cell.state)),
    }


def _invocations(stored: Turn, progress: Callable[[int], None]) -> Iterator[tuple[Past, r.Result | r.Fault] | None]:
    turn = Turn(Cell(stored.cell.address, stored.reader), stored.reader, 0)
    cell, past = turn.cell, None
    cell.chunks = stored.cell.chunks
    for data in sound_commits(stored.reader, stored.cell):
        commit = r.decode_commit(data, cell.chunks)
        reading.follow(turn, commit)
        resumed = False
        for fact in commit.records:
            current = cell.current
            if current and type(fact) in (r.Emit, r.Send, r.Checkpoint, r.Denial, r.Result, r.Fault) and not resumed:
                resumed, event = not cell.open, current.event
                if past is None:
                    past = Past(
                        Subject(cell.state, event.value, cell.hex, event.origin, event.context, turn.now),
                        current.admitted,
                    )
                elif resumed and not current.denied:
                    past.waits += _wait(cell, turn.now)
            if past and type(fact) is r.Emit:
                past.emitted.append(fact.value)
            elif past and type(fact) is r.Send:
                past.sends.append([fact.target, fact.value, fact.due and fact.due - turn.now])
            elif past and type(fact) is r.Denial:
                past.denied = fact.act
            elif past and (type(fact) is r.Result or (type(fact) is r.Fault and fact.line is not None)):
                yield past, fact
            elif type(fact) is r.Upgrade and fact.migration_program:
                yield None
            record(turn, fact)
            if cell.current is not current:
                past = None
        turn.seal(data)
        turn.writes.clear()  # the rows that folding reads back are in the store too
        if cell.index % 1024 == 1023:
            progress(1024)


def _wait(cell: Cell, now: int) -> list[Wait]:
    operations = [operation.record for operation in cell.batch.values()]
    if not cell.current or not operations or operations[0].act in DIRECT:
        return []
    act = _act(operations[0].act, [operation.arguments for operation in operations], operations[0].target)
    return [Wait(act, answer_of(cell, cell.current), now)]


def _act(name: str, arguments: list[Noun], target: str | None) -> dict[str, Any]:
    return {"act": name, "arguments": arguments} | ({} if target is None else {"target": target})


def _compare(
    runner: Machine, cell: Cell, past: Past, ending: r.Result | r.Fault, moved: Callable[[Noun], Noun]
) -> dict[str, Any] | None:
    subject, waits = past.subject._replace(mem=moved(past.subject.mem)), iter(past.waits)
    stop = runner.start(subject, cell.steps, DIRECT, cell.chunks)
    emitted, left = list(stop.emitted), cell.steps - stop.steps
    while type(stop) is Suspended:
        act, wait = _act(stop.act, stop.arguments, stop.options.get("target")), next(waits, None)
        if wait is None and past.denied == stop.act:
            return None
        if wait is None or pack(wait.act) != pack(act):
            return _differs("act", wait and wait.act, act)
        stop = runner.resume(
            stop.checkpoint, wait.answer, subject._replace(now=wait.resumed_at), left, DIRECT, cell.chunks
        )
        emitted += stop.emitted
        left -= stop.steps
    fault = None if type(stop) is Done else stop.reason if type(stop) is Fault else "the step limit is spent"
    if type(ending) is r.Fault:
        same = fault == ending.reason or (fault is not None and type(stop) is not Fault and ending.code == "limit")
        return None if same else _differs("fault", ending.reason, fault)
    assert type(ending) is r.Result
    if type(stop) is not Done:
        return _differs("fault", None, fault)
    if skipped := next(waits, None):
        return _differs("act", skipped.act, None)
    if pack(state := moved(ending.state)) != pack(stop.state):
        changes = map(reading.describe_change, islice(diff(state, stop.state), MOST_CHANGES))
        return {"what": "state", "changes": list(changes)}
    sends = [list(send) for send in stop.sends]
    outputs = (("emit", past.emitted, emitted), ("send", past.sends, sends), ("reply", ending.reply, stop.reply))
    return next((_differs(*output) for output in outputs if pack(output[1]) != pack(output[2])), None)


def _differs(what: str, recorded: Noun, replayed: Noun) -> dict[str, Any]:
    return {"what": what, "recorded": recorded, "replayed": replayed}
